"""What every iterative fit does with its steps: speeding them up, choosing among starts, and stopping."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

from hosvd._runtime.convergence import Iterate, Monitor

State = TypeVar("State")
# Takes a step from each of several iterates, which lets them share their passes over the data.
Sweep: TypeAlias = Callable[[Sequence[Iterate[State]]], list[Iterate[State]]]

# In successive halving, all starts first get FIRST_ROUND sweeps, and each round is ROUND_GROWTH times as long as the
# last. Shorter rounds drop starts that are only crossing a plateau; longer ones cost more than the winner gains.
FIRST_ROUND = 20
ROUND_GROWTH = 1.25
SETTLED = 1e-6  # a start whose sweep gains less than this fraction has shown what it can do, and rests
FAST_RATE = 0.1  # a step that gains less than this fraction of the step before shows fast convergence


@dataclass
class Momentum:
    """Nesterov's momentum with adaptive restarts (O'Donoghue and Candès, 2015).

    After a `warm_up`, the first step only corrects for the change of objective, and is no direction to keep to.
    """

    tol: float
    warm_up: bool = False
    streak: int = 0  # the steps since the last restart
    gain: float = 0.0  # that of the last step

    @property
    def coefficient(self) -> float:
        return self.streak / (self.streak + 3)

    def accepts(self, before: float, reached: float) -> bool:
        """Judge a step by the objective before and after it. One that is refused must be taken again.

        A step with momentum must gain more than `tol`, so that only a plain step can make a fit look converged.
        """
        accepted = not self.streak or before - reached > self.tol * reached
        # Where plain steps converge fast, momentum would only overshoot.
        fast = not self.streak and before - reached < FAST_RATE * self.gain
        corrects = self.warm_up and before == math.inf
        self.streak = self.streak + 1 if accepted and not fast and not corrects else 0
        self.gain = before - reached if accepted else 0.0
        return accepted


class Run(Generic[State]):
    """The progress of one start. `begin` gives its first iterate, and is not called until that is needed.

    With `extrapolate`, which gives now + m (now - before) for a coefficient m, steps use momentum.
    """

    before: State

    def __init__(
        self,
        begin: Callable[[], Iterate[State]],
        extrapolate: Callable[[State, State, float], State] | None,
        tol: float,
        warm_up: bool = False,
    ) -> None:
        self.begin, self.extrapolate, self.momentum = begin, extrapolate, Momentum(tol, warm_up)
        self.objective = self.change = math.inf  # after the last step, and in it

    @functools.cached_property
    def now(self) -> Iterate[State]:
        return self.begin()

    def proposal(self) -> Iterate[State]:
        """The point from which the next step is taken."""
        if self.extrapolate is None or not self.momentum.coefficient:
            return self.now
        ahead = self.extrapolate(self.now.state, self.before, self.momentum.coefficient)
        return self.now._replace(state=ahead)

    def advance(self, trial: Iterate[State]) -> bool:
        """Move to the result of that step, unless its momentum has spoilt it."""
        if self.extrapolate and not self.momentum.accepts(self.objective, trial.objective):
            return False
        self.change, self.objective = abs(self.objective - trial.objective), trial.objective
        self.before, self.now = self.now.state, trial
        return True

    def has_settled(self, tol: float) -> bool:
        return self.change <= tol * self.objective < math.inf

    def steps(self, sweep: Sweep[State]) -> Iterator[Iterate[State]]:
        while True:
            if self.advance(sweep([self.proposal()])[0]):
                yield self.now


def successive_halving(
    runs: Sequence[Run[State]],
    sweep: Sweep[State],
    monitor: Monitor,
    together: int = 1,
    agreement: int | None = None,
) -> Run[State]:
    """Let all starts run for a while, so many `together`, drop the worse half, and repeat. Returns the winner.

    A start that fits all but exactly wins at once. So does the best one, once a number `agreement` of them have
    settled at its objective.
    """
    length, tol, leader = float(FIRST_ROUND), max(SETTLED, 3 * monitor.tol), runs[0]
    while len(runs) > 1:
        for first in range(0, len(runs), together):
            for _ in range(min(int(length), monitor.max_iter)):
                moving = [run for run in runs[first : first + together] if not run.has_settled(tol)]
                if not moving:
                    break
                for run, trial in zip(moving, sweep([run.proposal() for run in moving]), strict=True):
                    if run.advance(trial) and trial.error <= monitor.nearly_exact:
                        return run
                leader = min(runs, key=lambda run: run.objective)
                level = leader.objective * (1 + 10 * tol)
                alike = sum(run.has_settled(tol) and run.objective <= level for run in runs)
                if monitor.note(leader.now.error) or alike >= (agreement or math.inf):
                    return leader
        runs = sorted(runs, key=lambda run: run.objective)[: (len(runs) + 1) // 2]
        length *= ROUND_GROWTH
    return leader


def converge(
    steps: Iterator[Iterate[State]],
    monitor: Monitor,
    probe: Callable[[Iterate[State]], Iterator[Iterate[State]] | None] = lambda _: None,
    probe_sweeps: int = 0,
) -> Iterate[State]:
    """Take steps until the monitor stops, and return the best. That is the last, unless rounding spoilt it.

    Where they have converged, `probe` may offer other steps from a point nearby. Those take over if they get
    lower within `probe_sweeps`, and are dropped unseen otherwise.
    """
    best = None
    for _ in monitor:
        now = next(steps)
        if monitor.record(now.error, now.objective):
            best = now
        has_room = not monitor.cancelled and len(monitor.history) + 1 < monitor.max_iter
        if monitor.converged and has_room and now.error > monitor.floor and (others := probe(now)):
            margin, last = monitor.tol * now.objective, math.inf
            for trial in itertools.islice(others, probe_sweeps):
                if trial.objective < now.objective - 10 * margin:
                    steps, monitor.converged = itertools.chain([trial], others), False
                    break
                # The probe has come to rest, or has come back.
                if min(abs(trial.objective - last), abs(trial.objective - now.objective)) <= margin:
                    break
                last = trial.objective
    return best or next(steps)  # a callback may have stopped the fit before its first step here
