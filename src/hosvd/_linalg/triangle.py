"""A matrix's whole spectrum and left singular vectors, by way of a small triangle L with L L^H = A A^H."""

import math
import sys
from typing import NamedTuple

import numpy as np

from hosvd._core.leading import leading_eigenpairs
from hosvd._core.panels import cholesky_panel
from hosvd._core.tuning import (
    LEADING_EIGEN_ENTRIES,
    LEADING_EIGEN_ORDER,
    PANEL_COLUMNS,
    SINGLE_GRAM_WIDTH,
    SINGLE_GRAM_WORK,
)
from hosvd._linalg.bases import complete, random_normal
from hosvd._linalg.eigen import columns_in_double, eigenpairs
from hosvd._linalg.products import (
    adjoint_matmul,
    matmul,
    subtract_matmul,
    subtract_upper,
    sum_of_squares,
)
from hosvd._linalg.svd import graded_hestenes
from hosvd._linalg.unfolding import Matrix, Unfolding
from hosvd._runtime.memory import check_fits
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array

EPSILON = float(np.finfo(np.float64).eps)

# A singular value sigma that comes from a Gram matrix errs by about eps sigma_1^2 / sigma. Down to this fraction of
# sigma_1, that is within the 1e-11 sigma_1 that the manual promises. Smaller values cost a second pass.
GRAM_FLOOR = 5e-5
EIGENVALUE_FLOOR = 8 * EPSILON  # a Gram matrix's eigenvalue below this fraction of the largest is rounding

# Random directions that measure what lies outside a subspace. Eight understate it fivefold once in 40,000 times.
PROBES = 8
# A norm outside the subspace, as a fraction of the whole, that no `max_error` can ask about.
NEGLIGIBLE = 1e-13
# Where larger values are cut off anyway, that norm need only be well within what is promised for each value.
NEGLIGIBLE_VALUE = 1e-12

# Single precision promises each value to this fraction of the largest.
SINGLE_ACCURACY = 1e-5
# Products in single precision move a squared value by up to this many times eps sqrt(d t), where d is the largest
# diagonal entry of the Gram matrix and t the largest squared norm of a block of columns. On fifteen kinds of data the
# most was 2.7, for piecewise constant data. Values that crowd together near zero can move five times as far, so single
# precision is not used for values below SINGLE_FLOOR times the largest.
SINGLE_ROUNDINGS = 4
SINGLE_FLOOR = 1e-3


class Subspace(NamedTuple):
    """Leading left singular vectors, as columns, and the singular values known, in double precision."""

    vectors: Array
    values: Array


def with_zeros(values: Array, length: int) -> Array:
    """`values`, followed by zeros if there are fewer than `length`."""
    return values if len(values) >= length else np.concatenate([values, np.zeros(length - len(values))])


def pivoted_cholesky(gram: Array, noise: float, most: int = sys.maxsize) -> Array:
    """The columns of an L with L L^H = gram, as rows, down to pivots of size `noise`; or the `most` first."""
    size, rest = len(gram), columns_in_double(gram)
    order, factor, count = np.arange(size), np.zeros((size, size), rest.dtype), min(most, size)
    rank = 0
    for start in range(0, count, PANEL_COLUMNS):
        stop = min(start + PANEL_COLUMNS, count)
        rank = cholesky_panel(rest, start, stop, noise, order, factor)
        if rank < stop or stop == count:
            break
        subtract_upper(rest[stop:, stop:], rest[start:stop, stop:], rest[start:stop, stop:])
    return factor[:rank]


def gram_spectrum(gram: Array) -> Subspace:
    """All of A's singular values, and the vectors of those that are not zero, from A A^H."""
    return _spectrum(_triangle(gram))


def _triangle(gram: Array) -> Array:
    return pivoted_cholesky(gram, 2 * EPSILON * max(gram.diagonal().real.tolist()))


def _reaches(columns: Array, count: int, floor: float) -> bool:
    """Whether so many singular values seem to reach this fraction of the largest.

    The lengths of a pivoted Cholesky factor's `columns` follow those values.
    """
    if len(columns) < count:
        return False
    return sum_of_squares(columns[count - 1]) >= floor**2 * sum_of_squares(columns[0])


def _plain_spectrum(gram: Array, kept: int) -> Subspace:
    """All values, to the rounding of the largest one's square, and at least the `kept` vectors whose values are not 0.

    That is ample for single precision, and in double for values that one Gram matrix resolves.
    """
    if found := few_eigenpairs(gram, kept):
        squares, vectors = found
    else:
        squares, vectors = eigenpairs(gram, kept)
        rank = np.count_nonzero(squares > EIGENVALUE_FLOOR * squares[:1])
        squares, vectors = squares[:rank], vectors[:, :rank]
    return Subspace(vectors, with_zeros(np.sqrt(squares), len(gram)))


def few_eigenpairs(gram: Array, count: int) -> tuple[Array, Array] | None:
    """The eigenvalues above rounding and up to `count` of their vectors, if there is a quick way to them."""
    is_quick = _suits_one_call(gram, count)
    return leading_eigenpairs(gram, count, EIGENVALUE_FLOOR, thread_count()) if is_quick else None


def _suits_one_call(gram: Array, kept: int) -> bool:
    return (
        gram.dtype.kind == "f"
        and len(gram) <= LEADING_EIGEN_ORDER
        and kept * len(gram) <= LEADING_EIGEN_ENTRIES
    )


