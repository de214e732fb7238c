"""The squared error, which alternating least squares (ALS) minimises."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hosvd._linalg.equations import NormalEquations
from hosvd._objectives.components import Components, normalised
from hosvd._objectives.loss import Fit, Loss, Origin
from hosvd._objectives.prior import plain_noise
from hosvd._objectives.warm_up import ample_observations, warmed_up
from hosvd._operands.base import ALL_ROWS, CompleteOperand
from hosvd._operands.observed.base import WeightedOperand
from hosvd._runtime.convergence import Iterate, Note
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array


class Solved(NamedTuple):
    """A mode's new factor with the weights in it, its penalty, and for shrinkage the diagonals of its Gram matrices.

    For the last mode of a sweep, `scales` are the normal equations for multiplying each column by a number. Their
    value gives the error without another pass over the data.
    """

    rows: Array
    curvature: Array | None
    cost: float
    scales: NormalEquations | None


@dataclass
class SquaredError(Loss):
    """With `warms_up`, a fit of data with gaps begins with regularised sweeps."""

    warms_up: bool = False
    nonnegative_weights: bool = False  # which matters only if no mode is free to take up a sign

    def begin(self, start: Components, origin: Origin, note: Note) -> Fit:
        if not (self.warms_up and self.updates and isinstance(self.operand, WeightedOperand)):
            return Iterate(start, min(self.error_of(start), 1) if self.adapts else 1, math.inf)
        if origin == "fit" and (error := self.error_of(start)) < 1:
            return Iterate(start, error, math.inf)
        ample = ample_observations(self.operand.shape, len(start.weights))
        sample = SquaredError(self.operand.sample(ample), self.updates)  # enough to find the components
        return warmed_up(
            lambda now, ridge: sample.sweep(now, ridge=ridge),
            Iterate(start, sample.error_of(start), math.inf),
            note if sample.operand is self.operand else lambda _: note(1.0),  # a sample's error is too low
            scarce=self.operand.observed < ample,
            gentle=origin == "near",
        )

    def noise_of(self, now: Fit) -> float:
        """The variance of the noise in an entry of weight 1, from the squared error and the degrees of freedom left."""
        operand = self.operand
        unknowns = len(now.state.weights) * sum(operand.shape[mode] for mode in self.updates)
        return plain_noise(min(now.error, 1) ** 2 * operand.squared_norm, unknowns, operand.observed)

    def sweep(self, now: Fit, noise: float | None = None, ridge: float = 0.0) -> Fit:
        """`noise` overrides `noise_of`. `ridge` is a ratio of noise to signal power for which to regularise."""
        return self._sweep([now], noise, ridge)[0]

    def sweep_all(self, fits: Sequence[Fit]) -> list[Fit]:
        return self._sweep(fits) if isinstance(self.operand, CompleteOperand) else super().sweep_all(fits)

    def _sweep(self, fits: Sequence[Fit], noise: float | None = None, ridge: float = 0.0) -> list[Fit]:
        if not self.updates:
            return [self._weighed(now.state.factors) for now in fits]
        operand, costs, results = self.operand, [0.0] * len(fits), []
        weights, models = [now.state.weights for now in fits], [list(now.state.factors) for now in fits]
        noises = [self.noise_of(now) if noise is None else noise for now in fits]
        for mode in self.updates:
            normalise = functools.partial(operand.normalise, mode=mode)
            shared: Sequence[NormalEquations | None] = [None]
            if len(fits) > 1 and isinstance(operand, CompleteOperand):
                shared = operand.normal_equations_of_all(models, mode)
            for k, factors in enumerate(models):
                prior = None
                if ridge:  # the noise's variance over that of an entry of the factor
                    gram = np.eye(len(weights[k])) * (ridge * factors[mode].size / math.prod(operand.shape))
                    prior = NormalEquations(gram[None], np.zeros(1, operand.dtype))
                solved = self.solved(mode, factors, weights[k], noises[k], prior, known=shared[k])
                rows = solved.rows.astype(operand.dtype, copy=False)
                weights[k], factors[mode] = normalised(rows, factors[mode], normalise)
                costs[k] += solved.cost
                if solved.scales:  # the sweep is complete
                    fit = Components(weights[k], factors)
                    error = self.checked_error(fit, solved.scales.value(np.ones(solved.scales.rhs.size)))
                    results.append(Iterate(fit, error, math.hypot(error, operand.relative(costs[k]))))
        return results

    def checked_error(self, fit: Components, value: float) -> float:
        """The relative error. The squared error is the data's squared norm plus the equations' `value`.

        Where that sum would lose half of its digits, the error is measured entry by entry instead.
        """
        squared_norm = self.operand.squared_norm
        value, squared_weights = self.operand.agreed((value, float(fit.weights @ fit.weights)))
        if squared_norm + value <= self.operand.epsilon**0.5 * (squared_norm + squared_weights):
            return self.error_of(fit)
        return self.operand.relative(squared_norm + value)

    def solved(
        self,
        mode: int,
        factors: Sequence[Array],
        weights: Array,
        noise: float,
        prior: NormalEquations | None,
        variances: Sequence[Array] | None = None,
        known: NormalEquations | None = None,
    ) -> Solved:
        """Update one mode from the data's equations plus the `prior`'s, a block of rows at a time unless `known`."""
        operand, update, is_last = self.operand, self.updates[mode], mode == max(self.updates)
        row_blocks = operand.row_blocks(mode, len(weights))
        if update.couples_rows and len(row_blocks) > 1:
            shape, remedy = (len(factors[mode]), len(weights), len(weights)), "choose a smaller rank"
            check_fits(f"the normal equations of penalised mode {mode}", shape, float, remedy, copies=4)
            row_blocks = [ALL_ROWS]
        solutions, curvatures, cost, scales = [], [], 0.0, None
        for rows in row_blocks:
            data = known or self.equations(factors, mode, rows, variances)
            if not len(data.rhs):  # other processes solve all of the rows that are left
                continue
            equations = data if prior is None else data + prior
            solution = update.solve(equations, factors[mode][rows], weights, noise)
            solutions.append(solution)
            cost += update.cost(solution, equations, noise)
            if variances is not None:
                curvatures.append(equations.curvature())
            if is_last:
                block = data.for_scales(solution, noise / curvatures[-1] if curvatures else None)
                scales = block if scales is None else scales + block
        scales = operand.summed(scales) if is_last else None
        curvature = None if variances is None else operand.joined(curvatures, mode, len(weights))
        return Solved(operand.joined(solutions, mode, len(weights)), curvature, cost, scales)

    def equations(
        self, factors: Sequence[Array], mode: int, rows: slice, variances: Sequence[Array] | None
    ) -> NormalEquations:
        return self.operand.normal_equations(factors, mode, rows, variances)

    def _weighed(self, factors: list[Array]) -> Fit:
        """With every mode fixed, only the weights are left to find."""
        first, *others = (
            self.operand.normal_equations(factors, 0, rows).for_scales(factors[0][rows])
            for rows in self.operand.row_blocks(0, factors[0].shape[1])
        )
        equations = sum(others, first)
        weights = equations.solve_nonnegative() if self.nonnegative_weights else equations.solve()
        fit = Components(weights[0], factors)
        return Iterate(fit, error := self.error_of(fit), error)
