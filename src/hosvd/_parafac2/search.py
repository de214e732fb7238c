"""The search for the best minimum, on a core: some of the slices, each as a small square matrix.

The loadings lie almost within the span of the stack's leading singular vectors V. A slice counts only through its
cross-product, so the root of V^T X_k^T X_k V stands for it, whatever its length.
"""

import math
from collections.abc import Iterator

import numpy as np

from hosvd._core.parafac2 import polar_factors, sweep_core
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
from hosvd._operands.base import CompleteOperand, Operand
from hosvd._parafac2.signs import prevailing, signed_amounts, with_better_signs
from hosvd._parafac2.slices import Slices
from hosvd._runtime.progress import progress_scope
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array

MOST_SLICES = 500  # in the core. H and C are shared, so these say nearly as much of them as any number would.
MOST_SWEEPS = 1000
COMPLETION_TOL = 1e-3  # The sweeps on the data correct what this leaves.
# A sweep is so many steps as take this many multiplications, up to MOST_STEPS, since fewer would be lost in its call.
SWEEP_WORK, MOST_STEPS = 300_000, 10
# A fit whose squared error is this many times that of the stack's SVD, beyond rounding, may be in a poor minimum. It
# tries starts with any signs, which take shape in so many sweeps.
MISFIT, RESOLUTION = 1.15, 1e-12
SIGN_ROUNDS = 20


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
        self.roots = np.zeros((self.count, size, size + -size % 8))
        self.roots[..., :size] = roots
        self.squared_norm = float(np.vdot(roots, roots)) + left_out
        self.least_error = self._relative(left_out + float(np.vdot(roots[..., rank:], roots[..., rank:])))
        self.step_work = self.count * rank * (2 * size * size + 20 * rank * (size + 8))
        self.steps = min(1 + SWEEP_WORK // self.step_work, MOST_STEPS)

    @property
    def has_momentum(self) -> bool:
        return True

    def _relative(self, squares: float) -> float:
        return math.sqrt(max(squares, 0) / self.squared_norm) if self.squared_norm else 0.0

    def sweep(self, now: Iterate[Array]) -> Iterate[Array]:
        state = now.state.copy()
        value = sweep_core(self.roots, state, self.steps, ridge(self.rank, state.dtype), thread_count())
        error = self._relative(self.squared_norm + value)
        return Iterate(state, error, error)

    def extrapolated(self, now: Array, before: Array, momentum: float) -> Array:
        ahead: Array = now + momentum * (now - before)
        return ahead

    def factors(self, state: Array) -> tuple[Array, Array, Array]:
        """With the amounts' prevailing signs positive."""
        signs = prevailing(state[: self.count])
        return state[: self.count] * signs, state[self.count : -self.size] * signs, state[-self.size :]

    def start(self, *factors: Array) -> Start[Array]:
        return lambda: Iterate(np.concatenate(factors), 1.0, math.inf)


class CoreStarts(Starts[Array]):
    """All begin with equal amounts and orthogonal profiles, and turn the leading singular vectors in some way."""

    def __init__(self, core: CoreObjective, rng: np.random.Generator) -> None:
        self.core, self.rng = core, rng
        self.spare = self.affordable  # the starts with any signs that may yet be tried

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

    def _with_any_signs(self) -> Iterate[Array]:
        """A start whose signs are read from the slices before each sweep, so that none holds the loadings in place.

        Its loadings are a random root of the stack's cross-product, as the true ones nearly are where signs cancel.
        """
        core, rank = self.core, self.core.rank
        turn = np.linalg.qr(self.rng.standard_normal((rank, rank))).Q
        loadings = np.eye(core.size, rank) * np.linalg.norm(core.roots[..., :rank], axis=(0, 1)) @ turn
        for _ in range(SIGN_ROUNDS):
            rows = core.roots[..., : core.size] @ np.linalg.pinv(loadings).T
            now = core.sweep(core.start(*signed_amounts(rows.mT @ rows, self.rng), loadings)())
            loadings = now.state[-core.size :]
        return now._replace(objective=math.inf)

    def restarts(self, now: Iterate[Array]) -> Iterator[Restart[Array]]:
        core = self.core
        amounts, mixing, loadings = core.factors(now.state)
        targets = core.roots[..., : core.size].reshape(-1, core.size) @ loadings
        bounds, noise = (
            core.size * np.arange(core.count + 1),
            now.error**2 * core.squared_norm / core.observed,
        )
        found = with_better_signs(targets, bounds, loadings.T @ loadings, amounts, mixing, noise)
        if found is not None:
            yield Restart(core.start(found, mixing, loadings))
        while self.spare and now.error**2 > MISFIT * core.least_error**2 + RESOLUTION:
            self.spare -= 1
            yield Restart(self._with_any_signs)


def searched(
    core: CoreObjective, count: int | None, rule: StoppingRule, rng: np.random.Generator, outer: Monitor
) -> tuple[Array | None, Array, Array]:
    """The amounts, if the core has all slices; H; and C."""
    state = fitted_start(core, CoreStarts(core, rng).entrants(count), rule, MOST_SWEEPS, outer)
    amounts, mixing, loadings = core.factors(state)
    return amounts if core.is_whole else None, mixing, core.basis @ loadings
