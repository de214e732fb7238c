"""What a CP model leaves of data with gaps or weights, and the directions in which a further component may lie."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from hosvd._linalg.deferred import computed, deferred, kept
from hosvd._linalg.subspace import START_ACCURACY
from hosvd._objectives.components import Components
from hosvd._operands.batches import Batch
from hosvd._operands.low_rank import CPValues
from hosvd._operands.observed.base import WeightedOperand
from hosvd._runtime.typing import Array


def residuals_of(model: Components | None, batch: Batch) -> Array:
    if model is None:
        return batch.values
    return computed(kept(batch.weights, deferred(batch.values) - batch.predicted(CPValues(*model))))


def residual_vectors(operand: WeightedOperand, model: Components | None, count: int) -> Iterator[Array]:
    """Up to `count` leading singular vectors of each mode, which show a signal in fewer observations than sweeps need.

    With gaps, the diagonal of an unfolding's Gram matrix is far too large. Slices of one norm make it harmless.
    """
    residuals = functools.partial(residuals_of, model)

    def evened(mode: int, norms: Array, batch: Batch) -> tuple[Array, Array]:
        return computed(deferred(residuals(batch)) / batch.per_entry(norms, mode)), batch.weights

    squares = [np.zeros(size) for size in operand.shape]
    for batch in operand.batches():
        terms = computed(abs(deferred(residuals(batch)) * batch.weights)) ** 2
        for mode, sums in enumerate(squares):
            sums += batch.slice_sums(terms, mode, len(sums))
    for mode, size in enumerate(operand.shape):
        norms, width = np.sqrt(squares[mode]), min(count, size, math.prod(operand.shape) // size)
        even = operand.changed(functools.partial(evened, mode, np.where(norms, norms, 1))).zero_filled()
        vectors = even.subspace(mode, width, accuracy=START_ACCURACY).vectors
        del even
        yield vectors * norms[:, None]
