"""What each block shows by itself: its own CP model, and how far what that leaves is from noise."""

import math
from collections.abc import Sequence

import numpy as np

from hosvd._coupled.terms import CoupledTerm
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


def independent_share(term: CoupledTerm, model: Components, rng: np.random.Generator) -> float:
    """The share of a block's entries that count as independent, to judge by the residuals of its own `model`.

    In independent noise, one more component explains at most about the variance times the squared sum of the roots of
    the sizes. Where it explains so many times more, the entries count for so many times less. Otherwise a large block
    with much structure would take every component from a small one.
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
    by_chance = fit.residuals.noise * sum(map(math.sqrt, operand.shape)) ** 2
    return by_chance / gain if gain > by_chance and fit.error > operand.epsilon**0.5 else 1.0
