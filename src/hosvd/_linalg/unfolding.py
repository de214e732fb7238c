"""A tensor seen as a matrix, without a copy."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from hosvd._core import gram, hashing, product
from hosvd._core.tuning import MEMORY_READ_COST, ROTATED_BLOCK
from hosvd._linalg.blocks import blocks
from hosvd._linalg.products import in_double, memory_order, row_gram, with_mode_first
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, DType, Shape


class ColumnHash(NamedTuple):
    """The random choices of a CountSketch, as `_core/hashing.pyx` takes them."""

    signs: Array
    shifts: Array

    @classmethod
    def random(cls, columns: int, buckets: int, rng: np.random.Generator) -> "ColumnHash":
        signs = np.where(rng.random(2 * buckets) < 0.5, -1.0, 1.0)
        return cls(signs, rng.integers(buckets, size=(-(-columns // buckets), 2), dtype=np.intp))

    @property
    def buckets(self) -> int:
        return len(self.signs) // 2


class Matrix(Protocol):
    """What finding a singular subspace asks of a matrix A. Each method is a sum over blocks of A."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def dtype(self) -> DType: ...

    @property
    def T(self) -> "Matrix": ...

    @property
    def read_cost(self) -> float:
        """What a pass costs for each entry, counted in multiplications."""

    @property
    def largest_gram(self) -> int:
        """An order up to which the Gram matrix is taken even for a long mode, because passes are slow."""

    def times(self, b: Array) -> Array:
        """A b."""

    def gram(self, basis: Array | None = None) -> Array:
        """B B^H in double precision, for B = A or B = basis^H A."""

    def gram_times(self, b: Array) -> Array:
        """A A^H b, in one pass if blocks can hold whole columns. The blocks are added up in double precision."""

    def count_sketch(self, choices: ColumnHash) -> Array:
        """A's columns, each added with a random sign to one of the buckets."""


class Unfolding(NamedTuple):
    """scale * array, with the first `row_axes` axes as rows and the others as columns.

    A Gram matrix and a sketch find the squared norm on their way, and pass it to any `on_norm` before they return.
    """

    array: Array
    row_axes: int
    scale: float = 1.0
    on_norm: Callable[[float], None] | None = None

    @classmethod
    def of(cls, tensor: Array, mode: int, scale: float = 1.0) -> "Unfolding":
        """The columns come in memory order, which no left singular vector depends on."""
        return cls(tensor.transpose(with_mode_first(tensor.strides, mode)), 1, scale)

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

    @property
    def read_cost(self) -> float:
        return MEMORY_READ_COST

    @property
    def largest_gram(self) -> int:
        return 0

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
            total = gram.gram(self.array, self.row_axes, self.scale, thread_count())
            if self.on_norm:
                self.on_norm(sum(total.diagonal().real.tolist()))
            return total
        conjugate, pieces = basis.conj(), self._column_blocks(4 * basis.shape[1])
        total = row_gram(next(pieces).times(conjugate).T)
        for piece in pieces:
            total += row_gram(piece.times(conjugate).T)
        return total

    def single_gram(self) -> tuple[Array, float]:
        """The Gram matrix by products in single precision, and the largest squared norm of a block of terms."""
        total, squared_norm, heaviest = gram.single_gram(
            self.array, self.row_axes, self.scale, thread_count()
        )
        if self.on_norm:
            self.on_norm(squared_norm)
        return total, heaviest

    def gram_times(self, b: Array) -> Array:
        total, conjugate = in_double(np.zeros(b.shape, b.dtype)), b.conj()
        # With a wide b the multiplications hide a second read from memory, and long blocks are more efficient.
        width = b.shape[1]
        least = max(16 * width, ROTATED_BLOCK // width if width >= self.read_cost else 0)
        for piece in self._column_blocks(least):
            total += piece.T.times(piece.times(conjugate).conj())
        return total

    def _column_blocks(self, least: int) -> Iterator["Unfolding"]:
        """Transposed blocks of at least so many columns, and otherwise few enough to be read again from the cache."""
        flipped = self.T
        columns = max(ROTATED_BLOCK * thread_count() // self.shape[0], least)
        for block in blocks(flipped.array.shape[: flipped.row_axes], columns):
            yield Unfolding(flipped.array[block], flipped.row_axes, self.scale)

    def sample(self, least: int) -> "Unfolding":
        """At least so many columns, or all, evenly spread along each axis."""
        sizes = self.array.shape[self.row_axes :]
        steps = [1] * len(sizes)
        for done, axis in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
            steps[axis] = max(1, sizes[axis] // math.ceil(least ** (1 / (len(sizes) - done))))
            least = math.ceil(least / math.ceil(sizes[axis] / steps[axis]))
        cuts = tuple(slice(None, None, step) for step in [1] * self.row_axes + steps)
        return Unfolding(self.array[cuts], self.row_axes, self.scale)

    def count_sketch(self, choices: ColumnHash, whole: Shape = (), corner: Sequence[int] = ()) -> Array:
        """For a block of a matrix whose column axes have the shape `whole`, `corner` is the block's place in them."""
        whole = whole or self.array.shape[self.row_axes :]
        steps = [math.prod(whole[axis + 1 :]) for axis in range(len(whole))]
        first = sum(index * step for index, step in zip(corner, steps, strict=False))
        sketch, squared_norm = hashing.count_sketch(
            self.array,
            self.row_axes,
            choices.signs * self.scale,
            choices.shifts,
            first,
            steps,
            thread_count(),
        )
        if self.on_norm:
            self.on_norm(squared_norm)
        return sketch
