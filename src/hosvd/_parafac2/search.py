"""The search for the best minimum, on a core: some of the slices, each as a small square matrix.

The loadings lie almost within the span of the stack's leading singular vectors V. A slice counts only through its
cross-product, so the root of V^T X_k^T X_k V stands for it, whatever its length.
"""

import copy
import math
from collections.abc import Iterator

import numpy as np

from hosvd._core.parafac2 import grouped_grams, polar_factors, sweep_core
from hosvd._cp.fit import CPFit
from hosvd._cp.model import CP
from hosvd._cp.solver import CPD
from hosvd._fit.loop import fitted_start
from hosvd._fit.monitor import Monitor
from hosvd._fit.objective import Iterate, Objective
from hosvd._fit.run import Start
from hosvd._fit.starts import Restart, Starts, affordable_starts
from hosvd._fit.stopping import StoppingRule
from hosvd._linalg.equations import ridge
from hosvd._linalg.products import in_double
from hosvd._linalg.subspace import START_ACCURACY
from hosvd._objectives.components import with_unit_columns
from hosvd._operands.base import CompleteOperand, Operand
from hosvd._parafac2.signs import prevailing, with_any_signs
from hosvd._parafac2.slices import Slices
from hosvd._runtime.progress import progress_scope
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array

MOST_SLICES = 500  # in the core. H and C are shared, so these say nearly as much of them as any number would.
MOST_SWEEPS = 1000
# Below this squared error, runs of so many sweeps follow unchecked, until one moves the state by less than as much.
BLIND, BLIND_SWEEPS = 1e-10, (10, 40, 160, 640, 2560)
COMPLETION_TOL = 1e-3  # The sweeps on the data correct what this leaves.
# A sweep is so many steps as take this many multiplications, up to MOST_STEPS, since fewer would be lost in its call.
SWEEP_WORK, MOST_STEPS = 400_000, 20
# A fit may have the wrong signs if this share of its squared error is more than the stack's SVD, noise and rounding
# account for. Free signs gain a little on any data that is not quite of this model, so they must explain most of it.
MISFIT, RESOLUTION, EXPLAINED = 0.005, 1e-12, 0.75


def _in_basis(operand: Operand, rank: int, rng: np.random.Generator) -> tuple[Array, Array, float]:
    """The stack times V; V, with at least `rank` columns; and the squared norm that is left out.

    A stack with gaps is first completed, by a matrix of this rank.
    """
    if isinstance(operand, CompleteOperand):
        basis = operand.subspace(1, min(2 * rank + 2, *operand.shape), accuracy=START_ACCURACY).vectors
        rows = in_double(operand.mttkrp([basis] * 2, 0))
        left_out = max(operand.squared_norm - float(np.vdot(rows, rows)), 0)
    else:
        with progress_scope(False):
            fit = CPFit(CPD(rank, starts=1, tol=COMPLETION_TOL, max_iter=100, rng=rng), operand)
            model = fit.model(fit.run(), CP)
        basis, triangle = np.linalg.qr(model.factors[1])
        rows = model.factors[0] * (model.weights * operand.scale) @ triangle.T
        left_out = model.relative_error**2 * float(np.vdot(rows, rows))
    padding = (0, 0), (0, max(rank - basis.shape[1], 0))
    return np.pad(rows, padding), np.pad(basis, padding), left_out


