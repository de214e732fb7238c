"""From the last iterate of a coupled fit to a CP model of each block, in normal form."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag

from hosvd._core.columns import split_phases
from hosvd._coupled.objective import CoupledObjective, Coupling, Fit
from hosvd._coupled.terms import CoupledTerm
from hosvd._cp.model import CP
from hosvd._model.shrinkage import Shrinkage
from hosvd._objectives.components import with_unit_columns
from hosvd._objectives.prior import RowPrior
from hosvd._runtime.typing import Array


def at_rank(fit: Fit, rank: int) -> Fit:
    """With constant components of no weight added, if the fit has dropped some."""
    (weights, factors), learnt = fit.state, fit.learnt
    if not (missing := rank - weights.shape[1]):
        return fit
    columns = [(0, 0), (0, missing)]
    factors = [np.pad(factor, columns, constant_values=len(factor) ** -0.5) for factor in factors]
    priors = {
        number: RowPrior(
            np.pad(mean, (0, missing)), block_diag(covariance, np.eye(missing) / len(factors[number]))
        )
        for number, (mean, covariance) in learnt.priors.items()
    }
    learnt = learnt._replace(priors=priors, variances=[np.pad(each, columns) for each in learnt.variances])
    return fit._replace(state=Coupling(np.pad(weights, columns), factors), learnt=learnt)


def block_models(objective: CoupledObjective, fit: Fit, *, converged: bool) -> list[CP]:
    terms, updates, dtype = objective.terms, objective.updates, objective.dtype
    # The fit's columns are the model's times these multiples.
    factors, multiples = [], []
    for factor, update in zip(fit.state.factors, updates, strict=True):
        lengths, (unit,) = with_unit_columns([factor], dtype)
        unit, phases = split_phases(unit) if update.signed else (unit, 1)
        factors.append(unit)
        multiples.append(lengths * phases)
    weights = [
        own * np.prod([multiples[n] for n in term.block.factors], 0)
        for own, term in zip(fit.state.weights, terms, strict=True)
    ]
    for k, term in enumerate(terms):
        if private := [n for n in term.block.factors if updates[n].signed and len(objective.uses[n]) == 1]:
            number = max(private, key=objective.sizes.__getitem__)  # The longest takes the weights' signs.
            phases = np.where(weights[k] == 0, 1, np.sign(weights[k]))
            weights[k], multiples[number] = np.abs(weights[k]), multiples[number] / phases
            factors[number] = (factors[number] * phases).astype(dtype)
    sizes = np.abs(weights) ** 2
    order = np.argsort(-(sizes / np.maximum(sizes.sum(1, keepdims=True), 1e-300)).sum(0), kind="stable")
    factors, models = [factor.take(order, 1) for factor in factors], []
    for term, own, misfit, noise in zip(
        terms, weights, fit.residuals, objective.noises(fit.residuals), strict=True
    ):
        numbers = term.block.factors
        models.append(
            CP(
                term.operand.unscale(own[order]).astype(
                    dtype if np.iscomplexobj(own) else np.finfo(dtype).dtype
                ),
                tuple(factors[number] for number in numbers),
                nonnegative=tuple(mode for mode, number in enumerate(numbers) if updates[number].nonnegative),
                loss=term.loss,
                relative_error=misfit.error,
                shrinkage=fit.learnt and _shrinkage(term, fit, noise, multiples, order),
                converged=converged,
            )
        )
    return models


def _shrinkage(
    term: CoupledTerm, fit: Fit, noise: float, multiples: Sequence[Array], order: Array
) -> Shrinkage:
    priors, variances = {}, []
    for mode, number in enumerate(term.block.factors):
        inverse = 1 / np.where(multiples[number] == 0, 1, multiples[number])
        priors[mode] = fit.learnt.priors[number].transformed(np.diag(inverse)[:, order])
        variances.append((fit.learnt.variances[number] * np.abs(inverse) ** 2)[:, order])
    if term.loss.additive:
        deviation = math.sqrt(noise) / term.operand.scale
    else:
        deviation = math.nan if term.known_noise else math.sqrt(noise / term.squares_per_loss)
    return Shrinkage._of(deviation, priors, len(variances), variances)
