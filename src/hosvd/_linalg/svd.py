"""The SVD driver: chooses how to precondition a matrix, then lets the Jacobi sweep finish it."""

import math
from typing import NamedTuple

import numpy as np

from hosvd._core import gram, jacobi
from hosvd._core.tuning import JACOBI_FEW_COLUMNS, LAPACK_EIGEN_ORDER
from hosvd._linalg.bases import complete
from hosvd._linalg.deferred import computed, deferred, reduced
from hosvd._linalg.eigen import eigenpairs
from hosvd._linalg.householder import pivoted_qr, qr
from hosvd._linalg.products import matmul, row_gram
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array

# Rotating by the Gram matrix's eigenvectors mixes columns, so a short column takes on the rounding errors of the long
# ones. Columns whose sizes are within this factor lose at most three bits by it, and need no QR factorisation first.
EVEN_SCALING = 8.0
# Otherwise only columns within one band of lengths are mixed. A band spans this many binary digits, by the bytes of a
# real number: about a sixth of its precision. Wider bands leave fewer sweeps, but may lose that many digits.
BAND_BITS = {4: 4, 8: 8}
# An eigenvalue below this fraction of the largest is within a few roundings of zero, and its vector is noise.
GRAM_RESOLUTION = 1e-15
# A single-precision matrix is preconditioned wholly in that precision if its spectrum is nearly flat, and at most one
# eigenvalue in SINGLE_UNRESOLVED is below SINGLE_RESOLUTION times the largest. Each such value costs a rotation with
# most other columns. The numbers admit a random square matrix (flatness 2, one in 80) with room to spare.
FLATNESS = 4.0
SINGLE_UNRESOLVED = 16
SINGLE_RESOLUTION = 1e-4


class SVDFactors(NamedTuple):
    """a = u diag(s) v^H, with s in double precision. u and v may be empty if they were not asked for."""

    u: Array
    s: Array
    v: Array
    sweeps: int


def hestenes(columns: Array, rotation: Array | None = None) -> SVDFactors:
    """Orthogonalise the rows of `columns`. With columns = (a w)^T and rotation = w^T, this is a's SVD.

    `u` holds only the columns whose value is not zero.
    """
    units, lengths, turned, sweeps = jacobi.orthogonalize(columns, rotation, thread_count())
    return SVDFactors(units.T, lengths, turned.T, sweeps)


def thin_svd(a: Array, *, vectors: bool = True, precondition: bool = True) -> SVDFactors:
    """The SVD of a finite, non-empty matrix, to Jacobi's relative accuracy."""
    if len(a) < a.shape[1]:
        left, s, right, sweeps = thin_svd(a.T, vectors=vectors, precondition=precondition)
        return SVDFactors(right.conj(), s, left.conj(), sweeps)
    if precondition:
        u, s, v, sweeps = _preconditioned(a, vectors)
    else:
        u, s, v, sweeps = hestenes(a.T, np.eye(a.shape[1], dtype=a.dtype) if vectors else None)
    return (
        SVDFactors(complete(u, len(s)), s, complete(v, len(s)), sweeps)
        if vectors
        else SVDFactors(u, s, v, sweeps)
    )


