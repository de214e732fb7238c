"""What each block shows by itself: its own CP model, and how far what that leaves is from noise."""

import math
from collections.abc import Sequence

import numpy as np

from hosvd._coupled.terms import CoupledTerm, slice_totals
from hosvd._cp.fit import CPFit
from hosvd._cp.model import CP
from hosvd._cp.solver import CPD
from hosvd._fit.run import Run
from hosvd._fit.stopping import StoppingRule
from hosvd._linalg.bases import random_normal
from hosvd._objectives.base import Fit
from hosvd._objectives.components import Components, with_unit_columns
from hosvd._objectives.loss_options import is_squares
from hosvd._objectives.updates import Update
from hosvd._operands.convert import as_operand
from hosvd._operands.low_rank import CPValues
from hosvd._runtime.progress import progress_scope

ROUGH_SWEEPS, ROUGH_TOL = 10, 1e-4


def own_model(
    term: CoupledTerm, rank: int, updates: Sequence[Update], rng: np.random.Generator
) -> Components:
    """That of the operand, without penalties."""
    solver = CPD(
        rank,
        nonnegative=[mode for mode, number in enumerate(term.block.factors) if updates[number].nonnegative],
        loss=term.loss,
        rng=rng,
        tol=ROUGH_TOL,
        starts=1 if term.operand.has_gaps_or_weights else None,
    )
    with progress_scope(False):
        fit = CPFit(solver, term.operand)
        weights, factors = fit.model(fit.run(), CP)
    return Components(weights.astype(float) * term.operand.scale, list(factors))


def with_one_fewer(term: CoupledTerm, model: Components, rng: np.random.Generator) -> Components:
    """The best model with a component fewer of another model's values, in the slices that the block has observed.

    Those values are complete and have a small core, where CP's search is quick and sure. A spare component may be a
    mixture of the others, so that no one of them could just be left out.
    """
    pairs = zip(model.factors, slice_totals(term.operand), strict=True)
    bases, rows = zip(
        *(np.linalg.qr(factor * (totals > 0)[:, None]) for factor, totals in pairs), strict=True
    )
    with progress_scope(False):
        core = as_operand(CPValues(model.weights, rows).dense())
        fit = CPFit(CPD(len(model.weights) - 1, rng=rng), core)
        weights, factors = fit.model(fit.run(), CP)
    return Components(weights, [basis @ factor for basis, factor in zip(bases, factors, strict=True)])


def chance_gain(term: CoupledTerm) -> float:
    """About the most that one more component explains of independent noise, in variances of that noise."""
    return sum(map(math.sqrt, term.operand.shape)) ** 2


def independent_share(term: CoupledTerm, model: Components, rng: np.random.Generator) -> float:
    """The share of a block's entries that count as independent, to judge by the residuals of its own `model`.

    Where one more component explains so many times its `chance_gain`, the entries count for so many times less.
    Otherwise a large block with much structure would take every component from a small one.
    """
    operand, objective = term.operand, term.objective
    if not is_squares(term.loss):
        return 1.0

    def settled(start: Components) -> Fit:
        rule = StoppingRule(ROUGH_TOL, operand.dtype)
        return Run(objective, objective.start(start), rule).until_converged(ROUGH_SWEEPS)

    fit = settled(model)
    wider = [np.hstack([f, random_normal(rng, (len(f), 1), operand.dtype)]) for f in fit.state.factors]
    after = settled(with_unit_columns(wider, operand.dtype, np.append(fit.state.weights, 0)))
    gain = (fit.error**2 - after.error**2) * operand.squared_norm
    by_chance = fit.residuals.noise * chance_gain(term)
    return by_chance / gain if gain > by_chance and fit.error > operand.epsilon**0.5 else 1.0
