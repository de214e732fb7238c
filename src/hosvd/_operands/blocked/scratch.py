"""An array in a temporary file, which any block can be read from without decoding."""

import math
import shutil
import tempfile
import weakref
from collections.abc import Iterable

import numpy as np

from hosvd._arrays.lazy import LazyArray
from hosvd._arrays.regions import Region, extent, intersection, within
from hosvd._runtime.typing import Array, DType, Shape


class NoRoomError(Exception):
    """The folder for temporary files cannot take the array."""


def in_scratch_file(shape: Shape, dtype: DType, blocks: Iterable[tuple[Region, Array]]) -> LazyArray:
    """The array that these blocks cover. Its file holds one after another, has no name, and ends with the array."""
    try:
        # Others need the disk too.
        if 2 * math.prod(shape) * dtype.itemsize > shutil.disk_usage(tempfile.gettempdir()).free:
            raise NoRoomError
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    except OSError as error:
        raise NoRoomError from error
    offsets: list[tuple[Region, int]] = []

    def read(region: Region) -> Array:
        result = np.empty(extent(region), dtype)
        for held, offset in offsets:
            if common := intersection(held, region):
                # Each map ends at once, so that its pages do not pile up as this process's memory.
                stored = np.memmap(file, dtype, "r", offset, extent(held))
                result[within(common, region)] = stored[within(common, held)]
        return result

    weakref.finalize(read, file.close)
    for region, block in blocks:
        offsets.append((region, file.tell()))
        rest = np.ascontiguousarray(block, dtype).reshape(-1).view(np.uint8).data
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError as error:
            file.close()
            raise NoRoomError from error
        del block, rest  # before the next is read
    return LazyArray(shape, dtype, read)
