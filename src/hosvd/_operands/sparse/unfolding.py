"""The leading singular vectors of a sparse tensor's unfolding A, whose columns are the fibres along a mode."""

import numpy as np

from hosvd._arrays.entries import Entries, put_rows, renumber
from hosvd._core.entries import split_fibres
from hosvd._core.sparse import Packed, aligned_empty
from hosvd._core.tuning import SPARSE_PANEL
from hosvd._linalg.bases import complete, fix_signs
from hosvd._linalg.deferred import deferred
from hosvd._linalg.krylov import TOLERANCE, leading_subspace, narrow_width
from hosvd._linalg.products import adjoint_matmul, matmul
from hosvd._linalg.subspace import rank_for_tail, singular_subspace
from hosvd._linalg.triangle import Subspace, gram_spectrum
from hosvd._linalg.unfolding import Unfolding
from hosvd._runtime.memory import check_fits
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array

# Singular values below this fraction of the largest, about the fourth root of the precision, show the rounding of the
# long sums in A A^H. They are measured again, at the price of one more product.
GRAM_FLOOR = 1e-4
ROW, FIBRE = 0, 1


class SparseUnfolding:
    """A A^H = D + B B^H, where fibres of one entry add up to the diagonal D, and B holds the others.

    A row that B leaves empty is a singular vector as it stands. Only the others, the coupled rows, are iterated on.
    """

    def __init__(self, entries: Entries, mode: int) -> None:
        """The entries of each fibre lie next to each other."""
        self.size, self.dtype = entries.sizes[mode], entries.values.dtype
        heads = entries.steps([m for m in range(len(entries.sizes)) if m != mode])
        diagonal, coords, values = split_fibres(*entries[:2], heads, mode, self.size, thread_count())
        self.coupled = renumber(coords[:, ROW], self.size, coords[:, ROW])
        fibres = int(coords[-1, FIBRE]) + 1 if len(coords) else 0
        matrix = Entries(coords, values, (len(self.coupled), fibres))
        self.by_row = matrix.sorted_by([ROW]).grouped([ROW])
        self.adjoint = matrix._replace(values=values.conj()).grouped([FIBRE])
        # The buffer for B^H times a block. It is kept, since fresh pages would cost as much as the product.
        self._overlaps = np.empty((0, 0))
        self._split_diagonal(diagonal)
        self._rows, self._first_coords = entries.coords[:, mode], entries.coords[:, 0]

    def _split_diagonal(self, diagonal: Array) -> None:
        """Into its part on the coupled rows, and the singular values of the others, in descending order."""
        self.diagonal = diagonal[self.coupled, None]
        lone = np.delete(np.arange(self.size), self.coupled)
        self.lone = lone[np.argsort(-diagonal[lone], kind="stable")]
        self.lone_values = np.sqrt(diagonal[self.lone])

    def gram_times(self, block: Array) -> Array:
        """A A^H block, on the coupled rows."""
        image = self.coupled_times(block)
        image += self.diagonal * deferred(block)
        return image

    def coupled_times(self, block: Array) -> Array:
        """B B^H block."""
        if block.shape[1] > SPARSE_PANEL:
            starts = range(0, block.shape[1], SPARSE_PANEL)
            return np.hstack([self.coupled_times(block[:, j : j + SPARSE_PANEL]) for j in starts])
        width, threads = block.shape[1], thread_count()
        if self._overlaps.shape[1] != width:
            self._overlaps = aligned_empty(self.adjoint.size, width, self.dtype)
        self.adjoint.sums({ROW: Packed(block, None, False, threads)}, self._overlaps)
        image = aligned_empty(len(block), width, self.dtype)
        self.by_row.sums({FIBRE: Packed(self._overlaps, None, False, threads)}, image)
        return image

    def least_rank(self, tail: float) -> int:
        """A lower bound on the rank that leaves out at most `tail`: what the fibres of one entry alone need."""
        return rank_for_tail(-np.sort(-np.append(np.sqrt(self.diagonal), self.lone_values)), tail)

    def leading(self, rank: int, tolerance: float = TOLERANCE) -> Subspace:
        """Exactly `rank` vectors and values; no more than there are rows."""
        check_fits("a factor", (self.size, rank), self.dtype, "choose a smaller rank, or a larger max_error")
        found, values = self._coupled_subspace(min(rank, len(self.coupled)), tolerance)
        if not len(self.lone):
            return Subspace(found, values)
        count = len(values)
        values = np.concatenate([values, self.lone_values[:rank]])
        order = np.argsort(-values, kind="stable")[:rank]
        of_coupled, of_lone = np.flatnonzero(order < count), np.flatnonzero(order >= count)
        vectors = np.zeros((self.size, rank), self.dtype)
        if len(of_lone):
            vectors[np.ix_(self.coupled, of_coupled)] = found[:, : len(of_coupled)]
        else:
            put_rows(vectors, self.coupled, found)
        vectors[self._leading_lone(len(of_lone)), of_lone] = 1
        return Subspace(vectors, values[order])

    def _leading_lone(self, count: int) -> Array:
        """The `count` uncoupled rows with the largest values.

        Every mode breaks ties by the entries' index in mode 0. If each mode chose by its own index, the chosen
        slices might have no non-zero in common, and the core would be zero.
        """
        if np.diff(self.lone_values[: count + 1]).all():
            return self.lone[:count]
        keys = np.empty(self.size, np.int32)
        keys[self._rows] = self._first_coords
        return self.lone[np.lexsort((keys[self.lone], -self.lone_values))[:count]]

    def _coupled_subspace(self, rank: int, tolerance: float) -> Subspace:
        size = len(self.coupled)
        if not rank:
            return Subspace(np.empty((0, 0), self.dtype), np.empty(0))
        weighted = np.flatnonzero(self.diagonal)
        if self.adjoint.size + len(weighted) < min(size, 4 * rank + 32):
            vectors, values = singular_subspace(Unfolding(self._tall_matrix(weighted), 1), rank)
            return Subspace(vectors, values[:rank])
        return self._iterated_subspace(rank, tolerance)

    def _ritz_pairs(self, rank: int, tolerance: float) -> Subspace:
        return leading_subspace(
            self.gram_times, len(self.coupled), rank, self.dtype, narrow_width(rank), tolerance
        )

    def _iterated_subspace(self, rank: int, tolerance: float) -> Subspace:
        vectors, values = self._ritz_pairs(rank, tolerance)
        if values[rank - 1] < GRAM_FLOOR * values[0]:
            # For a vector v of a small value, A^H v is small, so A (A^H v) has a small rounding error too. The
            # upper triangle pairs each such product with the vectors of larger values.
            gram = np.triu(adjoint_matmul(vectors, self.gram_times(vectors)))
            rotation, values = gram_spectrum(gram + np.triu(gram, 1).T.conj())
            vectors = matmul(vectors, complete(rotation, rank))
        return Subspace(fix_signs(vectors[:, :rank]), values[:rank])

    def _tall_matrix(self, weighted: Array) -> Array:
        """The dense matrix [B, sqrt(D)], which has A's left singular vectors. It is for when that has few columns."""
        coords, values, (size, fibres) = self.by_row.entries
        check_fits("an unfolding", (size, fibres + len(weighted)), self.dtype, "choose a smaller rank")
        matrix = np.zeros((size, fibres + len(weighted)), self.dtype)
        matrix[coords[:, ROW], coords[:, FIBRE]] = values
        matrix[weighted, fibres + np.arange(len(weighted))] = np.sqrt(self.diagonal[weighted, 0])
        return matrix
