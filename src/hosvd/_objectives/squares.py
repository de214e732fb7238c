"""The squared error, which alternating least squares (ALS) minimises."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hosvd._linalg.equations import NormalEquations
from hosvd._objectives.components import Components, normalised
from hosvd._objectives.updates import Update
from hosvd._operands.base import Operand
from hosvd._runtime.convergence import Iterate


@dataclass
class SquaredError:
    """`updates` holds the free modes, in the order in which a sweep visits them."""

    operand: Operand
    updates: Mapping[int, Update]
    nonnegative_weights: bool = False  # which matters only if no mode is free to take up a sign

    def sweep(self, start: Components, noise: float = 0.0) -> Iterate[Components]:
        """Solve for each free mode in turn. `noise` is the ratio of noise to signal power to regularise for."""
        operand, weights, factors = self.operand, start.weights, list(start.factors)
        if not self.updates:
            equations = operand.normal_equations(factors, 0).for_scales(factors[0])
            weights = (equations.solve_nonnegative() if self.nonnegative_weights else equations.solve())[0]
            return self.measured(Components(weights, factors))
        for mode, update in self.updates.items():
            equations = damped = operand.normal_equations(factors, mode)
            if noise:  # the noise's variance over that of an entry of the factor
                ridge = np.eye(len(weights)) * (noise * equations.rhs.size / math.prod(operand.shape))
                damped = equations + NormalEquations(ridge[None], np.zeros(len(weights)))
            solution = update.solve(damped, factors[mode], weights).astype(operand.dtype, copy=False)
            if mode == max(self.updates):
                distance = operand.squared_norm + equations.value(solution)
            weights, factors[mode] = normalised(solution, factors[mode])
        fit = Components(weights, factors)
        if distance <= operand.epsilon**0.5 * (operand.squared_norm + weights @ weights):
            return self.measured(fit)  # half of the digits have cancelled
        return Iterate(fit, error := operand.relative(distance), error)

    def measured(self, fit: Components) -> Iterate[Components]:
        """`fit` with its error summed entry by entry, which keeps the digits that a sweep's error may lose."""
        distance = self.operand.cp_distance(fit.weights.astype(self.operand.dtype), fit.factors)
        return Iterate(fit, error := self.operand.relative(distance), error)
