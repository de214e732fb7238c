"""One stage of a grown start: sweeps in which new components are held by a ridge that fades."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hosvd._fit.run import Run
from hosvd._fit.stopping import StoppingRule
from hosvd._objectives.abundance import abundance, is_scarce
from hosvd._objectives.base import CPObjective, Fit
from hosvd._objectives.components import Components, with_unit_columns
from hosvd._objectives.prior import LEAST_VARIANCE, RowPrior
from hosvd._objectives.slice_noise import SliceNoise
from hosvd._runtime.typing import Array

# The ridge, as a multiple of the one that would be best if the new components explained all that is left, falls from
# FIRST_RIDGE to LAST_RIDGE. These were chosen by the recovery of planted models from 3 to 5 observations for each
# unknown, where a first ridge of 32 found half as many, and one of 1000 no more.
FIRST_RIDGE = 256.0
LAST_RIDGE = 2.0
SLOW_FALL, FAST_FALL = 0.9, 0.5  # in each sweep; a slow fall finds more where observations are scarce
# At the last ridge, a stage ends once a sweep gains less than this fraction, or after so many.
STAGE_TOL, STAGE_SWEEPS = 3e-3, 30


def quickened(objective: CPObjective, fit: Fit) -> Fit:
    """Sweeps fill the gaps, unless the data is so scarce that each row needs its exact equations."""
    if is_scarce(objective.operand, len(fit.state.weights)):
        return fit._replace(residuals=fit.residuals._replace(filled_sweeps=0))
    return objective.filling(fit)


class Stage(NamedTuple):
    """A fit of the data as `noise` rescales it, and the objective on that data."""

    objective: CPObjective
    fit: Fit
    noise: SliceNoise

    @property
    def model(self) -> Components:
        """That of the data as it was given."""
        weights, factors = self.fit.state
        return (
            with_unit_columns(self.noise.restored(factors), factors[0].dtype, weights)
            if self.noise
            else self.fit.state
        )

    def evidence(self) -> float:
        """The objective after some sweeps with shrinkage, which is comparable under any noise. Lower is likelier."""
        objective, operand = replace(self.objective, shrinks=True), self.objective.operand.weighted()
        run = Run(objective, objective.start(self.fit.state), StoppingRule(STAGE_TOL, operand.dtype, True))
        return run.until_converged(STAGE_SWEEPS).objective * self.noise.objective_ratio(operand)


def settled(objective: CPObjective, fit: Fit, weights: Array) -> Fit:
    """Sweeps under a fading ridge. `weights` are the sizes that the components are known to have: 0 for new ones."""
    operand = objective.operand
    # A new component is expected to have this squared norm: its share of all that is unexplained, gaps included.
    share = fit.residuals.noise * math.prod(operand.shape) / max(1, np.count_nonzero(weights == 0))
    squares = np.maximum(np.maximum(weights**2, share), LEAST_VARIANCE)

    def held(ridge: float) -> CPObjective:
        sizes = enumerate(operand.shape)
        return objective.with_priors(
            {m: RowPrior(0 * squares, np.diag(squares / (ridge * n))) for m, n in sizes}
        )

    is_short = abundance(operand, len(weights)) < 1
    has_new = operand.collectives.agreed((weights**2 < share).any())
    fit, ridge = quickened(objective, fit), FIRST_RIDGE
    while has_new and ridge > LAST_RIDGE:
        fit, ridge = held(ridge).sweep(fit), ridge * (SLOW_FALL if is_short else FAST_FALL)
    rule = StoppingRule(STAGE_TOL, operand.dtype, True)
    return Run(held(LAST_RIDGE), lambda: fit, rule).until_converged(STAGE_SWEEPS)
