"""Counts as the Poisson likelihood reads them: the non-zeros one by one, and the zeros only through sums."""

import math
from collections.abc import Sequence

import numpy as np

from hosvd._core import observed as kernel
from hosvd._linalg.products import column_sums, in_double, row_gram
from hosvd._operands.base import Operand
from hosvd._operands.cache import FactorCache
from hosvd._operands.observed.listed import ListedOperand, Slices
from hosvd._operands.parts.training import SparseCellsOperand
from hosvd._operands.sparse.entries import Entries
from hosvd._operands.sparse.operand import SparseOperand
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array


def _entries(operand: Operand) -> tuple[list[Array], Array, Array]:
    """The coordinates, the values times the weights, and the weights."""
    listed = operand.kept if isinstance(operand, SparseCellsOperand) else operand
    assert isinstance(listed, ListedOperand | SparseOperand)
    return listed.points_and_weights()


def check_counts(operand: Operand, name: str) -> None:
    if operand.dtype.kind == "c":
        raise ValueError(f'loss="poisson" needs counts, and {name} or a given factor is complex')
    points, weighted, weights = _entries(operand)
    if weighted.min(initial=0) < 0:
        place = weighted.argmin()
        raise ValueError(
            f'loss="poisson" needs counts, but {name} has {weighted[place] / weights[place] / operand.scale:g} '
            f"at index {tuple(int(indices[place]) for indices in points)}: use another loss for negative values"
        )


class Counts:
    """The counts of a sparse operand, or of a listed one, in which only the listed entries have been observed."""

    def __init__(self, operand: Operand) -> None:
        self.operand, self._observed = operand, None
        self.unit = operand.scale  # the size of one count, of average weight
        points, weighted, weights = _entries(operand)
        if isinstance(operand, ListedOperand):
            self._observed = SparseOperand.of(points, weights, operand.shape)
        # The mode in whose order the entries are compared with a model.
        self._shortest = int(np.argmin(operand.shape))
        kept = np.flatnonzero(weighted)
        kept = kept[np.argsort(points[self._shortest][kept], kind="stable")]
        self._weighted = weighted[kept]
        self.total = float(self._weighted.sum())
        self._best_likelihood = float(self._weighted @ np.log(self._weighted / weights[kept])) - self.total
        coords = np.column_stack([indices[kept] for indices in points]).astype(np.int32)
        entries = Entries(coords, self._weighted[:, None], operand.shape)
        self._slices = [Slices(entries, mode) for mode in range(len(points))]
        self._packed: FactorCache[kernel.PackedRows] = FactorCache()
        self._sums: FactorCache[Array] = FactorCache()

    def exposure(self, factors: Sequence[Array], mode: int) -> Array:
        """The sum of the Khatri-Rao rows over each slice's observed entries; one row, if all are observed."""
        if self._observed is not None:
            return in_double(self._observed.mttkrp(factors, mode))
        if isinstance(self.operand, SparseCellsOperand):
            return self.operand.cells.row_sums(factors, mode)
        others = [other for other in range(len(factors)) if other != mode]
        sums = [self._sums.derived(factors, other, lambda f: column_sums(in_double(f))) for other in others]
        exposure: Array = np.prod(sums, 0, keepdims=True)
        return exposure

    def _over_entries(self, rows: Array, factors: Sequence[Array], mode: int, *, only_rates: bool) -> Array:
        others = (other for other in range(len(factors)) if other != mode)
        packed = {
            m: self._packed.derived(factors, m, lambda f: kernel.PackedRows(f, None, 0)) for m in others
        }
        (coords, records, _), starts = self._slices[mode].entries, self._slices[mode].starts
        own = kernel.PackedRows(rows, None, 0)
        return kernel.ratio_sums(coords, records, starts, packed, mode, own, only_rates, thread_count())

    def shares(self, weights: Array, factors: Sequence[Array], mode: int) -> tuple[Array, Array]:
        """Each slice's counts, shared among the components in proportion to their rates; and the `exposure`."""
        rows = factors[mode] * weights
        ratios = self._over_entries(rows, factors, mode, only_rates=False)
        rows *= self._slices[mode].by_slice(ratios, slice(None))
        return rows, self.exposure(factors, mode)

    def distances(self, weights: Array, factors: Sequence[Array]) -> tuple[float, float]:
        """The squared distance from a model, which may be a difference of squares, and its Poisson deviance."""
        rows = factors[self._shortest] * weights
        rates = self._over_entries(rows, factors, self._shortest, only_rates=True)
        expected = float((self.exposure(factors, self._shortest) * rows).sum())
        likelihood = float(self._weighted @ np.log(np.maximum(rates, 1e-300))) - expected
        if not isinstance(self.operand, SparseOperand):
            squares = self.operand.cp_distance(weights, factors)
        else:
            model_norm = float(weights @ math.prod(row_gram(factor.T) for factor in factors) @ weights)
            squares = self.operand.squared_norm - 2 * float(self._weighted @ rates) + model_norm
        return squares, 2 * (self._best_likelihood - likelihood)
