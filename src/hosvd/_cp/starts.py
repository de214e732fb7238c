"""Which starts a CP fit tries."""

import math
from dataclasses import dataclass, field

import numpy as np

from hosvd._cp.compression import compress, core_ranks, search_core
from hosvd._cp.constraints import Constraints, Pair
from hosvd._cp.core_search import AGREEMENT, Budget, is_promising, iteration_work
from hosvd._cp.driver import Entrants
from hosvd._linalg.bases import random_normal
from hosvd._objectives.components import Components, own_parts, with_unit_columns
from hosvd._objectives.loss import Fit
from hosvd._objectives.warm_up import ample_observations
from hosvd._operands.base import CompleteOperand, Operand
from hosvd._operands.blocked.operand import BlockedOperand
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.observed.listed import ListedOperand
from hosvd._runtime.convergence import Note
from hosvd._tucker.ranks import largest_ranks

# Where the core cannot stand in for the data, up to MOST_STARTS starts compete on the data itself; twice as many if
# it is scarce. On a complete, dense tensor they share each pass, and as many enter as have SHARED_COLUMNS columns
# together: up to there, a wider product costs little more. Otherwise as many enter as take STARTS_WORK
# multiplications for one sweep of them all, which is a few milliseconds.
MOST_STARTS = 8
SHARED_COLUMNS = 56
STARTS_WORK = 2e8
# The search of the core may take the multiplications of so many sweeps over the data, or SEARCH_WORK if that is more,
# which is some 50 ms. A core that this gives fewer than LEAST_ITERATIONS is not searched, unless ALS shows a need.
SEARCH_SWEEPS = 30
SEARCH_WORK = 2e8
LEAST_ITERATIONS = 30
PROMISING_WORK = 3e10  # the most that a search may take while it seems to pay: some seconds
# The share of the budget for a core that only suggests starts, because it knows no gaps or constraints.
GUIDE_SHARE = 0.2
# With this many times the `ample_observations`, one start at a fit with gaps is as good as several.
PLENTIFUL = 4
DROPPED = 1e-3  # a component that is this small beside the largest has been dropped by shrinkage


