"""What every iterative fit does with its steps: speeding them up, choosing among starts, and stopping."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from hosvd._runtime.convergence import Iterate, Monitor

State = TypeVar("State")

# In successive halving, all starts first get FIRST_ROUND sweeps, and each round doubles that up to
# LONGEST_ROUND. Shorter rounds drop starts that are only crossing a plateau. Both are round numbers.
FIRST_ROUND = 30
LONGEST_ROUND = 240
SETTLED = 1e-6  # a start whose sweep gains less than this fraction has shown what it can do, and rests

FAST_RATE = 0.1  # a step that gains less than this fraction of the step before shows fast convergence


@dataclass
class Momentum:
    """Nesterov's momentum with adaptive restarts (O'Donoghue and Candès, 2015)."""

    tol: float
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
        self.streak = self.streak + 1 if accepted and not fast else 0
        self.gain = before - reached if accepted else 0.0
        return accepted


def with_momentum(
    step: Callable[[Iterate[State], Iterate[State], float], Iterate[State]], start: Iterate[State], tol: float
) -> Iterator[Iterate[State]]:
    """Ever better iterates. `step(now, before, m)` takes one step from now + m (now - before)."""
    now, before, momentum = start, start, Momentum(tol)
    while True:
        trial = step(now, before, momentum.coefficient)
        if momentum.accepts(now.objective, trial.objective):
            before, now = now, trial
            yield now


@dataclass
class _Run(Generic[State]):
    steps: Iterator[Iterate[State]]
    objective: float = math.inf
    settled: bool = False

    def advance(self, sweeps: int, tol: float, exact: float) -> bool:
        """Take up to this many sweeps. Returns whether the error is now at most `exact`."""
        for now in itertools.islice(self.steps, 0 if self.settled else sweeps):
            self.settled = abs(self.objective - now.objective) <= tol * now.objective
            self.objective = now.objective
            if self.settled or now.error <= exact:
                return now.error <= exact
        return False


def successive_halving(
    starts: Iterable[Iterator[Iterate[State]]],
    epsilon: float,
    tol: float,
    max_iter: int,
    *,
    agreement: int | None,
) -> Iterator[Iterate[State]]:
    """Let all starts run for a while, drop the worse half, and repeat. Returns the winner, to be continued.

    A start that fits all but exactly, for a type with this `epsilon`, wins at once. So does the best one, once
    a number `agreement` of them have settled at its objective.
    """
    runs, sweeps, tol = [_Run(steps) for steps in starts], FIRST_ROUND, max(SETTLED, 3 * tol)
    while len(runs) > 1:
        for run in runs:
            if run.advance(min(sweeps, max_iter), tol, exact=epsilon**0.5 / 100):
                return run.steps
            best = min(runs, key=lambda run: run.objective)
            alike = sum(
                other.settled and other.objective <= best.objective * (1 + 10 * tol) for other in runs
            )
            if agreement and alike >= agreement:
                return best.steps
        runs = sorted(runs, key=lambda run: run.objective)[: (len(runs) + 1) // 2]
        sweeps = min(2 * sweeps, LONGEST_ROUND)
    return runs[0].steps


def with_probes(
    steps: Iterator[Iterate[State]],
    probe: Callable[[Iterate[State]], Iterator[Iterate[State]] | None],
    tol: float,
    sweeps: int,
) -> Iterator[Iterate[State]]:
    """The same steps; but where they come to rest, `probe` may offer others from a point nearby.

    Those take over if they get lower within this many `sweeps`, and are dropped unseen otherwise.
    """
    before = math.inf
    while True:
        now = next(steps)
        margin, last = tol * now.objective, math.inf
        if tol and abs(before - now.objective) <= margin and (others := probe(now)):
            for trial in itertools.islice(others, sweeps):
                if trial.objective < now.objective - 10 * margin:
                    now, steps = trial, others
                if trial is now or abs(last - trial.objective) <= margin:
                    break
                last = trial.objective
        before = now.objective
        yield now


def converge(steps: Iterator[Iterate[State]], monitor: Monitor) -> Iterate[State]:
    """Take steps until the monitor stops, and return the best. That is the last, unless rounding spoilt it."""
    for _ in monitor:
        now = next(steps)
        if monitor.record(now.error, now.objective):
            best = now
    return best
