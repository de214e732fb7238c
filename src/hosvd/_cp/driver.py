"""The one driver of CP fits: from starts and an objective to the best components."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hosvd._model.iteration import converge, successive_halving, with_momentum
from hosvd._objectives.components import Components
from hosvd._objectives.squares import SquaredError
from hosvd._runtime.convergence import Iterate, Monitor

Steps = Iterator[Iterate[Components]]

# The ridge in each sweep of a warm-up, over the squared error.
GENTLE_RIDGES = (4.0,) * 15
ANNEALED_RIDGES = tuple(np.geomspace(256, 3, 60).tolist())
SCARCE = 6  # observed values for each unknown, below which most starts end in a poor minimum
# A sweep's squared error is a difference of squared norms. Below this many roundings it has fewer than 8 digits.
ROUGH_ERROR = 1e8


@dataclass
class Driver:
    """With `accelerated`, sweeps use momentum; without, they are those of the textbook."""

    objective: SquaredError
    accelerated: bool
    tol: float
    max_iter: int

    def fit(self, starts: Sequence[Components], monitor: Monitor, *, resumed: bool = False) -> Components:
        """Continue the best start until `monitor` stops. With `resumed`, the first start is an earlier fit."""
        best = converge(self.best_start(starts, resumed=resumed), monitor)
        if self.has_few_digits(best.error):
            best = self.objective.measured(best.state)
        monitor.history[-1] = best.error
        return best.state

    def has_few_digits(self, error: float) -> bool:
        """Whether a sweep's error is too rough to report."""
        return error**2 < ROUGH_ERROR * self.objective.operand.epsilon

    def best_start(self, starts: Sequence[Components], *, resumed: bool = False) -> Steps:
        runs = [self._steps(start, place, resumed) for place, start in enumerate(starts)]
        return successive_halving(runs, self.objective.operand.epsilon, self.max_iter)

    def _steps(self, start: Components, place: int, resumed: bool) -> Steps:
        while not self.accelerated:
            yield (now := self.objective.sweep(start))
            start = now.state
        now, operand = Iterate(start, math.inf, math.inf), self.objective.operand
        if operand.observed < math.prod(operand.shape):
            now = self.objective.measured(start)
            scarce = operand.observed < SCARCE * len(start.weights) * sum(operand.shape)
            ridges = ANNEALED_RIDGES if place and scarce else GENTLE_RIDGES
            for ridge in () if resumed and not place and now.error < 1 else ridges:
                now = self.objective.sweep(now.state, ridge * min(1, now.error) ** 2)
        yield from with_momentum(self._sweep_ahead, now, self.tol)

    def _sweep_ahead(
        self, now: Iterate[Components], before: Iterate[Components], momentum: float
    ) -> Iterate[Components]:
        weights, factors = now.state.weights, list(now.state.factors)
        if momentum and self.objective.updates:
            weights = np.maximum(weights + momentum * (weights - before.state.weights), 0)
            for mode, update in self.objective.updates.items():
                factors[mode] = update.nearest(
                    factors[mode] + momentum * (factors[mode] - before.state.factors[mode])
                )
        return self.objective.sweep(Components(weights, factors))
