"""Products of Householder reflectors, and the QR factorisations that make them.

Like the other factorisations here, these go panel by panel instead of through one LAPACK call. Ctrl-C is then
answered between panels, and most of the work is in our threaded products.
"""

from typing import NamedTuple

import numpy as np

from hosvd._core import panels
from hosvd._core.tuning import PANEL_COLUMNS, REFLECTOR_BLOCK
from hosvd._linalg.products import adjoint_matmul, subtract_matmul
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array


class Reflectors(NamedTuple):
    """Q = H_0 H_1 ..., with H_k = I - scales[k] v v^H for v = vectors[k], which is zero before entry k."""

    vectors: Array
    scales: Array

    def apply(self, rows: Array) -> None:
        """Replace each row x by Q x."""
        for start in reversed(range(0, len(self.scales), REFLECTOR_BLOCK)):
            block = slice(start, start + REFLECTOR_BLOCK)
            _reflect(rows[:, start:], self.vectors[block, start:], self.scales[block], adjoint=False)

    def times(self, columns: Array) -> Array:
        """Q's leading columns times a matrix."""
        rows = np.empty((columns.shape[1], self.vectors.shape[1]), self.vectors.dtype)
        rows[:, : len(columns)], rows[:, len(columns) :] = columns.T, 0
        self.apply(rows)
        return rows.T


def _reflect(rows: Array, vectors: Array, scales: Array, adjoint: bool) -> None:
    """Apply a few reflectors at once, as I - V T V^H or its adjoint, to each row."""
    factor = np.empty((len(scales), len(scales)), scales.dtype)  # T^T
    panels.block_factor(adjoint_matmul(vectors.T, vectors.T), scales, factor)
    conjugate_overlaps = adjoint_matmul(rows.T, vectors.T)
    weights = adjoint_matmul(conjugate_overlaps.T, factor.T.conj() if adjoint else factor)
    subtract_matmul(rows, weights, vectors)


def qr(columns: Array) -> tuple[Reflectors, Array]:
    """Q and the square R with A = Q R, for a square or tall A = columns.T. Overwrites the C-ordered `columns`."""
    count = len(columns)
    scales, triangle = np.zeros(count, columns.dtype), np.zeros((count, count), columns.dtype)
    for start in range(0, count, REFLECTOR_BLOCK):
        stop = min(start + REFLECTOR_BLOCK, count)
        updates = np.empty((stop - start, stop), columns.dtype)
        panels.qr_panel(columns[:stop], start, updates, scales, triangle, None, None, thread_count())
        if stop < count:
            _reflect(columns[stop:, start:], columns[start:stop, start:], scales[start:stop], adjoint=True)
    return Reflectors(columns, scales), triangle


def pivoted_qr(columns: Array) -> tuple[Reflectors, Array, Array]:
    """Like `qr`, but A[:, order] = Q R, where each step takes the longest column that remains."""
    count = len(columns)
    scales, triangle = np.zeros(count, columns.dtype), np.zeros((count, count), columns.dtype)
    order, norms = np.arange(count), np.full((2, count), -1.0)
    start = 0
    while start < count:
        panels.measure_columns(columns, start, norms)
        updates = np.empty((min(PANEL_COLUMNS, count - start), count), columns.dtype)
        stop = panels.qr_panel(columns, start, updates, scales, triangle, norms, order, thread_count())
        subtract_matmul(columns[stop:, stop:], updates[: stop - start, stop:].T, columns[start:stop, stop:])
        start = stop
    return Reflectors(columns, scales), triangle, order
