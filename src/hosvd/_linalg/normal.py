"""Solving the normal equations A Gamma = Psi. Gamma is one matrix, or a stack with one for each row."""

import numpy as np

from hosvd._core import nonnegative, normal
from hosvd._linalg.products import matmul
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, DType


def ridge(rank: int, dtype: DType) -> float:
    """The share of its diagonal below which a pivot would only magnify the rounding in Psi."""
    return float(rank * float(np.finfo(dtype).eps) ** 0.85)


def in_double(array: Array) -> Array:
    return np.ascontiguousarray(array, np.result_type(array, np.float64))


def solve_normal(gamma: Array, psi: Array) -> Array:
    least = ridge(psi.shape[1], psi.dtype)
    if gamma.ndim == 3:
        rows = np.array(psi, np.result_type(psi, np.float64), order="C")
        normal.solve_each_row(in_double(gamma), rows, least, thread_count())
        return rows.astype(psi.dtype, copy=False)
    # Two triangles in turn are nearly as stable as substitution, which their product would not be.
    root = normal.root_of_inverse(gamma, least).astype(psi.dtype, copy=False)
    return matmul(matmul(psi, root.T.conj()), root)


def solve_nonnegative(gamma: Array, psi: Array, start: Array | None = None) -> Array:
    """The best non-negative A. A `start` near it only saves time."""
    rows = np.maximum(np.zeros(psi.shape) if start is None else start, 0, dtype=float, order="C")
    gammas = in_double(gamma.reshape(-1, *gamma.shape[-2:]))
    nonnegative.solve_rows(gammas, in_double(psi), rows, ridge(psi.shape[1], psi.dtype), thread_count())
    return rows.astype(psi.dtype, copy=False)
