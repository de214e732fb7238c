"""From the last iterate of a fit to the arrays of a model in normal form."""

import math

import numpy as np

from hosvd._model.empty_slices import Occupied
from hosvd._model.shrinkage import Shrinkage
from hosvd._objectives.base import Fit
from hosvd._objectives.components import Components, column_lengths, normal_form, padded_to, with_unit_columns
from hosvd._objectives.constraints import Constraints
from hosvd._objectives.prior import RowPrior
from hosvd._operands.base import Operand


def with_empty_slices(fit: Fit, occupied: Occupied) -> Fit:
    """A row that was never observed is as uncertain as its prior."""
    factors, learnt = occupied.extended(fit.state.factors, fit.learnt)
    if learnt:
        variances = [
            occupied.spread(mode, own, learnt.priors[mode].covariance.diagonal().real)
            for mode, own in enumerate(learnt.variances)
        ]
        learnt = learnt._replace(variances=variances)
    return fit._replace(state=Components(fit.state.weights, factors), learnt=learnt)


def finished(
    operand: Operand, fit: Fit, constraints: Constraints, rank: int
) -> tuple[Components, Shrinkage | None]:
    """The components in normal form, and any priors and variances rescaled and reordered to match them.

    There are `rank` components even if the fit needed fewer, and fixed factors are as they were given.
    """
    weights, factors = fit.state
    if fit.learnt:  # Shrunk columns have length 1 only together with their variances.
        weights, factors = with_unit_columns(factors, operand.dtype, weights)
    weights, factors = padded_to(Components(weights, factors), rank)
    idle = np.abs(weights) <= operand.epsilon * np.abs(weights).max()
    # The columns of a component without weight are arbitrary, but must still meet the constraints.
    if idle.any() and not constraints.are_absent:
        factors, faint = list(factors), np.where(idle, operand.epsilon**0.5, 1).astype(operand.dtype)
        for mode, update in constraints.updates.items():
            _, (feasible,) = with_unit_columns([update.nearest(factors[mode] * faint)], operand.dtype)
            factors[mode] = np.where(idle, feasible, factors[mode])
    order = np.arange(rank) if constraints.fixed else np.argsort(-weights, kind="stable")
    weights, factors = normal_form(
        Components(weights, factors), constraints.signed, sort=not constraints.fixed
    )
    for mode, factor in constraints.fixed.items():
        weights, factors[mode] = weights / column_lengths(factor), factor
    if not fit.learnt:
        return Components(weights, factors), None

    live = np.flatnonzero(~idle[order])
    priors, variances = {}, []
    for mode, (old, new) in enumerate(zip(fit.state.factors, factors, strict=True)):
        # Each of the model's columns that has weight is a multiple of one of the fit's, so new = old @ change.
        change, source = np.zeros((old.shape[1], rank), np.result_type(old, float)), old[:, order[live]]
        change[order[live], live] = np.vecdot(source.T, new[:, live].T) / column_lengths(source) ** 2
        if mode in fit.learnt.priors:
            mean, covariance = fit.learnt.priors[mode].transformed(change)
            priors[mode] = RowPrior(mean, covariance + np.diag(idle[order] / len(new)))
        if fit.learnt.variances:
            own = fit.learnt.variances[mode] @ np.abs(change) ** 2
            variances.append(np.minimum(own, np.finfo(new.dtype).max).astype(new.real.dtype))
    noise = math.sqrt(fit.learnt.noise) / operand.scale
    return Components(weights, factors), Shrinkage._of(
        noise, priors, len(factors), variances, fit.learnt.levels
    )
