"""Choosing among several starts by letting them run, and dropping the worse half again and again."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

from hosvd._cp.als import Steps

FIRST_LAP = 30
LONGEST_LAP = 240
SETTLED = 1e-6  # the gain in a sweep, as a share of the error, at which a start has shown what it can do


@dataclass
class _Runner:
    steps: Steps
    error: float = math.inf
    settled: bool = False

    def run(self, sweeps: int, exact: float) -> None:
        for _, error in itertools.islice(self.steps, 0 if self.settled else sweeps):
            self.settled = self.error - error <= SETTLED * error or error <= exact
            self.error = error
            if self.settled:
                return


def race(entrants: Iterable[Steps], epsilon: float, max_iter: int) -> Steps:
    """The winner, to be continued. One that fits all but exactly, for a type of this `epsilon`, wins at once."""
    exact = epsilon**0.5 / 100
    runners = [_Runner(steps) for steps in entrants]
    lap = FIRST_LAP
    while len(runners) > 1:
        for runner in runners:
            runner.run(min(lap, max_iter), exact)
            if runner.error <= exact:
                return runner.steps
        runners = sorted(runners, key=lambda runner: runner.error)[: (len(runners) + 1) // 2]
        lap = min(2 * lap, LONGEST_LAP)
    return runners[0].steps
