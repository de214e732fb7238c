"""Orthonormal bases: completing them and fixing their signs."""

import numpy as np

from hosvd._core.columns import split_phases
from hosvd._linalg.householder import qr
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, DType, Shape


def complete(basis: Array, width: int) -> Array:
    """The first `width` columns of `basis`, followed by as many more orthonormal ones as that takes."""
    rows, known = basis.shape
    if known >= width:
        return basis[:, :width]
    # The first columns of the basis's Q span it, so the following ones are orthogonal to it.
    reflectors, _ = qr(basis.T.copy())
    others = np.eye(width - known, rows, known, basis.dtype)
    reflectors.apply(others)
    padded = np.empty((rows, width), basis.dtype)
    padded[:, :known], padded[:, known:] = basis, others.T
    return padded


def fix_signs(basis: Array) -> Array:
    """`basis` in C order, with each column's largest entry real and positive."""
    return split_phases(basis, thread_count())[0]


def random_normal(rng: np.random.Generator, shape: Shape, dtype: DType) -> Array:
    """Standard normal numbers, in both parts if the type is complex."""
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if dtype.kind == "c" else values).astype(
        dtype, copy=False
    )
