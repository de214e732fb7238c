"""The subsets of a list of entries: observations, or the non-zeros of a sparse tensor. Memory follows their number."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array

from hosvd._arrays.observed import Observed
from hosvd._operands.base import Operand
from hosvd._operands.convert import as_operand
from hosvd._operands.low_rank import CPValues
from hosvd._operands.sparse.operand import SparseOperand
from hosvd._operands.subsets.base import Pairs, Subsets
from hosvd._operands.subsets.cells import Cells
from hosvd._operands.subsets.training import SparseCellsOperand
from hosvd._runtime.typing import Array, Shape


@dataclass
class ListedSubsets(Subsets):
    """Observed entries, with their values on the operand's scale. Repeats of a cell always stay together."""

    points: list[Array]
    values: Array
    weights: Array

    def slices(self, mode: int, indices: Array) -> Operand:
        shape = self.operand.shape
        kept = np.isin(self.points[mode], indices)
        points = [each[kept] for each in self.points]
        points[mode] = np.searchsorted(indices, points[mode])
        return self._operand_of(kept, points, (*shape[:mode], len(indices), *shape[mode + 1 :]))

    def only(self, cells: Cells) -> Operand:
        kept = cells.at(self.points)
        return self._operand_of(kept, [each[kept] for each in self.points], self.operand.shape)

    def _entries(self, kept: Array, points: list[Array], shape: Shape) -> coo_array:
        values = self.operand.unscale(self.values[kept]).astype(self.operand.dtype)
        return coo_array((values, tuple(points)), shape=shape)

    def _operand_of(self, kept: Array, points: list[Array], shape: Shape) -> Operand:
        weights = self.weights[kept] if np.ptp(self.weights) else None
        return as_operand(Observed(self._entries(kept, points, shape)), weights=weights)

    @functools.cached_property
    def _fibres(self) -> list[tuple[Array, Array, Array]]:
        """For each mode: the entries that have another after them in their fibre, those others, and the distances."""
        found = []
        for mode, indices in enumerate(self.points):
            others = self.points[:mode] + self.points[mode + 1 :]
            order = np.lexsort([indices, *others])
            in_one_fibre = np.logical_and.reduce([np.diff(each[order]) == 0 for each in others])
            first, second = order[:-1][in_one_fibre], order[1:][in_one_fibre]
            found.append((first, second, indices[second] - indices[first]))
        return found

    def neighbours(self, model: CPValues) -> list[Pairs]:
        """An entry's neighbour is the next one observed in its fibre, however far off."""
        residuals = (self.values - model.at(self.points)) * np.sqrt(self.weights)
        return [
            Pairs().plus(residuals[first[steps > 0]], residuals[second[steps > 0]])
            for first, second, steps in self._fibres
        ]

    def occupancy(self) -> tuple[int, list[int]]:
        count, repeats = len(self.values), int(np.count_nonzero(self._fibres[0][2] == 0))
        return count - repeats, [count - len(steps) for _, _, steps in self._fibres]


@dataclass
class SparseSubsets(ListedSubsets):
    """The entries are the non-zeros."""

    def _operand_of(self, kept: Array, points: list[Array], shape: Shape) -> Operand:
        return as_operand(self._entries(kept, points, shape))

    def only(self, cells: Cells) -> Operand:
        zero_filled = super().only(cells)
        assert isinstance(zero_filled, SparseOperand)
        return SparseCellsOperand(zero_filled, cells)

    def neighbours(self, model: CPValues) -> list[Pairs]:
        """With S the shift by one index, <X - M, S (X - M)> is <X, S X> - <X, (S + S') M> + <M, S M>."""
        squares, sums = self.operand.cp_distance(*model), []
        residuals = self.values - model.at(self.points)
        grams = [factor.T.conj() @ factor for factor in model.factors]
        for mode, (first, second, steps) in enumerate(self._fibres):
            before, after = first[steps == 1], second[steps == 1]
            own = Pairs().plus(self.values[before], self.values[after])
            spread = Pairs().plus(residuals[before], residuals[after]).squared_products
            factor = model.factors[mode]
            padded = np.pad(factor, [(1, 1), (0, 0)])
            shifted = [*model.factors[:mode], padded[:-2] + padded[2:], *model.factors[mode + 1 :]]
            mixed = np.vdot(self.values, CPValues(model.weights, shifted).at(self.points))
            gram = math.prod([factor[:-1].T.conj() @ factor[1:], *grams[:mode], *grams[mode + 1 :]])
            modelled = model.weights.conj() @ gram @ model.weights
            sums.append(Pairs(own.products + float((modelled - mixed).real), spread, squares))
        return sums

    def occupancy(self) -> tuple[int, list[int]]:
        return self.operand.observed, [self.operand.observed // size for size in self.operand.shape]
