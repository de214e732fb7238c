"""When an iterative fit stops, and how it warns."""

import math
import sys
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from hosvd._runtime.progress import track
from hosvd._runtime.typing import DType

Callback: TypeAlias = Callable[[int, float], object]
State = TypeVar("State")

# The sweeps without a new best after which a fit gives up. A fit with inexact consensus may get worse for a while
# and then recover; more patience only wastes sweeps on one that does not. A round number.
PATIENCE = 50


class ConvergenceWarning(UserWarning):
    """An iteration stopped before it converged, or is heading for no solution."""


def warn_convergence(message: str) -> None:
    """Warn at the caller's line, however deep inside the package the cause lies."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith("hosvd."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ConvergenceWarning, stacklevel=level)


def negligible_error(dtype: DType) -> float:
    """A relative error of a few hundred roundings is none."""
    return float(float(np.finfo(dtype).eps) ** 0.85)


def statistical_tol(unknowns: int, observed: int) -> float:
    """The default tolerance of a fit that estimates its noise or priors, and so creeps on long after it is good.

    Noise alone leaves an estimate short of the truth by half a nat of log-likelihood for each unknown. The fit stops
    once a sweep gains a five-hundredth of that; or less where data is scarce, as such fits cross plateaus.
    """
    return min(1e-3 * unknowns / max(observed, 1), 5e-5)


class Iterate(NamedTuple, Generic[State]):
    """A fit after one step. `objective` is what the step lowers, on the scale of the relative `error`.

    `learnt` is whatever the objective estimates along the way, such as the noise.
    """

    state: State
    error: float
    objective: float
    learnt: Any = None


class Monitor:
    """Counts the iterations of a fit, keeps its errors, reports them, and says when to stop.

    Iterate over it, and `record` the relative error once in each pass.
    """

    def __init__(
        self, name: str, max_iter: int, tol: float, dtype: DType, callback: Callback | None = None
    ) -> None:
        self.name, self.max_iter, self.tol, self.callback = name, max_iter, tol, callback
        self.floor = negligible_error(dtype)
        self.history: list[float] = []
        self.converged = self.cancelled = False
        self.last = self.best = math.inf  # of the objective
        self.since_best = 0
        self.adaptive = False  # whether the objective itself is being learnt, so that a rise is no fault

    @property
    def stopped(self) -> bool:
        stalled = self.tol > 0 and self.since_best >= PATIENCE
        return self.converged or self.cancelled or stalled or len(self.history) >= self.max_iter

    def __iter__(self) -> Iterator[int]:
        for iteration in track(range(len(self.history), self.max_iter), self.name):
            if self.stopped:
                return
            yield iteration

    def record(self, error: float, objective: float | None = None) -> bool:
        """Returns whether this is the best iterate so far. The objective is by default the error itself."""
        value = error if objective is None else objective
        is_best = value <= self.best or not self.history or self.adaptive
        self.best, self.since_best = (value, 0) if is_best else (self.best, self.since_best + 1)
        # A fit that has stopped gaining has converged only if it stands at its best, but for rounding.
        at_best = value <= self.best * (1 + self.tol) or value * value - self.best * self.best <= self.floor
        gain = self.last - value
        if self.adaptive:  # A change of either sign counts, but not one within the rounding of the error.
            gain = abs(gain) - value * self.floor / (10 * error or 1)
        settled = gain <= self.tol * value and at_best
        self.converged, self.last = self.tol > 0 and (settled or error <= self.floor), value
        self.history.append(error)
        if self.callback is not None:
            answer = self.callback(len(self.history), error)
            self.cancelled = isinstance(answer, bool | np.bool_) and bool(answer)
        return is_best

    def warn_unless_done(self) -> None:
        if self.converged or self.cancelled:
            return
        reached = f"with a relative error of {self.history[-1]:.6g}, before it met tol={self.tol:g}"
        if len(self.history) < self.max_iter:
            warn_convergence(
                f"{self.name} stopped {reached}, because its error rose instead of falling: the arithmetic or the "
                "consensus is too inexact for this problem"
            )
        else:
            warn_convergence(
                f"{self.name} stopped at max_iter={self.max_iter} {reached}: raise max_iter or tol"
            )
