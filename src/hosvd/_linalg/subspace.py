"""The leading left singular vectors of a matrix: which method serves, and how many vectors are enough."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

from hosvd._linalg.bases import complete, fix_signs
from hosvd._linalg.krylov import leading_subspace
from hosvd._linalg.products import matmul, row_gram
from hosvd._linalg.svd import hestenes, thin_svd
from hosvd._linalg.triangle import GRAM_FLOOR, Subspace, whole_spectrum, with_zeros
from hosvd._linalg.unfolding import Matrix
from hosvd._runtime.typing import Array

# Which singular values must be exact: all that are returned, or those whose vectors are kept. A number asks for the
# kept ones only to that fraction of the largest, which is enough for a start. "cut" asks for the kept ones and the
# next, which makes rounding small beside what is left out, and drops later values that may not be exact.
Accuracy: TypeAlias = Literal["all", "cut", "kept"] | float
START_ACCURACY = 1e-3  # a round number: the sweeps that follow a start correct far larger errors

# A whole spectrum costs the cube of the matrix's shorter side, and a Krylov method some dozens of products. The
# latter takes over for a mode of LONG_MODE rows, if the shorter side has LARGE_TRIANGLE and ten times the rank. It
# gives only the leading values, so these round numbers are set well past the point where it becomes faster.
LONG_MODE = 2000
LARGE_TRIANGLE = 400
# The first rank that is tried for a given error. With its two spare vectors it fills a block of 16, and so does each
# doubling. A larger one wastes work on data of low rank; a smaller one takes more trials.
FIRST_TRIAL_RANK = 14
MAX_REFINEMENTS = 50  # a guard against an endless loop, where a refinement does not settle


def rank_for_tail(values: Array, tail: float, unknown: float = 0.0) -> int:
    """The fewest leading values, at least one, that leave out squares of at most `tail`.

    `unknown` is the sum of the squares that come after `values`.
    """
    left_out = unknown + np.cumsum(values[::-1] ** 2)
    return max(1, int(np.count_nonzero(left_out > tail)))


def grow_subspace(
    leading: Callable[[int], Subspace],
    rank: int,
    tail: float | None,
    squared_norm: float,
    side: int,
    limit: int,
) -> Subspace | None:
    """`leading(rank)` cut to `rank`, or to fewer if they leave out at most `tail` of `squared_norm`.

    The rank doubles until it is enough. None means that it passed `limit` first.
    """
    trial = rank if tail is None else min(rank, FIRST_TRIAL_RANK)
    while trial <= limit:
        vectors, values = leading(trial)
        known = values[:trial]
        if tail is not None:
            # What the known values leave of the norm is lost in rounding when it is tiny. A second bound then
            # serves: none of the unknown values exceeds the last known one.
            rounding = 16 * float(np.finfo(vectors.dtype).eps) * squared_norm
            unknown = min(
                max(squared_norm - float(known @ known), 0) + rounding, (side - trial) * known[-1] ** 2
            )
            if unknown <= tail:
                return Subspace(vectors[:, : rank_for_tail(known, tail, unknown)], known)
        if trial == rank:
            return Subspace(vectors[:, :rank], known)
        trial = min(rank, 2 * trial + 2)
    return None


def is_long(matrix: Matrix) -> bool:
    """Whether a Krylov method is tried before the whole spectrum."""
    return matrix.shape[0] >= LONG_MODE and min(matrix.shape) >= max(LARGE_TRIANGLE, matrix.largest_gram)


def singular_subspace(
    matrix: Matrix,
    rank: int,
    tail: float | None = None,
    squared_norm: float = 0.0,
    accuracy: Accuracy = "all",
) -> Subspace:
    """`rank` vectors, or fewer if they leave out at most `tail` of `squared_norm`."""
    side, found = min(matrix.shape), None
    if is_long(matrix) and rank:
        found = grow_subspace(
            lambda trial: _krylov(matrix, trial), rank, tail, squared_norm, side, side // 10
        )
    trusted = None if accuracy == "all" or not rank else rank + (accuracy == "cut")
    vectors, values = found or _from_triangle(matrix, rank, tail, trusted)
    if accuracy == "cut" and trusted:
        values = values[: max(trusted, np.count_nonzero(values >= GRAM_FLOOR * values[0]))]
    return Subspace(fix_signs(vectors), with_zeros(values, vectors.shape[1]))


def _from_triangle(matrix: Matrix, rank: int, tail: float | None, trusted: int | None) -> Subspace:
    rows, columns = matrix.shape
    tall = rows > columns
    vectors, values = whole_spectrum(matrix.T if tall else matrix, trusted, tail, rank)
    if tail is not None:
        rank = min(rank, rank_for_tail(values, tail))
    vectors = vectors[:, :rank]
    if tall:  # A^T = W S Y^H gives A conj(W) = conj(Y) S, whose columns are orthogonal but for rounding.
        vectors = _polished(hestenes(matrix.times(vectors.conj().astype(matrix.dtype)).T).u)
    return Subspace(complete(vectors.astype(matrix.dtype, copy=False), rank), values)


def _krylov(matrix: Matrix, rank: int) -> Subspace:
    flipped = matrix.T

    def adjoint_times(block: Array) -> Array:
        return flipped.times(block.conj()).conj()

    vectors, values = leading_subspace(
        lambda block: matrix.times(adjoint_times(block)), matrix.shape[0], rank, matrix.dtype
    )
    # Products with A A^H square the singular values, so the small ones drown in rounding. They are recovered by
    # subspace iteration with A^H and A in turn, which orthogonalises after each product.
    epsilon = float(np.finfo(matrix.dtype).eps)
    if values[rank - 1] < epsilon**0.25 * values[0]:
        for _ in range(MAX_REFINEMENTS):
            before = values
            vectors, values, _, _ = thin_svd(matrix.times(thin_svd(adjoint_times(vectors)).u))
            if np.all(np.abs(values - before)[:rank] <= 8 * epsilon * values[0] + 1e-6 * values[:rank]):
                break
    return Subspace(_polished(vectors), values)


def _polished(vectors: Array) -> Array:
    """Nearly orthonormal columns after a Newton-Schulz step, if they are in single precision.

    Jacobi sweeps leave each two columns a cosine of some roundings. Over hundreds of columns those add up to more than
    the smallest `max_error`.
    """
    if np.finfo(vectors.dtype).bits == 64 or not vectors.size:
        return vectors
    excess = row_gram(vectors.T).conj() - np.eye(vectors.shape[1])
    return vectors - matmul(vectors, (excess / 2).astype(vectors.dtype))
