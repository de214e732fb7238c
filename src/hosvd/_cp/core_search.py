"""Looking for the best CP model of a small core: Gauss-Newton from an algebraic start and from random ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hosvd._core import gauss_newton
from hosvd._core.tuning import GAUSS_NEWTON_BATCH_WORK
from hosvd._cp.algebraic import algebraic_start
from hosvd._linalg.bases import random_normal
from hosvd._linalg.products import even_split
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array

MAX_ITERATIONS = 300
INNER_STEPS = 40
TOLERANCE = 1e-7
FIRST_DAMPING = {"given": 1e-4, "random": 1e-1}
BATCH = 4  # starts run side by side; fixed, so that the number of threads does not change the search
MOST_STARTS = 32
# A minimum reached this often, with none lower, is taken for the best. Random starts alone need twice as many.
AGREEMENT = 3
SEARCH_WORK = 3e10  # multiplications after which no new batch is begun


class Minimum(NamedTuple):
    """Factors for a core of norm 1, and their squared distance from it."""

    distance: float
    factors: list[Array]


class CoreSearch:
    def __init__(self, core: Array, rank: int, rng: np.random.Generator, exact: float) -> None:
        """`core` is C-ordered, in double precision and of norm 1. A squared distance of `exact` ends the search."""
        self.core, self.rank, self.rng, self.exact = core, rank, rng, exact
        self.minima: list[Minimum] = []
        self.work, self.agreement = 0.0, AGREEMENT
        self.iteration_work = 3 * core.size * rank + 2 * INNER_STEPS * sum(core.shape) * rank**2 + 50_000

    def run(self, first: Sequence[Array] | None, starts: int | None) -> list[Minimum]:
        """The distinct minima, best first, from `first` or the algebraic start and then from random ones."""
        first = first or algebraic_start(self.core, self.rank)
        self.agreement = AGREEMENT * (2 if first is None else 1)
        if first is not None:
            self._descend(np.concatenate(first)[None].astype(self.core.dtype), FIRST_DAMPING["given"])
        while len(self.minima) < (starts or MOST_STARTS) and not self._is_settled(starts):
            count = min(BATCH, (starts or MOST_STARTS) - len(self.minima))
            self._descend(self._random_stacks(count), FIRST_DAMPING["random"])
        # Among equal fits, the shortest factors have the least cancellation.
        distinct: list[Minimum] = []
        for minimum in self.minima:
            if not distinct or not self._agree(distinct[-1], minimum):
                distinct.append(minimum)
            elif _length(minimum) < 0.9 * _length(distinct[-1]):
                distinct[-1] = minimum
        return distinct

    def _is_settled(self, starts: int | None) -> bool:
        if not self.minima:
            return False
        best = self.minima[0]
        if best.distance <= self.exact or self.rank == self.core.size:
            return True
        found = sum(self._agree(best, other) for other in self.minima)
        return starts is None and (found >= self.agreement or self.work > SEARCH_WORK)

    def _agree(self, lower: Minimum, higher: Minimum) -> bool:
        return higher.distance <= lower.distance * (1 + 1e-5) + self.exact

    def _random_stacks(self, count: int) -> Array:
        sizes = np.array(self.core.shape)
        entry_scales = np.repeat(sizes**-0.5, sizes)[:, None] * self.rank ** (-0.5 / len(sizes))
        stacks: Array = (
            random_normal(self.rng, (count, sum(self.core.shape), self.rank), self.core.dtype) * entry_scales
        )
        return stacks * (0.5**0.5 if self.core.dtype.kind == "c" else 1)

    def _descend(self, stacks: Array, damping: float) -> None:
        stacks = np.ascontiguousarray(stacks)
        progress = gauss_newton.new_progress(len(stacks), damping)
        distances, iterations = progress["distance"], progress["iterations"]
        stride = int(min(MAX_ITERATIONS, max(1, GAUSS_NEWTON_BATCH_WORK // self.iteration_work)))
        split = even_split(self.core.shape)
        while not progress["converged"].all() and iterations.max() < MAX_ITERATIONS:
            gauss_newton.advance(
                self.core, split, stacks, progress, stride, INNER_STEPS, TOLERANCE, thread_count()
            )
        self.work += int(iterations.sum()) * self.iteration_work
        bounds = np.cumsum(self.core.shape)[:-1]
        self.minima += [
            Minimum(float(distance), np.split(stack, bounds))
            for distance, stack in zip(distances, stacks, strict=True)
        ]
        self.minima.sort(key=lambda minimum: minimum.distance)


def _length(minimum: Minimum) -> float:
    return float(sum(np.vdot(factor, factor).real for factor in minimum.factors))
