import numpy as np
import pytest
from oracles import random_cp

from hosvd import ConvergenceWarning, DistributedCPD
from hosvd._runtime.convergence import Monitor


def monitored(errors):
    monitor, errors = Monitor("fit", 1000, 1e-8, np.dtype(float)), iter(errors)
    for _ in monitor:
        monitor.record(next(errors))
    return monitor


def test_a_rise_by_rounding_is_convergence():
    monitor = monitored([0.5, 0.1, 0.1 + 1e-15])
    assert monitor.converged


def test_a_fit_goes_on_through_a_passing_rise():
    assert monitored([0.5, 0.6, 0.1, 0.1]).history == [0.5, 0.6, 0.1, 0.1]


def test_a_fit_that_settles_above_its_best_gives_up_and_says_why():
    monitor = monitored([0.5, 0.1] + [1.0] * 100)
    assert not monitor.converged
    with pytest.warns(ConvergenceWarning, match="rose instead of falling"):
        monitor.warn_unless_done()


@pytest.mark.filterwarnings("ignore::hosvd.ConvergenceWarning")
def test_a_consensus_fit_that_falls_apart_has_not_converged(rng):
    x = random_cp(rng, (20, 20, 40), 4, noise=0.03)[0]
    network = {"clusters": 1, "grid": (4, 4), "topology": "mesh", "consensus": "best-constant", "rounds": 1}
    for seed in range(4):
        model = DistributedCPD(
            4, **network, polish=False, method="als", init="random", rng=seed, max_iter=200
        ).fit(x)
        assert not model.converged or model.relative_error < 0.1
