"""Which starts a CP fit tries."""

import math
from dataclasses import dataclass

import numpy as np

from hosvd._cp.compression import search_core
from hosvd._cp.constraints import Constraints, Pair
from hosvd._linalg.bases import random_normal
from hosvd._objectives.components import Components, with_unit_columns
from hosvd._objectives.warm_up import ample_observations
from hosvd._operands.base import CompleteOperand, Operand
from hosvd._operands.observed.listed import ListedOperand
from hosvd._tucker.ranks import largest_ranks

# Where the core cannot stand in for the data, up to MOST_STARTS starts compete on the data itself: as many as take
# STARTS_WORK multiplications for one sweep of them all, which is a few milliseconds. Scarce data may get twice as many.
MOST_STARTS = 8
STARTS_WORK = 2e8
# Once so many have reached the lowest minimum, the others are skipped; two often share a poor one.
AGREEMENT = 3
# With this many times the `ample_observations`, one start at a fit with gaps is as good as several.
PLENTIFUL = 4


@dataclass
class Starts:
    operand: Operand
    rank: int
    constraints: Constraints
    rng: np.random.Generator
    loss: str = "squares"
    _drawn: int = 0

    def choose(self, init: str | Pair | None, count: int | None, *, search: bool) -> list[Components]:
        """The starts, made feasible. `count` is how many the user asked for; `search` is false for plain ALS."""
        first = self._first(init)
        given = [first] if first and isinstance(init, tuple) else []
        if count is None and (not search or (given and not self.constraints.fixed)):
            count = 1
        # Without gaps or constraints, the core poses the same problem as the data, and its search runs the starts.
        same_problem = self._is_complete and self.constraints.are_absent
        minima: list[Components] = []
        conclusive = False
        if search and self._core_helps and (same_problem or not given or count != 1):
            minima, conclusive = search_core(self.operand, self.rank, self.rng, first, count)
        if same_problem and minima and (conclusive or count):
            starts = minima + given
        else:
            spectral = self.loss != "poisson" and (self._is_complete or not search)
            starts = (given + minima or [first or (self.svd() if spectral else self.random())])[:count]
            wanted = count or max(self._affordable, len(starts) + same_problem)
            starts += [self.random() for _ in range(len(starts), wanted)]
        return [self.constraints.impose(start) for start in starts]

    @property
    def _is_complete(self) -> bool:
        return isinstance(self.operand, CompleteOperand)

    @property
    def _abundance(self) -> float:
        return self.operand.observed / ample_observations(self.operand.shape, self.rank)

    @property
    def _caution(self) -> int:
        """How many times the usual number of starts it takes to be sure."""
        return 1 if self._is_complete or self._abundance >= 1 else 2

    @property
    def agreement(self) -> int:
        # Complete data without constraints gets random starts only where its core has left room for doubt.
        return AGREEMENT * (
            2
            if self._is_complete and self.constraints.are_absent and self.loss == "squares"
            else self._caution
        )

    @property
    def _affordable(self) -> int:
        least = 1 if not self._is_complete and self._abundance >= PLENTIFUL else 2
        return int(
            np.clip(STARTS_WORK / self.operand.sweep_work(self.rank), least, MOST_STARTS * self._caution)
        )

    @property
    def _core_helps(self) -> bool:
        """A core is a least-squares model of all modes. With gaps it takes a Tucker fit, which must be affordable."""
        if self.loss == "poisson" or self.constraints.fixed:
            return False
        if isinstance(
            self.operand, ListedOperand
        ):  # each entry meets the whole core, some ten times in a sweep
            return (
                10 * self.operand.stored * math.prod(min(n, self.rank) for n in self.operand.shape)
                <= STARTS_WORK
            )
        return self._is_complete or self._affordable > 2

    def _first(self, init: str | Pair | None) -> Components | None:
        if isinstance(init, tuple):
            weights, factors = with_unit_columns(init[1], self.operand.dtype, init[0])
            weights = weights * self.operand.scale
            # A start on quite another scale than the data gives only its directions.
            return Components(weights if 0 < weights.max() < 1e6 else np.ones(self.rank), factors)
        return None if init is None else self.random() if init == "random" else self.svd()

    def random(self, *, signed: bool = False) -> Components:
        """Normal entries, or uniform ones in the modes whose columns cannot change sign.

        With gaps, every other start is shifted by half a standard deviation. If the data is not centred, that lets
        each component get hold of it from few observations; if it is, the shift is a slight handicap.
        """
        dtype = np.result_type(self.operand.dtype, float)
        factors = [
            self.rng.random((size, self.rank))
            if mode in self.constraints.unsigned and not signed
            else random_normal(self.rng, (size, self.rank), dtype)
            for mode, size in enumerate(self.operand.shape)
        ]
        self._drawn += 1
        if not self._is_complete and self._drawn % 2:
            factors = [f if mode in self.constraints.unsigned else f + 0.5 for mode, f in enumerate(factors)]
        return Components(
            np.full(self.rank, 1 / self.rank), with_unit_columns(factors, self.operand.dtype).factors
        )

    def svd(self) -> Components:
        """Each mode's leading singular vectors, and random columns where it has too few."""
        start, complete = self.random(signed=True), self.operand.zero_filled()
        for mode, limit in enumerate(largest_ranks(complete.shape)):
            start.factors[mode][:, :limit] = complete.subspace(
                mode, min(self.rank, limit), accuracy="kept"
            ).vectors
        return start
