"""How one mode's factor is updated from its normal equations, where it has no penalty."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from hosvd._linalg.deferred import computed, deferred
from hosvd._linalg.equations import NormalEquations
from hosvd._runtime.typing import Array, DType, Shape

# A multiplicative update cannot move an entry off zero, and takes hundreds of sweeps to bring back a tiny one. So no
# entry of a positive model falls below this, in columns of length 1. Higher leaves rates where there should be none.
LEAST_ENTRY = 1e-10
STEEPEST_FALL = 0.1  # the fraction of itself to which an entry of a positive model may fall in one update


@dataclass(frozen=True)
class Update:
    """The plain least-squares update of a factor, kept `nonnegative` if asked. Penalties derive from it."""

    nonnegative: bool = field(default=False, kw_only=True, repr=False)

    couples_rows: ClassVar[bool] = False
    adapts: ClassVar[bool] = False

    @property
    def signed(self) -> bool:
        """Whether a column may be negated, or turned by a phase. If not, complex data is refused."""
        return not self.nonnegative

    def check(self, shape: Shape, dtype: DType, mode: int) -> None:
        """Raise ValueError if this cannot serve a factor of this shape and type."""
        if dtype.kind == "c" and not self.signed:
            name = "nonnegative" if self.nonnegative else type(self).__name__
            raise ValueError(f"{name} needs real data and factors, and these are complex: leave it out")

    def solve(self, equations: NormalEquations, previous: Array, weights: Array, noise: float) -> Array:
        """Better rows than `previous * weights`, as a new array. `noise` is the variance of the data's noise."""
        return equations.solve_nonnegative(previous * weights) if self.nonnegative else equations.solve()

    def cost(self, rows: Array, equations: NormalEquations, noise: float) -> float:
        """What a soft penalty adds to the squared error, for `rows` that solve these `equations`."""
        return 0.0

    def nearest(self, factor: Array) -> Array:
        """The nearest factor that a hard constraint allows. It is applied to starts, and after momentum."""
        return np.maximum(factor, 0) if self.nonnegative else factor

    def _ahead(self, now: Array, before: Array, momentum: float) -> Array:
        return self.nearest(computed(now + momentum * (deferred(now) - before)))


@dataclass(frozen=True)
class Positive(Update):
    """For a loss that is infinite where the model is zero: entries approach zero only geometrically."""

    nonnegative: bool = field(default=True, kw_only=True, repr=False)

    def solve(self, equations: NormalEquations, previous: Array, weights: Array, noise: float) -> Array:
        return np.maximum(
            super().solve(equations, previous, weights, noise), STEEPEST_FALL * previous * weights
        )

    def nearest(self, factor: Array) -> Array:
        return np.maximum(factor, LEAST_ENTRY)

    def _ahead(self, now: Array, before: Array, momentum: float) -> Array:
        return self.nearest(positive_step(now, before, momentum))


def positive_step(now: Array, before: Array, momentum: float) -> Array:
    """now + momentum (now - before), with a fall taken in proportion, so that the result stays positive."""
    step = now - before
    step *= now / np.maximum(np.maximum(now, before), np.finfo(step.dtype).tiny) if momentum > 0 else 1
    ahead: Array = now + momentum * step
    return ahead
