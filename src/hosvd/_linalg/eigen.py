"""The eigenvalues and eigenvectors of a Hermitian matrix, in double precision.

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
from hosvd._runtime.typing import Array


class _Block(NamedTuple):
    """A diagonal block of a tridiagonal matrix, solved."""

    values: Array
    vectors: Array  # as rows


def eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues, descending, and eigenvectors as columns."""
    if len(matrix) <= LAPACK_EIGEN_ORDER:
        values, vectors = np.linalg.eigh(matrix.astype(np.result_type(matrix, np.float64), copy=False))
        return values[::-1], vectors[:, ::-1]
    reflectors, bands = _tridiagonalize(matrix)
    values, vectors = _divide_and_conquer(bands, whole_vectors=True)
    order = np.argsort(-values, kind="stable")
    vectors = vectors[order].astype(reflectors.vectors.dtype, copy=False)
    reflectors.apply(vectors[:, 1:])
    return values[order], vectors.T


def eigenvalues(matrix: Array) -> Array:
    """The eigenvalues alone, descending."""
    return -np.sort(-_divide_and_conquer(_tridiagonalize(matrix)[1], whole_vectors=False).values)


def columns_in_double(matrix: Array) -> Array:
    """A Hermitian matrix's columns, which are the conjugates of its rows, as the rows of a new array."""
    columns: Array = np.conjugate(matrix, dtype=np.result_type(matrix, np.float64), order="C")
    return columns


def _tridiagonalize(matrix: Array) -> tuple[Reflectors, Array]:
    """The Q, which leaves the first coordinate alone, and the two bands of the real T with matrix = Q T Q^H."""
    size, columns = len(matrix), columns_in_double(matrix)
    scales, bands = np.zeros(size, columns.dtype), np.zeros((2, size))
    pairs = np.empty((2 * min(PANEL_COLUMNS, size), size), columns.dtype)
    for start in range(0, size, PANEL_COLUMNS):
        stop = min(start + PANEL_COLUMNS, size)
        panels.tridiagonal_panel(columns, start, pairs[: 2 * (stop - start)], scales, bands, thread_count())
        if stop < size:
            partners = pairs[np.arange(2 * PANEL_COLUMNS) ^ 1, stop:]
            subtract_upper(columns[stop:, stop:], partners, pairs[:, stop:])
    return Reflectors(columns[:-1, 1:], scales[:-1]), bands


def _divide_and_conquer(bands: Array, whole_vectors: bool) -> _Block:
    """T is block diagonal but for a term of rank one at each cut. Solve the blocks, then join them two by two.

    The values need only the first and the last entry of each vector. Overwrites `bands`.
    """
    size = bands.shape[1]
    count = 1 << ((size - 1) // TRIDIAGONAL_LEAF).bit_length()
    cuts = np.arange(count + 1) * size // count
    couplings = [float(bands[1, cut - 1]) for cut in cuts[1:-1]]
    for cut, coupling in zip(cuts[1:-1], couplings, strict=True):
        bands[0, cut - 1 : cut + 1] -= abs(coupling)
    leaves = secular.solve_leaves(bands, cuts, thread_count())
    blocks = [_Block(bands[0, cuts[i] : cuts[i + 1]], vectors) for i, vectors in enumerate(leaves)]
    while couplings:
        pairs = zip(blocks[::2], blocks[1::2], couplings[::2], strict=True)
        blocks, couplings = [_join(*pair, whole_vectors) for pair in pairs], couplings[1::2]
    return blocks[0]


def _join(upper: _Block, lower: _Block, coupling: float, whole_vectors: bool) -> _Block:
    """In the basis of both blocks' eigenvectors, the joint matrix is diagonal plus 2 |coupling| z z^T."""
    z = np.concatenate([upper.vectors[:, -1], math.copysign(1, coupling) * lower.vectors[:, 0]]) * 0.5**0.5
    poles = np.concatenate([upper.values, lower.values])
    values, mixing = secular.merge(poles, z, 2 * abs(coupling), thread_count())
    first, second = upper.vectors, lower.vectors
    if not whole_vectors:
        first, second = first[:, :1], second[:, -1:]
    # The pages of `np.zeros` would each fault twice, as the products read them before they write them.
    vectors = np.full((len(values), first.shape[1] + second.shape[1]), 0.0)
    add_matmul(vectors[:, : first.shape[1]], mixing[:, : len(first)], first)
    add_matmul(vectors[:, first.shape[1] :], mixing[:, len(first) :], second)
    return _Block(values, vectors)
