"""What a CP model leaves of data with gaps or weights, and the directions in which a further component may lie."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hosvd._linalg.deferred import computed, deferred, kept
from hosvd._linalg.subspace import START_ACCURACY
from hosvd._operands.batches import Batch
from hosvd._operands.low_rank import CPValues
from hosvd._operands.observed.base import WeightedOperand
from hosvd._runtime.typing import Array


def residuals_of(model: CPValues, batch: Batch) -> Array:
    """On the scale of the `stored` values, and as a formula that is yet to be `computed`."""
    values = deferred(batch.stored).astype(np.result_type(batch.stored, float), copy=False)
    return kept(batch.weights, values - deferred(batch.predicted(model)) / batch.scale)


def residual_vectors(operand: WeightedOperand, model: CPValues, count: int) -> Iterator[Array]:
    """Up to `count` leading singular vectors of each mode, which show a signal in fewer observations than sweeps need.

    With gaps, the diagonal of an unfolding's Gram matrix is far too large. Slices of one norm make it harmless.
    """

    def evened(mode: int, norms: Array, batch: Batch) -> tuple[Array, Array]:
        return computed(residuals_of(model, batch) / batch.per_entry(norms, mode)), batch.weights

    moments = {mode: np.zeros((size, 4)) for mode, size in enumerate(operand.shape)}
    for batch in operand.batches():
        squared = replace(batch, weights=batch.weights * batch.weights) if operand.has_weights else batch
        squared.add_slice_moments(moments, batch.predicted(model))
    for mode, size in enumerate(operand.shape):
        norms, width = np.sqrt(moments[mode][:, 1]), min(count, size, math.prod(operand.shape) // size)
        even = operand.changed(functools.partial(evened, mode, np.where(norms, norms, 1))).zero_filled()
        vectors = even.subspace(mode, width, accuracy=START_ACCURACY).vectors
        del even
        yield vectors * norms[:, None]
