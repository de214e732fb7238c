"""Sparse tensors of SciPy, pydata's `sparse` and pyttb as one type, without importing any of them.

`scipy.sparse` is spelt out in the modules that a dense fit needs, since SciPy then imports it only on first use.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from hosvd._core.entries import count_outside
from hosvd._runtime.optional import is_instance
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, Shape

MOST_SLICES = 2**31 - 1  # the kernels count them in 32 bits


def as_coordinates(x: Any, name: str, *, any_fill: bool = False) -> "scipy.sparse.coo_array | None":
    """A new `coo_array` over the memory and in the type of `x`, duplicates and all; None if `x` is dense."""
    package = type(x).__module__.partition(".")[0]
    if is_instance(x, "scipy", "sparray", "spmatrix"):
        return scipy.sparse.coo_array(x)
    if package == "sparse":
        if x.fill_value != 0 and not any_fill:
            raise ValueError(f"{name} has fill_value={x.fill_value}, but absent entries must be zeros")
        x = x.asformat("coo")
        values, coords = x.data, x.coords
    elif package == "pyttb" and hasattr(x, "subs") and hasattr(x, "vals"):
        values, coords = x.vals.ravel(), x.subs.reshape(-1, len(x.shape)).T.astype(np.int64, copy=False)
    else:
        return None
    values = values.astype(np.float32) if values.dtype == np.float16 else values  # SciPy has no float16
    return scipy.sparse.coo_array((values, tuple(coords)), shape=tuple(map(int, x.shape)))


def with_unit_mode(x: "scipy.sparse.coo_array", mode: int) -> "scipy.sparse.coo_array":
    """`x` with a new mode of length 1. Unlike `reshape`, this linearises no index."""
    coords = *x.coords[:mode], np.zeros_like(x.coords[0]), *x.coords[mode:]
    return scipy.sparse.coo_array((x.data, coords), shape=(*x.shape[:mode], 1, *x.shape[mode:]))


def check_coordinates(points: Sequence[Array], shape: Shape, name: str) -> None:
    """The kernels trust the coordinates, and a sparse array's may have been changed since it checked them."""
    for mode, (positions, size) in enumerate(zip(points, shape, strict=True)):
        usual = np.require(positions, np.int32 if positions.dtype == np.int32 else np.int64, "A")
        if count_outside(usual, size, thread_count()):
            raise ValueError(
                f"{name} has coordinates outside range({size}) in mode {mode}: correct its shape"
            )
