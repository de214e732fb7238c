"""The standard deviation of the noise apart from outliers, which is the unit of an additive loss."""

import math
from statistics import NormalDist

import numpy as np

from hosvd._operands.base import Operand
from hosvd._operands.low_rank import CPValues
from hosvd._runtime.typing import Array

# The bits of a positive double rise with it, and its leading ones name one of four bins to each doubling.
DROPPED_BITS = 50
BINS = 1 << 13
RESOLUTION_SAMPLE = 2000  # values of each batch


class ResidualHistogram:
    """Squared residuals, counted once as they are and once in proportion to the size of the model.

    Histograms add up over blocks and processes, so a median needs no sample, and does not depend on their order.
    """

    def __init__(self) -> None:
        self.counts = np.zeros((2, BINS))

    def add(self, squares: Array, predicted: Array, weights: Array) -> None:
        bins, seen = (squares.ravel().view(np.int64) >> DROPPED_BITS) & (BINS - 1), weights.ravel() > 0
        self.counts[0] += np.bincount(bins, minlength=BINS)
        self.counts[0, 0] -= len(seen) - np.count_nonzero(seen)
        self.counts[1] += np.bincount(bins, np.abs(predicted.ravel()) * seen, BINS)

    def deviation(self, operand: Operand, share: float) -> float:
        """That of Gaussian noise with the same quantile at this `share`, by the larger of the two counts.

        The plain count alone would collapse on a blank ground, which any model fits, and take every peak for an
        outlier.
        """
        square = max(_quantile(counts, share) for counts in operand.collectives.total(self.counts))
        usual = (
            -math.log(1 - share) if operand.dtype.kind == "c" else NormalDist().inv_cdf((1 + share) / 2) ** 2
        )
        return math.sqrt(square / usual)


def _quantile(counts: Array, share: float) -> float:
    """Interpolated within its bin. The first bin holds only zeros, and the last few no finite number."""
    below = np.cumsum(counts)
    place = min(int(np.searchsorted(below, share * below[-1])), BINS - 6)
    if not (place and counts[place] > 0):
        return 0.0
    low, high = (np.array([place, place + 1], np.int64) << DROPPED_BITS).view(float)
    return float(high - (high - low) * np.clip((below[place] - share * below[-1]) / counts[place], 0, 1))


def signal_size(operand: Operand, model: CPValues) -> float:
    """How far a model lies from its mean, where it does: the mean distance, with each entry weighed by its own."""
    sums = np.zeros(2)
    for batch in operand.batches():
        if (predicted := batch.predicted(model)).size:
            distances = np.abs(predicted - predicted.mean())
            sums += distances.sum(), np.vdot(distances, distances)
    total, squares = operand.collectives.total(sums)
    return float(squares / (total or 1))


def resolution(operand: Operand) -> float:
    """The step from the median value to the next, as between stars, to three digits. It is tiny for continuous data.

    No residual within half a step is an outlier, however many others are exactly zero.
    """
    steps, rng = [], np.random.default_rng(0)
    for batch in operand.batches():
        if len(values := batch.values[batch.weights > 0]):
            values = np.sort(
                values if len(values) <= RESOLUTION_SAMPLE else rng.choice(values, RESOLUTION_SAMPLE)
            )
            distances = np.abs(values - values[len(values) // 2])
            steps.append(distances.min(where=distances > 0, initial=np.inf))
    step = min(operand.collectives.collected([float(f"{min(steps, default=np.inf):.3g}")]))
    return step if step < np.inf else 0.0
