"""The squared error, which ALS minimises directly."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hosvd._fit.objective import Iterate
from hosvd._objectives.alternating import Step, alternate
from hosvd._objectives.base import CPObjective, Fit, Residuals
from hosvd._objectives.components import Components
from hosvd._objectives.prior import plain_noise, variational_objective
from hosvd._objectives.shrinkage import first_posterior, shrunk_sweep


@dataclass
class SquaredError(CPObjective):
    @property
    def grows(self) -> bool:
        return self.operand.has_gaps_or_weights

    def measured(self, start: Components) -> Fit:
        return self._iterate(Step(start, self.error_of(start) ** 2 * self.operand.squared_norm))._replace(
            objective=math.inf
        )

    def begin(self, start: Components) -> Fit:
        if not self.adapts:  # Then nothing asks for the noise, which saves a pass.
            return Iterate(start, 1.0, math.inf, residuals=Residuals(0.0))
        if not self.shrinks:
            return self.measured(start)
        # The first sweep needs only a rough noise, which saves a pass over many observations.
        sample = self._sampled(self.operand.weighted(), self.unknowns(len(start.weights)))
        now = replace(self, operand=sample).measured(start)
        return now._replace(
            learnt=first_posterior(self.operand, self.constraints, start, now.residuals.noise)
        )

    def sweep(self, now: Fit) -> Fit:
        if now.learnt:
            return self._iterate(
                shrunk_sweep(
                    self.operand,
                    self.constraints,
                    now.state,
                    now.learnt,
                    now.learnt.noise,
                    counts_unseen=self.counts_unseen,
                )
            )
        return self.sweep_all([now])[0]

    def sweep_all(self, fits: Sequence[Fit]) -> list[Fit]:
        if fits[0].learnt:
            return super().sweep_all(fits)
        starts, noises = [now.state for now in fits], [now.residuals.noise for now in fits]
        return list(
            map(self._iterate, alternate(self.operand, self.constraints, starts, noises, self.priors))
        )

    def _iterate(self, step: Step) -> Fit:
        operand = self.operand
        objective = variational_objective(operand, step.squares + step.added, step.divergence)
        if self.adapts:
            objective = operand.collectives.agreed(objective)
        squares, unknowns = min(step.squares, operand.squared_norm), self.unknowns(len(step.model.weights))
        residuals = Residuals(plain_noise(squares, unknowns, operand.observed))
        return Iterate(step.model, operand.relative(step.squares), objective, step.posterior, residuals)

    def finished(self, best: Fit) -> Fit:
        if self.has_few_digits(best.error):
            error, is_objective = self.error_of(best.state), best.objective == best.error
            best = best._replace(error=error, objective=error if is_objective else best.objective)
        return super().finished(best)
