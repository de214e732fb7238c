"""When an iterative fit stops, and how it warns."""

import math
import sys
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from hosvd._runtime.progress import track
from hosvd._runtime.text import printable
from hosvd._runtime.typing import DType

Callback: TypeAlias = Callable[[int, float], object]
Note: TypeAlias = Callable[[float], bool]  # as `Monitor.note`
State = TypeVar("State")

# The sweeps without a new best after which a fit gives up. A fit with inexact consensus may get worse for a while
# and then recover; more patience only wastes sweeps on one that does not. A round number.
PATIENCE = 50
# A fit crawls if its mean gain over CRAWL_WINDOW sweeps, which evens out momentum's restarts, is below a limit that
# reaches `Monitor.crawl` after CRAWL_SWEEPS.
CRAWL_WINDOW = 10
CRAWL_SWEEPS = 150


class ConvergenceWarning(UserWarning):
    """An iteration stopped before it converged, or is heading for no solution."""


def warn_convergence(message: str) -> None:
    warn_caller(message, ConvergenceWarning)


def warn_caller(message: str, category: type[Warning]) -> None:
    """Warn at the caller's line, however deep inside the package the cause lies."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith("hosvd."):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), category, stacklevel=level)


def negligible_error(dtype: DType) -> float:
    """A relative error of a few hundred roundings is none."""
    return float(float(np.finfo(dtype).eps) ** 0.85)


def statistical_tol(unknowns: int, observed: int) -> float:
    """The default tolerance of a fit that estimates its noise or priors, and so creeps on long after it is good.

    Noise alone leaves an estimate short of the truth by half a nat of log-likelihood for each unknown. The fit stops
    once a sweep gains a five-hundredth of that; or less where data is scarce, as such fits cross plateaus.
    """
    return min(1e-3 * unknowns / max(observed, 1), 5e-5)


def crawl_tol(unknowns: int, observed: int) -> float:
    """`Monitor.crawl` for a fit with the default tolerance.

    Fitting noise alone lowers the relative error by the fraction unknowns / (2 observed). At this rate, it would take
    another hundred sweeps to gain as much.
    """
    return min(5e-3 * unknowns / max(observed, 1), 2e-4)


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

    While a start is being sought, `note` the progress. Then iterate over the monitor, and `record` each sweep.
    """

    def __init__(
        self, name: str, max_iter: int, tol: float, dtype: DType, callback: Callback | None = None
    ) -> None:
        self.name, self.max_iter, self.tol, self.callback = name, max_iter, tol, callback
        self.floor = negligible_error(dtype)
        self.nearly_exact = float(np.finfo(dtype).eps) ** 0.5 / 100  # no other start would do better
        self.adaptive = False  # whether the objective itself is being learnt, so that a rise is no fault
        # The gain for each sweep, as a fraction, at which a long fit stops although `tol` is not met.
        self.crawl = 0.0
        self.history: list[float] = []
        self.objectives: list[float] = []  # of the recorded sweeps
        self.converged = self.cancelled = False
        self.best, self.since_best = math.inf, 0
        self._bar: Iterator[int] | None = None

    @property
    def last(self) -> float:
        return self.objectives[-1] if self.objectives else math.inf

    @property
    def stopped(self) -> bool:
        stalled = self.tol > 0 and self.since_best >= PATIENCE
        return self.converged or self.cancelled or stalled or len(self.history) >= self.max_iter

    def show(self) -> None:
        """Open the progress bar, if the enclosing scope asks for one. It closes when the iteration ends."""
        if self._bar is None:
            self._bar = iter(track(range(self.max_iter), self.name))
            next(self._bar)

    def __iter__(self) -> Iterator[int]:
        self.show()
        while not self.stopped:
            yield len(self.history)
        self._bar = None

    def note(self, error: float) -> bool:
        """Count a round of the search for a start, with the least error so far. Returns whether to stop.

        The search counts for at most half of `max_iter`, so that the chosen start gets its sweeps.
        """
        if len(self.history) < self.max_iter // 2 and not self.cancelled:
            self._report(min([error, 1.0, *self.history[-1:]]))
        return self.cancelled

    def record(self, error: float, objective: float | None = None) -> bool:
        """Returns whether this is the best iterate so far. The objective is by default the error itself."""
        value = error if objective is None else objective
        is_best = value <= self.best or not self.objectives or self.adaptive
        self.best, self.since_best = (value, 0) if is_best else (self.best, self.since_best + 1)
        # A fit that has stopped gaining has converged only if it stands at its best, but for rounding.
        at_best = value <= self.best * (1 + self.tol) or value * value - self.best * self.best <= self.floor
        gain = self.last - value
        if self.adaptive:  # A change of either sign counts, but not one within the rounding of the error.
            gain = abs(gain) - value * self.floor / (10 * error or 1)
        self.objectives.append(value)
        settled = at_best and (gain <= self.tol * value or self._is_crawling())
        self.converged = self.tol > 0 and (settled or error <= self.floor)
        self._report(error)
        return is_best

    def _is_crawling(self) -> bool:
        """The gain that a sweep must bring grows with the sweeps spent, so fits that converge fast still meet `tol`."""
        if not self.crawl or len(self.objectives) <= CRAWL_WINDOW:
            return False
        gain = abs(self.objectives[-1 - CRAWL_WINDOW] - self.last) / CRAWL_WINDOW
        return gain <= self.crawl * (len(self.history) / CRAWL_SWEEPS) ** 2 * self.last

    def _report(self, error: float) -> None:
        self.history.append(error)
        if self._bar:
            next(self._bar, None)
        if self.callback is not None:
            answer = self.callback(len(self.history), error)
            self.cancelled = isinstance(answer, bool | np.bool_) and bool(answer)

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
