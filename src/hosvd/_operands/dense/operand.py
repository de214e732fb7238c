"""The operand for an array in memory, of any strides."""

import functools
from collections.abc import Sequence
from typing import Self

import numpy as np

from hosvd._arrays.scaling import finite_norm, scaled_squared_norm, unit_scale
from hosvd._core import product
from hosvd._core.tuning import PROJECTION_SLABS, SMALL_INTERMEDIATE
from hosvd._linalg.halves import has_thin_halves, khatri_rao_halves, tucker_halves
from hosvd._linalg.products import memory_order, mode_product, sum_of_squares
from hosvd._linalg.sketch import Sketched, Sketching
from hosvd._linalg.unfolding import Unfolding
from hosvd._operands.base import UnfoldableOperand
from hosvd._operands.cache import FactorCache
from hosvd._operands.dense.dimension_tree import DimensionTree
from hosvd._operands.observed.base import WeightedOperand
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, Bases


class DenseOperand(UnfoldableOperand):
    def __init__(self, array: Array, scale: float = 1.0, squared_norm: float | None = None) -> None:
        self.array, self.scale, self.shape, self.dtype = array, scale, array.shape, array.dtype
        self.stored = array.size
        self._squared_norm = squared_norm
        self._last_product: FactorCache[tuple[int, Array]] = FactorCache()

    @classmethod
    def scaled(cls, array: Array, name: str = "x") -> Self:
        """The operand for a user's array, which is checked to be finite."""
        norm = finite_norm(array, name)
        scale = unit_scale(norm, array.dtype, name)
        return cls(array, scale, scaled_squared_norm(norm, scale))

    @property
    def squared_norm(self) -> float:
        if self._squared_norm is None:
            self._squared_norm = sum_of_squares(self.array, self.scale)
        return self._squared_norm

    @functools.cached_property
    def _tree(self) -> DimensionTree:
        return DimensionTree(self.array, self.scale)

    def weighted(self) -> WeightedOperand:
        from hosvd._operands.observed.masked import MaskedOperand  # which is built on this class

        return MaskedOperand(self.array, np.broadcast_to(True, self.shape), self.scale, self.stored)

    def _unfolding(self, mode: int) -> Unfolding:
        return Unfolding.of(self.array, mode, self.scale)

    def sketched(self, mode: int, rank: int, tail: float | None, sketching: Sketching) -> Sketched | None:
        return super().sketched(mode, rank, tail, sketching) if sketching.may_serve(self.stored) else None

    def project(self, factors: Bases) -> Array:
        given = {mode: factor for mode, factor in enumerate(factors) if factor is not None}
        if not given:
            return self.array * self.scale
        if len(given) == 1:
            ((mode, factor),) = given.items()
            return mode_product(self.array, factor.conj(), mode, self.scale)
        shrinkage = {mode: factor.shape[1] / len(factor) for mode, factor in given.items()}
        if len(given) == len(factors) > 2 and min(shrinkage.values()) * self.stored > max(
            self.stored // PROJECTION_SLABS, SMALL_INTERMEDIATE
        ):
            return self._project_in_slabs(given)
        first, result = self._last_product.lookup(factors) or self._first_product(given, shrinkage)
        for mode in sorted(given.keys() - {first}, key=lambda m: (shrinkage[m], m)):
            result = mode_product(result, given[mode].conj(), mode)
        return result

    def _project_in_slabs(self, given: dict[int, Array]) -> Array:
        slowest = memory_order(self.array)[0]
        others = [None if mode == slowest else given[mode] for mode in range(len(given))]
        slabs = np.array_split(self.array, min(PROJECTION_SLABS, self.shape[slowest]), slowest)
        partial = np.concatenate([DenseOperand(slab, self.scale).project(others) for slab in slabs], slowest)
        return mode_product(partial, given[slowest].conj(), slowest)

    def _first_product(self, given: dict[int, Array], shrinkage: dict[int, float]) -> tuple[int, Array]:
        """The mode to project first, and X times its factor, which is cached."""
        # The first product reads all of X, so it should shrink X most. HOOI updates the modes in order, so the factor
        # just before the mode that is left out is the last to change, and its product serves the next update too.
        lasting = {mode: 2 if (mode + 1) % len(self.shape) not in given else 1 for mode in given}
        fastest = memory_order(self.array)[::-1]
        mode = min(given, key=lambda m: (shrinkage[m] / lasting[m], fastest.index(m)))
        return self._last_product.store(
            {mode: given[mode]},
            lambda: (mode, mode_product(self.array, given[mode].conj(), mode, self.scale)),
        )

    def projected(self, factors: Bases) -> "DenseOperand":
        return DenseOperand(self.project(factors))

    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        return self._tree.mttkrp(factors, mode)

    def tucker_distance(self, core: Array, factors: Bases, seen: Array | None = None) -> float:
        if all(factor is None for factor in factors):
            gap = self.array * self.scale - core
            return sum_of_squares(gap if seen is None else gap * seen)
        axes = memory_order(self.array)
        if not has_thin_halves(core.transpose(axes), [factors[axis] for axis in axes]):
            axes.sort(key=lambda axis: factors[axis] is not None)
        return self._distance(
            seen, axes, *tucker_halves(core.transpose(axes), [factors[axis] for axis in axes])
        )

    def cp_distance(self, weights: Array, factors: Sequence[Array], seen: Array | None = None) -> float:
        axes = memory_order(self.array)
        return self._distance(seen, axes, *khatri_rao_halves(weights, [factors[axis] for axis in axes]))

    def _distance(
        self, seen: Array | None, axes: list[int], row_axes: int, left: Array, right: Array
    ) -> float:
        seen = None if seen is None else seen.transpose(axes)
        target = self.array.transpose(axes)
        return product.squared_distance(target, row_axes, self.scale, seen, left, right, thread_count())
