"""A CP or Tucker model as a source of values, for operands that compare themselves with it entry by entry."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hosvd._linalg.halves import expanded_shape, has_thin_halves, khatri_rao_halves, tucker_halves
from hosvd._linalg.products import adjoint_matmul, expand, matmul
from hosvd._operands.sparse.model_values import cp_values, tucker_values
from hosvd._runtime.typing import Array, Bases, DType, Shape


def rows_of(factors: Sequence[Array], rows: Sequence[slice | Array]) -> list[Array]:
    return [factor[row] for factor, row in zip(factors, rows, strict=True)]


def _in_coordinates(factors: Bases, bases: Bases) -> list[Any]:
    return [
        factor if basis is None else basis.T.conj() if factor is None else adjoint_matmul(basis, factor)
        for factor, basis in zip(factors, bases, strict=True)
    ]


class CPValues(NamedTuple):
    weights: Array
    factors: Sequence[Array]

    @classmethod
    def zeros(cls, shape: Shape, dtype: DType) -> "CPValues":
        return cls(np.zeros(1), [np.zeros((size, 1), dtype) for size in shape])

    def part(self, rows: Sequence[slice | Array]) -> "CPValues":
        """The model of the block at these rows of each mode."""
        return CPValues(self.weights, rows_of(self.factors, rows))

    def halves(self) -> tuple[int, Array, Array]:
        """How many modes index the rows of an unfolding, and two matrices whose product that is."""
        return khatri_rao_halves(self.weights.astype(self.factors[0].dtype), self.factors)

    def dense(self) -> Array:
        return matmul(*self.halves()[1:]).reshape([len(factor) for factor in self.factors])

    def projected(self, bases: Bases) -> Array:
        """The model times the conjugate transpose of each of the `bases`."""
        return CPValues(self.weights, _in_coordinates(self.factors, bases)).dense()

    def transposed(self, axes: Sequence[int]) -> "CPValues":
        return CPValues(self.weights, [self.factors[axis] for axis in axes])

    def at(self, points: Sequence[Array]) -> Array:
        """The entries at these coordinates, of which there is one flat array for each mode."""
        return cp_values(self.weights, self.factors, points)

    @property
    def entry_work(self) -> int:
        """The multiplications that `at_few` takes for each entry."""
        return len(self.weights) * len(self.factors)

    def at_few(self, points: Sequence[Array | int]) -> Any:
        """The same by NumPy alone, without BLAS and its threads. Integers give a scalar."""
        terms = self.weights.astype(self.factors[0].dtype, copy=False)
        for factor, rows in zip(self.factors, points, strict=True):
            terms = terms * factor[rows]
        return np.add.reduce(terms, -1)


class TuckerValues(NamedTuple):
    core: Array
    bases: Bases

    def part(self, rows: Sequence[slice | Array]) -> "TuckerValues":
        core = self.core
        for mode, basis in enumerate(self.bases):
            if basis is None:
                core = core[(slice(None),) * mode + (rows[mode],)]
        bases = [None if basis is None else basis[row] for basis, row in zip(self.bases, rows, strict=True)]
        return TuckerValues(core, bases)

    def halves(self) -> tuple[int, Array, Array]:
        return tucker_halves(self.core, self.bases)

    def dense(self) -> Array:
        if not has_thin_halves(self.core, self.bases):
            return np.require(expand(self.core, self.bases), requirements=["C", "W"])
        return matmul(*self.halves()[1:]).reshape(expanded_shape(self.core, self.bases))

    def projected(self, bases: Bases) -> Array:
        return expand(self.core, _in_coordinates(self.bases, bases))

    def transposed(self, axes: Sequence[int]) -> "TuckerValues":
        return TuckerValues(self.core.transpose(axes), [self.bases[axis] for axis in axes])

    def at(self, points: Sequence[Array]) -> Array:
        return tucker_values(self.core, self.bases, points)

    @property
    def entry_work(self) -> int:
        return math.prod(basis.shape[1] for basis in self.bases if basis is not None)

    def at_few(self, points: Sequence[Array | int]) -> Any:
        whole = [mode for mode, basis in enumerate(self.bases) if basis is None]
        partial = np.moveaxis(self.core, whole, range(len(whole))) if whole else self.core
        partial, left = partial[tuple(points[mode] for mode in whole)], [*range(len(whole), self.core.ndim)]
        for basis, rows in zip(self.bases, points, strict=True):
            if basis is not None:
                summed, *kept = left
                partial, left = (
                    np.einsum(basis[rows], [..., summed], partial, [..., *left], [..., *kept]),
                    kept,
                )
        return partial


LowRank: TypeAlias = CPValues | TuckerValues
