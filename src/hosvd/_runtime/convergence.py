"""The warnings of iterative fits."""

import sys
import warnings
from types import FrameType


class ConvergenceWarning(UserWarning):
    """An iteration stopped before it converged, or is heading for no solution."""


def warn_convergence(message: str) -> None:
    """Warn at the caller's line, however deep inside the package the cause lies."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith("hosvd."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ConvergenceWarning, stacklevel=level)
