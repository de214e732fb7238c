"""Which starts a CP fit tries."""

from dataclasses import dataclass

import numpy as np

from hosvd._cp.compression import search_core
from hosvd._cp.constraints import Constraints, Pair
from hosvd._cp.driver import SCARCE
from hosvd._linalg.bases import random_normal
from hosvd._objectives.components import Components, with_unit_columns
from hosvd._operands.base import CompleteOperand, Operand
from hosvd._tucker.ranks import largest_ranks

# Where the core cannot stand in for the data, 2 to MOST_STARTS starts compete on the data itself: as many
# as take STARTS_WORK multiplications for one sweep of them all, which is a few milliseconds.
MOST_STARTS = 8
STARTS_WORK = 2e8


@dataclass
class Starts:
    operand: Operand
    rank: int
    constraints: Constraints
    rng: np.random.Generator

    def choose(self, init: str | Pair | None, count: int | None, *, search: bool) -> list[Components]:
        """The starts, made feasible. `count` is how many the user asked for; `search` is false for plain ALS."""
        first = self._first(init)
        given = [first] if first and isinstance(init, tuple) else []
        if count is None and (not search or (given and not self.constraints.fixed)):
            count = 1
        # Without gaps or constraints, the core poses the same problem as the data, and its search runs the starts.
        plain = isinstance(self.operand, CompleteOperand) and self.constraints.are_absent
        minima: list[Components] = []
        conclusive = False
        if search and not self.constraints.fixed and (plain or not given or count != 1):
            minima, conclusive = search_core(self.operand, self.rank, self.rng, first, count)
        if plain and minima and (conclusive or count):
            starts = minima + given
        else:
            starts = (given + minima or [first or self.svd()])[:count]
            wanted = count or max(self._affordable(), len(starts) + plain)
            starts += [self.random() for _ in range(len(starts), wanted)]
        return [self.constraints.impose(start) for start in starts]

    def _affordable(self) -> int:
        operand = self.operand
        scarce = not isinstance(operand, CompleteOperand) and operand.observed < SCARCE * self.rank * sum(
            operand.shape
        )
        return int(np.clip(STARTS_WORK / (operand.stored * self.rank), 2, MOST_STARTS * (2 if scarce else 1)))

    def _first(self, init: str | Pair | None) -> Components | None:
        if isinstance(init, tuple):
            weights, factors = with_unit_columns(init[1], self.operand.dtype, init[0])
            weights = weights * self.operand.scale
            # A start on quite another scale than the data gives only its directions.
            return Components(weights if 0 < weights.max() < 1e6 else np.ones(self.rank), factors)
        return None if init is None else self.random() if init == "random" else self.svd()

    def random(self, *, signed: bool = False) -> Components:
        """Normal entries, or uniform ones in the modes whose columns cannot change sign."""
        dtype = np.result_type(self.operand.dtype, float)
        factors = [
            self.rng.random((size, self.rank))
            if mode in self.constraints.unsigned and not signed
            else random_normal(self.rng, (size, self.rank), dtype)
            for mode, size in enumerate(self.operand.shape)
        ]
        return Components(
            np.full(self.rank, 1 / self.rank), with_unit_columns(factors, self.operand.dtype).factors
        )

    def svd(self) -> Components:
        """Each mode's leading singular vectors, and random columns where it has too few."""
        start, complete = self.random(signed=True), self.operand.imputed()
        for mode, limit in enumerate(largest_ranks(complete.shape)):
            start.factors[mode][:, :limit] = complete.subspace(
                mode, min(self.rank, limit), accuracy="kept"
            ).vectors
        return start
