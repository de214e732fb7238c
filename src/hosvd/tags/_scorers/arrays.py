"""Array operations that the scorers share."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from hosvd._core.tuning import BLOCK_QUERIES, BLOCK_SCORES, WORTH_A_THREAD
from hosvd._labels.labels import UNKNOWN
from hosvd._runtime.progress import track
from hosvd._runtime.tasks import side_by_side
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array

# A row shorter than this, relative to the longest, is taken for rounding error: about 100 times float32's epsilon.
NEGLIGIBLE_LENGTH = 1e-5


def by_blocks(work: Callable[[slice], tuple[Array, ...]], count: int, floats_per_query: int) -> list[Array]:
    """Call `work` on slices of `count` queries, one on each thread at a time, and concatenate each of its outputs."""
    size = int(np.clip(BLOCK_SCORES // floats_per_query, 1, BLOCK_QUERIES))
    threads = thread_count()
    calls = [partial(work, slice(first, first + size)) for first in range(0, count, size)]
    results = []
    for first in track(range(0, len(calls), threads), "scores"):
        results += side_by_side(WORTH_A_THREAD, calls[first : first + threads])
    return [np.concatenate(arrays) for arrays in zip(*results, strict=True)]


def row_indices(matrix: csr_array) -> Array:
    """The row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def with_data(matrix: csr_array, data: Array) -> csr_array:
    """A matrix with the same sparsity pattern and other values."""
    return csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def over_row_max(matrix: csr_array) -> csr_array:
    """Divide each row of a sparse matrix by its largest entry."""
    filled = np.flatnonzero(lengths := np.diff(matrix.indptr))
    largest = np.maximum(np.maximum.reduceat(matrix.data, matrix.indptr[filled]), np.finfo(np.float32).tiny)
    return with_data(matrix, matrix.data / largest.repeat(lengths[filled]))


def over_max(values: Array) -> Array:
    """Set negative entries to 0, and divide by the largest entry along the last axis."""
    return np.asarray(np.maximum(values, 0) / np.maximum(values.max(axis=-1, keepdims=True), 1e-30))


def rows_or(table: Array, codes: Array, otherwise: Array | float) -> Array:
    """The rows `table[codes]`, with `otherwise` wherever a code is UNKNOWN."""
    return np.where((codes == UNKNOWN)[:, None], otherwise, table[codes])


def unit_rows(vectors: Array, longest: float | None = None) -> Array:
    """Scale rows to length 1. A row that holds only rounding error has no direction, and becomes 0.

    `longest` is the length of the vectors from which the rows were computed; by default, that of the longest row.
    """
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    lengths[lengths <= NEGLIGIBLE_LENGTH * (longest or lengths.max())] = np.inf
    return np.ascontiguousarray(vectors / lengths, np.float32)


def cosines(vectors: Array, row: int) -> Array:
    directions = unit_rows(vectors)
    return np.asarray(directions @ directions[row])


def sparse_cosines(vectors: csr_array, row: int) -> Array:
    lengths = np.sqrt(vectors.power(2).sum(axis=1))
    return np.asarray(vectors @ vectors[[row]].toarray()[0] / (lengths * lengths[row]))
