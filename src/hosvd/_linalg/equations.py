"""The normal equations A Gamma = Psi of a least-squares problem in the rows of A."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hosvd._core import nonnegative, normal
from hosvd._linalg.deferred import computed, deferred
from hosvd._linalg.products import in_double, matmul, row_gram
from hosvd._runtime.convergence import negligible_error
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, DType


def ridge(rank: int, dtype: DType) -> float:
    """The fraction of its diagonal entry below which a pivot would only magnify the rounding in Psi."""
    return rank * negligible_error(dtype)


@dataclass(slots=True)
class NormalEquations:
    """The sum over rows i of a_i Gamma_i a_i^H - 2 Re(a_i psi_i^H), which is a squared error less a constant.

    `grams` holds the Gamma_i in double precision, with shape (rows, rank, rank), or (1, rank, rank) if all rows
    share one. `rhs` holds the psi_i, with shape (rows, rank). Equations add up as their squared errors do, so
    blocks of data, processes and priors are all combined by `+`.

    Where the design is uncertain, `variance` holds what that adds to the diagonals of the Gamma_i, with the shape of
    `rhs`. It is kept apart so that `value` stays the error of the means; everything else counts it in.
    """

    grams: Array
    rhs: Array
    variance: Array | None = None

    def __add__(self, other: "NormalEquations") -> "NormalEquations":
        variances = [each.variance for each in (self, other) if each.variance is not None]
        return NormalEquations(
            computed(deferred(self.grams) + other.grams),
            self.rhs + other.rhs,
            functools.reduce(np.add, variances) if variances else None,
        )

    def with_prior(self, prior: "NormalEquations") -> "NormalEquations":
        """The sum with equations that all rows share, and that have no variance. Neither may be changed afterwards."""
        return _WithPrior(self, prior) if len(self.grams) > 1 else self + prior

    @classmethod
    def stacked(cls, blocks: Sequence["NormalEquations"]) -> "NormalEquations":
        """The equations of all rows, from those of consecutive blocks of them."""
        first = blocks[0]
        if len(blocks) == 1:
            return first
        is_shared = all(len(each.grams) == 1 and np.array_equal(each.grams, first.grams) for each in blocks)
        variances = [each.variance for each in blocks if each.variance is not None]
        return cls(
            first.grams if is_shared and not variances else np.concatenate([each.grams for each in blocks]),
            np.concatenate([each.rhs for each in blocks]),
            np.concatenate(variances) if variances else None,
        )

    def merged(self) -> "NormalEquations":
        """For equations of a single row: those for one number, which all of its entries equal."""
        return NormalEquations(self.grams.sum(keepdims=True), self.rhs.sum(keepdims=True))

    def curvature(self) -> Array:
        """The diagonals of the Gram matrices, one to a row."""
        diagonals: Array = self.grams.diagonal(0, 1, 2).real
        return diagonals.copy() if self.variance is None else diagonals + self.variance

    def _expected_grams(self) -> Array:
        if self.variance is None:
            return self.grams
        grams = self.grams.copy()
        grams.reshape(len(grams), -1)[:, :: grams.shape[1] + 1] += self.variance
        return grams

    def slope(self, rows: Array, column: int) -> Array:
        """One column of Psi - A Gamma, which is minus half the gradient at these `rows`."""
        slope: Array = self.rhs[:, column] - np.vecdot(self.grams[:, column], rows)
        return slope if self.variance is None else slope - self.variance[:, column] * rows[:, column]

    def shared_bound(self, rows: Array) -> "NormalEquations":
        """Equations with one Gram matrix whose error has the same slope at `rows`, and rises at least as fast."""
        if len(self.grams) == 1 and self.variance is None:
            return self
        grams = self._expected_grams()
        mean = grams.mean(0)
        root = normal.root_of_inverse(mean, ridge(len(mean), grams.dtype))
        bound = mean * np.linalg.eigvalsh(root @ grams @ root.T.conj()).max()
        return NormalEquations(bound[None], self.rhs + (rows[:, None] @ (bound - grams))[:, 0])

    def solve(self) -> Array:
        """The best rows. Where a Gamma is singular, a tiny ridge gives nearly the solution of least norm."""
        if len(self.grams) > 1:
            return self._solved_by_row(
                NormalEquations(np.zeros_like(self.grams[:1]), np.zeros_like(self.rhs[:1]))
            )
        least = ridge(self.rhs.shape[1], self.rhs.dtype)
        # Two triangles in turn are nearly as stable as substitution, which their product would not be.
        root = normal.root_of_inverse(self._expected_grams()[0], least).astype(self.rhs.dtype, copy=False)
        return matmul(matmul(self.rhs, root.T.conj()), root)

    def _solved_by_row(self, shared: "NormalEquations") -> Array:
        dtype, least = self.grams.dtype, ridge(self.rhs.shape[1], np.result_type(self.rhs, shared.rhs))
        gram, rhs = (np.ascontiguousarray(part[0], dtype) for part in (shared.grams, shared.rhs))
        own = self.grams, self.rhs.astype(dtype, copy=False), self.variance
        return normal.solve_each_row(*own, gram, rhs, least, thread_count())

    def solve_nonnegative(self, start: Array | None = None) -> Array:
        """The best non-negative rows. A `start` near them only saves time."""
        rows = np.maximum(np.zeros(self.rhs.shape) if start is None else start, 0, dtype=float, order="C")
        least = ridge(rows.shape[1], self.rhs.dtype)
        nonnegative.solve_rows(self._expected_grams(), in_double(self.rhs), rows, least, thread_count())
        return rows

    def for_scales(self, rows: Array, variances: Array | None = None) -> "NormalEquations":
        """The equations for one row of numbers, which multiply the columns of `rows` with these `variances`."""
        grams, rhs, rows = (
            np.ascontiguousarray(each, self.grams.dtype) for each in (self.grams, self.rhs, rows)
        )
        sums = normal.sums_for_scales(grams, rhs, rows, self.variance, variances, thread_count())
        gram = grams * row_gram(rows.T) if len(grams) == 1 else sums[None, 2:]
        is_certain = variances is None or self.variance is None
        return NormalEquations(gram, sums[:1], None if is_certain else sums[1:2].real)

    @property
    def real(self) -> "NormalEquations":
        """The equations for rows that must be real."""
        return NormalEquations(self.grams.real.copy(), self.rhs.real, self.variance)

    def total(self, rows: Array) -> float:
        """The squared error of these `rows`, less that of zeros."""
        return float(np.vdot(rows, (rows[:, None] @ self._expected_grams())[:, 0] - 2 * self.rhs).real)

    def value(self, row: Array) -> float:
        """For equations of a single row: the squared error of this `row`, less that of zeros."""
        return float((row @ self.grams[0] @ row.conj()).real - 2 * np.vdot(row, self.rhs[0]).real)


class _WithPrior(NormalEquations):
    """A sum that is formed only on demand. For rows with few entries, that costs a third of a sweep."""

    def __init__(self, data: NormalEquations, prior: NormalEquations) -> None:
        self._data, self._prior, self.variance = data, prior, data.variance

    @functools.cached_property
    def grams(self) -> Array:  # type: ignore[override]
        return computed(deferred(self._data.grams) + self._prior.grams[0])

    @functools.cached_property
    def rhs(self) -> Array:  # type: ignore[override]
        return np.asarray(self._data.rhs + self._prior.rhs)

    def curvature(self) -> Array:
        diagonals: Array = self._data.grams.diagonal(0, 1, 2).real + self._prior.curvature()
        return diagonals if self.variance is None else diagonals + self.variance

    def solve(self) -> Array:
        return self._data._solved_by_row(self._prior)