@dataclass
class Starts:
    operand: Operand
    rank: int
    constraints: Constraints
    rng: np.random.Generator
    loss: str = "squares"
    note: Note = field(default=lambda _: False)  # told of the search's progress
    _drawn: int = 0
    _searched: bool = False
    _compress = staticmethod(compress)

    def choose(self, init: str | Pair | None, count: int | None, *, search: bool) -> Entrants:
        """The starts, made feasible. `count` is how many the user asked for; `search` is false for plain ALS."""
        first, asked = self._first(init), count
        given = [first] if first and isinstance(init, tuple) else []
        if count is None and (not search or (given and not self.constraints.fixed)):
            count = 1
        minima: list[Components] = []
        conclusive = False
        if search and self._core_helps and (self._same_problem or not given or count != 1):
            minima, conclusive = self._search_core(first, count)
        if self._same_problem and minima and (conclusive or count):
            starts = minima + given
        else:
            count = count or self._affordable
            starts = (given + minima[: (count + 1) // 2] or [first or self._lone_start(search)])[:count]
            starts += [self.random() for _ in range(len(starts), count)]
        # Without gaps or constraints, random starts are here only because the search of the core was not conclusive.
        # Such problems are hard, so twice as many starts must agree.
        agreement = None if asked else AGREEMENT * (2 if self._same_problem else self._caution)
        together = max(1, SHARED_COLUMNS // self.rank) if self._shares_passes else 1
        feasible = [self.constraints.impose(start) for start in starts]
        resumed = bool(given) and starts[0] is given[0]
        return Entrants(feasible, resumed, together, agreement, self._rescue if search else None)

    def _lone_start(self, search: bool) -> Components:
        """Singular vectors suit least squares. Those of data with zeros in its gaps are a poorer start than chance."""
        return self.svd() if self.loss != "poisson" and (self._is_complete or not search) else self.random()

    def _search_core(self, first: Components | None, count: int | None) -> tuple[list[Components], bool]:
        self._searched = True
        usual = self._search_budget
        if not self._same_problem:
            budget = Budget(GUIDE_SHARE * usual, GUIDE_SHARE * usual)
        else:
            budget = Budget(math.inf, math.inf) if count and count > 1 else Budget(usual, PROMISING_WORK)
        # The errors of a core that knows no gaps or constraints are those of another problem.
        note = self.note if self._same_problem else lambda _: self.note(1.0)
        return search_core(self.operand, self.rank, self.rng, first, count, budget, note, self._compress)

    def _rescue(self, now: Fit) -> Components | None:
        """A start that may do better than a fit at rest, if that fit looks as if it lacked a component."""
        operand = self.operand
        if not ((self._same_problem and not self._searched) or now.learnt) or self.loss != "squares":
            return None
        weights, factors = model = with_unit_columns(now.state.factors, operand.dtype, now.state.weights)
        parts = own_parts(factors, weights)
        # The squared distance, as if all entries were observed.
        distance = now.error**2 * operand.squared_norm * math.prod(operand.shape) / operand.observed
        if not now.learnt:
            self._searched = is_promising(parts, distance)
            if not self._searched:
                return None
            budget = Budget(0, PROMISING_WORK)
            minima, _ = search_core(
                operand, self.rank, self.rng, model, None, budget, lambda _: False, self._compress
            )
            return minima[0] if minima else None
        # Shrinkage may have dropped a component early on, or kept one that does little. Those start again.
        none_dropped = parts.min() > DROPPED * parts.max()
        if parts.min() ** 2 > distance or (none_dropped and not is_promising(parts, distance)):
            return None
        dropped = parts <= max(parts.min(), operand.epsilon * parts.max())
        pairs = zip(self.constraints.impose(self.random()).factors, factors, strict=True)
        restarted = [np.where(dropped, fresh[:, : len(weights)], kept) for fresh, kept in pairs]
        return Components(weights * ~dropped, restarted)

    @property
    def _same_problem(self) -> bool:
        """Whether a fit of the core is one of the data, so that the search of the core can run the starts."""
        return self._is_complete and self.constraints.are_absent

    @property
    def _shares_passes(self) -> bool:
        return isinstance(self.operand, DenseOperand | BlockedOperand)

    @property
    def _search_budget(self) -> float:
        return max(SEARCH_WORK, SEARCH_SWEEPS * self.operand.sweep_work(self.rank))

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
    def _affordable(self) -> int:
        if self._shares_passes:
            return int(np.clip(SHARED_COLUMNS // self.rank, 1, MOST_STARTS))
        least = 1 if not self._is_complete and self._abundance >= PLENTIFUL else 2
        most = MOST_STARTS * self._caution
        return int(np.clip(STARTS_WORK / self.operand.sweep_work(self.rank), least, most))

    @property
    def _core_helps(self) -> bool:
        """A core is a least-squares model of all modes. With gaps it takes a Tucker fit, which must be affordable."""
        shape = core_ranks(self.operand, self.rank)
        if self.loss == "poisson" or self.constraints.fixed or shape is None:
            return False
        if LEAST_ITERATIONS * iteration_work(shape, self.rank) > self._search_budget:
            return False
        # Each listed entry meets the whole core, some ten times in a sweep.
        if isinstance(self.operand, ListedOperand):
            core_size = math.prod(min(size, self.rank) for size in self.operand.shape)
            return 10 * self.operand.stored * core_size <= STARTS_WORK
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
        units = with_unit_columns(factors, self.operand.dtype).factors
        return Components(np.full(self.rank, 1 / self.rank), units)

    def svd(self) -> Components:
        """Each mode's leading singular vectors, and random columns where it has too few."""
        start, complete = self.random(signed=True), self.operand.zero_filled()
        for mode, limit in enumerate(largest_ranks(complete.shape)):
            vectors, _ = complete.subspace(mode, min(self.rank, limit), accuracy="kept")
            start.factors[mode][:, :limit] = vectors
        return start
