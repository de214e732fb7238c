"""The default fit spends in proportion to what it gains, and shows all that it spends."""

import math

import numpy as np
import pytest
from oracles import normal, random_cp, relative

from hosvd import CPD, factor_match_score
from hosvd._fit.loop import minimise
from hosvd._fit.monitor import Monitor
from hosvd._fit.objective import Iterate, Objective
from hosvd._fit.starts import Entrants, Restart
from hosvd._fit.stopping import StoppingRule

pytestmark = pytest.mark.filterwarnings("ignore:components .* cancel each other")


@pytest.mark.parametrize("seed", range(3))
def test_a_high_rank_that_is_exact_is_still_found(seed):
    x, factors = random_cp(np.random.default_rng(seed), (45, 45, 45), 40, cosine=0.6)
    model = CPD(40).fit(x)
    assert model.relative_error < 1e-9
    assert factor_match_score(model, (None, factors)) > 0.9999


@pytest.mark.parametrize("shape", [(60, 200), (1, 90, 40)])
def test_a_matrix_gets_its_svd_from_one_start(shape, rng):
    x = random_cp(rng, shape, 1)[0] + 0.05 * normal(rng, shape)
    model, values = CPD(3).fit(x), np.linalg.svd(x.squeeze(), compute_uv=False)
    assert model.weights == pytest.approx(values[:3], rel=1e-3)
    assert np.array_equal(model.history, CPD(3, starts=1).fit(x).history)


@pytest.mark.parametrize("seed", range(3))
def test_a_free_minimum_that_is_nearly_non_negative_needs_no_rival(seed):
    rng = np.random.default_rng(seed)
    x = np.einsum("ir,jr,kr", *rng.random((3, 30, 3)) ** 3) + 0.003 * normal(rng, (30, 30, 30))
    default, raced = CPD(3, nonnegative=True).fit(x), CPD(3, nonnegative=True, starts=8).fit(x)
    assert default.relative_error == pytest.approx(raced.relative_error, rel=1e-6)
    assert default.n_iter < raced.n_iter


def test_a_given_tolerance_is_met_however_slowly(rng):
    x = normal(rng, (20, 20, 20))
    default, tight = CPD(30).fit(x), CPD(30, tol=1e-6, max_iter=5000).fit(x)
    assert tight.n_iter > default.n_iter
    assert tight.history[-2] - tight.history[-1] <= 1e-6 * tight.history[-1]
    assert default.relative_error < 1.02 * tight.relative_error


@pytest.mark.parametrize("options", [{}, {"nonnegative": True}, {"starts": 6}, {"loss": "huber"}], ids=str)
def test_the_callback_follows_the_search_and_can_end_it(options, rng):
    x, calls = np.abs(normal(rng, (12, 11, 10))), []
    model = CPD(4, callback=lambda *call: calls.append(call), **options).fit(x)
    assert [call[0] for call in calls] == list(range(1, model.n_iter + 1))
    assert [call[1] for call in calls][:-1] == list(model.history[:-1])

    stopped = CPD(4, callback=lambda *_: True, **options).fit(x)
    assert stopped.n_iter == 1
    assert not stopped.converged
    assert stopped.relative_error == pytest.approx(relative(stopped.to_dense(), x), rel=1e-6)


def test_restarts_end_with_the_first_whose_gain_does_not_last():
    class Drifting(Objective):
        adapts = True

        def sweep(self, now):
            return Iterate(state := (now.state + 1) / 2, 0.5, state)

    def restarts(now):
        tried.append(now)
        return [Restart(lambda: Iterate(0.0, 0.5, math.inf), sweeps=1)]

    tried, monitor = [], Monitor("toy", 1000, StoppingRule(1e-6, np.dtype(float), adaptive=True))
    minimise(Drifting(), Entrants([lambda: Iterate(2.0, 0.5, math.inf)], restarts=restarts), monitor)
    assert monitor.converged
    assert len(tried) == 2
