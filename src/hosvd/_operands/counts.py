"""Counts as multiplicative updates read them: the non-zeros one by one, and the zeros only through sums."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from hosvd._arrays.entries import Entries, Groups
from hosvd._core.sparse import Packed, group_sums, model_values
from hosvd._linalg.products import in_double
from hosvd._operands.base import Operand
from hosvd._operands.cache import FactorCache
from hosvd._operands.sparse.operand import SparseOperand
from hosvd._operands.sparse.tensor import SparseTensor
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array


class SparseCounts:
    """The non-zeros that this process holds of any real operand, in one sorted copy for each mode."""

    def __init__(self, operand: Operand) -> None:
        self.operand, modes = operand, range(len(operand.shape))
        self._tensor = tensor = operand.tensor if isinstance(operand, SparseOperand) else _non_zeros(operand)
        self._slices: list[Groups] = [tensor.slices(mode) for mode in modes]
        self._targets = [tensor.occupied[mode][self._slices[mode].keys(mode)] for mode in modes]
        records = (each.entries.values for each in self._slices)
        self._weighted = [each if each.ndim == 1 else each.prod(1) for each in records]
        self._packed: FactorCache[Packed] = FactorCache()

    def listed(self, mode: int) -> tuple[Array, Array]:
        """The values and the weights, in the order of a mode's copy."""
        records = self._slices[mode].entries.values
        if records.ndim == 1:
            return records, np.broadcast_to(1.0, len(records))
        return np.ascontiguousarray(records[:, 0]), records[:, 1]

    def rates(self, rows: Array, factors: Sequence[Array], mode: int) -> Array:
        """In that order, the values of the model that has these `rows` in place of the mode's factor."""
        packed, coords = self._pack(rows, factors, mode), self._slices[mode].entries.coords
        return model_values(coords, [packed[each] for each in sorted(packed)], None, thread_count())

    def shares(
        self,
        rows: Array,
        factors: Sequence[Array],
        mode: int,
        counts_for: Callable[[Array, Array], Array] | None = None,
    ) -> Array:
        """Each slice's weighted counts on all processes, shared among that model's components by their rates.

        `counts_for(values, rates)` may give other counts in place of the values.
        """
        counts, targets = self._weighted[mode], self._targets[mode]
        if counts_for is not None:
            values, weights = self.listed(mode)
            counts = weights * counts_for(values, self.rates(rows, factors, mode))
        packed, ((coords, _, _), starts) = self._pack(rows, factors, mode), self._slices[mode]
        sums = (np.empty if len(targets) == len(rows) else np.zeros)(rows.shape)
        modes, matrices = list(packed), list(packed.values())
        group_sums(coords, counts, starts, modes, matrices, False, sums, targets, thread_count(), shared=True)
        return self.operand.collectives.total(sums)

    def _pack(self, rows: Array, factors: Sequence[Array], mode: int) -> dict[int, Packed]:
        """The other modes' factors, and then the `rows`."""

        def packed(each: int, factor: Array) -> Packed:
            return Packed(in_double(factor), self._tensor.occupied_rows(each), False, thread_count())

        others = self._tensor.others(mode)
        known = {m: self._packed.derived(factors, m, functools.partial(packed, m)) for m in others}
        return known | {mode: packed(mode, rows)}


def _non_zeros(operand: Operand) -> SparseTensor:
    """Entries may repeat. If any has a weight, each value is followed by its own."""
    coords, values, weights = [np.empty((0, len(operand.shape)), np.int32)], [np.empty(0)], [np.empty(0)]
    for batch in operand.batches():
        batch = batch.chosen(batch.values != 0)
        coords.append(np.column_stack(batch.points).astype(np.int32, copy=False))
        values.append(batch.values)
        weights.append(batch.weights)
    records = np.concatenate(values)
    if any((each != 1).any() for each in weights):
        records = np.column_stack([records, np.concatenate(weights)])
    entries = Entries(np.concatenate(coords), records, operand.shape).sorted_by([0])
    return SparseTensor(entries, [np.arange(size) for size in operand.shape], operand.shape)
