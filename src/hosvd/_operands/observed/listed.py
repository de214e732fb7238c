"""The operand for a list of observed entries, whose time and memory follow their number."""

import copy
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hosvd._arrays.entries import Entries, renumber, stratified_places, take_rows
from hosvd._core import observed as kernel
from hosvd._core.design import fill_rows
from hosvd._core.tuning import CACHED_ENTRIES, LONGEST_RUN, PASS_WORK, SPARSE_SLAB_BLOCK
from hosvd._linalg.deferred import computed, deferred
from hosvd._linalg.equations import NormalEquations
from hosvd._linalg.products import in_double, mode_product, sum_of_squares
from hosvd._operands.base import ALL_ROWS, Factors
from hosvd._operands.batches import Change, ListedBatch
from hosvd._operands.cache import FactorCache
from hosvd._operands.low_rank import LowRank
from hosvd._operands.observed.base import WeightedOperand
from hosvd._operands.sparse.operand import SparseOperand
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, Bases, DType, Shape


class SliceRuns:
    """Entries in the order of one mode's index, cut into runs that each lie within a slice.

    A long slice is several runs, so that threads can share it. An empty slice is one empty run.
    """

    def __init__(self, entries: Entries, mode: int) -> None:
        self.entries, self.bounds = entries.sliced(mode)
        pieces = np.maximum(1, -(-np.diff(self.bounds) // LONGEST_RUN))
        self.first_runs = np.append(0, np.cumsum(pieces))  # of each slice
        within = np.arange(self.first_runs[-1]) - self.first_runs[:-1].repeat(pieces)
        self.starts = np.append(self.bounds[:-1].repeat(pieces) + within * LONGEST_RUN, self.bounds[-1])

    def with_records(self, records: Array) -> "SliceRuns":
        other = copy.copy(self)
        other.entries = self.entries._replace(values=records)
        return other

    def runs(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(len(self.bounds) - 1)
        return self.starts[self.first_runs[start] : self.first_runs[stop] + 1]

    def by_slice(self, sums: Array, rows: slice) -> Array:
        """The sums of `runs(rows)`, with one row for each slice."""
        firsts = self.first_runs[:-1][rows]
        return sums if len(sums) == len(firsts) else np.add.reduceat(sums, firsts - firsts[0])


class ListedOperand(WeightedOperand):
    """Entries may repeat, and each counts as an observation. They are held in one sorted copy for each mode.

    Each entry has a record of doubles. First comes its scaled value times the square root of its weight, as one
    double or, if complex, two. If there are weights, that square root follows.
    """

    entry_cost = 9

    def __init__(self, entries: Entries, dtype: DType, scale: float) -> None:
        self.entries, self.shape, self.dtype, self.scale = entries, entries.sizes, dtype, scale
        self.stored, self._parts = len(entries.coords), 1 + (dtype.kind == "c")
        self.has_weights = entries.values.shape[1] > self._parts
        self._unweighted = np.broadcast_to(True, self.stored)
        self._slices: dict[int, SliceRuns] = {}
        self._packed: FactorCache[kernel.PackedRows] = FactorCache()

    @classmethod
    def of(
        cls,
        points: Sequence[Array],
        values: Array,
        weights: Array | None,
        shape: Shape,
        dtype: DType,
        scale: float,
    ) -> "ListedOperand":
        coords = np.empty((len(values), len(points)), np.int32)
        for mode, (indices, size) in enumerate(zip(points, shape, strict=True)):
            if size < len(indices):  # A table converts them on all threads.
                take_rows(np.arange(size, dtype=np.int32), indices, coords[:, mode])
            else:
                coords[:, mode] = indices
        parts = 1 + (dtype.kind == "c")
        records = np.empty((len(values), parts + (weights is not None)))
        _write_records(
            records, parts, deferred(values).astype(np.result_type(dtype, float), copy=False) * scale, weights
        )
        return cls(Entries(coords, records, tuple(shape)), dtype, scale)

    @functools.cached_property
    def squared_norm(self) -> float:
        return sum_of_squares(self.entries.values[:, : self._parts])

    @property
    def observed(self) -> int:
        return self.stored

    def slices(self, mode: int) -> SliceRuns:
        if mode not in self._slices:
            self._slices[mode] = SliceRuns(self.entries, mode)
            self.entries = self._slices[mode].entries  # any order serves, so the unsorted copy can go
        return self._slices[mode]

    def _roots(self, records: Array) -> Array | float:
        return records[:, -1] if records.shape[1] > self._parts else 1.0

    def _batch(self, entries: Entries, run: slice = slice(None)) -> ListedBatch:
        records = entries.values[run]
        values, roots = (
            records[:, : self._parts].view(np.result_type(self.dtype, float))[:, 0],
            self._roots(records),
        )
        points: Any = entries.coords[run].T
        if isinstance(roots, float):
            return ListedBatch(values, self._unweighted[: len(values)], points)
        roots = deferred(roots)  # A weight of 0 has a value of 0.
        return ListedBatch(
            computed(deferred(values) / np.maximum(roots, 1e-300)), computed(roots * roots), points
        )

    def _runs(self) -> list[slice]:
        step = max(self._batch_entries, sum(self.shape))  # since the factors are packed for each
        return [slice(start, start + step) for start in range(0, self.stored, step)]

    def batches(self) -> Iterator[ListedBatch]:
        entries = self.entries
        return (self._batch(entries, run) for run in self._runs())

    @functools.cached_property
    def _weight_tensor(self) -> SparseOperand:
        batch = self._batch(self.entries)
        return SparseOperand.of(batch.points, batch.weights.astype(float), self.shape)

    def weight_sums(self, factors: Factors, mode: int) -> Array:
        return self._weight_tensor.mttkrp(factors, mode)

    def slice_weights(self, mode: int) -> Array:
        return (
            super().slice_weights(mode)
            if self.has_weights
            else np.diff(self.slices(mode).bounds).astype(float)
        )

    def normal_equations(
        self, factors: Factors, mode: int, rows: slice = ALL_ROWS, variances: Factors | None = None
    ) -> NormalEquations:
        packed = {}
        for other in (m for m in range(len(factors)) if m != mode):
            factor, variance = factors[other], variances[other] if variances else None
            sources = [factor] if variance is None else [factor, variance]
            pack = functools.partial(kernel.PackedRows, factor, variance, 1, thread_count())
            packed[other] = self._packed.of_all(sources, pack, other)
        slices = self.slices(mode)
        sums = kernel.normal_equations(*slices.entries[:2], slices.runs(rows), packed, thread_count())
        return NormalEquations(*(slices.by_slice(part, rows) for part in sums))

    def tucker_equations(
        self, core: Array, bases: Bases, mode: int, rows: slice = ALL_ROWS
    ) -> NormalEquations:
        """The design matrix is formed a batch of entries at a time, with one row for each entry.

        The CP kernel then sums the equations, as if for a matrix whose other factor is that design matrix.
        """
        slices, rank = self.slices(mode), core.shape[mode]
        runs, parts = slices.runs(rows), []
        core, others = _for_entries(core, bases, mode, runs[-1] - runs[0])
        step = max(1, CACHED_ENTRIES * thread_count() // rank)
        cuts = np.unique([*np.searchsorted(runs, range(runs[0], runs[-1], step)), 0, len(runs) - 1])
        for first, last in itertools.pairwise(cuts):
            coords, records = (part[runs[first] : runs[last]] for part in slices.entries[:2])
            fill_rows(
                matrix := np.empty((len(coords), rank), core.dtype), core, others, coords, thread_count()
            )
            places, packed = (
                np.arange(len(coords), dtype=np.int32)[:, None],
                {0: kernel.PackedRows(matrix, None, 1, thread_count())},
            )
            starts = runs[first : last + 1] - runs[first]
            parts.append(kernel.normal_equations(places, records, starts, packed, thread_count())[:2])
        return NormalEquations(
            *(slices.by_slice(np.concatenate(sums), rows) for sums in zip(*parts, strict=True))
        )

    @functools.cached_property
    def _in_c_order(self) -> Entries:
        """A sparse tensor is in this order, so the residuals of a fit need not each be sorted."""
        return self.entries.sorted_by(range(len(self.shape)))

    def residual(self, model: LowRank | None = None) -> SparseOperand:
        batch = self._batch(self._in_c_order)
        values = batch.values - batch.predicted(model) if model else batch.values
        points, values = batch.points, values * batch.weights
        del batch  # Sorting takes memory enough.
        return SparseOperand.of(points, values, self.shape, self.dtype)

    def changed(self, change: Change) -> "ListedOperand":
        """The first sorted copy is changed, and its new records are moved to their places in the others."""
        moves = self._moves
        entries, records = next(iter(self._slices.values())).entries, self.entries.values[:0]
        for run in self._runs():
            values, weights = change(batch := self._batch(entries, run))
            has_weights = self.has_weights or weights is not batch.weights
            records = records if run.start else np.empty((self.stored, self._parts + has_weights))
            _write_records(records[run], self._parts, deferred(values), weights if has_weights else None)
        changed = ListedOperand(entries._replace(values=records), self.dtype, self.scale)
        changed._moves = moves
        for mode, slices in self._slices.items():
            records = take_rows(records, moves[mode]) if mode in moves else records
            changed._slices[mode] = slices.with_records(records)
        return changed

    @functools.cached_property
    def _moves(self) -> dict[int, Array]:
        """For each sorted copy but the first, the places of its entries in the one before, which it was sorted from."""
        for mode in range(len(self.shape)):
            self.slices(mode)
        pairs = itertools.pairwise(self._slices)
        return {mode: self._slices[before].entries.sorting_places(mode) for before, mode in pairs}

    def _drawn(self, count: int) -> "ListedOperand":
        chosen = stratified_places(self.stored, count, np.random.default_rng(0))
        coords, records = (take_rows(part, chosen) for part in self.entries[:2])
        return ListedOperand(Entries(coords, records, self.shape), self.dtype, self.scale)

    @functools.cached_property
    def occupied(self) -> list[Array]:
        places = np.empty(self.stored, np.int32)
        return [renumber(self.entries.coords[:, mode], size, places) for mode, size in enumerate(self.shape)]

    def closed_up(self) -> "ListedOperand":
        coords = np.empty_like(self.entries.coords)
        sizes = [len(renumber(self.entries.coords[:, m], n, coords[:, m])) for m, n in enumerate(self.shape)]
        return ListedOperand(Entries(coords, self.entries.values, tuple(sizes)), self.dtype, self.scale)


def _write_records(records: Array, parts: int, values: Array, weights: Array | None) -> None:
    if weights is not None:
        values = values * computed(np.sqrt(deferred(weights).astype(float, copy=False)), records[:, -1])
    computed(values, records[:, :parts].view(complex if parts == 2 else float)[:, 0])


def _for_entries(core: Array, bases: Bases, mode: int, count: int) -> tuple[Array, dict[int, Array | None]]:
    """The core with `mode` last, and the other bases in its order, as the kernel takes them for so many entries.

    A basis that the core takes up beforehand costs nothing for each entry, and the entry then reads only one slice of
    the core. That pays while the core stays small.
    """
    core, others = in_double(core), {m: basis for m, basis in enumerate(bases) if m != mode}
    # The part of the core that each entry reads.
    work = core.size // math.prod(core.shape[m] for m, basis in others.items() if basis is None)
    for other, basis in sorted(others.items(), key=lambda pair: -core.shape[pair[0]]):
        if basis is not None:
            size = core.size // basis.shape[1] * len(basis)
            is_cheap = size <= SPARSE_SLAB_BLOCK and size * (PASS_WORK + basis.shape[1]) < 4 * count * work
            work //= basis.shape[1] if is_cheap else 1
            basis = basis.astype(core.dtype, order="C", copy=False)
            core, others[other] = (mode_product(core, basis.T, other), None) if is_cheap else (core, basis)
    order = sorted(others, key=lambda other: others[other] is not None)
    return np.ascontiguousarray(core.transpose(*order, mode)), {other: others[other] for other in order}
