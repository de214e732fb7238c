"""The standard deviation of the noise apart from outliers, which is the unit of an additive loss."""

import math
from statistics import NormalDist

import numpy as np

from hosvd._arrays.entries import observed_places, take_flat
from hosvd._core.losses import quantile
from hosvd._linalg.deferred import deferred, reduced
from hosvd._operands.base import Operand
from hosvd._operands.low_rank import CPValues
from hosvd._runtime.typing import Array

RESOLUTION_SAMPLE = 8000  # entries of each batch


def deviation(histogram: Array, share: float, is_complex: bool) -> float:
    """That of Gaussian noise with the same quantile at this `share`, by the larger of a histogram's two counts.

    The squared residuals are counted once as they are, and once in proportion to the size of the model. The plain count
    alone would collapse on a blank ground, which any model fits, and take every peak for an outlier. Histograms add up
    over blocks and processes, so a median needs no sample, and does not depend on their order.
    """
    square = max(quantile(counts, share) for counts in histogram.T)
    return math.sqrt(
        square / (-math.log(1 - share) if is_complex else NormalDist().inv_cdf((1 + share) / 2) ** 2)
    )


def signal_size(operand: Operand, model: CPValues) -> float:
    """How far a model lies from its mean, where it does: the mean distance, with each entry weighed by its own."""
    sums = np.zeros(2)
    for batch in operand.batches():
        if (predicted := batch.predicted(model)).size:
            mean = reduced((np.add, deferred(predicted)))[0] / predicted.size
            distances = abs(deferred(predicted) - mean)
            sums += reduced((np.add, distances), (np.add, distances * distances))
    total, squares = operand.collectives.total(sums)
    return float(squares / (total or 1))


def resolution(operand: Operand) -> float:
    """The step from the median value to the next, as between stars, to three digits. It is tiny for continuous data.

    No residual within half a step is an outlier, however many others are exactly zero.
    """
    steps, rng = [], np.random.default_rng(0)
    for batch in operand.batches():
        places = observed_places(batch.weights, RESOLUTION_SAMPLE, rng)
        if len(values := np.sort(take_flat(batch.stored, places)) * np.float64(batch.scale)):
            distances = np.abs(values - values[len(values) // 2])
            steps.append(distances.min(where=distances > 0, initial=np.inf))
    step = min(operand.collectives.collected([float(f"{min(steps, default=np.inf):.3g}")]))
    return step if step < np.inf else 0.0
