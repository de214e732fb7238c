"""When a fit has converged."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from hosvd._runtime.convergence import negligible_error
from hosvd._runtime.typing import DType

TIGHT_TOL = 1e-8  # the default tolerance, which leaves the factors with about four digits
# Fitting noise alone lowers the relative error by the fraction unknowns / (2 observed). A gain is negligible if it
# would take so many sweeps to add up to that. Where data is scarce, fits cross plateaus, and the fraction is capped.
HORIZON = 100
MOST_UNKNOWNS = 0.04  # for each observation
# A fit's mean gain over up to so many sweeps is what counts, which evens out the restarts of momentum.
WINDOW = 10
# The gain that is tolerated grows with the square of the sweeps spent, and is the negligible one after so many. So a
# fit that converges fast still meets `tol`.
LONG_FIT = 150
# An objective that adapts has no fixed minimum to find the digits of, and tolerates this share of the negligible gain.
ADAPTIVE_SHARE = 0.1


@dataclass(frozen=True)
class StoppingRule:
    """A fit has converged once a sweep gains at most the fraction `tol`, or its gains are `negligible` and falling.

    A `tol` of 0 is never met. With an `adaptive` objective, a change of either sign counts.
    """

    tol: float
    dtype: DType
    adaptive: bool = False
    negligible: float = 0.0

    @classmethod
    def default(
        cls, dtype: DType, adaptive: bool, unknowns: int, observed: int, tol: float = TIGHT_TOL
    ) -> Self:
        """The rule for a user who gave no `tol`: converge tightly, unless that gains nothing beside the noise."""
        return cls(tol, dtype, adaptive, min(unknowns / max(observed, 1), MOST_UNKNOWNS) / (2 * HORIZON))

    @property
    def floor(self) -> float:
        """The relative error that is only rounding."""
        return negligible_error(self.dtype)

    @property
    def nearly_exact(self) -> float:
        """The relative error at which no other start would do better."""
        return math.sqrt(np.finfo(self.dtype).eps) / 100

    @property
    def resolution(self) -> float:
        """The fraction by which the objectives of two fits at rest in one minimum may differ, to an order or so."""
        return max(self.tol, 2 * ADAPTIVE_SHARE * self.negligible * self.adaptive)

    def is_met(self, objectives: Sequence[float], error: float, spent: int = 0) -> bool:
        """Judge a fit by its objective after each sweep, its present error, and the iterations `spent` in all."""
        if not self.tol:
            return False
        if error <= self.floor or len(objectives) < 2:
            return error <= self.floor or self.tol == math.inf
        value, gain = objectives[-1], objectives[-2] - objectives[-1]
        if self.adaptive:
            gain = abs(gain) - value * self.floor / (10 * error)  # less the rounding of the error
        return gain <= self.tol * value or self._is_fading(objectives, spent)

    def _is_fading(self, objectives: Sequence[float], spent: int) -> bool:
        """A crawl along a valley gains as little as a fit near its minimum does, but momentum makes its gains grow."""
        window = min(WINDOW, (len(objectives) - 1) // 2)
        if not self.negligible or window < (1 if self.adaptive else WINDOW // 2):
            return False
        first, middle, last = objectives[-1 - 2 * window :: window]
        share = max(ADAPTIVE_SHARE * self.adaptive, (spent / LONG_FIT) ** 2)
        return abs(middle - last) <= min(abs(first - middle), window * share * self.negligible * last)
