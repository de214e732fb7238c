"""The rules for stopping a fit and for suggesting a rank, on scripted figures."""

import numpy as np
import pytest

from hosvd import ConvergenceWarning
from hosvd._cp.diagnostics.suggestion import Candidate, suggested_rank
from hosvd._fit.loop import minimise
from hosvd._fit.monitor import Monitor
from hosvd._fit.objective import Iterate, Objective
from hosvd._fit.starts import Entrants
from hosvd._fit.stopping import StoppingRule
from hosvd._operands.convert import as_operand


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


@pytest.mark.parametrize(
    ("third", "expected"),
    [
        (Candidate(3, 0.099, 0.9, False, 0, 0), 3),
        (Candidate(3, 0.0999, 0.9, False, 0, 0), 2),
        (Candidate(3, 0.099, 0.9, False, 0.5, 0), 2),
        (Candidate(3, 0.099, 0.9, False, 0.5, 95), 3),
        (Candidate(3, 0.02, 0.9, False, 0.5, 0), 3),
        (Candidate(3, 0.02, 0.7, False, 0, 0), 2),
        (Candidate(3, 0.02, 0.9, True, 0, 0), 2),
        (Candidate(3, 0.11, 0.9, False, 0, 0), 2),
    ],
    ids=["white noise", "chance", "scatter", "a minor source", "halved", "unstable", "degenerate", "worse"],
)
def test_the_rule_for_a_rank(third, expected):
    lower = [Candidate(1, 0.9, 0.5, False, 0, 0), Candidate(2, 0.1, 1, False, 0, 0)]
    assert suggested_rank([*lower, third], 0.5, 1.0, as_operand(np.ones((12, 10, 8)))) == expected
