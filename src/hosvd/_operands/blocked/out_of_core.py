"""The operand for a HOSVD of an array on disk, which is planned so that each chunk is decoded few times.

1. The check of the data, which finds its norm, shares a pass with the first sum that the algorithm asks for.
2. The sequential method starts with a mode that blocks of whole chunks can span. Its projection is kept, in memory or
   in a temporary file, along with the norm of what it leaves out. Nothing after that reads the data.
3. If the algorithm turns out to need more passes than are promised, the last decoding makes a plain copy.
"""

import itertools
import math
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np

from hosvd._arrays.regions import Region
from hosvd._arrays.scaling import is_ordinary
from hosvd._arrays.tiles import Tile
from hosvd._core import product
from hosvd._core.tuning import BLOCK_PER_SUM, PLAIN_READ_COST, REORDERED_BYTES, STORE_READ_COST
from hosvd._linalg.products import memory_order
from hosvd._linalg.sketch import Sketching, plan_sketch
from hosvd._linalg.subspace import is_long
from hosvd._operands.base import CompleteOperand
from hosvd._operands.blocked.operand import BlockedOperand, projected_shape
from hosvd._operands.blocked.scratch import NoRoomError, in_scratch_file
from hosvd._operands.blocked.stores import Pass, projected_region
from hosvd._operands.blocked.streamed import StreamedStore
from hosvd._operands.dense.operand import DenseOperand
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, Bases

# A first mode that shrinks the tensor this much, or is this long if its rank is unknown, is as good as any other.
GOOD_SHRINKAGE, LONG_ENOUGH = 1 / 16, 256


class _Truncation(NamedTuple):
    """The operand projected on a basis of one mode, and the squared norm that this leaves out."""

    mode: int
    basis: Array
    operand: CompleteOperand
    left_out: float


