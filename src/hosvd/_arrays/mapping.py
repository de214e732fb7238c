"""Reading blocks of an HDF5 dataset through memory maps, where they are plain runs of its file. That saves a copy."""

import copy
import functools
import itertools
import math
import mmap
import os
import sys
from contextlib import suppress
from typing import Any

import numpy as np

from hosvd._arrays.regions import Region, cover, extent, volume
from hosvd._arrays.variables import Variable
from hosvd._core import tuning
from hosvd._runtime.typing import Array, Shape

MOST_CHUNKS = 256  # in a block, whose places are looked up one by one
MOST_LISTED = 1 << 14  # chunks of a dataset that is searched for breaks


class MappedDataset:
    """A dataset of h5py that has no filters. A block that is not one run of the file is read as usual."""

    compression = None

    def __init__(self, dataset: Any) -> None:
        self.dataset, self.shape, self.dtype, self.chunks = (
            dataset,
            dataset.shape,
            dataset.dtype,
            dataset.chunks,
        )

    def __getitem__(self, region: Region) -> Array:
        size, descriptor = volume(region) * self.dtype.itemsize, self.dataset.file.id.get_vfd_handle()
        start = self._start(region) if size >= tuning.SMALLEST_BLOCK // 2 else None
        if sys.platform == "linux" and start is not None and start + size <= os.fstat(descriptor).st_size:
            skipped = start % mmap.ALLOCATIONGRANULARITY
            # Populating the map reads it in one go, on the thread that reads ahead. It ends with the block.
            flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
            with suppress(OSError):  # some file systems have no maps
                pages = mmap.mmap(descriptor, skipped + size, flags, mmap.PROT_READ, offset=start - skipped)
                return np.ndarray(extent(region), self.dtype, pages, skipped)
        block: Array = self.dataset[region]
        return block

    @functools.cached_property
    def breaks(self) -> list[int]:
        """The indices of the first mode at which a run of the file ends, if each chunk is some slices of that mode.

        HDF5 puts a node of its index after every few dozen chunks, so even a file written in order has such breaks.
        """
        if (
            not self.chunks
            or self.chunks[1:] != self.shape[1:]
            or len(self.dataset) > MOST_LISTED * self.chunks[0]
        ):
            return []
        chunks: list[Any] = []
        self.dataset.id.chunk_iter(chunks.append)
        pairs = itertools.pairwise(sorted(chunks, key=lambda chunk: chunk.chunk_offset))
        return [b.chunk_offset[0] for a, b in pairs if a.byte_offset + a.size != b.byte_offset]

    def _start(self, region: Region) -> int | None:
        """Where the region begins in the file, if it lies there in C order without a break."""
        if not _is_run(extent(region), self.shape):
            return None
        if not self.chunks:
            offset, first = self.dataset.id.get_offset(), [cut.start for cut in region]
            before = int(np.ravel_multi_index(first, self.shape))
            return None if offset is None else int(offset + before * self.dtype.itemsize)
        entries, starts = math.prod(self.chunks), []
        if not _is_run(self.chunks, self.shape) or volume(region) > MOST_CHUNKS * entries:
            return None
        for piece in cover(region, self.chunks):
            if extent(piece) != self.chunks or any(
                cut.start % n for cut, n in zip(piece, self.chunks, strict=True)
            ):
                return None
            starts.append(
                self.dataset.id.get_chunk_info_by_coord(tuple(cut.start for cut in piece)).byte_offset
            )
        is_run = None not in starts and all(np.diff(starts) == entries * self.dtype.itemsize)
        return starts[0] if is_run else None


def mapped(x: Any) -> Any:
    """A `MappedDataset` for a dataset of h5py whose file holds the very bytes of its values; otherwise `x`."""
    if isinstance(x, Variable):
        x = copy.copy(x)
        x.stored = mapped(x.stored)
        return x
    if (type(x).__module__.partition(".")[0], type(x).__name__) != ("h5py", "Dataset"):
        return x
    import h5py

    # A file that is open for writing may lag behind the library's buffers.
    is_plain_file = x.file.mode == "r" and x.file.driver == "sec2" and not x.file.userblock_size
    is_plain = not x.external and not x.is_virtual and not x.id.get_create_plist().get_nfilters()
    is_standard = x.dtype.kind in "iuf" and x.id.get_type() == h5py.h5t.py_create(x.dtype)
    return MappedDataset(x) if is_plain_file and is_plain and is_standard else x


def _is_run(sizes: Shape, shape: Shape) -> bool:
    """Whether a block of these sizes is contiguous in an array in C order."""
    first = next((mode for mode, size in enumerate(sizes) if size > 1), len(shape))
    return tuple(sizes[first + 1 :]) == tuple(shape[first + 1 :])
