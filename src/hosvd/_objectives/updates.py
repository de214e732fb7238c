"""How one mode's factor is updated from its normal equations. Each constraint is one small class."""

import numpy as np

from hosvd._linalg.equations import NormalEquations
from hosvd._runtime.typing import Array


class Update:
    """Plain least squares, and the base of the constrained updates."""

    signed = True  # whether a column may be negated, or turned by a phase

    def solve(self, equations: NormalEquations, previous: Array, weights: Array) -> Array:
        """The best rows that the constraint allows, as a new array. The present ones are `previous * weights`."""
        return equations.solve()

    def nearest(self, factor: Array) -> Array:
        """The nearest factor that the constraint allows."""
        return factor


class NonNegative(Update):
    signed = False

    def solve(self, equations: NormalEquations, previous: Array, weights: Array) -> Array:
        return equations.solve_nonnegative(previous * weights)

    def nearest(self, factor: Array) -> Array:
        return np.maximum(factor, 0)
