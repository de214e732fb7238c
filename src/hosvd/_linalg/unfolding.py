"""A tensor seen as a matrix, without a copy."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from hosvd._core import gram, product
from hosvd._core.tuning import ROTATED_BLOCK
from hosvd._linalg.blocks import blocks
from hosvd._linalg.products import memory_order, row_gram
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, DType


class Matrix(Protocol):
    """What finding a singular subspace asks of a matrix A."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def dtype(self) -> DType: ...

    @property
    def T(self) -> "Matrix": ...

    def times(self, b: Array) -> Array:
        """A b."""

    def gram(self, basis: Array | None = None) -> Array:
        """B B^H in double precision, for B = A or B = basis^H A."""


class Unfolding(NamedTuple):
    """scale * array, with the first `row_axes` axes as rows and the others as columns."""

    array: Array
    row_axes: int
    scale: float = 1.0

    @classmethod
    def of(cls, tensor: Array, mode: int, scale: float = 1.0) -> "Unfolding":
        """The columns come in memory order, which no left singular vector depends on."""
        others = memory_order(tensor)
        others.remove(mode)
        return cls(tensor.transpose(mode, *others), 1, scale)

    @property
    def shape(self) -> tuple[int, int]:
        rows = math.prod(self.array.shape[: self.row_axes])
        return rows, self.array.size // rows

    @property
    def dtype(self) -> DType:
        return self.array.dtype

    @property
    def T(self) -> "Unfolding":
        axes = *range(self.row_axes, self.array.ndim), *range(self.row_axes)
        return Unfolding(self.array.transpose(axes), self.array.ndim - self.row_axes, self.scale)

    def times(self, b: Array) -> Array:
        """A b, in the precision of b. If that is the higher, the array is converted a block at a time."""
        if b.dtype == self.dtype:
            return product.multiply(self.array, self.row_axes, b, self.scale, False, None, thread_count())
        shape, split, order = self.array.shape, self.row_axes, memory_order(self.array)
        right, total = b.reshape(*shape[split:], -1), np.zeros((*shape[:split], b.shape[1]), b.dtype)
        for cuts in blocks(tuple(shape[axis] for axis in order), ROTATED_BLOCK):
            block = tuple(cuts[order.index(axis)] for axis in range(len(shape)))
            part = self._replace(array=self.array[block].astype(b.dtype))
            rows = total[block[:split]]
            rows += part.times(right[block[split:]].reshape(-1, b.shape[1])).reshape(rows.shape)
        return total.reshape(-1, b.shape[1])

    def gram(self, basis: Array | None = None) -> Array:
        if basis is None:
            return gram.gram(self.array, self.row_axes, self.scale, thread_count())
        flipped, conjugate, rows = self.T, basis.conj(), len(basis)
        columns = max(ROTATED_BLOCK * thread_count() // rows, 4 * rows)
        pieces = (
            Unfolding(flipped.array[block], flipped.row_axes, self.scale)
            for block in blocks(flipped.array.shape[: flipped.row_axes], columns)
        )
        total = row_gram(next(pieces).times(conjugate).T)
        for piece in pieces:
            total += row_gram(piece.times(conjugate).T)
        return total
