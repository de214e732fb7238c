"""The SVD driver: chooses how to precondition a matrix, then lets the Jacobi sweep finish it."""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg

from hosvd._core import jacobi
from hosvd._linalg.bases import complete
from hosvd._linalg.eigen import eigenpairs
from hosvd._linalg.products import matmul, row_gram
from hosvd._runtime.tasks import interruptible
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array

# Rotating by the Gram matrix's eigenvectors mixes columns, never rows. It keeps Jacobi's accuracy when
# no column is much shorter than another, or when no singular value is small.
EVEN_SCALING = 8.0
MILD_CONDITION = {4: 3e1, 8: 1e3}  # by the bytes of a real number
GRAM_RESOLUTION = 1e-15  # below this share of the largest, an eigenvalue's vector is noise
FEW_COLUMNS = 16  # up to here, sweeps cost less than a call to LAPACK


class Factors(NamedTuple):
    """a = u diag(s) v^H, with s in double precision. u and v may be empty if they were not asked for."""

    u: Array
    s: Array
    v: Array
    sweeps: int


def hestenes(columns: Array, rotation: Array | None = None) -> Factors:
    """Orthogonalise the rows of `columns`. With columns = (a w)^T and rotation = w^T, this is a's SVD.

    `u` holds only the columns whose value is not zero.
    """
    units, lengths, turned, sweeps = jacobi.orthogonalize(columns, rotation, thread_count())
    return Factors(units.T, lengths, turned.T, sweeps)


def thin_svd(a: Array, *, vectors: bool = True, precondition: bool = True) -> Factors:
    """The SVD of a finite, non-empty matrix, to Jacobi's relative accuracy."""
    if len(a) < a.shape[1]:
        left, s, right, sweeps = thin_svd(a.T, vectors=vectors, precondition=precondition)
        return Factors(right.conj(), s, left.conj(), sweeps)
    if precondition:
        u, s, v, sweeps = _preconditioned(a, vectors)
    else:
        u, s, v, sweeps = hestenes(a.T, np.eye(a.shape[1], dtype=a.dtype) if vectors else None)
    return (
        Factors(complete(u, len(s)), s, complete(v, len(s)), sweeps) if vectors else Factors(u, s, v, sweeps)
    )


def _preconditioned(a: Array, vectors: bool) -> Factors:
    magnitudes = np.abs(a) if a.dtype.kind == "f" else np.maximum(np.abs(a.real), np.abs(a.imag))
    row_sizes, column_sizes = magnitudes.max(1), magnitudes.max(0)
    del magnitudes
    exponent = math.frexp(row_sizes.max())[1]
    limit = np.finfo(a.dtype).maxexp
    if column_sizes.min() > column_sizes.max() / EVEN_SCALING and abs(exponent) < limit // 4:
        rotated = _rotated_by_gram(a.T, vectors, even=True)
        if rotated is not None:
            return rotated
    # Scale up freely, but down only as far as QR needs, which keeps the smallest entries from underflowing.
    shift = -exponent if exponent < 0 else min(0, limit - 4 - a.size.bit_length() // 2 - exponent)
    shift = min(shift, limit - 1)
    u, s, v, sweeps = _through_triangle(a, np.argsort(-row_sizes, kind="stable"), 2.0**shift, vectors)
    with np.errstate(over="ignore"):
        return Factors(u, np.ldexp(s, -shift), v, sweeps)


def _rotated_by_gram(columns: Array, vectors: bool, even: bool) -> Factors | None:
    """Jacobi after a rotation by approximate singular vectors, or None where that is unsafe or useless."""
    values, basis = eigenpairs(row_gram(columns))
    mild = MILD_CONDITION[columns.real.itemsize] ** -2
    if values[-1] <= values[0] * (GRAM_RESOLUTION if even else mild):
        return None
    rotation = basis.T.conj().astype(columns.dtype, copy=False)
    return hestenes(matmul(rotation, columns), rotation if vectors else None)


def _through_triangle(a: Array, row_order: Array, scale: float, vectors: bool) -> Factors:
    """With sorted rows and pivoted columns, a = Q R, and R's rows are graded whichever way a was."""
    n = a.shape[1]
    ordered = np.multiply(a[row_order], scale, order="F")
    *q, r, pivots = interruptible(
        8 * a.size * n,
        lambda: scipy.linalg.qr(
            ordered,
            mode="economic" if vectors else "raw",
            pivoting=True,
            overwrite_a=True,
            check_finite=False,
        ),
    )
    diagonal = np.abs(r.diagonal())
    factors = None
    if n > FEW_COLUMNS and diagonal[-1] > diagonal[0] / MILD_CONDITION[a.real.itemsize]:
        unit = math.ldexp(1, -math.frexp(diagonal[0])[1])
        factors = _rotated_by_gram(r * unit, vectors, even=False)
        factors = factors and factors._replace(s=factors.s / unit)
    # R^T = x diag(s) y^H, so a = (Q conj(y)) diag(s) conj(x)^H.
    x, s, y, sweeps = factors or hestenes(r, np.eye(n, dtype=a.dtype) if vectors else None)
    if not vectors:
        return Factors(y, s, y, sweeps)
    return Factors(matmul(q[0], y.conj())[np.argsort(row_order)], s, x.conj()[np.argsort(pivots)], sweeps)
