"""The starts of a CP fit that are not grown: minima of the compressed problem, singular vectors and random factors."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from hosvd._cp.compression import core_ranks, search_core, singular_vectors
from hosvd._cp.core_search import WorkLimit, iteration_work
from hosvd._cp.recombination import recombined
from hosvd._fit.checkpoint import Checkpoint
from hosvd._fit.run import Run, Start
from hosvd._fit.starts import MOST_STARTS, STARTS_WORK, Restart, Starts, affordable_starts
from hosvd._fit.stopping import StoppingRule
from hosvd._linalg.bases import random_normal
from hosvd._objectives.base import CPObjective, Fit
from hosvd._objectives.components import (
    MARGIN,
    Components,
    congruences,
    is_promising,
    long_modes,
    own_parts,
    with_unit_columns,
)
from hosvd._objectives.loss_options import is_squares
from hosvd._operands.base import CompleteOperand
from hosvd._runtime.convergence import Note, negligible_error

# On a complete, dense tensor the starts share each pass, and as many enter as have so many columns together. Up to
# there, a wider product costs little more.
SHARED_COLUMNS = 56
# The search of the core may take the multiplications of so many sweeps over the data, or SEARCH_WORK if that is more,
# which is some 50 ms. A core that this gives fewer than LEAST_ITERATIONS is not searched, unless ALS shows a need.
SEARCH_SWEEPS = 30
SEARCH_WORK = 2e8
LEAST_ITERATIONS = 30
PROMISING_WORK = 3e10  # the most that a search may take while it seems to pay: some seconds
GUIDE_SHARE = 0.2  # of that work, for a core that only suggests starts, because it knows no constraints
# The components of a random start are all alike, and priors learnt from them would keep them so. So it
# first takes up to so many sweeps without priors, to this tolerance.
PLAIN_SWEEPS, PLAIN_TOL = 60, 1e-4
POLISH_SWEEPS = 8  # within which a minimum of a core shows on the data whether it is better


@dataclass
class DirectStarts(Starts[Components]):
    """`first` is a start that the user asked for, which `is_given` if it is a model."""

    objective: CPObjective
    rank: int
    rng: np.random.Generator
    note: Note
    first: Components | None = None
    is_given: bool = False
    checkpoint: Checkpoint = field(default_factory=Checkpoint)

    def __post_init__(self) -> None:
        self.operand, self.constraints = self.objective.operand, self.objective.constraints
        self._has_searched = False
        # Whether a fit of the core is one of the data, so that the search of the core can run the starts.
        self._is_compressible = self._is_plain and self.constraints.are_absent

    @property
    def _is_plain(self) -> bool:
        return is_squares(self.objective.loss) and isinstance(self.operand, CompleteOperand)

    def guesses(self, count: int | None) -> tuple[list[Start[Components]], bool]:
        minima: list[Components] = []
        # All minima of a matrix fit alike, so one start is enough unless the user asks for more.
        is_matrix = self._is_compressible and not count and len(long_modes(self.operand.shape)) <= 2
        are_enough = is_matrix
        if self._core_helps and (self._is_compressible or not self.is_given or count != 1):
            minima, is_conclusive = self._search_core(1 if is_matrix else count)
            if self._is_compressible:
                are_enough = is_matrix or (bool(minima) and (is_conclusive or bool(count)))
            elif is_conclusive and not (count or self.is_given):
                are_enough = self._is_nearly_allowed(minima[0])
        if not minima and not self.is_given:
            if self.first is not None:
                minima = [self.first]
            elif self._is_plain or (is_squares(self.objective.loss) and not self.objective.accelerated):
                minima = [self.svd()]
        return list(map(self.objective.start, minima)), are_enough

    def _is_nearly_allowed(self, free: Components) -> bool:
        """Whether the constraints move the best free model too little for another minimum to do better."""
        if not self._is_plain or len(self.constraints.unpenalised) < len(self.operand.shape):
            return False
        cosines = np.abs(congruences(free.factors, self.constraints.impose(free).factors).diagonal())
        moves = free.weights * np.sqrt(np.maximum(1 - cosines**2, 0))
        is_near = MARGIN * np.linalg.norm(moves) < own_parts(free.factors, free.weights).min()
        return bool(self.operand.collectives.agreed(is_near))

    def random(self) -> Start[Components]:
        start, objective = self.drawn(), self.objective
        if not objective.shrinks:
            return self.objective.start(start)
        plain, rule = replace(objective, shrinks=False), StoppingRule(PLAIN_TOL, self.operand.dtype)
        warm_up = Run(plain, plain.start(start), rule)
        return lambda: objective.begin(warm_up.until_converged(PLAIN_SWEEPS).state)

    def drawn(self, *, signed: bool = False) -> Components:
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

    def svd(self, *, exact: bool = False) -> Components:
        """Each mode's leading singular vectors, and random columns where it has too few."""
        start = self.drawn(signed=True)
        for factor, vectors in zip(
            start.factors, singular_vectors(self.operand, self.rank, exact), strict=True
        ):
            factor[:, : vectors.shape[1]] = vectors
        return start

    @property
    def affordable(self) -> int:
        if self._shares_passes:
            # Each start still solves its own rows, and all of those may take as long as the pass does.
            work = STARTS_WORK + self.operand.sweep_work(self.rank)
            return min(self.together, MOST_STARTS, max(2, int(work / self.operand.rows_work(self.rank))))
        difficulty = 4 if self.objective.loss.sparse else 1  # Counts have many minima.
        return max(2, affordable_starts(self.objective.sweep_work(self.rank), difficulty))

    @property
    def together(self) -> int:
        return max(1, SHARED_COLUMNS // self.rank) if self._shares_passes else 1

    @property
    def _shares_passes(self) -> bool:
        return self._is_plain and self.operand.shares_passes

    @functools.cached_property
    def _search_work(self) -> float:
        return max(SEARCH_WORK, SEARCH_SWEEPS * self.operand.sweep_work(self.rank))

    @property
    def _core_helps(self) -> bool:
        """A core is a least-squares model of all modes, and of all entries."""
        objective = self.objective
        if (
            not (objective.accelerated and is_squares(objective.loss))
            or objective.grows
            or self.constraints.fixed
        ):
            return False
        shape = core_ranks(self.operand, self.rank)
        return shape is not None and LEAST_ITERATIONS * iteration_work(shape, self.rank) <= self._search_work

    def _search_core(self, count: int | None) -> tuple[list[Components], bool]:
        self._has_searched, usual = True, self._search_work
        if not self._is_compressible:
            limit = WorkLimit(GUIDE_SHARE * usual, GUIDE_SHARE * usual)
        else:
            limit = WorkLimit(math.inf, math.inf) if count and count > 1 else WorkLimit(usual, PROMISING_WORK)
        # The errors of a core that knows no constraints are those of another problem.
        note = self.note if self._is_compressible else lambda _: self.note(1.0)
        if (
            self.operand.is_spread
        ):  # Unlike processors may take different numbers of steps, so none is reported.
            note = _unheard
        return search_core(
            self.operand,
            self.rank,
            self.rng,
            self.first,
            count,
            limit,
            note,
            self.checkpoint,
            self._is_compressible,
        )

    def restarts(self, now: Fit) -> Iterator[Restart[Components]]:
        """A core that was too costly to search at first is searched if the fit looks as if it lacked a component."""
        operand, collectives = self.operand, self.operand.collectives
        if self.objective.has_momentum:
            yield from self.objective.upright(now)
        if self._has_searched or not (self._is_compressible and self.objective.accelerated):
            return
        model = with_unit_columns(collectives.gathered(now.state.factors), operand.dtype, now.state.weights)
        parts, distance = own_parts(model.factors, model.weights), now.error**2 * operand.squared_norm
        if collectives.agreed(now.error > negligible_error(operand.dtype) and is_promising(parts, distance)):
            self._has_searched = True
            minima, _ = search_core(
                operand,
                self.rank,
                self.rng,
                model,
                None,
                WorkLimit(0, PROMISING_WORK),
                _unheard,
                Checkpoint(),
            )
            yield from (Restart(self.objective.start(minimum)) for minimum in minima[:1])

    def recombinations(self, objective: CPObjective, now: Fit) -> Iterator[Restart[Components]]:
        """For a grown fit, a search within the span of its factors, if that is cheap."""
        operand = objective.operand
        # Multiplicative updates keep no residuals, and have no weighted problem that stands in for them.
        if self.constraints.fixed or not now.residuals or now.error <= operand.epsilon**0.5:
            return
        work = max(SEARCH_WORK, SEARCH_SWEEPS * operand.observed * self.rank)
        shape = [min(size, self.rank) for size in operand.shape]
        is_matrix = len(long_modes(shape)) <= 2  # whose sweeps need not part its components
        if is_matrix or LEAST_ITERATIONS * iteration_work(shape, self.rank) > work:
            return
        if found := recombined(objective, now, self.rank, self.rng, work):
            yield Restart(objective.start(found), POLISH_SWEEPS)


def _unheard(error: float) -> bool:
    return False
