"""The progress of one start, with Nesterov's momentum and adaptive restarts (O'Donoghue and Candès, 2015)."""

import copy
import math
from collections.abc import Callable
from typing import Any, Generic, Self, TypeAlias

from hosvd._fit.objective import Iterate, Objective, State
from hosvd._fit.stopping import StoppingRule

# Gives a start's first iterate. That may take a warm-up, so it is not called until the start's turn comes.
Start: TypeAlias = Callable[[], Iterate[State]]

FAST_RATE = 0.1  # a sweep that gains less than this fraction of the sweep before shows fast convergence
# The sweeps without a new best after which a fit gives up. A fit with inexact consensus may get worse for a while
# and then recover; more patience only wastes sweeps on one that does not. A round number.
PATIENCE = 50


class Progress:
    """The numbers by which a start is judged. It holds no model, so it also serves where that lies on other nodes."""

    def __init__(self, rule: StoppingRule, has_momentum: bool) -> None:
        self.rule, self.has_momentum = rule, has_momentum
        self.objectives: list[float] = []
        self.error, self.lowest, self.since_lowest = 1.0, math.inf, 0
        self.streak = 0  # the sweeps since momentum was last restarted
        self._gain = 0.0

    @property
    def objective(self) -> float:
        return self.objectives[-1] if self.objectives else math.inf

    @property
    def momentum(self) -> float:
        """The coefficient for the next sweep."""
        return self.streak / (self.streak + 3)

    def accepts(self, error: float, objective: float) -> bool:
        """Record a sweep, unless its momentum has spoilt it. It must then be taken again.

        A sweep with momentum must gain more than `tol`, so that only a plain one can meet that tolerance.
        """
        gain = self.objective - objective
        if self.streak and not gain > self.rule.tol * objective:
            self.streak, self._gain = 0, 0.0
            return False
        # Where plain sweeps converge fast, momentum would only overshoot. And the first sweep of an objective that
        # adapts corrects for the change from its warm-up, which is no direction to keep to.
        rests = (not self.streak and gain < FAST_RATE * self._gain) or (
            self.rule.adaptive and not self.objectives
        )
        self.streak, self._gain = self.streak + 1 if self.has_momentum and not rests else 0, gain
        if objective <= self.lowest or self.rule.adaptive or not self.objectives:
            self.lowest, self.since_lowest = objective, 0
        else:
            self.since_lowest += 1
        self.objectives.append(objective)
        self.error = error
        return True

    def has_converged(self, spent: int = 0) -> bool:
        """A fit that has stopped gaining has converged only if it stands at its lowest, but for rounding."""
        rule, value = self.rule, self.objective
        at_lowest = (
            value <= self.lowest * (1 + rule.tol) or value * value - self.lowest * self.lowest <= rule.floor
        )
        return at_lowest and bool(self.objectives) and rule.is_met(self.objectives, self.error, spent)

    def has_settled(self, tol: float) -> bool:
        """Whether the last sweep changed the objective by at most this fraction."""
        return len(self.objectives) > 1 and abs(self.objectives[-2] - self.objective) <= tol * self.objective

    @property
    def has_stalled(self) -> bool:
        return self.rule.tol > 0 and self.since_lowest >= PATIENCE


class Run(Progress, Generic[State]):
    """A start with its iterates: the latest is `now`, and the one of lowest objective is `best`."""

    now: Iterate[State]
    best: Iterate[State]
    _before: State

    def __init__(self, problem: Objective[State], start: Start[State], rule: StoppingRule) -> None:
        super().__init__(rule, problem.has_momentum)
        self.problem, self._start = problem, start
        self.to_beat = math.inf  # what this fit had to get below to replace another

    def progress(self) -> dict[str, Any]:
        """All that sweeps have changed, for a checkpoint."""
        given, whole = ("rule", "has_momentum", "problem", "_start"), self.problem.whole
        found = {name: value for name, value in vars(self).items() if name not in given}
        if self.objectives:
            now, best = (each._replace(state=whole(each.state)) for each in (self.now, self.best))
            found.update(now=now, best=best, _before=whole(self._before))
        return found

    def resumed(self, progress: dict[str, Any]) -> Self:
        run = copy.copy(self)
        vars(run).update(progress)
        return run

    def proposal(self) -> Iterate[State]:
        """The point from which the next sweep is taken."""
        if not self.objectives:
            self.now = self._start()
        if not self.momentum:
            return self.now
        return self.now._replace(state=self.problem.extrapolated(self.now.state, self._before, self.momentum))

    def advance(self, trial: Iterate[State]) -> bool:
        """Move to the result of that sweep, if it is accepted."""
        if not self.accepts(trial.error, trial.objective):
            return False
        self._before, self.now = self.now.state, trial
        if not self.since_lowest:
            self.best = trial
        return True

    def step(self) -> Iterate[State]:
        while not self.advance(self.problem.sweep(self.proposal())):
            pass
        return self.now

    def until_converged(self, most_sweeps: int) -> Iterate[State]:
        """The best iterate of a short fit that nobody watches, such as that of a start."""
        while len(self.objectives) < most_sweeps and not self.has_converged():
            self.step()
        return self.best
