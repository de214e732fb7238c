"""The one reader of dense data: a region of an array, in memory or not, with its mask and weights, block by block."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from hosvd._arrays.ahead import read_ahead
from hosvd._arrays.dense import in_working_type
from hosvd._arrays.entries import take_flat
from hosvd._arrays.lazy import Dense, LazyArray, chunks_of, is_stored, release
from hosvd._arrays.regions import Region, block_shape, cover, extent, volume, whole, within
from hosvd._arrays.summary import Summary
from hosvd._arrays.weights import check_flags, check_weights
from hosvd._core import tuning
from hosvd._linalg.deferred import computed, deferred, kept
from hosvd._linalg.products import memory_order
from hosvd._runtime.progress import track
from hosvd._runtime.typing import Array, DType, Shape

Block = TypeVar("Block")


def block_limit(entries: int, dtype: DType) -> int:
    """The entries in a block, for a process that works through this many."""
    least, most = tuning.SMALLEST_BLOCK // dtype.itemsize, tuning.LARGEST_BLOCK // dtype.itemsize
    return min(max(least, entries // tuning.BLOCKS_PER_PASS), most)


@dataclass(frozen=True, eq=False)
class Tile:
    """A `region` of a tensor, to be read as `dtype`. `data`, and any `mask` and `weights`, hold the region `frame`.

    Weights are divided by `weight_unit` as they are read. If that is None they are all alike, and only mark the gaps.
    """

    kind: ClassVar[str] = "dense"

    data: Dense
    frame: Region
    region: Region
    dtype: DType
    name: str = "x"
    mask: Dense | None = None
    weights: Dense | None = None
    weight_unit: float | None = 1.0

    @classmethod
    def of(cls, data: Dense, dtype: DType | None = None, **rest: Any) -> Self:
        """The tile that is all of an array."""
        frame = whole(data.shape)
        return cls(data, frame, frame, dtype or data.dtype, **rest)

    def part(self, region: Region) -> Self:
        return replace(self, region=region)

    def placed(self, region: Region, dtype: DType) -> Self:
        """A whole array as this region of a larger tensor."""
        return replace(self, frame=region, region=region, dtype=dtype)

    @property
    def shape(self) -> Shape:
        return extent(self.region)

    @property
    def chunks(self) -> Shape:
        return chunks_of(self.data)

    @property
    def order(self) -> list[int]:
        """The modes from the slowest in storage to the fastest."""
        return memory_order(self.data) if isinstance(self.data, np.ndarray) else list(range(len(self.frame)))

    @property
    def is_streamed(self) -> bool:
        """Whether the data is on disk, and large enough to be left there."""
        return is_stored(self.data) and volume(self.region) * self.data.dtype.itemsize > tuning.LOADED_BYTES

    @property
    def is_addressable(self) -> bool:
        """Whether the region is best used where it is: in memory, or in one run of a memory map."""
        if not isinstance(self.data, np.ndarray) or self.data.dtype != self.dtype:
            return False
        return not is_stored(self.data) or bool(self.data[within(self.region, self.frame)].flags.forc)

    @property
    def is_weighted(self) -> bool:
        """Whether there may be gaps or weights. A lazy array shows its own gaps only once it is read."""
        return self.mask is not None or self.weights is not None or np.ma.isMaskedArray(self.data)

    @functools.cached_property
    def limit(self) -> int:
        """About the most entries of a block. A chunk is decoded whole anyway, and a block may be twice the limit."""
        chunk = math.prod(map(min, self.shape, self.chunks))
        return max(block_limit(volume(self.region), self.dtype), -(-chunk // 2))

    def plan(self, spanned: Collection[int], limit: int, summed: Collection[int] = ()) -> list[Region]:
        """The region in blocks of about `limit` entries, each of which holds the `spanned` modes whole.

        Blocks also hold the `summed` modes whole if they can, since each then adds to only a small part of the
        result. That is given up if it would make the blocks too large, cut chunks, or read runs that are too short.
        """
        sizes, order, chunks = self.shape, self.order, self.chunks
        steps = block_shape(sizes, {*spanned, *summed}, limit, chunks, order)
        fastest_cut = max((place for place, mode in enumerate(order) if steps[mode] < sizes[mode]), default=0)
        run = math.prod(steps[mode] for mode in order[fastest_cut:])
        cuts_chunks = any(s < size and s % c for s, size, c in zip(steps, sizes, chunks, strict=True))
        if math.prod(steps) > limit or run * self.dtype.itemsize < tuning.LONG_READ or cuts_chunks:
            steps = block_shape(sizes, spanned, limit, chunks, order)
        regions = cover(self.region, steps)
        # Slabs of the first mode also end at the array's breaks, unless that makes many more of them.
        breaks = getattr(self.data, "breaks", ()) if self.region == whole(self.data.shape) else ()
        if not 0 < len(breaks) <= len(regions) or 0 in spanned or tuple(steps[1:]) != sizes[1:]:
            return regions
        bounds = sorted({*breaks, *(region[0].start for region in regions), sizes[0]})
        return [(slice(*pair), *self.region[1:]) for pair in itertools.pairwise(bounds)]

    def weighted_plan(self) -> list[Region]:
        """Smaller blocks, since work on gaps and weights takes several temporary arrays of their size."""
        return self.plan((), block_limit(volume(self.frame), self.dtype) // 4)

    def blocks(
        self, regions: Sequence[Region], title: str, read: Callable[[Region], Block], *, ahead: bool = False
    ) -> Generator[tuple[Region, Block]]:
        """One pass: each region, with what `read` gives for it.

        With `ahead`, a lazy array's next block is read meanwhile. Close the generator then, so that no read outlasts an
        error. The system reads a memory map ahead by itself.
        """
        tracked = track(regions, title, "block")
        if ahead and isinstance(self.data, LazyArray) and not self.data.is_computed and len(regions) > 1:
            yield from read_ahead(lambda region: (region, read(region)), tracked)
            return
        for region in tracked:
            yield region, read(region)
            release(self.data)

    def weighted_blocks(self, title: str) -> Generator[tuple[Region, tuple[Array, Array]]]:
        return self.blocks(self.weighted_plan(), title, self.read_weighted)

    def read(self, region: Region) -> Array:
        """The values of a region that must have no gaps; a view of the data where it allows one."""
        values, gaps = self.read_masked(region)
        if gaps is not None:
            raise ValueError(
                f"{self.name} has masked values, which HOSVD cannot leave out: use HOOI or CPD, or fill them in"
            )
        return values

    def read_masked(self, region: Region) -> tuple[Array, Array | None]:
        """The values, which may be anything in the gaps; and the gaps of the data and the mask, if there are any."""
        values, seen = self._read_with_flags(region)
        return values, None if seen is None else ~seen

    def _read_with_flags(self, region: Region) -> tuple[Array, Array | None]:
        """The flags of the observed entries may be a view of the user's mask. They are None if all are true."""
        stored = self.data[within(region, self.frame)]
        with np.errstate(over="ignore"):
            values = np.require(np.asarray(stored), self.dtype, "A").view(self.dtype)
        seen = None if self.mask is None else check_flags(self._companion(self.mask, region))
        if np.ma.is_masked(stored):
            seen = ~np.ma.getmaskarray(stored) & (True if seen is None else seen)
        return values, None if seen is None or seen.all() else np.asarray(seen)

    def read_weighted(self, region: Region) -> tuple[Array, Array]:
        """The values, with zeros in the gaps; and the weights, which are boolean if all are alike."""
        values, weights = self._read_with_given_weights(region)
        if weights is None:
            return np.array(values), np.ones(values.shape, bool)
        if weights.dtype == bool or self.weight_unit is None:
            # In the layout of the values, so that the order of sums does not depend on that of the mask.
            return values, np.not_equal(weights, False, out=np.empty_like(values, bool))
        return values, (weights / self.weight_unit).astype(values.real.dtype, copy=False)

    def _read_with_given_weights(self, region: Region) -> tuple[Array, Array | None]:
        values, seen = self._read_with_flags(region)
        if self.weights is None:
            return values if seen is None else computed(kept(seen, deferred(values))), seen
        counted, weights = True if seen is None else seen, np.zeros_like(values, float)
        np.copyto(weights, check_weights(self._companion(self.weights, region), counted), where=counted)
        return computed(kept(weights > 0, deferred(values))), weights

    def _companion(self, array: Dense, region: Region) -> Array:
        """A block of the mask or the weights, in which a masked entry is 0."""
        block: Array = np.ma.filled(array[within(region, self.frame)], 0)
        if isinstance(array, np.memmap):
            block = np.array(block)
            release(array)
        return block

    def summary(self) -> Summary:
        is_in_memory = self.is_addressable and not is_stored(self.data)
        if self.is_weighted and not is_in_memory:
            regions = self.weighted_plan()
        elif is_in_memory and not self.is_weighted:
            regions = [self.region]
        else:
            regions = self.plan((), self.limit)
        blocks = self.blocks(regions, "checking", self._read_with_given_weights, ahead=not self.is_weighted)
        with closing(blocks):
            return self.summary_of(blocks)

    def summary_of(self, blocks: Iterable[tuple[Region, tuple[Array, Array | None]]]) -> Summary:
        """That of blocks with their weights, in C order. It stops once the first value that is not finite is known."""
        found: list[Summary] = []
        first_bad: tuple[float, ...] = (math.inf,)
        for region, block in blocks:
            if tuple(cut.start for cut in region) > first_bad:
                break
            found.append(Summary.of(region, *block, self.name))
            first_bad = min(first_bad, found[-1].error.index) if found[-1].error else first_bad
            del block  # before the next is read
        return Summary.pooled(found)

    def normalised(self, summary: Summary) -> Self:
        """The tile with weights that average 1 over the tensor of this summary."""
        if summary.is_complete:
            return replace(self, mask=None, weights=None)
        if summary.has_equal_weights:
            return replace(self, weight_unit=None)
        # Other pieces of the tensor may have weights where this one has none.
        weights = np.broadcast_to(1.0, extent(self.frame)) if self.weights is None else self.weights
        return replace(self, weights=weights, weight_unit=summary.mean_weight)

    def loaded(self) -> Self:
        """The tile in memory, with nothing outside its region. Data that is addressable is not copied."""
        mask, weights = (
            None if a is None else self._companion(a, self.region) for a in (self.mask, self.weights)
        )
        return replace(self, data=self._loaded_data(), frame=self.region, mask=mask, weights=weights)

    def _loaded_data(self) -> Array:
        if self.is_addressable or not self.is_streamed:
            return in_working_type(self.data[within(self.region, self.frame)], self.name, self.dtype)
        values, gaps, bare = np.empty(self.shape, self.dtype), None, replace(self, mask=None)
        limit = max(tuning.SMALLEST_BLOCK // self.dtype.itemsize, 4 * math.prod(self.chunks))
        for region, (block, own) in self.blocks(self.plan((), limit), "loading", bare.read_masked):
            values[within(region, self.region)] = block
            if own is not None:
                gaps = np.zeros(self.shape, bool) if gaps is None else gaps
                gaps[within(region, self.region)] = own
        return values if gaps is None else np.ma.array(values, mask=gaps)


def entries_of_blocks(
    blocks: Iterable[tuple[Region, tuple[Array, Array]]], choose: Callable[[Array], Array]
) -> tuple[tuple[Array, ...], Array, Array | None]:
    """The coordinates, values and any weights at the places in C order that `choose(weights)` picks in each block."""
    parts = []
    for region, (values, weights) in blocks:
        places = choose(weights)
        pairs = zip(np.unravel_index(places, values.shape), region, strict=True)
        points = [np.add(indices, cut.start, dtype=np.int32) for indices, cut in pairs]
        own_weights = np.empty(0, bool) if weights.dtype == bool else take_flat(weights, places)
        parts.append((*points, take_flat(values, places), own_weights))
    *points, values, weights = map(np.concatenate, zip(*parts, strict=True))
    return tuple(points), values, None if weights.dtype == bool else weights
