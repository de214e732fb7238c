"""The normal equations A Gamma = Psi of a least-squares problem in the rows of A."""

from dataclasses import dataclass

import numpy as np

from hosvd._core import nonnegative, normal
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
    """

    grams: Array
    rhs: Array

    def __add__(self, other: "NormalEquations") -> "NormalEquations":
        return NormalEquations(self.grams + other.grams, self.rhs + other.rhs)

    def solve(self) -> Array:
        """The best rows. Where a Gamma is singular, a tiny ridge gives nearly the solution of least norm."""
        least = ridge(self.rhs.shape[1], self.rhs.dtype)
        if len(self.grams) > 1:
            rows = np.array(self.rhs, self.grams.dtype, order="C")
            normal.solve_each_row(self.grams, rows, least, thread_count())
            return rows
        # Two triangles in turn are nearly as stable as substitution, which their product would not be.
        root = normal.root_of_inverse(self.grams[0], least).astype(self.rhs.dtype, copy=False)
        return matmul(matmul(self.rhs, root.T.conj()), root)

    def solve_nonnegative(self, start: Array | None = None) -> Array:
        """The best non-negative rows. A `start` near them only saves time."""
        rows = np.maximum(np.zeros(self.rhs.shape) if start is None else start, 0, dtype=float, order="C")
        least = ridge(rows.shape[1], self.rhs.dtype)
        nonnegative.solve_rows(self.grams, in_double(self.rhs), rows, least, thread_count())
        return rows

    def for_scales(self, rows: Array) -> "NormalEquations":
        """The equations for one row of numbers, each of which multiplies a column of these `rows`."""
        if len(self.grams) > 1:
            gram = np.einsum("irs,ir,is->rs", self.grams, rows, rows.conj())
        else:
            gram = self.grams[0] * row_gram(rows.T)
        return NormalEquations(gram[None], (self.rhs * rows.conj()).sum(0, gram.dtype, keepdims=True))

    def value(self, rows: Array) -> float:
        """The squared error of these `rows`, less that of rows of zeros."""
        if len(self.grams) > 1:
            squares = np.vdot(rows, rows[:, None] @ self.grams)
        else:
            squares = np.vdot(row_gram(rows.T).T, self.grams)
        return float(squares.real) - 2 * float(np.vdot(rows, self.rhs).real)
