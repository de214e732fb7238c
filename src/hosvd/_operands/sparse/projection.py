"""A sparse tensor projected in some modes, without forming the result, which may be far larger."""

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np
import scipy

from hosvd._core.tuning import FORMED_UNFOLDING
from hosvd._linalg.bases import fix_signs
from hosvd._linalg.krylov import block_width, leading_subspace, narrow_width
from hosvd._linalg.products import adjoint_matmul, matmul, row_gram
from hosvd._linalg.subspace import Accuracy, singular_subspace
from hosvd._linalg.triangle import Subspace, with_zeros
from hosvd._linalg.unfolding import Unfolding
from hosvd._operands.base import CompleteOperand
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.sparse.tensor import REMEDY, SparseTensor, with_empty_rows
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array, Bases

# These choose among three ways to the same subspace. All are round numbers.
# Up to this shorter side of the unfolding, its whole spectrum costs less than a Krylov method.
SMALL_TRIANGLE = 200
# An unfolding that is too large to keep is either formed once, for its Gram matrix, or again for each Krylov step.
# The Gram matrix is taken if it costs less than this usual number of steps, and has at most this order (134 MB).
KRYLOV_PASSES = 10
WIDEST_GRAM = 4096


def _normal_times(matrix: Array, block: Array) -> Array:
    return adjoint_matmul(matrix, matmul(matrix, block))


class SparseProjection(CompleteOperand):
    """Projects further, and finds the subspace of a mode still whole. Anything else forms the dense tensor."""

    def __init__(self, tensor: SparseTensor, factors: Bases, like: CompleteOperand) -> None:
        self.tensor, self.factors, self.dtype = tensor, list(factors), like.dtype
        self.shape = tuple(n if f is None else f.shape[1] for n, f in zip(tensor.shape, factors, strict=True))
        self.scale, self.stored, self.shrinks_by_mode = 1.0, like.stored, False

    def _composed(self, factors: Bases) -> list[Array | None]:
        return [
            later if own is None else own if later is None else matmul(own, later)
            for own, later in zip(self.factors, factors, strict=True)
        ]

    def project(self, factors: Bases) -> Array:
        return self.tensor.project(self._composed(factors), self.dtype)

    def projected(self, factors: Bases) -> CompleteOperand:
        return SparseProjection(self.tensor, self._composed(factors), self)

    def subspace(
        self, mode: int, rank: int, tail: float | None = None, accuracy: Accuracy = "all"
    ) -> Subspace:
        occupied = self.tensor.occupied[mode]
        if self.factors[mode] is not None or tail is not None or not rank:
            return self._dense.subspace(mode, rank, tail, accuracy=accuracy)
        vectors, values = np.empty((0, 0)), np.empty(0)
        if known := min(rank, len(occupied)):
            whole = [m for m in self.tensor.others(mode) if self.factors[m] is None]
            vectors, values = self._beside_whole(mode, known, whole) if whole else self._by_rows(mode, known)
        vectors = with_empty_rows(vectors, occupied, self.shape[mode], rank, self.dtype)
        return Subspace(vectors, with_zeros(values, rank))

    def _by_rows(self, mode: int, rank: int) -> Subspace:
        """The subspace of a dense unfolding Y, which is formed whole or by blocks of rows.

        Y is tall, so its leading right singular vectors V are found first. The columns of Y V span the answer.
        """
        size, width = len(self.tensor.occupied[mode]), math.prod(self.shape) // self.shape[mode]
        blocks = functools.partial(self.tensor.projected_rows, self.factors, mode, self.dtype)
        if size * width <= max(FORMED_UNFOLDING, 4 * self.stored) or min(size, width) <= 4 * rank:
            _, whole = next(blocks(size))
            if min(size, width) <= max(SMALL_TRIANGLE, 4 * rank):
                return singular_subspace(Unfolding(whole, 1), rank, accuracy="kept")
            times = functools.partial(_normal_times, whole)
            left = matmul(whole, leading_subspace(times, width, rank, self.dtype, narrow_width(rank)).vectors)
        else:
            one_pass = 2 * self.stored + 4 * size * block_width(rank)
            if width <= WIDEST_GRAM and size * width <= KRYLOV_PASSES * one_pass:
                step = max(width, FORMED_UNFOLDING // 4 // width)
                gram = functools.reduce(operator.iadd, (row_gram(part.T) for _, part in blocks(step)))
                times = functools.partial(matmul, gram.conj())
                right = leading_subspace(times, width, rank, gram.dtype, narrow_width(rank)).vectors
            else:

                def by_blocks(block: Array) -> Array:
                    terms = (_normal_times(part, block) for _, part in blocks(rank))
                    return functools.reduce(operator.iadd, terms)

                right = leading_subspace(by_blocks, width, rank, self.dtype).vectors
            right, left = right.astype(self.dtype), np.empty((size, right.shape[1]), self.dtype)
            for rows, part in blocks(rank):
                left[rows] = matmul(part, right)
        vectors, values = singular_subspace(Unfolding(left, 1), rank, accuracy="kept")
        return Subspace(vectors, values[:rank])

    def _beside_whole(self, mode: int, rank: int, whole: list[int]) -> Subspace:
        """The unfolding is sparse, with a dense block for each row and each index of the other whole modes."""
        tensor, size = self.tensor, len(self.tensor.occupied[mode])
        groups, dtype = tensor.groups([*whole, mode]), tensor.entries.values.dtype
        packed = tensor.pack(self.factors, mode, dtype)
        width = math.prod(factor.rank for factor in packed.values())
        check_fits("the projection", (2, groups.size, width), dtype, REMEDY)
        blocks = groups.sums(packed, np.empty((groups.size, width), dtype), kronecker=True)
        starts = np.searchsorted(groups.starts, groups.entries.grouped(whole).starts)
        shape = (len(starts) - 1) * width, size
        flipped = scipy.sparse.bsr_array((blocks[:, :, None], groups.keys(mode), starts), shape)
        matrix = flipped.T

        def gram_times(block: Array) -> Array:
            panels = (block[:, j : j + 8] for j in range(0, block.shape[1], 8))
            return np.hstack([matrix @ (flipped @ panel.conj()).conj() for panel in panels])

        vectors, values = leading_subspace(gram_times, size, rank, dtype, narrow_width(rank))
        return Subspace(fix_signs(vectors[:, :rank]), values[:rank])

    @functools.cached_property
    def _dense(self) -> DenseOperand:
        return DenseOperand(self.tensor.project(self.factors, self.dtype))

    @property
    def squared_norm(self) -> float:
        return self._dense.squared_norm

    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        return self._dense.mttkrp(factors, mode)

    def tucker_distance(self, core: Array, factors: Bases) -> float:
        return self._dense.tucker_distance(core, factors)

    def cp_distance(self, weights: Array, factors: Sequence[Array]) -> float:
        return self._dense.cp_distance(weights, factors)
