"""The operand for a sparse tensor. Absent entries are zeros."""

import copy
import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy.sparse import coo_array

from hosvd._linalg.krylov import TOLERANCE
from hosvd._linalg.normal import in_double
from hosvd._linalg.products import expand, sum_of_squares
from hosvd._linalg.subspace import FIRST_TRIAL_RANK, grow_subspace, rank_for_tail
from hosvd._linalg.triangle import Subspace
from hosvd._operands.base import Operand
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.scaling import NotFiniteError, finite_norm, unit_scale
from hosvd._operands.sparse.entries import canonical_entries
from hosvd._operands.sparse.model_values import cp_values, precise_gram, precise_squares, tucker_values
from hosvd._operands.sparse.projection import SparseProjection
from hosvd._operands.sparse.tensor import SparseTensor, with_empty_rows
from hosvd._operands.sparse.unfolding import SparseUnfolding
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array, DType

MANY_SLICES = 10_000  # up to here, empty ones cost nothing, and a random start is that of the dense tensor
SMALL_PROJECTION = 1 << 18  # entries up to which one is simply formed
SMALL_TENSOR = 1 << 26  # entries up to which any core fits, and max_error picks the ranks of the dense tensor
FIRST_CORE = 1 << 20  # entries of the first core that max_error tries, at most
CORE_GROWTH = 10  # from one try to the next, which at a high order allows the ranks only small steps
WHOLE_SPECTRUM = 1000  # non-empty slices up to which a mode left whole gets all its singular values