def _spectrum(columns: Array) -> Subspace:
    vectors, values, _, _ = graded_hestenes(columns)
    return Subspace(vectors, with_zeros(values, len(vectors)))


def whole_spectrum(matrix: Matrix, trusted: int | None, tail: float | None, kept: int) -> Subspace:
    """Like `gram_spectrum`, with the first `trusted` values (default all) as exact as the type allows.

    Where one Gram matrix is too coarse, a second is taken in the basis that the first one gives. Its
    rounding is relative to each rotated row's own length, and so resolves values down to eps sigma_1.
    That is skipped if the small values prove to be zero, to well within any `tail` that is to be cut off. `kept`
    is the most vectors that will be used.
    """
    side = matrix.shape[0]
    check_fits("the work for a mode's whole spectrum", (side, side), float, "choose a smaller rank", copies=9)
    if np.finfo(matrix.dtype).bits == 32:
        exact = side if trusted is None or tail is not None else trusted
        found = (
            _in_single_precision(matrix, min(exact, side), kept) if isinstance(matrix, Unfolding) else None
        )
        return found or _plain_spectrum(matrix.gram(), kept)
    # With the value after the cut resolved too, rounding is small beside what the cut leaves out.
    gram, needed = matrix.gram(), min(kept + 1, side) if trusted else side
    # Where the eigenproblem is costly, a Cholesky factor first shows whether it would be wasted.
    columns = None if _suits_one_call(gram, kept) else _triangle(gram)
    if columns is None or (2 * len(columns) > side and _reaches(columns, needed, GRAM_FLOOR)):
        first = _plain_spectrum(gram, kept)
        if _resolves(first.values, needed):
            return first
    columns = _triangle(gram) if columns is None else columns
    # At a low rank, the triangle is the smaller problem.
    first = _spectrum(columns) if 2 * len(columns) <= side else _plain_spectrum(gram, side)
    del gram, columns
    if _resolves(first.values, trusted):
        return first
    if found := _of_exact_rank(matrix, first, tail, kept):
        return found
    basis = complete(first.vectors, len(first.values))
    vectors, values = _spectrum(pivoted_cholesky(matrix.gram(basis), (EPSILON * first.values[0]) ** 2))
    return Subspace(matmul(basis, vectors), values)


def _resolves(values: Array, trusted: int | None) -> bool:
    return bool(values[:trusted][-1] >= GRAM_FLOOR * values[0])


def _of_exact_rank(matrix: Matrix, first: Subspace, tail: float | None, kept: int) -> Subspace | None:
    """The values that one Gram matrix resolves, followed by zeros, if their vectors leave nothing of the matrix.

    That is tested only if the other values are within the Gram matrix's rounding. The test is a pass with a few random
    directions outside the subspace, in which the matrix's squared norm averages that of all that it leaves out.
    """
    (vectors, values), side = first, matrix.shape[0]
    rank = int(np.count_nonzero(values >= GRAM_FLOOR * values[0]))
    if values[rank] ** 2 > side * EPSILON * values[0] ** 2 or side <= 4 * PROBES:
        return None
    vectors = vectors[:, :rank]
    probes = random_normal(np.random.default_rng(0), (side, PROBES), matrix.dtype)
    for _ in range(2):  # once would leave rounding errors within the subspace, where the matrix is large
        subtract_matmul(probes, vectors, adjoint_matmul(vectors, probes))
    left_out = float(matrix.gram(probes).trace().real) / PROBES
    negligible = NEGLIGIBLE if kept >= rank else NEGLIGIBLE_VALUE
    limit = min(negligible**2 * float(values @ values), math.inf if tail is None else 1e-8 * tail)
    return Subspace(vectors, with_zeros(values[:rank], side)) if left_out <= limit else None


def _in_single_precision(matrix: Unfolding, trusted: int, kept: int) -> Subspace | None:
    """The values that products in single precision resolve, and the `kept` vectors; None unless `trusted` are exact.

    The next value must be resolved too, so that rounding is small beside what a cut there leaves out.
    """
    (rows, columns), epsilon = matrix.shape, float(np.finfo(matrix.dtype).eps)
    if columns < SINGLE_GRAM_WIDTH * rows or rows * rows * columns < 2 * SINGLE_GRAM_WORK:
        return None
    needed = min(trusted + 1, rows)
    # A few columns usually show a spectrum that falls too far, before a pass is wasted on it.
    if not _reaches(pivoted_cholesky(matrix.sample(3 * needed).gram(), 0, needed), needed, SINGLE_FLOOR):
        return None
    gram, heaviest = matrix.single_gram()
    if not np.isfinite(gram).all() or heaviest < np.finfo(matrix.dtype).tiny ** 0.5:  # overflow or underflow
        return None
    vectors, values = _plain_spectrum(gram, kept)
    shift = SINGLE_ROUNDINGS * epsilon * math.sqrt(gram.diagonal().real.max() * heaviest)
    resolved = np.count_nonzero(values >= SINGLE_FLOOR * values[0])
    if resolved < needed or shift > 2 * values[trusted - 1] * SINGLE_ACCURACY * values[0]:
        return None
    return Subspace(vectors[:, :resolved], values[:resolved])
