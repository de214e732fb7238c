"""Orthonormal bases: completing them and fixing their signs."""

import numpy as np

from hosvd._core.columns import split_phases
from hosvd._runtime.tasks import interruptible
from hosvd._runtime.typing import Array, DType, Shape


def complete(basis: Array, width: int) -> Array:
    """The first `width` columns of `basis`, followed by as many more orthonormal ones as that takes."""
    rows, known = basis.shape
    if known >= width:
        return basis[:, :width]
    padded = np.zeros((rows, width), basis.dtype)
    padded[:, :known] = basis
    # A zero column needs no reflection, so Q continues with what the earlier ones leave.
    padded[:, known:] = interruptible(4 * rows * width**2, lambda: np.linalg.qr(padded)[0])[:, known:]
    return padded


def fix_signs(basis: Array) -> Array:
    """`basis` in C order, with each column's largest entry real and positive."""
    return split_phases(basis)[0]


def random_normal(rng: np.random.Generator, shape: Shape, dtype: DType) -> Array:
    """Standard normal numbers, in both parts if the type is complex."""
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if dtype.kind == "c" else values).astype(
        dtype, copy=False
    )
