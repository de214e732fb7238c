"""How a fit warns, and what counts as no error."""

import functools
import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import TypeAlias

import numpy as np

from hosvd._runtime.text import printable
from hosvd._runtime.typing import DType

Callback: TypeAlias = Callable[[int, float], object]
Note: TypeAlias = Callable[
    [float], bool
]  # is told the error of a search for a start, and says whether to stop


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


@functools.cache
def negligible_error(dtype: DType) -> float:
    """A relative error of a few hundred roundings is none."""
    return float(float(np.finfo(dtype).eps) ** 0.85)


def asks_to_stop(callback: Callback | None, iteration: int, error: float) -> bool:
    """Call any callback. Only True stops a fit, and not whatever else its last expression happens to give."""
    answer = None if callback is None else callback(iteration, error)
    return isinstance(answer, bool | np.bool_) and bool(answer)
