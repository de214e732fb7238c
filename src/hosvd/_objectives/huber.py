"""Huber's loss, by iteratively reweighted least squares (Huber, 1964; Holland and Welsch, 1977)."""

import math
from dataclasses import dataclass, replace

import numpy as np

from hosvd._objectives.components import Components
from hosvd._objectives.loss import Fit, Loss, Origin
from hosvd._objectives.squares import SquaredError
from hosvd._operands.low_rank import CPValues
from hosvd._operands.observed.base import Reweighting, WeightedOperand
from hosvd._runtime.convergence import Iterate, Note
from hosvd._runtime.typing import Array

# Residuals count by their square up to this many standard deviations, and by their size beyond. Huber's choice
# loses 5% of the efficiency of least squares on Gaussian noise.
THRESHOLD = 1.345
# Beyond this many thresholds the loss grows only like a logarithm. Under Huber's own, spending a whole component on one
# fill value such as 1e20 would be the best fit.
GROSS = 1000.0
# The median of |r| over its standard deviation, for real and for complex Gaussian noise.
MEDIAN_DEVIATION = {"f": 0.6745, "c": 0.8326}
MEDIAN_SAMPLE = 200_000  # residuals from which the median is taken, which leaves it uncertain by 0.3%
# Data is mostly blank, like narrow peaks on a quiet ground, if its median size is below BLANK times that of its largest
# entries, which are the top 5%. For Gaussian data the ratio is 0.34.
BLANK = 0.1
# The residuals of a blank ground say nothing of the misfit at the peaks, which would all count as gross outliers. So
# there the noise is taken to be at least this fraction of the model's root mean square. It trades the speed of
# convergence against the pull of the outliers, which is about 1e-4 of the model.
LEAST_DEVIATION = 3e-3
# The warm-up of such data takes these shares of the entries for outliers in turn, each for so many sweeps.
OUTLIER_SHARES = 0.05, 0.025, 0.0125, 0.006
PEAK_SWEEPS = 15
LOST_SIZE = 1e-24  # relative to the data's norm; the fit's floors on weights and variances lie just below


def huber_losses(sizes: Array, deviation: float) -> Array:
    """The loss of residuals of these sizes, which is their square within the threshold."""
    near, far = THRESHOLD * deviation, GROSS * THRESHOLD * deviation
    inside, gross = np.minimum(sizes, near), sizes > far
    losses: Array = inside * (2 * np.minimum(sizes, far) - inside)
    losses[gross] += 2 * near * far * np.log(sizes[gross] / far)
    return losses


def huber_weights(deviation: float) -> Reweighting:
    """Weights that make the squared error an upper bound on Huber's loss, equal to it at the present residuals.

    Lowering that bound therefore lowers the loss.
    """
    near, far = THRESHOLD * deviation, GROSS * THRESHOLD * deviation
    return lambda sizes: near / np.maximum(sizes, near) * (far / np.maximum(sizes, far))


def _sampled_sizes(operand: WeightedOperand, model: CPValues) -> Array:
    stride = operand.observed // MEDIAN_SAMPLE | 1
    return np.concatenate([np.empty(0), *(run[::stride] for run in operand.residual_sizes(model))])


def _above(sizes: Array, rounding: float) -> Array:
    """The sizes that are more than rounding, of which there is always one."""
    return sizes[sizes > rounding] if (sizes > rounding).any() else np.array([rounding or 1e-30])


def _level(operand: WeightedOperand, model: CPValues, share: float) -> float:
    """The size that this `share` of the residuals exceed, among those that are not zero."""
    return _exceeded_by(share, _sampled_sizes(operand, model))


def _exceeded_by(share: float, sizes: Array) -> float:
    return float(np.quantile(_above(sizes, 0), 1 - share))


def _is_mostly_blank(operand: WeightedOperand) -> bool:
    sizes = _sampled_sizes(operand, CPValues.zeros(operand.shape, operand.dtype))
    return bool(len(sizes) and np.median(sizes) < BLANK * _exceeded_by(OUTLIER_SHARES[0], sizes))


def robust_deviation(operand: WeightedOperand, model: CPValues) -> float:
    """The standard deviation of the noise apart from outliers, from the median size of the residuals."""
    norms = model.weights * np.prod([np.linalg.norm(factor, axis=0) for factor in model.factors], axis=0)
    typical = float(np.linalg.norm(norms)) / math.sqrt(math.prod(operand.shape))
    # Entries that any model fits, such as zeros in a padded region, must not bring the threshold down to nothing.
    # Their rounding follows the model's size, since one outlier may set the data's.
    sizes = _above(_sampled_sizes(operand, model), operand.epsilon * typical)
    deviation = float(np.median(sizes)) / MEDIAN_DEVIATION[operand.dtype.kind]
    least = LEAST_DEVIATION * typical
    return least if deviation < least and _is_mostly_blank(operand) else deviation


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
        if origin != "fit":
            check_range(_above(_sampled_sizes(self.operand, model), 0))
            # Narrow peaks look like outliers too, so some starts fit the largest entries first. On a blank ground
            # all do, unless most of those entries then remain unexplained, as outliers would.
            if origin == "near" or _is_mostly_blank(self.operand):
                height = _level(self.operand, model, OUTLIER_SHARES[0])
                peaks = self._fit_of_peaks(start, height, note)
                if origin == "near" or _level(self.operand, CPValues(*peaks), OUTLIER_SHARES[0]) < height / 2:
                    start, origin, model = peaks, "near", CPValues(*peaks)
        squares = self._reweighted(model, robust_deviation(self.operand, model))
        return squares.begin(start, origin, lambda _: note(1.0))

    def _fit_of_peaks(self, start: Components, height: float, note: Note) -> Components:
        """A rough fit of the largest entries.

        Least squares on the data clipped near `height` finds where the peaks lie, since no spike is then large enough
        to take a component. Ever fewer entries are then weighed down as outliers, while that brings the model nearer.
        """
        operand, zeros = self.operand, CPValues(0 * start.weights, start.factors)
        clipped = SquaredError(operand.reweighted(zeros, huber_weights(height)).zero_filled(), self.updates)
        now: Fit = Iterate(start, 1.0, math.inf)
        for _ in range(PEAK_SWEEPS):
            now = clipped.sweep(now)
        best, least = now.state, math.inf
        for share in OUTLIER_SHARES:
            for _ in range(PEAK_SWEEPS):
                if note(1.0):
                    return best
                level = _level(operand, model := CPValues(*now.state), share)
                now = SquaredError(operand.reweighted(model, huber_weights(level)), self.updates).sweep(now)
            distance = np.minimum(_sampled_sizes(operand, CPValues(*now.state)), height).sum()
            if distance >= least:
                break
            best, least = now.state, distance
        return best

    def sweep(self, now: Fit) -> Fit:
        model = CPValues(*now.state)
        deviation = robust_deviation(self.operand, model)
        fit = self._reweighted(model, deviation).sweep(now, deviation**2)
        squares = loss = 0.0
        for sizes in self.operand.residual_sizes(CPValues(*fit.state)):
            sizes = sizes.astype(float, copy=False)
            squares, loss = squares + float(sizes @ sizes), loss + float(huber_losses(sizes, deviation).sum())
        # Penalties and priors raise the objective in the same proportion as they do that of the squared error.
        raised = fit.objective / fit.error if fit.error else 1
        return fit._replace(
            error=self.operand.relative(squares), objective=self.operand.relative(loss) * raised
        )

    def _reweighted(self, model: CPValues, deviation: float) -> SquaredError:
        return replace(self.squares, operand=self.operand.reweighted(model, huber_weights(deviation)))
