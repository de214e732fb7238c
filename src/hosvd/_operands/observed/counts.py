"""Counts as the Poisson likelihood reads them: the non-zeros one by one, and the zeros only through sums."""

import math
from collections.abc import Sequence

import numpy as np

from hosvd._core import observed as kernel
from hosvd._linalg.products import column_sums, in_double, row_gram
from hosvd._operands.base import Operand
from hosvd._operands.cache import FactorCache
from hosvd._operands.observed.listed import ListedOperand, Slices
from hosvd._operands.sparse.entries import Entries
from hosvd._operands.sparse.model_values import cp_values
from hosvd._operands.sparse.operand import SparseOperand
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array


def _entries(operand: Operand) -> tuple[list[Array], Array, Array]:
    """The coordinates, the values times the weights, and the weights."""
    if isinstance(operand, ListedOperand):
        return operand.points_and_weights()
    assert isinstance(operand, SparseOperand)
    return operand.tensor.points(), operand.tensor.entries.values, np.ones(len(operand.tensor.entries.values))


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
        kept = np.flatnonzero(weighted)
        self.points, self.weighted, self.weights = (
            [indices[kept] for indices in points],
            weighted[kept],
            weights[kept],
        )
        self.total = float(self.weighted.sum())
        entries = Entries(
            np.column_stack(self.points).astype(np.int32), self.weighted[:, None], operand.shape
        )
        self._slices = [Slices(entries, mode) for mode in range(len(points))]
        self._packed: FactorCache[kernel.PackedRows] = FactorCache()

    def exposure(self, factors: Sequence[Array], mode: int) -> Array:
        """The sum of the Khatri-Rao rows over each slice's observed entries; one row, if all are observed."""
        if self._observed is not None:
            return in_double(self._observed.mttkrp(factors, mode))
        exposure: Array = np.prod(
            [column_sums(f) for m, f in enumerate(factors) if m != mode], 0, keepdims=True
        )
        return exposure

    def shares(self, weights: Array, factors: Sequence[Array], mode: int) -> tuple[Array, Array]:
        """Each slice's counts, shared among the components in proportion to their rates; and the `exposure`."""
        slices, rows = self._slices[mode], factors[mode] * weights
        packed = {
            other: self._packed.derived(factors, other, lambda f: kernel.PackedRows(f, None, 0))
            for other in range(len(factors))
            if other != mode
        }
        coords, records, _ = slices.entries
        sums = kernel.ratio_sums(
            coords, records, slices.starts, packed, mode, kernel.PackedRows(rows, None, 0), thread_count()
        )
        rows *= slices.by_slice(sums, slice(None))
        return rows, self.exposure(factors, mode)

    def distances(self, weights: Array, factors: Sequence[Array]) -> tuple[float, float]:
        """The squared distance from a model, as a difference of squares, and its Poisson deviance."""
        factors = [in_double(factor) for factor in factors]
        rates = np.maximum(cp_values(weights, factors, self.points) * self.weights, 1e-300)
        expected = float(((self.exposure(factors, 0) * factors[0]) @ weights).sum())
        deviance = 2 * (float(self.weighted @ np.log(self.weighted / rates)) - self.total + expected)
        if self._observed is not None:
            return self.operand.cp_distance(weights, factors), deviance
        model_norm = float(weights @ math.prod(row_gram(factor.T) for factor in factors) @ weights)
        return self.operand.squared_norm - 2 * float(self.weighted @ rates) + model_norm, deviance
