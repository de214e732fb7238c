"""A file that is one step of many, and is opened again for each read."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hosvd._arrays.regions import Region
from hosvd._io.simulation.array import FileArray
from hosvd._runtime.typing import Array


class _Reopened:
    def __init__(self, read: Callable[[], Array], first: Array) -> None:
        self.read, self.shape, self.dtype = read, first.shape, first.dtype
        # A file that cannot be mapped is decoded whole, like one chunk.
        self.chunks = None if isinstance(first, np.memmap) else first.shape

    def __getitem__(self, region: Region) -> Array:
        return np.asarray(self.read()[region])


def as_step(read: Callable[[], Any], first: Any) -> Any:
    """What `read` gave `first`, in a form that holds neither its values nor an open file."""
    return FileArray(_Reopened(read, first), None) if isinstance(first, np.ndarray) else first
