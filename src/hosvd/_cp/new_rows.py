"""The factor rows of new slices, for a CP model whose other modes are held fixed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hosvd._model.shrinkage import Shrinkage
from hosvd._objectives.components import column_lengths, live_components, with_unit_columns
from hosvd._objectives.huber import huber_weights, robust_deviation
from hosvd._objectives.poisson import expected_rows
from hosvd._objectives.updates import Update
from hosvd._operands.base import Operand
from hosvd._operands.low_rank import CPValues
from hosvd._operands.observed.base import WeightedOperand
from hosvd._operands.observed.counts import Counts
from hosvd._runtime.convergence import warn_convergence
from hosvd._runtime.typing import Array

# Losses other than squares iterate until no row moves by more than this fraction of its length.
ROW_TOL = 1e-6
MOST_STEPS = 5000


@dataclass
class NewRows:
    """The problem that `CP.project` solves.

    Inside it, the other factors have columns of length 1, and the unknown rows are multiplied by `scales`, which
    holds the weights, those lengths and the operand's scale. `solve` divides that out again.
    """

    model: CPValues
    mode: int
    new: Operand
    nonnegative: bool
    shrinkage: Shrinkage | None

    def __post_init__(self) -> None:
        (weights, given), mode, new = self.model, self.mode, self.new
        others = [np.ones((1, len(weights))) if m == mode else factor for m, factor in enumerate(given)]
        lengths, self.factors = with_unit_columns(others, new.dtype)
        weights = lengths * weights
        # A component whose weight is mere rounding is left out, or dividing by that weight would give huge rows.
        self.live = live_components(weights, given[0].dtype)
        self.factors[mode] = np.zeros((new.shape[mode], len(weights)), new.dtype)
        self.factors[mode - 1] = self.factors[mode - 1] * self.live
        self.scales = np.where(self.live, weights * new.scale, 1)
        self.prior, self.variances = None, None
        if self.shrinkage and (prior := self.shrinkage._prior(mode)):
            self.prior = prior.transformed(np.diag(self.scales))
            if self.shrinkage.variances[mode].size:
                pairs = zip(self.shrinkage.variances, given, strict=True)
                self.variances = [v / np.maximum(column_lengths(f) ** 2, 1e-30) for v, f in pairs]
                self.variances[mode] = np.zeros(self.factors[mode].shape)

    def solve(self, loss: str) -> Array:
        """The rows on the scale of the model's factor."""
        solvers = {"squares": lambda: self._squares(self.new), "poisson": self._poisson, "huber": self._huber}
        return np.asarray(solvers[loss]() * self.live / self.scales, self.new.dtype)

    def _squares(self, operand: Operand) -> Array:
        update, start = Update(nonnegative=self.nonnegative), self.factors[self.mode]
        update.check(start.shape, operand.dtype, self.mode)
        parts = []
        for rows in operand.row_blocks(self.mode, len(self.scales)):
            equations = operand.normal_equations(self.factors, self.mode, rows, self.variances)
            if self.prior and self.shrinkage:
                equations += self.prior.equations(self.shrinkage._variance(operand.scale))
            parts.append(update.solve(equations, start[rows], self.scales.real, 0))
        return np.concatenate(parts)

    def _with_rows(self, rows: Array) -> list[Array]:
        return [*self.factors[: self.mode], rows.astype(self.new.dtype), *self.factors[self.mode + 1 :]]

    def _huber(self) -> Array:
        new = self.new
        assert isinstance(new, WeightedOperand)

        def step(rows: Array) -> Array:
            model = CPValues(np.ones(len(self.scales)), self._with_rows(rows))
            return self._squares(new.reweighted(model, huber_weights(robust_deviation(new, model))))

        return _fixed_point(step, self._squares(new))

    def _poisson(self) -> Array:
        counts, ones = Counts(self.new), np.ones(len(self.scales))

        def step(rows: Array) -> Array:
            caused, exposure = counts.shares(ones, self._with_rows(rows), self.mode)
            return expected_rows(caused, exposure, self.prior, counts.unit)

        return _fixed_point(step, np.ones(self.factors[self.mode].shape))


def _fixed_point(step: Callable[[Array], Array], rows: Array) -> Array:
    for _ in range(MOST_STEPS):
        before, rows = rows, step(rows)
        if np.all(np.linalg.norm(rows - before, axis=1) <= ROW_TOL * np.linalg.norm(rows, axis=1)):
            return rows
    warn_convergence(
        f"the new rows still moved after {MOST_STEPS} steps, as they do if components are nearly alike"
    )
    return rows
