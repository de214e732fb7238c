"""Counts as multiplicative updates read them: the non-zeros one by one, and the zeros only through sums."""

from collections.abc import Callable, Sequence

import numpy as np

from hosvd._arrays.entries import Entries
from hosvd._core import observed as kernel
from hosvd._operands.base import Operand
from hosvd._operands.cache import FactorCache
from hosvd._operands.observed.listed import SliceRuns
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array


class SparseCounts:
    """The non-zeros that this process holds of any real operand, in one sorted copy for each mode."""

    def __init__(self, operand: Operand) -> None:
        self.operand, order = operand, len(operand.shape)
        coords, values, weights = [np.empty((0, order), np.int32)], [np.empty(0)], [np.empty(0)]
        for batch in operand.batches():
            batch = batch.chosen(batch.values != 0)
            coords.append(np.column_stack(batch.points).astype(np.int32, copy=False))
            values.append(batch.values)
            weights.append(batch.weights)
        records = np.concatenate(values)[:, None]
        self._has_weights = any((each != 1).any() for each in weights)
        if self._has_weights:
            records = np.column_stack([records, np.concatenate(weights)])
        entries = Entries(np.concatenate(coords), records, operand.shape)
        self._slices = [SliceRuns(entries, mode) for mode in range(order)]
        self._weighted = [
            np.prod(each.entries.values, 1, keepdims=True) if self._has_weights else each.entries.values
            for each in self._slices
        ]
        self._packed: FactorCache[kernel.PackedRows] = FactorCache()

    def listed(self, mode: int) -> tuple[Array, Array]:
        """The values and the weights, in the order of a mode's copy."""
        records = self._slices[mode].entries.values
        return records[:, 0], records[:, 1] if self._has_weights else np.ones(len(records))

    def rates(self, rows: Array, factors: Sequence[Array], mode: int) -> Array:
        """In that order, the values of the model that has these `rows` in place of the mode's factor."""
        return self._over_entries(rows, factors, mode, self._weighted[mode], only_rates=True)

    def ratio_sums(
        self,
        rows: Array,
        factors: Sequence[Array],
        mode: int,
        counts_for: Callable[[Array, Array], Array] | None = None,
    ) -> Array:
        """The MTTKRP of the weighted counts over that model's rates, summed over all processes.

        `counts_for(values, rates)` may give other counts in place of the values.
        """
        counts = self._weighted[mode]
        if counts_for is not None:
            values, weights = self.listed(mode)
            counts = (weights * counts_for(values, self.rates(rows, factors, mode)))[:, None]
        sums = self._over_entries(rows, factors, mode, counts, only_rates=False)
        return self.operand.collectives.total(self._slices[mode].by_slice(sums, slice(None)))

    def _over_entries(
        self, rows: Array, factors: Sequence[Array], mode: int, counts: Array, *, only_rates: bool
    ) -> Array:
        others = (other for other in range(len(factors)) if other != mode)
        packed = {
            m: self._packed.derived(factors, m, lambda f: kernel.PackedRows(f, None, 0)) for m in others
        }
        slices, own = self._slices[mode], kernel.PackedRows(rows, None, 0)
        coords = slices.entries.coords
        return kernel.ratio_sums(coords, counts, slices.starts, packed, mode, own, only_rates, thread_count())
