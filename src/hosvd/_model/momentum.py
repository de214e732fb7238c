"""Speeding up an iteration that never raises the error, but may crawl."""

import math
from collections.abc import Callable, Iterator
from typing import TypeVar

State = TypeVar("State")


def momentum_after(streak: int) -> float:
    """Nesterov's coefficient after this many steps since the last restart."""
    return streak / (streak + 3)


def with_momentum(
    step: Callable[[State, State, float], tuple[State, float]], state: State, tol: float
) -> Iterator[tuple[State, float]]:
    """Yield ever better states and their errors, by Nesterov's momentum with restarts.

    `step(state, previous, m)` takes one step from state + m (state - previous). One that gains less than
    the share `tol` is taken again from rest, so that only a plain step can make the fit look converged.
    """
    previous, error, streak = state, math.inf, 0
    while True:
        trial, reached = step(state, previous, momentum_after(streak))
        if streak and not error - reached > tol * reached:
            streak = 0
            trial, reached = step(state, previous, 0.0)
        previous, state, error, streak = state, trial, reached, streak + 1
        yield state, error
