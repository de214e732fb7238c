"""Huber's loss, by iteratively reweighted least squares (Huber, 1964; Holland and Welsch, 1977)."""

import math
from dataclasses import dataclass, replace

import numpy as np

from hosvd._objectives.components import Components
from hosvd._objectives.loss import Fit, Loss, Origin
from hosvd._objectives.squares import SquaredError
from hosvd._operands.low_rank import CPValues
from hosvd._operands.observed.base import Reweighting, WeightedOperand
from hosvd._runtime.convergence import Note
from hosvd._runtime.typing import Array, DType

# Residuals count by their square up to this many standard deviations, and by their size beyond. Huber's choice
# loses 5% of the efficiency of least squares on Gaussian noise.
THRESHOLD = 1.345
# Beyond this many thresholds the loss grows only like a logarithm. Under Huber's own, spending a whole component on one
# fill value such as 1e20 would be the best fit.
GROSS = 1000.0
# The median of |r| over its standard deviation, for real and for complex Gaussian noise.
MEDIAN_DEVIATION = {"f": 0.6745, "c": 0.8326}
MEDIAN_SAMPLE = 200_000  # residuals from which the median is taken, which leaves it uncertain by 0.3%
# A round number, for peaks that cover a tenth of the entries and outliers that are fewer.
PEAK_QUANTILE = 0.95
LOST_SIZE = 1e-24  # relative to the data's norm; the fit's floors on weights and variances lie just below


def huber_loss(sizes: Array, deviation: float) -> float:
    """The loss of residuals of these sizes, which is the sum of their squares if all are within the threshold."""
    near, far = THRESHOLD * deviation, GROSS * THRESHOLD * deviation
    inside, gross = np.minimum(sizes, near), sizes[sizes > far]
    return float(inside @ (2 * np.minimum(sizes, far) - inside) + 2 * near * far * np.log(gross / far).sum())


def huber_weights(deviation: float) -> Reweighting:
    """Weights that make the squared error an upper bound on Huber's loss, equal to it at the present residuals.

    Lowering that bound therefore lowers the loss.
    """
    near, far = THRESHOLD * deviation, GROSS * THRESHOLD * deviation
    return lambda sizes: near / np.maximum(sizes, near) * (far / np.maximum(sizes, far))


def residual_sizes(operand: WeightedOperand, model: CPValues) -> Array:
    """A sample of the residuals' sizes, which is never empty."""
    stride = operand.observed // MEDIAN_SAMPLE | 1
    sizes = np.concatenate(
        [run[::stride].astype(float) for run in operand.deviations(model)] or [np.empty(0)]
    )
    # Entries that any model fits, such as zeros in a blank region, must not bring the threshold down to nothing.
    # Their rounding follows the model's norm, since one outlier may set the data's.
    norms = model.weights * np.prod([np.linalg.norm(factor, axis=0) for factor in model.factors], axis=0)
    rounding = operand.epsilon * float(np.linalg.norm(norms)) / math.sqrt(math.prod(operand.shape))
    return sizes[sizes > rounding] if (sizes > rounding).any() else np.array([rounding or 1e-30])


def robust_deviation(operand: WeightedOperand, model: CPValues) -> float:
    """The standard deviation of the noise apart from outliers, from the median size of the residuals."""
    return _median_deviation(residual_sizes(operand, model), operand.dtype)


def _median_deviation(sizes: Array, dtype: DType) -> float:
    return float(np.median(sizes)) / MEDIAN_DEVIATION[dtype.kind]


def check_range(sizes: Array) -> None:
    """Refuse data whose ordinary entries, of these `sizes` relative to its norm, are too small to be fitted."""
    if len(sizes) > 1 and np.median(sizes) < LOST_SIZE and not ((sizes >= LOST_SIZE) & (sizes < 1e-10)).any():
        raise ValueError(
            f"some entries of x are over {1 / LOST_SIZE:g} times the size of the others, too far for "
            'loss="huber": if they are fill values, hide them with mask'
        )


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
        sizes = residual_sizes(self.operand, model)
        deviation = _median_deviation(sizes, self.operand.dtype)
        if origin != "fit":
            check_range(sizes)
            # Narrow peaks on a blank ground look like outliers too, so some starts weigh down only the largest entries.
            if origin == "near":
                deviation = max(deviation, float(np.quantile(sizes, PEAK_QUANTILE)))
        return self._reweighted(model, deviation).begin(start, origin, lambda _: note(1.0))

    def sweep(self, now: Fit) -> Fit:
        model = CPValues(*now.state)
        deviation = robust_deviation(self.operand, model)
        fit = self._reweighted(model, deviation).sweep(now, deviation**2)
        squares = loss = 0.0
        for sizes in self.operand.deviations(CPValues(*fit.state)):
            sizes = sizes.astype(float, copy=False)
            squares, loss = squares + float(sizes @ sizes), loss + huber_loss(sizes, deviation)
        # Penalties and priors raise the objective in the same proportion as they do that of the squared error.
        raised = fit.objective / fit.error if fit.error else 1
        return fit._replace(
            error=self.operand.relative(squares), objective=self.operand.relative(loss) * raised
        )

    def _reweighted(self, model: CPValues, deviation: float) -> SquaredError:
        return replace(self.squares, operand=self.operand.reweighted(model, huber_weights(deviation)))
