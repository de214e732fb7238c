import numpy as np
import pytest
from oracles import random_cp

from hosvd import ConvergenceWarning, DistributedCPD
from hosvd._fit.loop import minimise
from hosvd._fit.monitor import Monitor
from hosvd._fit.objective import Iterate, Objective
from hosvd._fit.starts import Entrants
from hosvd._fit.stopping import StoppingRule


class Scripted(Objective):
    """Its sweeps reach the given errors in turn, and it keeps the momentum with which each was taken."""

    def __init__(self, errors, has_momentum=False):
        self.errors, self.momenta, self._has_momentum = iter(errors), [], has_momentum

    @property
    def has_momentum(self):
        return self._has_momentum

    def extrapolated(self, now, before, momentum):
        return momentum

    def sweep(self, now):
        self.momenta.append(now.state)
        error = next(self.errors)
        return Iterate(0, error, error)


def monitored(objective, rule=None):
    monitor = Monitor("fit", 1000, rule or StoppingRule(1e-8, np.dtype(float)))
    minimise(objective, Entrants([lambda: Iterate(0, 1.0, np.inf)]), monitor)
    return monitor


def test_a_rise_by_rounding_is_convergence():
    assert monitored(Scripted([0.5, 0.1, 0.1 + 1e-15])).converged


def test_a_fit_goes_on_through_a_passing_rise():
    assert monitored(Scripted([0.5, 0.6, 0.1, 0.1])).history == [0.5, 0.6, 0.1, 0.1]


def test_a_fit_that_settles_above_its_best_gives_up_and_says_why():
    monitor = monitored(Scripted([0.5, 0.1] + [1.0] * 100))
    assert not monitor.converged
    with pytest.warns(ConvergenceWarning, match="rose instead of falling"):
        monitor.warn_unless_done()


def test_momentum_grows_until_it_spoils_a_sweep_which_is_then_taken_again():
    objective = Scripted([0.9, 0.8, 0.7, 0.75, 0.6, 0.6, 0.6], has_momentum=True)
    assert monitored(objective).history == [0.9, 0.8, 0.7, 0.6, 0.6]
    assert objective.momenta == [0, 1 / 4, 2 / 5, 3 / 6, 0, 1 / 4, 0]


def test_a_crawl_whose_gains_grow_is_no_minimum():
    rule, steps = StoppingRule.default(np.dtype(float), True, 100, 10_000), np.arange(60)
    fading, growing = 0.5 + 1e-6 * 0.5**steps, np.append(0.5 - 1e-8 * steps**2, [0.4, 0.4])
    assert len(monitored(Scripted(fading), rule).history) < 5
    assert monitored(Scripted(growing), rule).history[-1] == 0.4


@pytest.mark.filterwarnings("ignore::hosvd.ConvergenceWarning")
def test_a_consensus_fit_that_falls_apart_has_not_converged(rng):
    x = random_cp(rng, (20, 20, 40), 4, noise=0.03)[0]
    network = {"clusters": 1, "grid": (4, 4), "topology": "mesh", "consensus": "best-constant", "rounds": 1}
    for seed in range(4):
        model = DistributedCPD(
            4, **network, polish=False, method="als", init="random", rng=seed, max_iter=200
        ).fit(x)
        assert not model.converged or model.relative_error < 0.1
