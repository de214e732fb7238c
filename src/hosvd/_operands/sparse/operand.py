"""The operand for a sparse tensor. Absent entries are zeros."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from hosvd._arrays.entries import canonical_entries
from hosvd._core.tuning import SMALL_PROJECTION
from hosvd._linalg.krylov import TOLERANCE
from hosvd._linalg.products import expand, in_double, sum_of_squares
from hosvd._linalg.subspace import FIRST_TRIAL_RANK, Accuracy, grow_subspace
from hosvd._linalg.triangle import Subspace, with_zeros
from hosvd._operands.base import CompleteOperand
from hosvd._operands.batches import ListedBatch
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.observed.base import WeightedOperand
from hosvd._operands.sparse.model_values import cp_values, precise_gram, precise_squares, tucker_values
from hosvd._operands.sparse.projection import SparseProjection
from hosvd._operands.sparse.tensor import SparseTensor, with_empty_rows
from hosvd._operands.sparse.unfolding import SparseUnfolding
from hosvd._runtime.typing import Array, Bases, DType, Shape

# A mode that is left whole gets all its singular values if it has at most this many non-empty slices, and otherwise
# only the leading ones. The cost grows with the cube of this round number.
WHOLE_SPECTRUM = 1000


class SparseOperand(CompleteOperand):
    shrinks_by_mode = False
    has_unlisted_zeros = True

    def __init__(self, tensor: SparseTensor, dtype: DType, scale: float) -> None:
        """The tensor's values include the scale."""
        self.tensor, self.shape, self.dtype, self.scale = tensor, tensor.shape, dtype, scale
        self.stored = max(1, len(tensor.entries.values))
        self._squared_norm = precise_squares(tensor.entries.values)

    @classmethod
    def of(cls, points: Sequence[Array], values: Array, shape: Shape, dtype: DType | None = None) -> Self:
        """The operand for values that need no scaling. Those at the same point add up."""
        entries, occupied = canonical_entries(points, values, shape, np.iscomplexobj(values))
        return cls(SparseTensor(entries, occupied, shape), dtype or entries.values.dtype, 1.0)

    @property
    def occupied(self) -> list[Array]:
        return self.tensor.occupied

    def sweep_work(self, rank: int) -> float:
        """Each non-zero fetches a row of each other factor from memory, and each row is solved for."""
        return 10 * self.stored * len(self.shape) * (rank + 8) + sum(self.shape) * rank * (rank + 100)

    def closed_up(self) -> "SparseOperand":
        return SparseOperand(self.tensor.closed_up(), self.dtype, self.scale)

    @property
    def squared_norm(self) -> float:
        return self._squared_norm

    def batches(self) -> Iterator[ListedBatch]:
        values = self.tensor.entries.values
        yield ListedBatch(values, np.broadcast_to(True, len(values)), self.tensor.points())

    def weighted(self) -> WeightedOperand:
        array = np.zeros(self.shape, self.dtype)
        array[tuple(self.tensor.points())] = self.tensor.entries.values / self.scale
        return DenseOperand(array, self.scale).weighted()

    @property
    def smallest_error(self) -> float:
        return max(1e-6, super().smallest_error)

    def subspace(
        self, mode: int, rank: int, tail: float | None = None, accuracy: Accuracy = "all"
    ) -> Subspace:
        size, occupied = self.shape[mode], self.tensor.occupied[mode]
        side = min(len(occupied), math.prod(self.tensor.entries.sizes) // max(1, len(occupied)))
        most = min(size, math.prod(self.shape) // size)
        count = rank or (most if side <= WHOLE_SPECTRUM else FIRST_TRIAL_RANK)
        found = None
        if known := min(rank or min(count, side), len(occupied)):
            tolerance = TOLERANCE if isinstance(accuracy, str) else accuracy
            leading = functools.partial(self.unfolding(mode).leading, tolerance=tolerance)
            found = grow_subspace(leading, known, tail, self.squared_norm, side, known)
        vectors, values = found or (np.empty((0, 0)), np.empty(0))
        if tail is not None:
            count = rank = max(1, vectors.shape[1])
        vectors = with_empty_rows(vectors[:, :rank], occupied, size, rank, self.dtype)
        return Subspace(vectors, with_zeros(values, count))

    def unfolding(self, mode: int) -> SparseUnfolding:
        return SparseUnfolding(self.tensor.by_fibre(mode), mode)

    def project(self, factors: Bases) -> Array:
        return self.tensor.project(factors, self.dtype)

    def projected(self, factors: Bases) -> CompleteOperand:
        if all(factor is None for factor in factors):
            return self
        projection = SparseProjection(self.tensor, factors, self)
        small = math.prod(projection.shape) <= SMALL_PROJECTION
        return DenseOperand(self.project(factors)) if small else projection

    def times_core(self, core: Array, factors: Bases, mode: int) -> Array:
        return self.tensor.times_core(core, factors, mode)

    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        return self.tensor.mttkrp(factors, mode, factors[mode - 1].dtype)

    def tucker_distance(self, core: Array, factors: Bases) -> float:
        core, bases = in_double(core), [None if f is None else in_double(f) for f in factors]
        grams = [None if basis is None else precise_gram(basis).astype(core.dtype) for basis in bases]
        norm = float((core.conj() * expand(core, grams)).real.sum())
        return self._distance(tucker_values(core, bases, self.tensor.points()), norm)

    def cp_distance(self, weights: Array, factors: Sequence[Array]) -> float:
        weights, factors = in_double(weights), [in_double(factor) for factor in factors]
        norm = float((weights.conj() @ math.prod(map(precise_gram, factors)) @ weights).real)
        return self._distance(cp_values(weights, factors, self.tensor.points()), norm)

    def _distance(self, values: Array, norm: float) -> float:
        """The squared distance, from a model's values at the non-zeros and its squared norm.

        Whatever part of that norm the values do not account for lies where the tensor is zero.
        """
        return sum_of_squares(values - self.tensor.entries.values) + max(0, norm - precise_squares(values))
