"""A sparse tensor's entries, kept in one sorted copy for each mode, and their products with factors."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from hosvd._arrays.entries import Entries, Groups, put_rows, take_rows
from hosvd._core.sparse import Packed, aligned_empty
from hosvd._core.tuning import SPARSE_ROW_BLOCK
from hosvd._linalg.products import add_matmul, matmul
from hosvd._operands.cache import FactorCache
from hosvd._runtime.memory import check_fits
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, Bases, DType, Shape

REMEDY = "choose a smaller rank, and None for no long mode"


class SparseTensor:
    """Coordinates count only the `occupied` indices of each mode. Factors have a row for every index."""

    def __init__(self, entries: Entries, occupied: list[Array], shape: Shape) -> None:
        """The entries are sorted by mode 0. For a projection they must be distinct, and in C order."""
        self.entries, self.occupied, self.shape = entries, occupied, shape
        self._slices: dict[int, Groups] = {}
        self._packed: dict[DType, FactorCache[Packed]] = defaultdict(FactorCache)

    def closed_up(self) -> "SparseTensor":
        """The tensor without its empty slices, which shares the sorted copies."""
        sizes = self.entries.sizes
        tensor = SparseTensor(self.entries, [np.arange(size) for size in sizes], sizes)
        tensor._slices = self._slices
        return tensor

    def others(self, mode: int) -> list[int]:
        return [*range(mode + 1, len(self.shape)), *range(mode)]

    def slices(self, mode: int) -> Groups:
        """Sorted by `mode` and then by `others(mode)`, which is one stable pass from the next mode's order."""
        if mode not in self._slices:
            entries = self.by_fibre(mode).sorted_by([mode]) if mode else self.entries
            self._slices[mode] = entries.grouped([mode])
        return self._slices[mode]

    def by_fibre(self, mode: int) -> Entries:
        return self.slices((mode + 1) % len(self.shape)).entries

    def groups(self, modes: Sequence[int]) -> Groups:
        """The entries that agree in these modes, in lexicographic order of those."""
        return self.slices(modes[0]) if len(modes) == 1 else self.entries.sorted_by(modes).grouped(modes)

    def points(self) -> list[Array]:
        return [
            take_rows(indices, self.entries.coords[:, mode]) for mode, indices in enumerate(self.occupied)
        ]

    def occupied_rows(self, mode: int) -> Array | None:
        """The occupied indices, unless those are all."""
        return None if len(self.occupied[mode]) == self.shape[mode] else self.occupied[mode]

    def pack(self, factors: Bases, mode: int, dtype: DType) -> dict[int, Packed]:
        """The conjugates of the factors given for `others(mode)`, in that order."""

        def conjugated(other: int, factor: Array) -> Packed:
            return Packed(factor.astype(dtype, copy=False), self.occupied_rows(other), True, thread_count())

        return {
            other: self._packed[dtype].derived(factors, other, functools.partial(conjugated, other))
            for other in self.others(mode)
            if factors[other] is not None
        }

    def mttkrp(self, factors: Sequence[Array], mode: int, dtype: DType) -> Array:
        targets, shape = self.occupied_rows(mode), (self.shape[mode], factors[mode - 1].shape[1])
        out = np.empty(shape, dtype) if targets is None else np.zeros(shape, dtype)
        return self.slices(mode).sums(self.pack(factors, mode, dtype), out, targets)

    def projected_rows(
        self, factors: Bases, mode: int, dtype: DType, least: int
    ) -> Iterator[tuple[slice, Array]]:
        """The occupied rows of `mode`'s unfolding after projecting all others, `least` or more at a time.

        Each block overwrites the one before.
        """
        slices, packed = self.slices(mode), self.pack(factors, mode, dtype)
        width = math.prod(factor.rank for factor in packed.values())
        step = max(1, min(slices.size, max(least, SPARSE_ROW_BLOCK * thread_count() // width)))
        check_fits("a block of the projection", (step, width), dtype, REMEDY)
        block = aligned_empty(step, width, dtype)
        for start in range(0, slices.size, step):
            part = slices.part(start, start + step)
            yield slice(start, start + step), part.sums(packed, block[: part.size], kronecker=True)

    def project(self, factors: Bases, dtype: DType) -> Array:
        """The tensor times each factor's conjugate transpose. With all of them given, sums are in double."""
        shape = [n if f is None else f.shape[1] for n, f in zip(self.shape, factors, strict=True)]
        check_fits("the core", shape, dtype, REMEDY)
        whole = [mode for mode, factor in enumerate(factors) if factor is None]
        if not whole:
            return self._core(factors, shape).astype(dtype, copy=False)
        groups, packed = self.groups(whole), self.pack(factors, whole[0], dtype)
        sizes = [shape[mode] for mode in whole]
        targets = np.ravel_multi_index([self.occupied[mode][groups.keys(mode)] for mode in whole], sizes)
        out = np.zeros((math.prod(sizes), math.prod(shape[mode] for mode in packed)), dtype)
        groups.sums(packed, out, targets, kronecker=True)
        return _in_mode_order(out, [*whole, *packed], shape)

    def times_core(self, core: Array, factors: Bases, mode: int) -> Array:
        """The projection in all modes but `mode`, summed over those against `core`."""
        packed = self.pack(factors, mode, core.dtype)
        whole = [other for other in self.others(mode) if other not in packed]
        width, rank = math.prod(core.shape[other] for other in packed), core.shape[mode]
        slabs = core.transpose(*whole, *packed, mode).reshape(*(core.shape[m] for m in whole), width, rank)
        check_fits("the new rows", (self.shape[mode], rank), core.dtype, "pass fewer slices at a time")
        out = np.zeros((self.shape[mode], rank), core.dtype)
        if not whole:
            for rows, block in self.projected_rows(factors, mode, core.dtype, rank):
                out[self.occupied[mode][rows]] = matmul(block, slabs)
            return out
        groups, step = self.groups([mode, *whole]), max(1, SPARSE_ROW_BLOCK // (width * rank))
        for start in range(0, groups.size, step):
            part = groups.part(start, start + step)
            block = part.sums(packed, np.empty((part.size, width), core.dtype), kronecker=True)
            indices, *others = (self.occupied[m][part.keys(m)] for m in (mode, *whole))
            np.add.at(out, indices, np.einsum("gw,gwr->gr", block, slabs[tuple(others)]))
        return out

    def _core(self, factors: Bases, shape: Sequence[int]) -> Array:
        """The projection in all modes, by slices of the mode for which that is cheapest.

        Each non-zero costs one row of the core's unfolding in that mode, and each slice costs the whole core.
        """
        count, dtype = len(self.entries.values), self.entries.values.dtype
        mode = min(range(len(shape)), key=lambda m: count / shape[m] + len(self.occupied[m]))
        factor = np.asarray(factors[mode])
        core = np.zeros((shape[mode], math.prod(shape) // shape[mode]), dtype)
        for rows, block in self.projected_rows(factors, mode, dtype, shape[mode]):
            add_matmul(
                core, take_rows(factor, self.occupied[mode][rows]).astype(dtype, copy=False).T.conj(), block
            )
        return _in_mode_order(core, [mode, *self.others(mode)], shape)


def _in_mode_order(array: Array, modes: Sequence[int], shape: Sequence[int]) -> Array:
    return array.reshape([shape[mode] for mode in modes]).transpose(np.argsort(modes).tolist())


def with_empty_rows(vectors: Array, occupied: Array, size: int, rank: int, dtype: DType) -> Array:
    """Orthonormal vectors on the `occupied` rows as `rank` on all rows, with unit vectors for those lacking."""
    if len(occupied) == size:
        return np.ascontiguousarray(vectors, dtype)
    known = vectors.shape[1]
    check_fits("a factor", (size, rank), dtype, "choose a smaller rank, or a larger max_error")
    whole = np.zeros((size, rank), dtype)
    put_rows(whole[:, :known], occupied, vectors)
    if known < rank:  # then all occupied rows are used up
        whole[np.setdiff1d(np.arange(rank), occupied)[: rank - known], np.arange(known, rank)] = 1
    return whole
