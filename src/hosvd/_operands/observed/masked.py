"""The operand for a dense array with missing values."""

import functools
from collections.abc import Sequence

import numpy as np

from hosvd._linalg.equations import NormalEquations
from hosvd._linalg.products import expand, in_double, unfold
from hosvd._operands.base import Operand
from hosvd._operands.cache import FactorCache
from hosvd._operands.dense.operand import DenseOperand
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array, Bases


class MaskedOperand(Operand):
    """Holds a copy of the array with zeros for the hidden values, so that sums run over the observed ones."""

    def __init__(self, array: Array, seen: Array, name: str) -> None:
        check_fits(f"a fit of {name} with gaps", array.shape, array.dtype, "fit a part of it", copies=4)
        self.seen, self.zero_filled = seen, DenseOperand.scaled(np.where(seen, array, 0), name)
        self.shape, self.dtype, self.stored = array.shape, array.dtype, array.size
        self.scale = self.zero_filled.scale
        self._pairs: FactorCache[Array] = FactorCache()

    @property
    def squared_norm(self) -> float:
        return self.zero_filled.squared_norm

    @functools.cached_property
    def observed(self) -> int:
        return int(np.count_nonzero(self.seen))

    @functools.cached_property
    def _indicator(self) -> DenseOperand:
        return DenseOperand(self.seen.astype(self.dtype))

    def imputed(self, guess: Array | None = None) -> DenseOperand:
        values = self.zero_filled.array
        if guess is None:
            guess = np.full_like(values, (values * self.scale).sum() / self.observed)
        np.multiply(values, self.scale, out=guess, where=self.seen)
        return DenseOperand(guess)

    def normal_equations(self, factors: Sequence[Array], mode: int) -> NormalEquations:
        """Entry (r, s) of the rows' Gram matrices is an MTTKRP of the mask with the products of columns r and s."""
        rank = factors[mode - 1].shape[1]
        check_fits("the normal equations", (self.shape[mode], rank, rank), float, "choose a smaller rank")
        first, second = np.triu_indices(rank)
        pairs = [
            self._pairs.derived(factors, each, lambda f: f[:, first].conj() * f[:, second])
            for each in range(len(factors))
        ]
        upper = self._indicator.mttkrp(pairs, mode)
        grams = np.empty((self.shape[mode], rank, rank), np.result_type(self.dtype, float))
        grams[:, second, first] = upper.conj()
        grams[:, first, second] = upper
        return NormalEquations(grams, self.zero_filled.mttkrp(factors, mode))

    def tucker_equations(self, core: Array, bases: Bases, mode: int) -> NormalEquations:
        design = in_double(unfold(expand(core, bases), mode))
        grams = np.array([design[:, seen] @ design[:, seen].T.conj() for seen in unfold(self.seen, mode)])
        return NormalEquations(grams, self.zero_filled.times_core(core.conj(), bases, mode))

    def cp_distance(self, weights: Array, factors: Sequence[Array]) -> float:
        return self.zero_filled.cp_distance(weights, factors, self.seen)

    def tucker_distance(self, core: Array, factors: Bases) -> float:
        return self.zero_filled.tucker_distance(core, factors, self.seen)