class SparseOperand(Operand):
    shrinks_by_mode = False
    tolerance = TOLERANCE

    def __init__(self, tensor: SparseTensor, dtype: DType, scale: float) -> None:
        """The tensor's values include the scale."""
        self.tensor, self.shape, self.dtype, self.scale = tensor, tensor.shape, dtype, scale
        self.stored = max(1, len(tensor.entries.values))
        self._squared_norm = precise_squares(tensor.entries.values)
        self._ready: dict[int, Subspace] = {}

    @classmethod
    def scaled(cls, x: coo_array, dtype: DType, name: str) -> Self:
        """The operand for a user's tensor, which is checked to be finite."""
        entries, occupied = canonical_entries(x, dtype.kind == "c", name)
        try:
            scale = unit_scale(finite_norm(entries.values, name), dtype, name)
        except NotFiniteError as error:
            index = tuple(int(rows[k]) for rows, k in zip(occupied, entries.coords[error.index], strict=True))
            raise NotFiniteError(name, error.value, index) from None
        entries.values[:] *= scale
        return cls(SparseTensor(entries, occupied, tuple(map(int, x.shape))), dtype, scale)

    @property
    def squared_norm(self) -> float:
        return self._squared_norm

    @property
    def smallest_error(self) -> float:
        return max(1e-6, super().smallest_error)

    def rough(self, tolerance: float) -> Self:
        twin = copy.copy(self)
        twin.tolerance, twin._ready = tolerance, {}
        return twin

    def without_empty_slices(self) -> tuple[Operand, list[Array]] | None:
        if not self.squared_norm or sum(self.shape) < max(MANY_SLICES, 2 * sum(self.tensor.entries.sizes)):
            return None
        return SparseOperand(self.tensor.closed_up(), self.dtype, self.scale), self.tensor.occupied

    def subspace(
        self, mode: int, rank: int, tail: float | None = None, *, all_values: bool = True
    ) -> Subspace:
        size, occupied = self.shape[mode], self.tensor.occupied[mode]
        side = min(len(occupied), math.prod(self.tensor.entries.sizes) // max(1, len(occupied)))
        count = rank or (
            min(size, math.prod(self.shape) // size) if side <= WHOLE_SPECTRUM else FIRST_TRIAL_RANK
        )
        found = None
        if known := min(rank or min(count, side), len(occupied)):
            unfolding, ready = self._unfolding(mode), self._ready.pop(mode, None)

            def leading(trial: int) -> Subspace:
                return (
                    ready
                    if ready and len(ready.values) >= trial
                    else unfolding.leading(trial, self.tolerance)
                )

            found = grow_subspace(leading, known, tail, self.squared_norm, side, known)
        vectors, values = found or (np.empty((0, 0)), np.empty(0))
        if tail is not None:
            count = rank = max(1, vectors.shape[1])
        vectors = with_empty_rows(vectors[:, :rank], occupied, size, rank, self.dtype)
        return Subspace(vectors, np.pad(values, (0, max(0, count - len(values)))))

    def _unfolding(self, mode: int) -> SparseUnfolding:
        return SparseUnfolding(self.tensor.by_fibre(mode), mode)

    def enough_ranks(self, ranks: Sequence[int | None], allowance: float) -> Sequence[int | None]:
        """The modes grow side by side until their core is close enough, and `subspace` goes on from there.

        The modes' tails overlap so much that bounding their sum would take a far larger core.
        """
        sizes = self.tensor.entries.sizes
        caps = {mode: min(rank, sizes[mode]) for mode, rank in enumerate(ranks) if rank}
        if not caps or math.prod(sizes) <= SMALL_TENSOR:
            return ranks
        tail, trial = allowance / len(caps), min(FIRST_TRIAL_RANK, int(FIRST_CORE ** (1 / len(caps))))
        least = {mode: min(cap, self._unfolding(mode).least_rank(allowance)) for mode, cap in caps.items()}
        while True:
            shape = [max(least[m], min(trial, caps[m])) if m in caps else n for m, n in enumerate(self.shape)]
            check_fits(
                "at these ranks or higher, the core",
                shape,
                self.dtype,
                "choose a rank, or a larger max_error",
            )
            bases: list[Array | None] = [None] * len(ranks)
            for mode, cap in caps.items():
                if mode not in self._ready or len(self._ready[mode].values) < cap:
                    self._ready[mode] = self._unfolding(mode).leading(min(trial, cap), self.tolerance)
                vectors, values = self._ready[mode]
                unknown = self.squared_norm - float(values @ values)
                if unknown <= tail or not values[-1]:
                    caps[mode] = cap = min(cap, rank_for_tail(values, tail, min(unknown, tail)))
                else:  # no further value exceeds the last
                    more = int(max(0, unknown - allowance) / values[-1] ** 2)
                    least[mode] = max(least[mode], min(cap, len(values) + more) if more else 0)
                bases[mode] = vectors[:, :cap]
            widths = [None if basis is None else basis.shape[1] for basis in bases]
            if trial >= max(caps.values()):
                return ranks
            if max(least.values()) <= trial and self._left_out(bases) <= allowance:
                return widths
            trial = min(trial + max(16, trial // 2), math.ceil(trial * CORE_GROWTH ** (1 / len(caps))))

    def _left_out(self, bases: Sequence[Array | None]) -> float:
        """At least the squared distance to the projection on bases of the occupied indices."""
        core = self.tensor.closed_up().project(bases, self.tensor.entries.values.dtype)
        return self.squared_norm * (1 + 1e-13) - sum_of_squares(core)

    def project(self, factors: Sequence[Array | None]) -> Array:
        return self.tensor.project(factors, self.dtype)

    def projected(self, factors: Sequence[Array | None]) -> Operand:
        if all(factor is None for factor in factors):
            return self
        projection = SparseProjection(self.tensor, factors, self)
        small = math.prod(projection.shape) <= SMALL_PROJECTION
        return DenseOperand(self.project(factors)) if small else projection

    def times_core(self, core: Array, factors: Sequence[Array | None], mode: int) -> Array:
        return self.tensor.times_core(core, factors, mode)

    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        return self.tensor.mttkrp(factors, mode, self.dtype)

    def tucker_distance(self, core: Array, factors: Sequence[Array | None]) -> float:
        core, bases = in_double(core), [None if f is None else in_double(f) for f in factors]
        grams = [None if basis is None else precise_gram(basis).astype(core.dtype) for basis in bases]
        norm = float((core.conj() * expand(core, grams)).real.sum())
        return self._distance(tucker_values(core, bases, self.tensor.points()), norm)

    def cp_distance(self, weights: Array, factors: Sequence[Array]) -> float:
        weights, factors = in_double(weights), [in_double(factor) for factor in factors]
        norm = float((weights.conj() @ math.prod(map(precise_gram, factors)) @ weights).real)
        return self._distance(cp_values(weights, factors, self.tensor.points()), norm)

    def _distance(self, values: Array, norm: float) -> float:
        """From a model's values at the entries and its squared norm, of which the rest lies on zeros."""
        return sum_of_squares(values - self.tensor.entries.values) + max(0, norm - precise_squares(values))
