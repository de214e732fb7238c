"""Several arrays on disk as the slices of one tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hosvd._arrays.regions import Region, extent, whole
from hosvd._arrays.tiles import Tile, is_stored, value_dtype
from hosvd._arrays.variables import as_variable
from hosvd._runtime.typing import Array


class Stack:
    """Like `numpy.stack(parts)`, but a part is read only when a region that meets it is asked for."""

    def __init__(self, parts: Sequence[Any]) -> None:
        self.shape = (len(parts), *parts[0].shape)
        self.dtype = np.result_type(*set(map(value_dtype, parts)))
        frame = whole(self.shape[1:])
        self.tiles = [Tile(part, frame, frame, self.dtype) for part in parts]
        self.chunks = (1, *self.tiles[0].chunks)
        self.compression = getattr(parts[0], "compression", "unknown")

    def __getitem__(self, region: Region) -> Array:
        block, gaps = np.empty(extent(region), self.dtype), None
        for place, tile in enumerate(self.tiles[region[0]]):
            block[place] = values = tile.read_masked(region[1:])
            if np.ma.isMaskedArray(values):
                gaps = np.zeros(block.shape, bool) if gaps is None else gaps
                gaps[place] = np.ma.getmask(values)
            tile.release()
        return block if gaps is None else np.ma.array(block, mask=gaps)


def as_stored(x: Any) -> Any:
    """A user's array on disk in the form in which it is read; other data is unchanged.

    An open array that declares fill values or packing becomes a `Variable`. Lists, however nested, of equally shaped
    arrays of which some are on disk become a `Stack`.
    """
    if not isinstance(x, list | tuple):
        return as_variable(x)
    if not x or (not isinstance(x[0], list | tuple) and not hasattr(x[0], "shape")):
        return x
    parts = [as_stored(part) for part in x]
    shapes = {getattr(part, "shape", None) for part in parts}
    lazy = any(map(is_stored, parts)) and all(is_stored(p) or isinstance(p, np.ndarray) for p in parts)
    return Stack(parts) if lazy and len(shapes) == 1 else parts
