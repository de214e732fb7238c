"""The default fit spends in proportion to what it gains, and shows all that it spends. Work is counted, not timed."""

import numpy as np
import pytest
import tensorly.decomposition
from oracles import cp_dense, normal, random_cp, relative, with_noise

from hosvd import CPD, factor_match_score
from hosvd._cp.core_search import CoreSearch
from hosvd._cp.starts import SEARCH_WORK
from hosvd._operands.dense.operand import DenseOperand

pytestmark = pytest.mark.filterwarnings("ignore:components .* cancel each other")


@pytest.fixture
def searches(monkeypatch):
    """Every search of a core, as it stands after the fit."""
    seen, run = [], CoreSearch.run
    monkeypatch.setattr(CoreSearch, "run", lambda search, *args: seen.append(search) or run(search, *args))
    return seen


@pytest.mark.parametrize("rank", [8, 25, 50])
def test_data_of_no_low_rank_gets_a_short_fit_as_good_as_tensorlys(rank, rng, searches):
    x = with_noise(rng, random_cp(rng, (24, 24, 24), 200)[0], 0.5)
    model = CPD(rank).fit(x)
    assert model.converged
    assert model.n_iter < 200
    assert sum(search.work for search in searches) < 5 * SEARCH_WORK
    theirs = tensorly.decomposition.parafac(x, rank, init="random", random_state=0)
    assert model.relative_error < 1.003 * relative(cp_dense(*theirs), x)


@pytest.mark.parametrize("seed", range(3))
def test_a_high_rank_that_is_exact_is_still_found(seed):
    x, factors = random_cp(np.random.default_rng(seed), (45, 45, 45), 40, cosine=0.6)
    model = CPD(40).fit(x)
    assert model.relative_error < 1e-9
    assert factor_match_score(model, (None, factors)) > 0.9999


@pytest.mark.parametrize(("noise", "is_clear"), [(0.01, True), (0.6, False)])
def test_a_tiny_tensor_is_searched_once_and_from_one_start_if_that_is_clear(noise, is_clear, rng, searches):
    x, factors = random_cp(rng, (10, 10, 10), 3, noise=noise)
    model, (search,) = CPD(3).fit(x), searches
    assert (len(search.minima) == 1, search.core.size < x.size) == (is_clear, is_clear)
    assert model.n_iter < 10
    assert model.relative_error < CPD(3, method="als", init=(None, factors)).fit(x).relative_error + 1e-8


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


def test_starts_that_compete_share_their_passes(rng, monkeypatch):
    x, widths, mttkrp = np.abs(normal(rng, (12, 11, 10))), [], DenseOperand.mttkrp

    def recorded(operand, factors, mode):
        widths.append(factors[0].shape[1])
        return mttkrp(operand, factors, mode)

    monkeypatch.setattr(DenseOperand, "mttkrp", recorded)
    CPD(3, nonnegative=True, starts=8).fit(x)
    assert widths[0] == 8 * 3
    assert widths[-1] == 3
