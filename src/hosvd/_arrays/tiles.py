"""Reading a tensor piece by piece from anything that can be sliced: memory maps, HDF5 and Zarr arrays."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hosvd._arrays.lazy import chunks_of, is_stored, release
from hosvd._arrays.regions import Region, block_shape, cover, extent, within
from hosvd._core import tuning
from hosvd._core.tuning import BLOCKS_PER_PASS, LARGEST_BLOCK, LONG_READ
from hosvd._linalg.products import memory_order
from hosvd._runtime.typing import Array, DType, Shape


class MaskedValuesError(ValueError):
    """A block of an array on disk turned out to have masked values, where complete data was expected."""


def block_limit(entries: int, dtype: DType) -> int:
    """The entries in a block, for a process that works through this many."""
    return int(
        np.clip(
            entries // BLOCKS_PER_PASS,
            tuning.SMALLEST_BLOCK // dtype.itemsize,
            LARGEST_BLOCK // dtype.itemsize,
        )
    )


@dataclass(frozen=True)
class Tile:
    """A `region` of the tensor, to be read as `dtype` from `data`, which holds the region `frame`."""

    data: Any
    frame: Region
    region: Region
    dtype: DType
    name: str = "x"

    @property
    def chunks(self) -> Shape:
        """The shape of the units in which the data is decoded."""
        return chunks_of(self.data)

    @property
    def order(self) -> list[int]:
        """The modes from the slowest in storage to the fastest."""
        return memory_order(self.data) if isinstance(self.data, np.ndarray) else list(range(len(self.frame)))

    def part(self, region: Region) -> "Tile":
        return replace(self, region=region)

    def read(self, region: Region) -> Array:
        """The values of a region in which none may be masked; a view of the data where it allows one."""
        array = self.read_masked(region)
        if np.ma.is_masked(array):
            raise MaskedValuesError(
                f"{self.name} has masked values, which only HOOI and CPD can leave out: fill them in"
            )
        return np.asarray(array)

    def read_masked(self, region: Region) -> Array:
        """The values of a region, as a masked array if the data marks any of them as missing."""
        values = self.data[within(region, self.frame)]
        with np.errstate(over="ignore"):
            array = np.require(np.asarray(values), self.dtype, "A").view(self.dtype)
        return np.ma.array(array, mask=np.ma.getmask(values)) if np.ma.is_masked(values) else array

    def plan(self, spanned: Collection[int], limit: int, summed: Collection[int] = ()) -> list[Region]:
        """The region in blocks of about `limit` entries, each of which holds the `spanned` modes whole.

        Blocks also hold the `summed` modes whole if they can, since each then adds to only a small part of the
        result. That is given up if it would make the blocks too large, cut chunks, or read runs that are too short.
        """
        sizes, order = extent(self.region), self.order
        steps = block_shape(sizes, {*spanned, *summed}, limit, self.chunks, order)
        fastest_cut = max((place for place, mode in enumerate(order) if steps[mode] < sizes[mode]), default=0)
        run = math.prod(steps[mode] for mode in order[fastest_cut:])
        cuts_chunks = any(s < size and s % c for s, size, c in zip(steps, sizes, self.chunks, strict=True))
        if math.prod(steps) > limit or run * self.dtype.itemsize < LONG_READ or cuts_chunks:
            steps = block_shape(sizes, spanned, limit, self.chunks, order)
        return cover(self.region, steps)

    @property
    def is_addressable(self) -> bool:
        """Whether the region is best used where it is: in memory, or in one run of a memory map."""
        if not isinstance(self.data, np.ndarray) or self.data.dtype != self.dtype:
            return False
        return not is_stored(self.data) or bool(self.data[within(self.region, self.frame)].flags.forc)

    def load(self) -> Array:
        """The region as one array."""
        if self.is_addressable:
            return self.read(self.region)
        array = np.empty(extent(self.region), self.dtype)
        limit = max(tuning.SMALLEST_BLOCK // self.dtype.itemsize, 4 * math.prod(self.chunks))
        for region in self.plan((), limit):
            array[within(region, self.region)] = self.read(region)
            self.release()
        return array

    def release(self) -> None:
        release(self.data)
