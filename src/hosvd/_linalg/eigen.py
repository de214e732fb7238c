"""The eigenvalues and eigenvectors of a Hermitian matrix.

The method is that of LAPACK's `syevd`: reduce to a tridiagonal matrix, divide and conquer, and transform back.
Here each of the three goes in short steps, between which Ctrl-C is answered, and shares its work among our threads.
"""

import math
from typing import NamedTuple

import numpy as np

from hosvd._core import panels, secular
from hosvd._core.tuning import LAPACK_EIGEN_ORDER, PANEL_COLUMNS, TRIDIAGONAL_LEAF
from hosvd._linalg.householder import Reflectors
from hosvd._linalg.products import add_matmul, subtract_upper
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, DType


class _Block(NamedTuple):
    """A diagonal block of a tridiagonal matrix, solved."""

    values: Array
    vectors: Array  # as rows
    # Their first and last entries in double precision, on which the values of larger blocks depend.
    ends: Array


def eigenpairs(
    matrix: Array, count: int | None = None, *, single_vectors: bool = False, single_values: bool = False
) -> tuple[Array, Array]:
    """All eigenvalues, descending, and the leading `count` eigenvectors (by default all) as columns.

    With `single_vectors`, the vectors may be formed in single precision, which is little worse than rounding them to
    it. With `single_values` so may the tridiagonal matrix, which perturbs `matrix` by a rounding of its largest value.
    Otherwise both are in double precision.
    """
    double = np.result_type(matrix, np.float64)
    if len(matrix) <= LAPACK_EIGEN_ORDER:
        values, vectors = np.linalg.eigh(matrix.astype(double, copy=False))
        return values[::-1], vectors[:, ::-1][:, :count]
    single = np.dtype(np.complex64 if double.kind == "c" else np.float32)
    reflectors, bands = _tridiagonalize(matrix, single if single_values else double)
    dtype: DType = single if single_vectors or single_values else double
    values, vectors, _ = _divide_and_conquer(bands, np.finfo(dtype).dtype, count)
    vectors = vectors.astype(dtype, copy=False)
    if len(vectors):
        Reflectors(*(part.astype(dtype, copy=False) for part in reflectors)).apply(vectors[:, 1:])
    return values, vectors.T


def columns_in_double(matrix: Array) -> Array:
    """A Hermitian matrix's columns, which are the conjugates of its rows, as the rows of a new array."""
    columns: Array = np.conjugate(matrix, dtype=np.result_type(matrix, np.float64), order="C")
    return columns


def _tridiagonalize(matrix: Array, dtype: DType) -> tuple[Reflectors, Array]:
    """The Q, which leaves the first coordinate alone, and the two bands of the real T with matrix = Q T Q^H."""
    size, columns = len(matrix), np.conjugate(matrix, dtype=dtype, order="C")
    scales, bands = np.zeros(size, columns.dtype), np.zeros((2, size))
    pairs = np.empty((2 * min(PANEL_COLUMNS, size), size), columns.dtype)
    for start in range(0, size, PANEL_COLUMNS):
        stop = min(start + PANEL_COLUMNS, size)
        panels.tridiagonal_panel(columns, start, pairs[: 2 * (stop - start)], scales, bands, thread_count())
        if stop < size:
            partners = pairs[np.arange(2 * PANEL_COLUMNS) ^ 1, stop:]
            subtract_upper(columns[stop:, stop:], partners, pairs[:, stop:])
    return Reflectors(columns[:-1, 1:], scales[:-1]), bands


def _divide_and_conquer(bands: Array, dtype: DType, count: int | None) -> _Block:
    """T is block diagonal but for a term of rank one at each cut. Solve the blocks, then join them two by two.

    The values descend, and the leading `count` vectors are formed in the real `dtype`. Overwrites `bands`.
    """
    size = bands.shape[1]
    leaf_count = 1 << ((size - 1) // TRIDIAGONAL_LEAF).bit_length()
    cuts = np.arange(leaf_count + 1) * size // leaf_count
    couplings = [float(bands[1, cut - 1]) for cut in cuts[1:-1]]
    for cut, coupling in zip(cuts[1:-1], couplings, strict=True):
        bands[0, cut - 1 : cut + 1] -= abs(coupling)
    leaves = secular.solve_leaves(bands, cuts, thread_count())
    blocks = [
        _Block(bands[0, cuts[i] : cuts[i + 1]], vectors.astype(dtype), vectors[:, [0, -1]])
        for i, vectors in enumerate(leaves)
    ]
    while len(couplings) > 1:
        pairs = zip(blocks[::2], blocks[1::2], couplings[::2], strict=True)
        blocks, couplings = [_join(*pair) for pair in pairs], couplings[1::2]
    return _join(blocks[0], blocks[1], couplings[0], leading=slice(count))


def _join(upper: _Block, lower: _Block, coupling: float, leading: slice | None = None) -> _Block:
    """In the basis of both blocks' eigenvectors, the joint matrix is diagonal plus 2 |coupling| z z^T.

    With `leading`, the values are put in descending order, and only those vectors are formed.
    """
    z = np.concatenate([upper.ends[:, 1], math.copysign(1, coupling) * lower.ends[:, 0]]) * 0.5**0.5
    poles = np.concatenate([upper.values, lower.values])
    values, mixing = secular.merge(poles, z, 2 * abs(coupling), thread_count())
    if leading is not None:
        order = np.argsort(-values, kind="stable")
        values, mixing = values[order], mixing[order[leading]]
    first, second = upper.vectors, lower.vectors
    ends = np.stack(
        [mixing[:, : len(upper.ends)] @ upper.ends[:, 0], mixing[:, len(upper.ends) :] @ lower.ends[:, 1]], 1
    )
    # The pages of `np.zeros` would each fault twice, as the products read them before they write them.
    vectors, mixing = np.full(mixing.shape, 0, first.dtype), mixing.astype(first.dtype, copy=False)
    add_matmul(vectors[:, : len(first)], mixing[:, : len(first)], first)
    add_matmul(vectors[:, len(first) :], mixing[:, len(first) :], second)
    return _Block(values, vectors, ends)
