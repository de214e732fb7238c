"""A sweep with shrinkage: mean-field variational Bayes for a CP model of data with gaps.

The rows of each mode are drawn from a Gaussian whose mean and covariance are learnt, as is the variance of the
noise. Each entry of a factor has a posterior mean and a variance. A sweep is then ALS with two additions to a row's
normal equations: the prior's, and the variances of the other modes' rows, which keep a row from trusting them more
than the data does. Both vanish with the noise, so exact data stays exact.
"""

import functools
from collections.abc import Sequence

import numpy as np

from hosvd._linalg.equations import NormalEquations
from hosvd._objectives.alternating import Step, solve_factor, squared_error
from hosvd._objectives.components import Components
from hosvd._objectives.constraints import Constraints
from hosvd._objectives.prior import (
    LEAST_VARIANCE,
    Posterior,
    RowPrior,
    learnt_noise,
    learnt_rows,
    product_variance,
)
from hosvd._operands.base import Operand
from hosvd._runtime.typing import Array

# The objective counts the model's posterior variance at the observed entries. This share of it is counted instead at
# entries that might have been observed: those whose indices are drawn independently, as often as each is seen.
# At 0, which is the textbook bound, a component can fit a few entries and guess wildly at their
# neighbours: the held-out error on metro traffic was 0.22 to 0.25 against 0.20 to 0.22, and fewer planted models were
# found. At 1, ratings by user, film and year, whose indices depend on each other, came out 2% worse.
UNSEEN_SHARE = 0.4
# With this many observations for each unknown the variances add only 3% to the noise, so all of them are charged in
# that second way, which saves a third of a sweep.
SURE_OBSERVATIONS = 30
# A component that explains nothing keeps this weight, relative to the data, so that its rows' prior stays defined.
LEAST_WEIGHT = 1e-30


def first_posterior(operand: Operand, constraints: Constraints, start: Components, noise: float) -> Posterior:
    """That of a model whose factors are taken as known."""
    factors, totals = start.factors, operand.weighted().all_slice_weights
    priors = {m: RowPrior.of_known(factors[m], totals[m], operand.epsilon) for m in constraints.updates}
    return Posterior(noise, priors, [np.zeros(factor.shape) for factor in factors])


def shrunk_sweep(
    operand: Operand,
    constraints: Constraints,
    start: Components,
    posterior: Posterior,
    noise: float,
    *,
    counts_unseen: bool,
) -> Step:
    """`counts_unseen` says that the weights of unobserved entries can be told from those of their slices."""
    expected = (
        _with_unseen
        if counts_unseen
        else lambda data, a, spread, *rows: data.normal_equations(a, *rows, spread)
    )
    factors, weights = list(start.factors), np.maximum(start.weights, LEAST_WEIGHT)
    priors, variances = dict(posterior.priors), list(posterior.variances)
    noise, divergence, cost = max(noise, LEAST_VARIANCE), 0.0, 0.0
    for mode, update in constraints.updates.items():
        totals = operand.weighted().all_slice_weights[mode]
        unit = priors[mode].equations(noise, int(np.count_nonzero(totals)))
        solved = solve_factor(
            operand,
            mode,
            functools.partial(expected, operand, factors, variances, mode),
            update,
            factors[mode],
            weights,
            noise,
            NormalEquations(unit.grams / (weights[:, None] * weights), unit.rhs / weights),
            with_scales=mode == max(constraints.updates),
            with_curvature=True,
            filled_share=operand.filled_share,
        )
        assert solved.curvature is not None
        found = learnt_rows(
            solved.rows, noise / solved.curvature, totals, fills_unseen=not update.couples_rows
        )
        weights, variances[mode], priors[mode] = found.lengths, found.variances, found.prior
        factors[mode] = found.rows.astype(operand.dtype, copy=False)
        divergence += found.divergence
        cost += solved.cost
    # Scaling a component's posterior and its priors together changes no divergence, so its best scale is a
    # least-squares problem. That step drops a useless component at once, where sweeps would take hundreds.
    assert solved.scales is not None
    assert solved.scales.variance is not None
    # A component that is mere rounding stays as it is, or it could grow to cancel part of one that it resembles.
    ones, anchor = np.ones((1, len(weights))), operand.epsilon**2 * operand.squared_norm
    anchored = solved.scales.real + NormalEquations(anchor * np.eye(len(weights))[None], anchor * ones)
    scales = anchored.solve_nonnegative(ones)[0]
    model = Components(weights * scales, factors)
    squares = squared_error(operand, model, solved.scales.value(scales))
    uncertainty = float(np.sum(solved.scales.variance * scales**2))
    learnt = Posterior(learnt_noise(squares, uncertainty, noise, operand.observed), priors, variances)
    return Step(model, squares, uncertainty + cost, divergence, learnt)


def _with_unseen(
    operand: Operand, factors: Sequence[Array], variances: Sequence[Array], mode: int, rows: slice
) -> NormalEquations:
    """The expected normal equations, with UNSEEN_SHARE of their variance term taken at unobserved entries."""
    plentiful = operand.observed >= SURE_OBSERVATIONS * sum(factor.size for factor in factors)
    equations = operand.normal_equations(factors, mode, rows, None if plentiful else variances)
    totals = operand.weighted().all_slice_weights
    unseen = totals[mode][rows, None] * product_variance(factors, variances, totals, but=mode)
    seen = unseen if plentiful or equations.variance is None else equations.variance
    equations.variance = seen + UNSEEN_SHARE * (unseen - seen)
    return equations
