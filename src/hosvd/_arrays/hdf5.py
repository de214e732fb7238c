"""Datasets of h5py. A block that is one plain run of the file is read through a memory map, which saves a copy."""

import functools
import itertools
import math
import mmap
import operator
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from hosvd._arrays.conventions import netcdf_fill
from hosvd._arrays.lazy import LazyArray
from hosvd._arrays.regions import Region, cover, extent, volume
from hosvd._core import tuning
from hosvd._runtime.optional import require
from hosvd._runtime.typing import Shape

MOST_CHUNKS = 256  # in a block, whose places are looked up one by one
MOST_LISTED = 1 << 14  # chunks of a dataset that is searched for breaks
FIRST_PLUGIN, LZF = 256, 32000  # HDF5's own filters have numbers below the first, and h5py brings the second
NETCDF_MARKS = {"_NCProperties", "_nc3_strict", "_Netcdf4Dimid", "_Netcdf4Coordinates"}
SEARCHED_MEMBERS = 64


def is_netcdf(file: Any) -> bool:
    """Whether netCDF wrote an HDF5 file. Before version 4.4 it marked some variables, but not the file."""
    members = (file.get(name) for name in itertools.islice(file, SEARCHED_MEMBERS))
    items = itertools.chain([file], (member for member in members if member is not None))
    return any(not NETCDF_MARKS.isdisjoint(item.attrs) for item in items)


def hdf5_fill(dataset: Any) -> Any:
    """The number that marks gaps where no attribute does. The container's own fill value is data, unless it is NaN."""
    if "DIMENSION_LIST" in dataset.attrs and is_netcdf(dataset.file):
        return netcdf_fill(dataset.dtype)
    return np.nan if dataset.dtype.kind in "fc" and np.isnan(dataset.fillvalue) else None


def hdf5_array(dataset: Any, files: tuple[str, ...]) -> LazyArray:
    """The stored numbers of a dataset."""
    breaks = _breaks(dataset) if dataset.nbytes > tuning.LOADED_BYTES and _can_be_mapped(dataset) else []
    read, is_compressed = dataset_reader(dataset), bool(_filters(dataset))
    return LazyArray(dataset.shape, dataset.dtype, read, dataset.chunks, is_compressed, breaks, files=files)


def dataset_reader(dataset: Any) -> Callable[[Region], Any]:
    if any(number >= FIRST_PLUGIN and number != LZF for number in _filters(dataset)) or dataset.is_virtual:
        _load_plugins(dataset)
    if dataset.nbytes >= tuning.SMALLEST_BLOCK // 2 and _can_be_mapped(dataset):
        return functools.partial(_read_mapped, dataset)
    return functools.partial(operator.getitem, dataset)


def _read_mapped(dataset: Any, region: Region) -> Any:
    size = volume(region) * dataset.dtype.itemsize
    if sys.platform == "linux" and size >= tuning.SMALLEST_BLOCK // 2 and not any(cut.step for cut in region):
        start, descriptor = _start(dataset, region), dataset.file.id.get_vfd_handle()
        if start is not None and start + size <= os.fstat(descriptor).st_size:
            skipped = start % mmap.ALLOCATIONGRANULARITY
            # Populating the map reads it in one go, on the thread that reads ahead. It ends with the block.
            flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
            with suppress(OSError):  # some file systems have no maps
                pages = mmap.mmap(descriptor, skipped + size, flags, mmap.PROT_READ, offset=start - skipped)
                return np.ndarray(extent(region), dataset.dtype, pages, skipped)
    return dataset[region]


def _filters(dataset: Any) -> list[int]:
    options = dataset.id.get_create_plist()
    return [options.get_filter(place)[0] for place in range(options.get_nfilters())]


def _load_plugins(dataset: Any) -> None:
    """Importing hdf5plugin gives HDF5 its filters. Without it, the user may have installed those that are needed."""
    import h5py

    try:
        require("hdf5plugin", f"the compression of {dataset.name!r}", "hdf5")
    except ImportError:
        if not all(map(h5py.h5z.filter_avail, _filters(dataset))):
            raise


def _can_be_mapped(dataset: Any) -> bool:
    """Whether the file holds the very bytes of the values. One that is open for writing may lag behind its buffers."""
    import h5py

    file, dtype = dataset.file, dataset.dtype
    is_plain_file = file.mode == "r" and file.driver == "sec2" and not file.userblock_size
    is_plain = not dataset.external and not dataset.is_virtual and not _filters(dataset)
    has_plain_type = dtype.kind in "iuf" and dataset.id.get_type() == h5py.h5t.py_create(dtype)
    return is_plain_file and is_plain and has_plain_type


def _breaks(dataset: Any) -> list[int]:
    """The indices of the first mode at which a run of the file ends, if each chunk is some slices of that mode.

    HDF5 puts a node of its index after every few dozen chunks, so even a file written in order has such breaks.
    """
    chunks = dataset.chunks
    if not chunks or chunks[1:] != dataset.shape[1:] or len(dataset) > MOST_LISTED * chunks[0]:
        return []
    stored: list[Any] = []
    dataset.id.chunk_iter(stored.append)
    pairs = itertools.pairwise(sorted(stored, key=lambda chunk: chunk.chunk_offset))
    return [b.chunk_offset[0] for a, b in pairs if a.byte_offset + a.size != b.byte_offset]


def _start(dataset: Any, region: Region) -> int | None:
    """Where the region begins in the file, if it lies there in C order without a break."""
    shape, chunks, itemsize = dataset.shape, dataset.chunks, dataset.dtype.itemsize
    if not _is_run(extent(region), shape) or any(cut.stop > n for cut, n in zip(region, shape, strict=True)):
        return None
    if not chunks:
        offset, before = dataset.id.get_offset(), np.ravel_multi_index([cut.start for cut in region], shape)
        return None if offset is None else int(offset + int(before) * itemsize)
    entries, starts = math.prod(chunks), []
    if not _is_run(chunks, shape) or volume(region) > MOST_CHUNKS * entries:
        return None
    for piece in cover(region, chunks):
        if extent(piece) != chunks or any(cut.start % n for cut, n in zip(piece, chunks, strict=True)):
            return None
        starts.append(dataset.id.get_chunk_info_by_coord(tuple(cut.start for cut in piece)).byte_offset)
    return starts[0] if None not in starts and all(np.diff(starts) == entries * itemsize) else None


def _is_run(sizes: Shape, shape: Shape) -> bool:
    """Whether a block of these sizes is contiguous in an array in C order."""
    first = next((mode for mode, size in enumerate(sizes) if size > 1), len(shape))
    return tuple(sizes[first + 1 :]) == tuple(shape[first + 1 :])