def _preconditioned(a: Array, vectors: bool) -> SVDFactors:
    (column_sizes,) = reduced((np.maximum, _magnitudes(a)), by_column=True)
    exponent = math.frexp(column_sizes.max())[1]
    limit = np.finfo(a.dtype).maxexp
    if column_sizes.min() > column_sizes.max() / EVEN_SCALING and abs(exponent) < limit // 4:
        basis = _gram_eigenvectors(a)
        if basis is not None:
            rotation = basis.T.conj().astype(a.dtype, copy=False)
            return hestenes(matmul(rotation, a.T), rotation if vectors else None)
    # Scale up freely, but down only as far as QR needs, which keeps the smallest entries from underflowing.
    shift = -exponent if exponent < 0 else min(0, limit - 4 - a.size.bit_length() // 2 - exponent)
    shift = min(shift, limit - 1)
    columns = computed(deferred(a.T) * 2.0**shift, np.empty(a.T.shape, a.dtype))
    places, rows = _largest_rows_first(a)
    columns[:, places] = columns[:, rows]
    u, s, v, sweeps = _through_triangle(columns.T, vectors)
    if vectors:
        u[rows] = u[places]
    with np.errstate(over="ignore"):
        return SVDFactors(u, np.ldexp(s, -shift), v, sweeps)


def _largest_rows_first(a: Array) -> tuple[Array, Array]:
    """Places, and the rows to move there, so that the leading square holds the largest rows in descending order.

    Householder's QR treats all the rows below that square alike, so their order does not matter.
    """
    sizes, square = -_row_sizes(a), np.arange(a.shape[1])
    largest = np.argpartition(sizes, square[-1])[: len(square)]
    largest = largest[np.argsort(sizes[largest], kind="stable")]
    displaced = np.delete(square, largest[largest < len(square)])
    return np.append(square, largest[largest >= len(square)]), np.append(largest, displaced)


def _gram_eigenvectors(a: Array) -> Array | None:
    """Those of a^H a, conjugated, or None if some are noise. Their errors cost Jacobi rotations, but no accuracy."""
    is_single = np.finfo(a.dtype).bits == 32
    if is_single and a.shape[1] > LAPACK_EIGEN_ORDER and _is_nearly_flat(a):
        values, basis = eigenpairs(gram.single_gram(a.T, 1, 1.0, thread_count())[0], single_values=True)
        if values[-len(values) // SINGLE_UNRESOLVED] > values[0] * SINGLE_RESOLUTION:
            return basis
    values, basis = eigenpairs(row_gram(a.T), single_vectors=is_single)
    return basis if values[-1] > values[0] * GRAM_RESOLUTION else None


def _is_nearly_flat(a: Array) -> bool:
    """Whether the squared singular values have a mean square of at most FLATNESS times their squared mean.

    That ratio is 1 plus the sum of a column's squared cosines with the others, which a few columns estimate.
    """
    overlaps = np.abs(row_gram(a.T[:: a.shape[1] // 32]))
    count, lengths = len(overlaps), overlaps.diagonal()
    cosines = float(np.sum(overlaps**2 / np.outer(lengths, lengths))) - count
    return bool(1 + a.shape[1] * cosines / (count * (count - 1)) <= FLATNESS)


def _magnitudes(a: Array) -> Array:
    """Within a factor of 2 of the absolute values, and never overflowing. They may be deferred."""
    reals = abs(deferred(a.real))
    return reals if a.dtype.kind == "f" else np.maximum(reals, abs(deferred(a.imag)))


def _row_sizes(a: Array) -> Array:
    return np.asarray(reduced((np.maximum, _magnitudes(a.T)), by_column=True)[0])


def _through_triangle(a: Array, vectors: bool) -> SVDFactors:
    """With sorted rows and pivoted columns, a = Q R, and R's rows are graded whichever way a was.

    A second QR, R^T = P T, leaves T's rows nearly orthogonal wherever their lengths differ much. Then
    T^T = x diag(s) y^H gives a = (Q x) diag(s) (conj(P) y)^H.
    """
    q, r, pivots = pivoted_qr(a.T)
    p, t = qr(r)
    rotation = np.eye(len(t), len(t) if vectors else 0, dtype=a.dtype)
    x, s, y, sweeps = graded_hestenes(t, rotation)
    if not vectors:
        return SVDFactors(y, s, y, sweeps)
    return SVDFactors(q.times(x), s, p.times(y.conj()).conj()[np.argsort(pivots)], sweeps)


def graded_hestenes(columns: Array, rotation: Array | None = None) -> SVDFactors:
    """`hestenes` for the triangle of a pivoted factorisation, whose rows fall in length. Overwrites its arguments."""
    if len(columns) > JACOBI_FEW_COLUMNS:
        _rotate_bands(columns, columns[:, :0] if rotation is None else rotation)
    return hestenes(columns, rotation)


def _rotate_bands(columns: Array, rotation: Array) -> None:
    """Rotate each band of similarly long rows of `columns` by its Gram matrix's eigenvectors, in place.

    A second set of bands straddles the borders of the first.
    """
    width = BAND_BITS[columns.real.itemsize]
    for offset in 0, width // 2:
        sizes = _row_sizes(columns)
        exponents = np.frexp(sizes)[1]
        bands = np.where(sizes > 0, (exponents[sizes.argmax()] - exponents + offset) // width, -1)
        for band in np.unique(bands[bands >= 0]):
            members = np.flatnonzero(bands == band)
            if len(members) > 2:
                unit = max(sizes[members].max(), np.finfo(columns.dtype).tiny)
                band_gram, is_single = row_gram(columns[members] / unit), columns.real.itemsize == 4
                turn = eigenpairs(band_gram, single_vectors=is_single)[1].T.conj().astype(columns.dtype)
                columns[members], rotation[members] = (
                    matmul(turn, columns[members]),
                    matmul(turn, rotation[members]),
                )
        if bands.max() <= 0:
            return