class CoreObjective(Objective[Array]):
    """A state holds the rows of the amounts, of H and of C, in the core's coordinates."""

    def __init__(self, slices: Slices, rank: int, rng: np.random.Generator) -> None:
        rows, self.basis, left_out = _in_basis(slices.operand, rank, rng)
        count, size = len(slices.lengths), rows.shape[1]
        chosen = np.ones(count, bool) if count <= MOST_SLICES else rng.permutation(count) < MOST_SLICES
        self.count, self.size, self.rank, self.is_whole = int(chosen.sum()), size, rank, chosen.all()
        self.observed, left_out = slices.observed * chosen.mean(), left_out * chosen.mean()
        bounds, ones = np.append(0, slices.lengths[chosen].cumsum()), np.ones((self.count, size))
        _, roots = polar_factors(
            rows[slices.by_row(chosen)], bounds, ones, np.eye(size), None, thread_count()
        )
        self.roots, self.grams = roots, grouped_grams(roots)
        self.squared_norm = float(np.vdot(roots, roots)) + left_out
        self.least_error = self._relative(left_out + float(np.vdot(roots[..., rank:], roots[..., rank:])))
        self.step_work = self.grams.size // size**2 * rank * (2 * size * size + 20 * rank * (size + 8))
        self.steps = min(1 + SWEEP_WORK // self.step_work, MOST_STEPS)

    @property
    def has_momentum(self) -> bool:
        return True

    def _relative(self, squares: float) -> float:
        return math.sqrt(max(squares, 0) / self.squared_norm) if self.squared_norm else 0.0

    def sweep(self, now: Iterate[Array], count: int = 1) -> Iterate[Array]:
        state, steps = now.state.copy(), count * self.steps
        value = sweep_core(self.grams, state, steps, False, ridge(self.rank, state.dtype), thread_count())
        error = self._relative(self.squared_norm + value)
        return Iterate(state, error, error)

    def finished(self, best: Iterate[Array]) -> Iterate[Array]:
        """Rounding hides the gains of a nearly exact fit, but not its moves, which cost far less on the core."""
        for count in BLIND_SWEEPS if best.error**2 < BLIND else ():
            before, best = best.state, self.sweep(best, count)
            if np.linalg.norm(best.state - before) < BLIND * np.linalg.norm(before):
                break
        return best

    def extrapolated(self, now: Array, before: Array, momentum: float) -> Array:
        ahead: Array = now + momentum * (now - before)
        return ahead

    def start(self, *factors: Array) -> Start[Array]:
        return lambda: Iterate(np.concatenate(factors), 1.0, math.inf)


class CoreStarts(Starts[Array]):
    """All begin with equal amounts and orthogonal profiles, and turn the leading singular vectors in some way."""

    def __init__(self, core: CoreObjective, rng: np.random.Generator) -> None:
        self.core, self.rng, self.has_sought_signs = core, rng, False

    def _turned(self, turn: Array) -> Start[Array]:
        core = self.core
        return core.start(
            np.ones((core.count, core.rank)), np.eye(core.rank), np.eye(core.size, core.rank) @ turn
        )

    def guesses(self, count: int | None) -> tuple[list[Start[Array]], bool]:
        return [self._turned(np.eye(self.core.rank))], False

    def random(self) -> Start[Array]:
        return self._turned(self.rng.standard_normal((self.core.rank,) * 2))

    @property
    def affordable(self) -> int:
        return max(affordable_starts(self.core.step_work), 1)

    def restarts(self, now: Iterate[Array]) -> Iterator[Restart[Array]]:
        core, rank = self.core, self.core.rank
        # The SVD has this many more unknowns for each observation, with which it fits noise.
        by_chance = core.count * math.comb(rank, 2) / core.observed
        misfit = 1 - ((1 + by_chance) * core.least_error**2 + RESOLUTION) / max(now.error**2, RESOLUTION)
        if misfit > MISFIT + by_chance and rank > 1 and not self.has_sought_signs:
            self.has_sought_signs, loadings = True, now.state[-core.size :]
            rng = copy.deepcopy(self.rng)  # A resumed fit may skip this, and must draw the same afterwards.
            state = with_any_signs(core.roots[..., :rank], loadings[:rank], math.sqrt(misfit), rng)
            start = core.start(state, np.zeros_like(loadings[rank:]))
            yield Restart(start, slack=math.sqrt(1 - EXPLAINED * misfit) - 1)


def searched(
    core: CoreObjective, count: int | None, rule: StoppingRule, rng: np.random.Generator, outer: Monitor
) -> tuple[Array | None, Array, Array]:
    """The amounts, if the core has all slices; H; and C."""
    state = fitted_start(core, CoreStarts(core, rng).entrants(count), rule, MOST_SWEEPS, outer)
    amounts, mixing, loadings = np.split(state, [core.count, -core.size])
    # Nothing holds the columns' lengths on the core, and they may have drifted far apart.
    lengths, (mixing, loadings) = with_unit_columns([mixing, core.basis @ loadings], state.dtype)
    signs = prevailing(amounts)
    return amounts * (lengths * signs) if core.is_whole else None, mixing * signs, loadings
