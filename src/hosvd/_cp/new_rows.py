"""The factor rows of new slices, for a CP model whose other modes are held fixed."""

from dataclasses import dataclass, replace

import numpy as np

from hosvd._model.shrinkage import Shrinkage
from hosvd._objectives.choice import objective_for
from hosvd._objectives.components import Components, column_lengths, live_components, with_unit_columns
from hosvd._objectives.constraints import Constraints
from hosvd._objectives.loss_options import check_suits, is_squares
from hosvd._objectives.updates import Positive, Update
from hosvd._operands.base import Operand
from hosvd._operands.low_rank import CPValues
from hosvd._runtime.convergence import warn_convergence
from hosvd._runtime.typing import Array
from hosvd.losses import Loss

# Losses other than squares iterate until no row moves by more than this fraction of its length.
ROW_TOL = 1e-6
MOST_STEPS = 5000
# The noise of an additive loss is a rounded median, which may flip between two values for ever. So after these steps,
# a move of this fraction of the noise is none.
SETTLING_STEPS, JITTER = 100, 0.1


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

    def solve(self, loss: Loss) -> Array:
        """The rows on the scale of the model's factor."""
        check_suits(loss, self.new, "new")
        update = Positive() if loss.nonnegative else Update(nonnegative=self.nonnegative)
        update.check(self.factors[self.mode].shape, self.new.dtype, self.mode)
        if self.new.observed:
            rows = self._least_squares(update) if is_squares(loss) else self._iterated(loss, update)
        else:
            rows = self.factors[self.mode] + (self.prior.mean if self.prior else 0)
        return np.asarray(rows * self.live / self.scales, self.new.dtype)

    def _least_squares(self, update: Update) -> Array:
        parts, start = [], self.factors[self.mode]
        for rows in self.new.row_blocks(self.mode, len(self.scales)):
            equations = self.new.normal_equations(self.factors, self.mode, rows, self.variances)
            if self.prior and self.shrinkage:
                equations += self.prior.equations(self.shrinkage._variance(self.new.scale))
            parts.append(update.solve(equations, start[rows], self.scales.real, 0))
        return np.concatenate(parts)

    def _iterated(self, loss: Loss, update: Update) -> Array:
        """Sweeps of the loss's own objective, from least squares or else from the model's mean row."""
        mode, factors = self.mode, list(self.factors)
        objective = objective_for(self.new, loss, Constraints({mode: update}, {}, frozenset()))
        if self.prior and self.shrinkage:
            root = objective.known_root_dispersion or self.shrinkage.noise
            objective = replace(objective, priors={mode: self.prior}, root_dispersion=root)
        typical = (self.model.factors[mode] * self.scales).mean(0)
        rows = self._least_squares(update) if loss.additive else np.tile(typical, (len(factors[mode]), 1))
        weights, (factors[mode],) = with_unit_columns([rows], self.new.dtype)
        now = objective.measured(Components(weights, factors))
        tol = max(ROW_TOL, 100 * self.new.epsilon)
        for step in range(MOST_STEPS):
            before, now = rows, objective.sweep(now)
            rows = now.state.factors[mode] * now.state.weights
            moves, lengths = np.linalg.norm([rows - before, rows], axis=2)
            jitter = JITTER * now.residuals.unit if loss.additive and step > SETTLING_STEPS else 0
            if np.all(moves <= tol * lengths + tol**2 * weights.max() + jitter):
                return rows
        warn_convergence(
            f"the new rows still moved after {MOST_STEPS} steps, as they do if components are nearly alike"
        )
        return rows
