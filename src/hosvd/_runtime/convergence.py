"""When an iterative fit stops, and how it warns."""

import math
import sys
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import TypeAlias

import numpy as np

from hosvd._runtime.progress import track
from hosvd._runtime.typing import DType

Callback: TypeAlias = Callable[[int, float], object]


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
        self.converged = False
        self.cancelled = False

    def __iter__(self) -> Iterator[int]:
        for iteration in track(range(len(self.history), self.max_iter), self.name):
            if self.converged or self.cancelled:
                return
            yield iteration

    def record(self, error: float) -> None:
        gain = self.history[-1] - error if self.history else math.inf
        self.converged = self.tol > 0 and (gain <= self.tol * error or error <= self.floor)
        self.history.append(error)
        if self.callback is not None:
            answer = self.callback(len(self.history), error)
            self.cancelled = isinstance(answer, bool | np.bool_) and bool(answer)

    def warn_unless_done(self) -> None:
        if not self.converged and not self.cancelled:
            warn_convergence(
                f"{self.name} stopped at max_iter={self.max_iter} with a relative error of "
                f"{self.history[-1]:.6g}, before it met tol={self.tol:g}: raise max_iter or tol"
            )
