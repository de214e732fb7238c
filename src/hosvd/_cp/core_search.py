"""Looking for the best CP model of a small core: Gauss-Newton from an algebraic start and from random ones."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hosvd._core import gauss_newton
from hosvd._core.tuning import GAUSS_NEWTON_BATCH_WORK
from hosvd._cp.algebraic import algebraic_start
from hosvd._fit.starts import AGREEMENT
from hosvd._linalg.bases import random_normal
from hosvd._linalg.halves import even_split
from hosvd._objectives.components import MARGIN, is_promising, own_parts
from hosvd._runtime.convergence import Note
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array

# A descent takes at most so many iterations, each with so many steps of conjugate gradients, and ends once they gain
# less than this fraction. All are round numbers: the sweeps on the data finish what is left.
MAX_ITERATIONS = 300
INNER_STEPS = 40
TOLERANCE = 1e-7
# A given start is near a minimum, where little damping converges fastest. A random one needs shorter steps.
FIRST_DAMPING = {"given": 1e-4, "random": 1e-1}
BATCH = 4  # starts run side by side; fixed, so that the number of threads does not change the search
MOST_CORE_STARTS = 32
# Minima that lie closer together than this share of the whole squared error show that little is to be gained.
WORTHWHILE_SPREAD = 0.01


# Building the record's type takes longer than a descent on a tiny core.
_new_progress = functools.cache(gauss_newton.new_progress)


class WorkLimit(NamedTuple):
    """The multiplications that a search may spend: the `usual` number, or up to `most` while that seems to pay.

    A descent takes at most so many `iterations`.
    """

    usual: float
    most: float
    iterations: int = MAX_ITERATIONS


class Minimum(NamedTuple):
    """Factors for a core of norm 1, and their squared distance from it."""

    distance: float
    factors: list[Array]


class Searched(NamedTuple):
    """The fields of a `CoreSearch` that a checkpoint keeps."""

    minima: list[Minimum]
    work: float
    agreement: int


def iteration_work(shape: Sequence[int], rank: int) -> int:
    """The multiplications in one Gauss-Newton iteration, with an allowance for its fixed costs."""
    return 3 * math.prod(shape) * rank + 2 * INNER_STEPS * sum(shape) * rank**2 + 50_000


@dataclass
class CoreSearch:
    """`core` is C-ordered, in double precision and of norm 1; `left_out` is the data's squared norm outside it.

    A squared distance of `exact` ends the search. So does a spent `limit`, or a true answer from `note`, which is
    told the least squared distance from the data so far.
    """

    core: Array
    left_out: float
    rank: int
    rng: np.random.Generator
    exact: float
    limit: WorkLimit
    note: Note
    minima: list[Minimum] = field(default_factory=list)
    work: float = 0.0
    agreement: int = AGREEMENT
    cut_short: bool = False

    def run(
        self,
        first: Sequence[Array] | None,
        starts: int | None,
        earlier: Searched | None,
        keep: Callable[[Searched], None],
    ) -> list[Minimum]:
        """The distinct minima, best first, from `first` or the algebraic start and then from random ones.

        It goes on from any `earlier` progress, and gives its own to `keep` between descents.
        """
        if earlier:
            self.minima, self.work, self.agreement = earlier
            self.cut_short = self._is_spent()
        else:
            start = first or algebraic_start(self.core, self.rank)
            if start is not None:
                self._descend(np.concatenate(start)[None].astype(self.core.dtype), FIRST_DAMPING["given"])
            self.agreement = 2 * AGREEMENT if start is None else AGREEMENT  # Random starts alone need more.
            if start and not first and not self._is_settled(starts) and is_isolated(self.minima[0]):
                self.agreement = 1
            keep(Searched(self.minima, self.work, self.agreement))
        while len(self.minima) < (starts or MOST_CORE_STARTS) and not self._is_settled(starts):
            count = min(BATCH, (starts or MOST_CORE_STARTS) - len(self.minima))
            self._descend(self._random_stacks(count), FIRST_DAMPING["random"])
            keep(Searched(self.minima, self.work, self.agreement))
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
        if self.cut_short or best.distance <= self.exact or self.rank == self.core.size:
            return True
        found = sum(self._agree(best, other) for other in self.minima)
        return starts is None and found >= self.agreement

    def _agree(self, lower: Minimum, higher: Minimum) -> bool:
        return higher.distance <= lower.distance * (1 + 1e-5) + self.exact

    def _random_stacks(self, count: int) -> Array:
        """Random factors, one mode's below another's, whose models have a norm of about 1."""
        sizes, parts = np.array(self.core.shape), 1 + (self.core.dtype.kind == "c")
        scales = np.repeat((parts * sizes) ** -0.5, sizes)[:, None] * self.rank ** (-0.5 / len(sizes))
        return np.asarray(random_normal(self.rng, (count, sizes.sum(), self.rank), self.core.dtype) * scales)

    def _descend(self, stacks: Array, damping: float) -> None:
        stacks = np.ascontiguousarray(stacks)
        progress = _new_progress(len(stacks), damping).copy()
        cost = iteration_work(self.core.shape, self.rank)
        stride = int(min(self.limit.iterations, max(1, GAUSS_NEWTON_BATCH_WORK // cost)))
        split, ends = even_split(self.core.shape), [0, *itertools.accumulate(self.core.shape)]
        factors = [[stack[first:stop] for first, stop in itertools.pairwise(ends)] for stack in stacks]
        work, minima, options = self.work, self.minima, (stride, INNER_STEPS, TOLERANCE, thread_count())
        for _ in range(0, self.limit.iterations, stride):
            gauss_newton.advance(self.core, split, stacks, progress, *options)
            reached = list(map(Minimum, progress["distance"].tolist(), factors))
            self.minima = sorted(minima + reached, key=lambda minimum: minimum.distance)
            self.work = work + int(progress["iterations"].sum()) * cost
            self.cut_short = self.note(self.minima[0].distance + self.left_out) or self._is_spent()
            if self.cut_short or progress["converged"].all():
                return

    def _is_spent(self) -> bool:
        if self.work <= self.limit.usual:
            return False
        best, typical = self.minima[0], self.minima[len(self.minima) // 2]
        alike = typical.distance - best.distance < WORTHWHILE_SPREAD * (best.distance + self.left_out)
        if self.work > self.limit.most or (alike and len(self.minima) >= BATCH):
            return True
        return not is_promising(own_parts(best.factors), best.distance)


def is_isolated(minimum: Minimum) -> bool:
    """Whether the misfit is too small for any other components to do as well.

    Its norm must be well below each component's `own_parts`. Components that nearly coincide can be rearranged at
    less cost than that, so each part is first multiplied by its ratio to the component's norm.
    """
    norms = np.sqrt(math.prod(np.vecdot(factor.T, factor.T).real for factor in minimum.factors))
    return bool(np.all(MARGIN * math.sqrt(abs(minimum.distance)) * norms < own_parts(minimum.factors) ** 2))


def _length(minimum: Minimum) -> float:
    return float(sum(np.vdot(factor, factor).real for factor in minimum.factors))
