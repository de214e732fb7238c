"""How one mode's factor is updated from its normal equations. Each constraint or penalty is one small class."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from hosvd._linalg.equations import NormalEquations
from hosvd._runtime.typing import Array, DType, Shape

# Passes over the columns in one update. More bring it nearer to the exact minimum, which the next sweep moves anyway.
COLUMN_PASSES = 3


@dataclass(frozen=True)
class Update:
    """The plain least-squares update of a factor, kept `nonnegative` if asked. Penalties derive from it."""

    nonnegative: bool = field(default=False, kw_only=True, repr=False)
    unseen: tuple[int, ...] = field(default=(), kw_only=True, repr=False)  # the rows without an observation

    couples_rows: ClassVar[bool] = False  # whether it needs the equations of all rows at once
    adapts: ClassVar[bool] = False  # whether its strength follows the noise

    @property
    def signed(self) -> bool:
        """Whether a column may be negated, or turned by a phase."""
        return not self.nonnegative

    def check(self, shape: Shape, dtype: DType, mode: int) -> None:
        """Raise ValueError if the update cannot serve a factor of this shape and type."""
        if dtype.kind == "c" and not self.signed:
            name = "nonnegative" if self.nonnegative else type(self).__name__
            raise ValueError(f"{name} needs real data and factors, and these are complex: leave it out")

    def solve(self, equations: NormalEquations, previous: Array, weights: Array, noise: float) -> Array:
        """Better rows than `previous * weights`, as a new array. `noise` is the variance of the data's noise."""
        return equations.solve_nonnegative(previous * weights) if self.nonnegative else equations.solve()

    def cost(self, rows: Array, equations: NormalEquations, noise: float) -> float:
        """What the penalty adds to the squared error, for `rows` that solve these `equations`."""
        return 0.0

    def nearest(self, factor: Array) -> Array:
        """The nearest factor that the constraint allows."""
        return np.maximum(factor, 0) if self.nonnegative else factor


class ColumnUpdate(Update):
    """An update that improves one column at a time, as in hierarchical ALS."""

    @abstractmethod
    def column(self, target: Array, curvature: Array, present: Array, noise: float) -> Array:
        """The column a that minimises the sum of curvature |a - target|^2, plus the penalty.

        `target` is the least-squares column with the others held fixed, and `present` the column before this step.
        `noise` is the variance of the data's noise.
        """

    def solve(self, equations: NormalEquations, previous: Array, weights: Array, noise: float) -> Array:
        rows = np.array(previous * weights, np.result_type(previous, float), order="C")
        curvatures = np.broadcast_to(equations.curvature(), rows.shape)
        # A row without data has no curvature. A slight one keeps the division defined, and leaves it to the penalty.
        curvatures = np.maximum(curvatures, 1e-9 * curvatures.max(0) + 1e-300)
        for _ in range(COLUMN_PASSES):
            for r, (present, curvature) in enumerate(zip(rows.T, curvatures.T, strict=True)):
                target = present + equations.slope(rows, r) / curvature
                rows[:, r] = self.column(target, curvature, present, noise)
        return rows
