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


class Scratch:
    """Holds blocks that cover a shape, one after another. The file has no name, and ends with this object."""

    def __init__(self, shape: Shape, dtype: DType, blocks: Iterable[tuple[Region, Array]]) -> None:
        self.shape, self.dtype = shape, dtype
        self.offsets: list[tuple[Region, int]] = []
        try:
            # Others need the disk too.
            if 2 * math.prod(shape) * dtype.itemsize > shutil.disk_usage(tempfile.gettempdir()).free:
                raise NoRoomError
            self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        except OSError as error:
            raise NoRoomError from error
        weakref.finalize(self, self.file.close)
        for region, block in blocks:
            self._append(region, np.ascontiguousarray(block, dtype))
            del block

    def _append(self, region: Region, block: Array) -> None:
        self.offsets.append((region, self.file.tell()))
        rest = block.reshape(-1).view(np.uint8).data
        try:
            while rest:
                rest = rest[self.file.write(rest) :]
        except OSError as error:
            self.file.close()
            raise NoRoomError from error

    def array(self) -> LazyArray:
        return LazyArray(self.shape, self.dtype, self._read)

    def _read(self, region: Region) -> Array:
        result = np.empty(extent(region), self.dtype)
        for held, offset in self.offsets:
            if common := intersection(held, region):
                # Each map ends at once, so that its pages do not pile up as this process's memory.
                stored = np.memmap(self.file, self.dtype, "r", offset, extent(held))
                result[within(common, region)] = stored[within(common, held)]
        return result
