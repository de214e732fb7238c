"""Huber's loss, by iteratively reweighted least squares (Huber, 1964; Holland and Welsch, 1977)."""

import math
from dataclasses import dataclass, replace

import numpy as np

from hosvd._objectives.components import Components
from hosvd._objectives.loss import Fit, Loss, Origin
from hosvd._objectives.squares import SquaredError
from hosvd._operands.low_rank import CPValues, LowRank
from hosvd._operands.observed.base import Reweighting, WeightedOperand
from hosvd._runtime.convergence import Note

# Residuals count by their square up to this many standard deviations, and by their size beyond. Huber's choice
# loses 5% of the efficiency of least squares on Gaussian noise.
THRESHOLD = 1.345
# The median of |r| over its standard deviation, for real and for complex Gaussian noise.
MEDIAN_DEVIATION = {"f": 0.6745, "c": 0.8326}
MEDIAN_SAMPLE = 200_000  # residuals from which the median is taken, which leaves it uncertain by 0.3%


def huber_weights(deviation: float) -> Reweighting:
    """Weights that make the squared error an upper bound on Huber's loss, equal to it at the present residuals.

    Lowering that bound therefore lowers the loss.
    """
    return lambda sizes: THRESHOLD * deviation / np.maximum(sizes, THRESHOLD * deviation)


def robust_deviation(operand: WeightedOperand, model: LowRank) -> float:
    """The standard deviation of the noise apart from outliers, from the median size of the residuals."""
    stride = operand.observed // MEDIAN_SAMPLE | 1
    sizes = np.concatenate(
        [run[::stride].astype(float) for run in operand.deviations(model)] or [np.empty(0)]
    )
    # Entries that any model fits, such as zeros in a blank region, must not bring the threshold down to nothing.
    rounding = operand.epsilon * math.sqrt(operand.squared_norm / max(operand.observed, 1)) or 1e-30
    sizes = sizes[sizes > rounding]
    return (float(np.median(sizes)) if len(sizes) else rounding) / MEDIAN_DEVIATION[operand.dtype.kind]


@dataclass
class Huber(Loss):
    """Each sweep is one of `squares`, with the weight of each entry beyond the threshold lowered in proportion."""

    operand: WeightedOperand
    squares: SquaredError

    @property
    def adapts(self) -> bool:
        return True

    def begin(self, start: Components, origin: Origin, note: Note) -> Fit:
        # Outliers would steer a warm-up, so entries far from the start, or else from zero, are weighed down in it.
        model = CPValues(start.weights * (origin == "fit"), start.factors)
        return self._reweighted(model, robust_deviation(self.operand, model)).begin(
            start, origin, lambda _: note(1.0)
        )

    def sweep(self, now: Fit) -> Fit:
        deviation = robust_deviation(self.operand, model := CPValues(*now.state))
        fit = self._reweighted(model, deviation).sweep(now, deviation**2)
        squares = loss = 0.0
        for sizes in self.operand.deviations(CPValues(*fit.state)):
            inside = np.minimum(sizes := sizes.astype(float, copy=False), THRESHOLD * deviation)
            squares, loss = squares + float(sizes @ sizes), loss + float(inside @ (2 * sizes - inside))
        # Penalties and priors raise the objective in the same proportion as they do that of the squared error.
        raised = fit.objective / fit.error if fit.error else 1
        return fit._replace(
            error=self.operand.relative(squares), objective=self.operand.relative(loss) * raised
        )

    def _reweighted(self, model: CPValues, deviation: float) -> SquaredError:
        return replace(self.squares, operand=self.operand.reweighted(model, huber_weights(deviation)))
