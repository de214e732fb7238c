"""The squared error, which ALS minimises directly."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hosvd._fit.objective import Iterate
from hosvd._objectives.abundance import enough_of
from hosvd._objectives.alternating import Step, alternate
from hosvd._objectives.base import CPObjective, Fit, Residuals
from hosvd._objectives.components import Components
from hosvd._objectives.filling import FilledOperand, suits_filling
from hosvd._objectives.prior import plain_noise, variational_objective
from hosvd._objectives.shrinkage import shrunk_sweep

# A fit that has not come to rest after so many sweeps on filled data may be one that those are slow for.
MOST_FILLED_SWEEPS = 200


@dataclass
class SquaredError(CPObjective):
    @property
    def grows(self) -> bool:
        return self.operand.has_gaps_or_weights

    def measured(self, start: Components) -> Fit:
        return self._iterate(Step(start, self.error_of(start) ** 2 * self.operand.squared_norm))._replace(
            objective=math.inf
        )

    def _first(self, start: Components) -> Fit:
        if not self.adapts:  # Then nothing asks for the noise, which saves a pass.
            return Iterate(start, 1.0, math.inf, residuals=Residuals(0.0))
        if not self.shrinks:
            return self.measured(start)
        # A rough noise serves, which saves a pass over many observations.
        return replace(self, operand=enough_of(self.operand.weighted(), len(start.weights))).measured(start)

    def filling(self, now: Fit) -> Fit:
        suits = self.has_momentum and suits_filling(self.operand.weighted(), self.slice_noise, now.state)
        return now._replace(residuals=now.residuals._replace(filled_sweeps=MOST_FILLED_SWEEPS * suits))

    def sweep(self, now: Fit) -> Fit:
        operand, left = self.operand, now.residuals.filled_sweeps
        # A fit may go on from a checkpoint with the same data in another storage.
        if left and not (self.slice_noise or self).operand.weighted().can_be_filled:
            left = 0
        if left:
            operand = FilledOperand(operand.weighted(), self.slice_noise, now.state)
        if learnt := now.learnt:
            counts_unseen = not left and self.counts_unseen
            step = shrunk_sweep(
                operand, self.constraints, now.state, learnt, learnt.noise, counts_unseen=counts_unseen
            )
        else:
            (step,) = alternate(operand, self.constraints, [now.state], [now.residuals.noise], self.priors)
        return self._iterate(step, max(0, left - 1))

    def sweep_all(self, fits: Sequence[Fit]) -> list[Fit]:
        if not self.operand.shares_passes:
            return super().sweep_all(fits)
        starts, noises = [now.state for now in fits], [now.residuals.noise for now in fits]
        return list(
            map(self._iterate, alternate(self.operand, self.constraints, starts, noises, self.priors))
        )

    def _iterate(self, step: Step, filled_sweeps: int = 0) -> Fit:
        operand = self.operand
        objective = variational_objective(operand, step.squares + step.added, step.divergence)
        if self.adapts:
            objective = operand.collectives.agreed(objective)
        squares, unknowns = min(step.squares, operand.squared_norm), self.unknowns(len(step.model.weights))
        residuals = Residuals(plain_noise(squares, unknowns, operand.observed), filled_sweeps=filled_sweeps)
        return Iterate(step.model, operand.relative(step.squares), objective, step.posterior, residuals)

    def finished(self, best: Fit) -> Fit:
        if best.residuals.filled_sweeps or self.has_few_digits(best.error):
            error, is_objective = self.error_of(best.state), best.objective == best.error
            best = best._replace(error=error, objective=error if is_objective else best.objective)
        return super().finished(best)
