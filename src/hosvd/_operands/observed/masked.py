"""The operand for a dense array with missing values."""

import functools
from collections.abc import Sequence

import numpy as np

from hosvd._operands.cache import FactorCache
from hosvd._operands.dense.operand import DenseOperand
from hosvd._runtime.typing import Array


class MaskedOperand(DenseOperand):
    """Its array is a copy with zeros for the hidden values, so that sums run over the observed ones."""

    seen: Array

    @classmethod
    def hiding(cls, array: Array, seen: Array, name: str) -> "MaskedOperand":
        observed = np.zeros_like(array)
        np.copyto(observed, array, where=seen)
        operand = cls.scaled(observed, name)
        operand.seen = seen
        return operand

    @functools.cached_property
    def observed_share(self) -> float:
        return int(np.count_nonzero(self.seen)) / self.seen.size

    @functools.cached_property
    def _indicator(self) -> DenseOperand:
        return DenseOperand(self.seen.astype(self.dtype))

    def completed(self, guess: Array | None = None) -> DenseOperand:
        """X with its hidden values taken from `guess`, which is overwritten, or set to the observed mean."""
        if guess is None:
            guess = np.full_like(self.array, (self.array * self.scale).mean() / self.observed_share)
        np.multiply(self.array, self.scale, out=guess, where=self.seen)
        return DenseOperand(guess)

    def row_normals(self, factors: Sequence[Array], mode: int) -> Array:
        """For each index of a mode, the normal matrix K^T conj(K) of the Khatri-Rao rows K observed there.

        Entry (r, s) is an MTTKRP of the mask with the products of columns r and s.
        """
        rank = factors[mode - 1].shape[1]
        first, second = np.triu_indices(rank)
        upper = self._indicator.mttkrp(
            [
                self._pairs.derived(factors, m, lambda f: f[:, first].conj() * f[:, second])
                for m in range(len(factors))
            ],
            mode,
        )
        normals = np.empty((self.shape[mode], rank, rank), self.dtype)
        normals[:, second, first] = upper.conj()
        normals[:, first, second] = upper
        return normals

    @functools.cached_property
    def _pairs(self) -> FactorCache[Array]:
        return FactorCache()
