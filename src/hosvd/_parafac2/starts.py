"""Where a fit of the data itself begins, and what it tries once it is at rest."""

import functools
from collections.abc import Iterator

import numpy as np

from hosvd._fit.monitor import Monitor
from hosvd._fit.run import Start
from hosvd._fit.starts import Restart, Starts, affordable_starts
from hosvd._linalg.equations import NormalEquations
from hosvd._linalg.products import in_double, matmul
from hosvd._parafac2.objective import Fit, PARAFAC2Objective, PARAFAC2State
from hosvd._parafac2.search import CoreObjective, searched
from hosvd._parafac2.signs import SignSlack, amounts_shown, prevailing, upright, with_better_signs
from hosvd._runtime.typing import Array

# A row with few observed entries does not determine its part of a start. This share of the mean curvature holds it.
RIDGE = 1e-3
ROW_WORK = 100  # a sweep's time for each row and pair of components, in multiplications of a dense product


def start_at(objective: PARAFAC2Objective, amounts: Array | None, mixing: Array, loadings: Array) -> Fit:
    """The nearest start that meets the constraints. Without `amounts`, each slice finds its own."""
    slices, updates = objective.slices, objective.constraints.updates
    if 2 in updates:
        signs = 1 if updates[2].signed else upright(loadings)
        mixing, loadings = mixing * signs, updates[2].nearest(loadings * signs)
    equations, gram = slices.operand.normal_equations([loadings] * 2, 0), loadings.T @ loadings
    if slices.operand.has_gaps_or_weights:
        ridge = np.diag(RIDGE * equations.curvature().mean(0))
        rows = NormalEquations(equations.grams + ridge, equations.rhs).solve()
    else:
        rows = equations.solve()
    noise = max(slices.operand.squared_norm + equations.total(rows), 0) / slices.observed
    # These are the X_k C of the slices without their gaps, since `rows` is nearly profiles times amounts.
    targets = matmul(rows, gram)
    if objective.has_multipliers and 2 in updates and updates[2].signed:
        signs = upright(rows)
        mixing, loadings, targets = mixing * signs, loadings * signs, targets * signs
    if amounts is None or objective.constraints.unsigned:
        products = np.stack([slices.summed(rows * column[:, None]) for column in rows.T], 1)
        shown = amounts_shown(products, mixing.T @ mixing)
        amounts = np.abs(shown)
        if _may_turn(objective):
            found = with_better_signs(targets, slices.bounds, gram, shown, mixing, noise, may_lose=True)
            amounts = shown if found is None else found
    return objective.begin(updates[0].nearest(amounts), mixing, loadings, targets, noise)


def _may_turn(objective: PARAFAC2Objective) -> bool:
    constraints = objective.constraints
    return 0 in constraints.signed and 0 in constraints.unpenalised and not objective.has_multipliers


def other_signs(
    objective: PARAFAC2Objective, sign_slack: SignSlack, now: Fit
) -> Iterator[Restart[PARAFAC2State]]:
    if not _may_turn(objective):
        return
    parts, noise = now.state, now.residuals
    signs = prevailing(parts.amounts) if 1 in objective.constraints.updates else 1
    bound, mixing = objective.row_equations(parts)[1], parts.mixing * signs
    targets, sized = in_double(bound.rhs), parts.amounts * (parts.weights * signs)
    amounts = with_better_signs(
        targets,
        objective.slices.bounds,
        bound.grams[0],
        sized,
        mixing,
        noise,
        may_lose=sign_slack.for_each > 0,
    )
    if amounts is not None:
        start = functools.partial(objective.begin, amounts, mixing, parts.loadings, targets, noise)
        yield Restart(start, slack=sign_slack.slack(sized, amounts))


class SliceStarts(Starts[PARAFAC2State]):
    """The search on a core knows no constraints and only guesses at gaps. With those, its result is just a start."""

    def __init__(
        self, objective: PARAFAC2Objective, rank: int, rng: np.random.Generator, monitor: Monitor
    ) -> None:
        self.objective, self.rank, self.rng, self.monitor = objective, rank, rng, monitor
        self.core, self.sign_slack = (
            CoreObjective(objective.slices, rank, rng),
            SignSlack(objective.slices.observed),
        )

    def guesses(self, count: int | None) -> tuple[list[Start[PARAFAC2State]], bool]:
        objective = self.objective
        is_plain = objective.constraints.are_absent and not objective.slices.operand.has_gaps_or_weights
        found = searched(self.core, count, objective.slices.default_rule(self.rank), self.rng, self.monitor)
        return [functools.partial(start_at, objective, *found)], is_plain

    def random(self) -> Start[PARAFAC2State]:
        rank, count = self.rank, len(self.objective.slices.lengths)
        loadings = self.core.basis[:, :rank] @ self.rng.standard_normal((rank, rank))
        if 2 in self.objective.constraints.nonnegative:
            loadings = self.rng.random(loadings.shape)
        amounts = np.ones((count, rank)) / np.linalg.norm(loadings) / count**0.5
        return functools.partial(start_at, self.objective, amounts, np.eye(rank), loadings)

    @property
    def affordable(self) -> int:
        operand, rank = self.objective.slices.operand, self.rank
        return max(affordable_starts(2 * operand.sweep_work(rank) + ROW_WORK * operand.shape[0] * rank**2), 1)

    def restarts(self, now: Fit) -> Iterator[Restart[PARAFAC2State]]:
        return other_signs(self.objective, self.sign_slack, now)
