"""Reading a tensor piece by piece from anything that can be sliced: memory maps, HDF5 and Zarr arrays."""

import math
import mmap
import numbers
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hosvd._arrays.regions import Region, block_shape, cover, extent, within
from hosvd._core import tuning
from hosvd._core.tuning import BLOCKS_PER_PASS, LARGEST_BLOCK, LONG_READ
from hosvd._linalg.products import memory_order
from hosvd._runtime.typing import Array, DType, Shape


class MaskedValuesError(ValueError):
    """A block of an array on disk turned out to have masked values, where complete data was expected."""


def evaluated(x: Any) -> Any:
    """The result of a lazy array such as dask's. Converting one with `numpy.asarray` would drop its mask."""
    return x.compute() if hasattr(x, "compute") else x


def block_limit(entries: int, dtype: DType) -> int:
    """The entries in a block, for a process that works through this many."""
    return int(
        np.clip(
            entries // BLOCKS_PER_PASS,
            tuning.SMALLEST_BLOCK // dtype.itemsize,
            LARGEST_BLOCK // dtype.itemsize,
        )
    )


def is_stored(x: Any) -> bool:
    """Whether `x` is a dense array that need not be in memory, and hands out slices of itself."""
    if isinstance(x, np.ndarray):
        return isinstance(x, np.memmap) and not np.ma.isMaskedArray(x)
    shape = getattr(x, "shape", None)
    return (
        isinstance(getattr(x, "dtype", None), np.dtype)
        and isinstance(shape, tuple)
        and len(shape) > 1
        and all(isinstance(size, numbers.Integral) for size in shape)
        and hasattr(x, "__getitem__")
        and not hasattr(x, "nnz")
    )


def chunk_shape(x: Any) -> Shape | None:
    """h5py and Zarr give one size for each mode, dask lists the size of every chunk, and netCDF4 has a method."""
    chunks = x.chunking() if hasattr(type(x), "chunking") else getattr(x, "chunks", None)
    if not isinstance(chunks, tuple | list) or not chunks:
        return None
    sizes = [max(size, default=1) if isinstance(size, tuple) else size for size in chunks]
    return (
        tuple(max(1, int(size)) for size in sizes)
        if all(isinstance(s, numbers.Integral) for s in sizes)
        else None
    )


def value_dtype(x: Any) -> DType:
    """The type of a slice. A netCDF4 variable declares the type in its file, which it may unpack to another."""
    if hasattr(type(x), "set_auto_scale"):
        x = x[(slice(1),) * len(x.shape)]
    dtype: DType = x.dtype
    return dtype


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
        return chunk_shape(self.data) or (1,) * len(self.frame)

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
        values = evaluated(self.data[within(region, self.frame)])
        with np.errstate(over="ignore"):
            array = np.require(np.asarray(values), self.dtype, "A").view(self.dtype)
        if array.shape != extent(region):
            raise ValueError(f"a slice of {self.name} should have shape {extent(region)}, got {array.shape}")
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
        """Leave a map's pages to the file cache, so that they do not pile up as this process's memory."""
        if not isinstance(self.data, np.memmap) or not hasattr(mmap, "MADV_DONTNEED"):
            return
        owner: Any = self.data
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        if isinstance(owner.base, mmap.mmap):
            # Edits to a copy-on-write map exist in its pages alone, so the map must be known to be of another
            # kind. Only the array that opened it knows the mode: a view may have lost that attribute.
            writes_through = isinstance(owner, np.memmap) and owner.mode in ("r+", "w+")
            if writes_through or memoryview(owner.base).readonly:
                owner.base.madvise(mmap.MADV_DONTNEED)
