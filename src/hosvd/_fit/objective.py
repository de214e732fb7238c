"""What the loop asks of a model and its data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

State = TypeVar("State")


class Iterate(NamedTuple, Generic[State]):
    """A fit after one sweep. `objective` is what sweeps lower, and is infinite for a start. `error` is relative.

    `learnt` is what shrinkage has estimated along the way, if it is in use. An objective may keep what else it knows
    of the misfit, such as the noise, in `residuals`.
    """

    state: State
    error: float
    objective: float
    learnt: Any = None
    residuals: Any = None


class Objective(ABC, Generic[State]):
    """A quantity to be minimised, and the sweep that lowers it. The state is whatever describes the model.

    For checkpoints, an iterate must be made of arrays, numbers, lists, dicts and named tuples.
    """

    @property
    def adapts(self) -> bool:
        """Whether the objective has parameters that are learnt as the fit goes on, so that a sweep may raise it."""
        return False

    @property
    def has_momentum(self) -> bool:
        """Whether sweeps may begin from an `extrapolated` state."""
        return False

    @abstractmethod
    def sweep(self, now: Iterate[State]) -> Iterate[State]:
        """Update each part of the model once. It must not change `now`."""

    def sweep_all(self, fits: Sequence[Iterate[State]]) -> list[Iterate[State]]:
        """A sweep from each of several starts, which may share their passes over the data."""
        return [self.sweep(now) for now in fits]

    def extrapolated(self, now: State, before: State, momentum: float) -> State:
        """now + momentum (now - before), made to meet any constraints."""
        raise NotImplementedError

    def reported_error(self, now: Iterate[State]) -> float:
        """The error for the history and the callback, where the sweeps work on a stand-in for the data."""
        return now.error

    def whole(self, state: State) -> State:
        """The state with any parts that other processes hold."""
        return state

    def finished(self, best: Iterate[State]) -> Iterate[State]:
        """The last iterate as the solver wants it, with an exact error."""
        return best
