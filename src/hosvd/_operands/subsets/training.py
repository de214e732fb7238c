"""Operands for a complete tensor of which only some `Cells` may be seen.

The Gram matrices of their rows follow from the factors alone, so a sweep costs about as much as one without gaps.
"""

import functools
from collections.abc import Iterator

import numpy as np

from hosvd._arrays.regions import whole
from hosvd._core.tuning import ROW_GRAM_ENTRIES
from hosvd._linalg.deferred import computed, deferred, kept
from hosvd._linalg.equations import NormalEquations
from hosvd._linalg.products import in_double, sum_of_squares
from hosvd._operands.base import ALL_ROWS, Factors, Operand
from hosvd._operands.batches import Batch
from hosvd._operands.cache import FactorCache
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.low_rank import CPValues
from hosvd._operands.observed.masked import MaskedOperand
from hosvd._operands.sparse.operand import SparseOperand
from hosvd._operands.subsets.cells import Cells
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array


def model_squares(model: CPValues, cells: Cells, mode: int) -> Array:
    """The sum of a model's squared values over each slice's `cells`."""
    rows, sums = in_double(model.factors[mode]) * model.weights, np.zeros(len(model.factors[mode]))
    for group, gram in enumerate(cells.grams(model.factors, mode)):
        members = cells.groups[mode] == group
        sums[members] = np.vecdot(rows[members], rows[members] @ gram).real
    return sums


class DenseCellsOperand(MaskedOperand):
    def __init__(self, complete: DenseOperand, cells: Cells) -> None:
        remedy = "pass it as a memory map or another array on disk"
        check_fits("a copy of x with entries held out", complete.shape, complete.dtype, remedy, copies=3)
        seen = cells.within(whole(complete.shape))
        super().__init__(computed(kept(seen, deferred(complete.array))), seen, complete.scale)
        self.cells = cells

    def slice_weights(self, mode: int) -> Array:
        return self.cells.slice_sizes(mode)

    def _weight_mttkrp(self, factors: Factors, mode: int) -> Array:
        return self.cells.row_sums(factors, mode).conj()

    @property
    def can_be_filled(self) -> bool:
        return False  # Exact sweeps cost no more.


class SparseCellsOperand(Operand):
    """`kept` has the non-zeros that lie in the cells. The zeros there are observations too, and are never listed.

    It is fitted without shrinkage, like the complete tensor, and only by CP models.
    """

    has_unlisted_zeros = True

    def __init__(self, kept: SparseOperand, cells: Cells) -> None:
        self.kept, self.cells = kept, cells
        self.shape, self.dtype, self.scale, self.stored = kept.shape, kept.dtype, kept.scale, kept.stored
        self._sums: FactorCache[tuple[Array, Array]] = FactorCache()

    @property
    def squared_norm(self) -> float:
        return self.kept.squared_norm

    @functools.cached_property
    def observed(self) -> int:
        return int(self.cells.slice_sizes(0).sum())

    def zero_filled(self) -> SparseOperand:
        return self.kept

    def batches(self) -> Iterator[Batch]:
        return self.kept.batches()

    def weighted(self) -> MaskedOperand:
        return DenseCellsOperand(
            DenseOperand(self.unscale(self.kept.project([None] * len(self.shape))), self.scale), self.cells
        )

    def weight_sums(self, factors: Factors, mode: int) -> Array:
        return self.cells.row_sums(factors, mode)

    def sweep_work(self, rank: int) -> float:
        return self.kept.sweep_work(rank) + sum(self.shape) * rank**3

    def row_blocks(self, mode: int, rank: int) -> list[slice]:
        step = max(1, ROW_GRAM_ENTRIES // rank**2)
        return [slice(start, start + step) for start in range(0, self.shape[mode], step)]

    def normal_equations(
        self, factors: Factors, mode: int, rows: slice = ALL_ROWS, variances: Factors | None = None
    ) -> NormalEquations:
        def sums() -> tuple[Array, Array]:
            precise = self.kept.in_needed_precision(factors, mode)
            return self.cells.grams(factors, mode), self.kept.mttkrp(precise, mode)

        # One pass over the non-zeros serves all blocks of rows.
        grams, rhs = self._sums.of_all([*factors[:mode], *factors[mode + 1 :]], sums, mode)
        return NormalEquations(grams[self.cells.groups[mode][rows]], rhs[rows])

    def cp_distance(self, weights: Array, factors: Factors) -> float:
        model = CPValues(in_double(weights), [in_double(factor) for factor in factors])
        predicted = model.at(self.kept.tensor.points())
        at_zeros = float(model_squares(model, self.cells, 0).sum()) - sum_of_squares(predicted)
        return sum_of_squares(predicted - self.kept.tensor.entries.values) + max(0, at_zeros)
