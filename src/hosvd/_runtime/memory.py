"""Refusing a result that cannot fit in memory, before it is allocated."""

import functools
import math
import os
import sys
from collections.abc import Iterable

import numpy as np
from numpy.typing import DTypeLike

from hosvd._runtime.cgroups import memory_quota


class TooLargeError(ValueError, MemoryError):
    """A result would not fit in this machine's memory."""


@functools.cache
def memory_limit() -> int:
    """Physical memory in bytes, or the limit of a container or a batch job where that is less."""
    if sys.platform == "win32":
        import ctypes

        # A MEMORYSTATUSEX begins with its own size and the physical memory.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])
    return int(min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), memory_quota()))


def format_bytes(count: float) -> str:
    units = ("B", "kB", "MB", "GB", "TB", "PB", "EB")
    power = min(int(math.log10(max(count, 1))) // 3, len(units) - 1)
    return f"{count / 1000**power:.3g} {units[power]}"


def check_fits(what: str, shape: Iterable[int], dtype: DTypeLike, remedy: str, *, copies: float = 1) -> None:
    """Refuse work that holds this many `copies` of an array at once, if they exceed the machine's memory."""
    sizes = tuple(map(int, shape))
    needed = math.prod(sizes) * np.dtype(dtype).itemsize * copies
    if needed > memory_limit():
        raise TooLargeError(
            f"{what} of shape {sizes} needs {format_bytes(needed)}, and this machine has "
            f"{format_bytes(memory_limit())} of memory: {remedy}"
        )
