"""A matrix's whole spectrum and left singular vectors, by way of a small triangle L with L L^H = A A^H."""

from typing import NamedTuple

import numpy as np

from hosvd._core.panels import cholesky_panel
from hosvd._core.tuning import JACOBI_FEW_COLUMNS, PANEL_COLUMNS
from hosvd._linalg.bases import complete
from hosvd._linalg.eigen import columns_in_double, eigenpairs
from hosvd._linalg.products import matmul, row_gram, subtract_upper
from hosvd._linalg.svd import hestenes
from hosvd._linalg.unfolding import Matrix
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array

EPSILON = float(np.finfo(np.float64).eps)

# A singular value sigma that comes from a Gram matrix errs by about eps sigma_1^2 / sigma. Down to this fraction of
# sigma_1, that is within the 1e-11 sigma_1 that the manual promises. Smaller values cost a second pass.
GRAM_FLOOR = 5e-5


class Subspace(NamedTuple):
    """Leading left singular vectors, as columns, and the singular values known, in double precision."""

    vectors: Array
    values: Array


def with_zeros(values: Array, length: int) -> Array:
    """`values`, followed by zeros if there are fewer than `length`."""
    return values if len(values) >= length else np.concatenate([values, np.zeros(length - len(values))])


def pivoted_cholesky(gram: Array, noise: float) -> Array:
    """The columns of an L with L L^H = gram, as rows, down to pivots of size `noise`."""
    size, rest = len(gram), columns_in_double(gram)
    order, factor = np.arange(size), np.zeros((size, size), rest.dtype)
    for start in range(0, size, PANEL_COLUMNS):
        stop = min(start + PANEL_COLUMNS, size)
        rank = cholesky_panel(rest, start, stop, noise, order, factor)
        if rank < stop:
            return factor[:rank]
        subtract_upper(rest[stop:, stop:], rest[start:stop, stop:], rest[start:stop, stop:])
    return factor


def gram_spectrum(gram: Array) -> Subspace:
    """All of A's singular values, and the vectors of those that are not zero, from A A^H."""
    columns = pivoted_cholesky(gram, 2 * EPSILON * max(gram.diagonal().real.tolist()))
    if len(columns) > JACOBI_FEW_COLUMNS:
        columns = matmul(eigenpairs(row_gram(columns))[1].T.conj(), columns)
    return _spectrum(columns)


def _spectrum(columns: Array) -> Subspace:
    vectors, values, _, _ = hestenes(columns)
    return Subspace(vectors, with_zeros(values, len(vectors)))


def whole_spectrum(matrix: Matrix, trusted: int | None = None) -> Subspace:
    """Like `gram_spectrum`, with the first `trusted` values (default all) as exact as the type allows.

    Where one Gram matrix is too coarse, a second is taken in the basis that the first one gives. Its
    rounding is relative to each rotated row's own length, and so resolves values down to eps sigma_1.
    """
    side = matrix.shape[0]
    check_fits("the work for a mode's whole spectrum", (side, side), float, "choose a smaller rank", copies=9)
    first = gram_spectrum(matrix.gram())
    if first.values[:trusted][-1] >= GRAM_FLOOR * first.values[0] or np.finfo(matrix.dtype).bits == 32:
        return first
    basis = complete(first.vectors, len(first.values))
    vectors, values = _spectrum(pivoted_cholesky(matrix.gram(basis), (EPSILON * first.values[0]) ** 2))
    return Subspace(matmul(basis, vectors), values)