class OutOfCoreOperand(BlockedOperand):
    store: StreamedStore

    def __init__(self, store: StreamedStore, scale: float, sequential: bool) -> None:
        super().__init__(store, scale)
        self.sequential = sequential
        self.read_cost = STORE_READ_COST if store.is_costly else PLAIN_READ_COST
        self._taken: tuple[Pass, Array] | None = None
        self._truncation: _Truncation | None = None

    def check(self, mode: int, rank: int | None, sketching: Sketching | None, *, by_error: bool) -> None:
        """Check a user's data and find its scale, in the pass for the sum with which this mode's subspace begins.

        That sum is taken unscaled, and is kept for when it is asked for unless it may have overflowed.
        """
        matrix, job, degree = self._unfolding(mode), None, 1
        if rank and sketching and (planned := plan_sketch(matrix, rank, not by_error, sketching)):
            job = matrix.sketch_pass(planned.choices)
        elif not (rank and is_long(matrix)):  # Beside a Krylov method's many passes, one more is nothing.
            job, degree = (matrix.T if self._is_tall(mode) else matrix).gram_pass(), 2
        total = np.zeros(job.shape, job.dtype) if job else np.empty(0)
        # Blocks that hold the summed modes whole add to less of the total, but are scattered over the file.
        spanned, summed = (job.spanned, job.summed) if job else ((), ())
        summed = summed if total.size * BLOCK_PER_SUM > self.store.limit else ()

        def added(region: Region, array: Array) -> tuple[Region, tuple[Array, None]]:
            if job:
                with np.errstate(all="ignore"):
                    job.add(total, region, array)
            return region, (array, None)

        with closing(self.store.blocks("checking", spanned, summed)) as blocks:
            summary = self.store.tile.summary_of(itertools.starmap(added, blocks))
        self.scale = summary.scale(self.dtype, self.store.tile.name)
        self._squared_norm = summary.squared_norm(self.scale)
        if job and is_ordinary(summary.norm, self.dtype):
            total *= self.scale**degree
            self._taken = job, total

    def total(self, job: Pass) -> Array:
        taken, self._taken = self._taken, None
        if taken and taken[0].term is job.term and _same(taken[0].arguments, job.arguments):
            return taken[1]
        # The manual promises so many decodings. The last must be the one that makes the plain copy, unless the model's
        # projection, and for the classical method its error, are all that is left to sum.
        promised, final = (3, 1) if self.sequential else (len(self.shape) + 2, 2)
        is_final = job.title in ("projecting", "error")
        if self.store.is_costly and not is_final and self.store.passes + final >= promised:
            self.store.decode_once()
        return super().total(job)

    def truncation_order(self, ranks: Sequence[int | None]) -> list[int]:
        """The first mode is cheap to read, and shrinks a large tensor well. The rest follow in order."""
        is_small = self.stored * self.dtype.itemsize <= REORDERED_BYTES

        def cost(mode: int) -> tuple[Any, ...]:
            size, rank = self.shape[mode], ranks[mode]
            is_awkward = self.has_costly_gram(mode) or (
                self._is_tall(mode) and (self.store.is_chunked or not is_small)
            )
            if is_small:
                return is_awkward, rank is None and self.store.is_chunked
            # Where the error decides the ranks, a longer mode is likely to shrink more. Blocks that need not span the
            # slowest mode are single runs of the file.
            shrinkage = max((rank or size) / size, GOOD_SHRINKAGE)
            length = min(size, LONG_ENOUGH) * (rank == size)
            return is_awkward, rank is None, shrinkage, -length, mode == self.store.tile.order[0]

        first = min(range(len(self.shape)), key=cost)
        return [first, *(mode for mode in range(len(self.shape)) if mode != first)]

    def _is_tall(self, mode: int) -> bool:
        return self.shape[mode] ** 2 > self.stored

    def projected(self, factors: Bases) -> CompleteOperand:
        given = [(mode, basis) for mode, basis in enumerate(factors) if basis is not None]
        # Blocks that span a mode as long as all the others together would be read in tiny pieces.
        if self.sequential and len(given) == 1 and not self._is_tall(given[0][0]):
            with suppress(NoRoomError):
                self._truncation = self._truncated(*given[0], factors)
                return self._truncation.operand
        return super().projected(factors)

    def _truncated(self, mode: int, basis: Array, bases: Bases) -> _Truncation:
        shape = projected_shape(self.shape, bases)
        distances = []

        def projected(region: Region, array: Array) -> tuple[Region, Array]:
            block = DenseOperand(array, self.scale)
            piece = block.project(bases)
            distances.append(_left_out(block, mode, basis, piece))
            return projected_region(region, bases), piece

        with closing(self.store.blocks("projecting", [mode])) as blocks:
            pieces = itertools.starmap(projected, blocks)
            if math.prod(shape) > 2 * self.store.limit:
                store = StreamedStore(Tile.of(in_scratch_file(shape, self.dtype, pieces)))
                return _Truncation(mode, basis, OutOfCoreOperand(store, 1.0, True), sum(distances))
            projection = np.empty(shape, self.dtype)
            for region, piece in pieces:
                projection[region] = piece
        return _Truncation(mode, basis, DenseOperand(projection), sum(distances))

    def tucker_distance(self, core: Array, factors: Bases) -> float:
        """A model within the span of the kept projection is at right angles to what that left out."""
        if known := self._truncation:
            factor, width = factors[known.mode], core.shape[known.mode]
            if factor is not None and np.array_equal(factor, known.basis[:, :width]):
                inner = list(factors)
                inner[known.mode] = np.eye(known.basis.shape[1], width, dtype=self.dtype)
                return known.left_out + known.operand.tucker_distance(core, inner)
        return super().tucker_distance(core, factors)


def _left_out(block: DenseOperand, mode: int, basis: Array, piece: Array) -> float:
    """The squared distance from a block to its projection. The kernel is fastest if the columns follow the memory."""
    others = [axis for axis in memory_order(block.array) if axis != mode]
    if memory_order(block.array)[-1] == mode:
        return block.tucker_distance(piece, [basis if axis == mode else None for axis in range(piece.ndim)])
    coefficients = piece.transpose(*others, mode).reshape(-1, basis.shape[1]).T
    unfolded = block.array.transpose(mode, *others)
    return product.squared_distance(unfolded, 1, block.scale, None, basis, coefficients, thread_count())


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return np.array_equal(first, second)
