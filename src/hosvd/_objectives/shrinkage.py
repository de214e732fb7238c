"""The squared error with shrinkage: mean-field variational Bayes for a CP model of data with gaps.

The rows of each mode are drawn from a Gaussian whose mean and covariance are learnt, as is the variance of the
noise. Each entry of a factor has a posterior mean and a variance. A sweep is then ALS with two additions to a row's
normal equations: the prior's, and the variances of the other modes' rows, which keep a row from trusting them more
than the data does. Both vanish with the noise, so exact data stays exact. The objective is exp(F / N), where F is
the negative evidence lower bound and N the number of observations; without a prior, that is the error itself.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hosvd._linalg.equations import NormalEquations
from hosvd._linalg.products import column_sums
from hosvd._objectives.components import Components
from hosvd._objectives.loss import Fit, Origin
from hosvd._objectives.prior import LEAST_VARIANCE, Posterior, RowPrior, noise_and_fitted
from hosvd._objectives.squares import SquaredError
from hosvd._operands.base import ALL_ROWS
from hosvd._operands.observed.base import WeightedOperand
from hosvd._runtime.convergence import Iterate, Note
from hosvd._runtime.typing import Array

# The objective counts the model's posterior variance at the observed entries. This share of it is counted instead at
# entries that might have been observed: those whose indices are drawn independently, as often as each is seen.
# At 0, which is the textbook bound, a component can fit a few entries and guess wildly at their
# neighbours: the held-out error on metro traffic was 0.22 to 0.25 against 0.20 to 0.22, and fewer planted models were
# found. At 1, ratings by user, film and year, whose indices depend on each other, came out 2% worse.
UNSEEN_SHARE = 0.4
# With this many observations for each unknown the variances add only 2% to the noise, so all of them are charged in
# that second way, which saves a third of a sweep.
SURE_OBSERVATIONS = 50
# A component that explains nothing keeps this weight, relative to the data, so that its rows' prior stays defined.
LEAST_WEIGHT = 1e-30


@dataclass
class ShrunkSquaredError(SquaredError):
    operand: WeightedOperand

    @property
    def adapts(self) -> bool:
        return True

    @functools.cached_property
    def _seen(self) -> list[Array | slice]:
        """Each mode's rows that have an observation. The others tell nothing of the prior."""
        return [ALL_ROWS if weights.all() else weights > 0 for weights in self.operand.all_slice_weights]

    def equations(
        self, factors: Sequence[Array], mode: int, rows: slice, variances: Sequence[Array] | None
    ) -> NormalEquations:
        """The expected normal equations, with UNSEEN_SHARE of their variance term taken at unobserved entries."""
        plentiful = self.operand.observed >= SURE_OBSERVATIONS * sum(factor.size for factor in factors)
        equations = self.operand.normal_equations(factors, mode, rows, None if plentiful else variances)
        if variances is None:
            return equations
        known, variance, totals = 1.0, 0.0, self.operand.all_slice_weights
        for other in [other for other in range(len(factors)) if other != mode]:
            shares = totals[other] / totals[other].sum()
            square, spread = shares @ np.abs(factors[other]) ** 2, shares @ variances[other]
            known, variance = known * square, variance * (square + spread) + known * spread
        unseen = totals[mode][rows, None] * variance
        seen = unseen if plentiful or equations.variance is None else equations.variance
        equations.variance = seen + UNSEEN_SHARE * (unseen - seen)
        return equations

    def begin(self, start: Components, origin: Origin, note: Note) -> Fit:
        now = super().begin(start, origin, note)
        factors, epsilon = now.state.factors, self.operand.epsilon
        priors = {mode: RowPrior.of_known(factors[mode][self._seen[mode]], epsilon) for mode in self.updates}
        variances = [np.zeros(factor.shape) for factor in factors]
        return now._replace(learnt=Posterior(self.noise_of(now), 0.0, priors, variances))

    def sweep(self, now: Fit, noise: float | None = None, ridge: float = 0.0) -> Fit:
        operand, factors = self.operand, list(now.state.factors)
        weights = np.maximum(now.state.weights, LEAST_WEIGHT)
        priors, variances = dict(now.learnt.priors), list(now.learnt.variances)
        noise = max(now.learnt.noise if noise is None else noise / (1 - now.learnt.fitted), LEAST_VARIANCE)
        divergence = cost = 0.0
        for mode, update in self.updates.items():
            seen = self._seen[mode]
            unit = priors[mode].equations(noise, len(factors[mode][seen]))
            prior = NormalEquations(unit.grams / np.outer(weights, weights), unit.rhs / weights)
            solved = self.solved(mode, factors, weights, noise, prior, variances)
            assert solved.curvature is not None
            spread = noise / solved.curvature
            weights = np.sqrt(column_sums(np.abs(solved.rows[seen]) ** 2 + spread[seen]))
            rows, variances[mode] = solved.rows / weights, spread / weights**2
            priors[mode] = RowPrior.learnt(rows[seen], variances[mode][seen])
            if not isinstance(seen, slice) and not update.couples_rows:
                rows[~seen] = priors[mode].mean
            factors[mode] = rows.astype(operand.dtype, copy=False)
            divergence += priors[mode].divergence(variances[mode][seen])
            cost += solved.cost
        # Scaling a component's posterior and its priors together changes no divergence, so its best scale is a
        # least-squares problem. That step drops a useless component at once, where sweeps would take hundreds.
        assert solved.scales is not None
        assert solved.scales.variance is not None
        scales = solved.scales.real.solve_nonnegative(np.ones((1, len(weights))))[0]
        fit = Components(weights * scales, factors)
        error = self.checked_error(fit, solved.scales.value(scales))
        doubt = float(np.sum(solved.scales.variance * scales**2))
        squares = error**2 * operand.squared_norm
        objective = variational_objective(operand, squares + doubt + cost, divergence)
        learnt = Posterior(*noise_and_fitted(squares, doubt, noise, operand.observed), priors, variances)
        return Iterate(fit, error, operand.agreed(objective), learnt)


def variational_objective(operand: WeightedOperand, expected_squares: float, divergence: float) -> float:
    """exp(F / N), from the expected squared error and the posterior's divergence from the prior. It cannot overflow."""
    return operand.relative(expected_squares) * math.exp(min(divergence / operand.observed, 500))
