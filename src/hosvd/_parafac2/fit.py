"""The assembly of a fit, from slices and constraints to factors in normal form; and of one that places new slices."""

import functools
from dataclasses import replace

import numpy as np

from hosvd._fit.loop import minimise
from hosvd._fit.monitor import Monitor
from hosvd._fit.objective import Iterate
from hosvd._fit.starts import Entrants
from hosvd._fit.stopping import StoppingRule
from hosvd._objectives.components import with_unit_columns
from hosvd._objectives.constraints import Constraints
from hosvd._objectives.updates import Update
from hosvd._parafac2.objective import Fit, PARAFAC2Objective, PARAFAC2State
from hosvd._parafac2.signs import SignSlack, prevailing, slice_signs, upright
from hosvd._parafac2.slices import Slices
from hosvd._parafac2.starts import SliceStarts, other_signs, start_at
from hosvd._runtime.typing import Array

PROJECTION_SWEEPS = 1000
# Non-negative profiles meet their cross-product only as the multipliers settle, so this share of the usual gain is
# negligible. With all of it, cross-products differed by up to 0.005.
MULTIPLIERS_SHARE = 0.003


def default_rule(objective: PARAFAC2Objective, rank: int) -> StoppingRule:
    rule = objective.slices.default_rule(rank, objective.adapts)
    share = MULTIPLIERS_SHARE if objective.has_multipliers else 1
    return replace(rule, negligible=share * rule.negligible)


def best_fit(
    whole: PARAFAC2Objective, rank: int, starts: int | None, rng: np.random.Generator, monitor: Monitor
) -> Fit:
    """Sweeps work on reduced slices where the constraints allow it, and one last sweep on the slices themselves."""
    slices, constraints = whole.slices, whole.constraints
    shorter = None if whole.has_multipliers else slices.with_fewer_rows(rank)
    is_free = constraints.updates[2] == Update()
    narrower = slices.with_fewer_columns(rank) if is_free and not shorter else None
    objective = replace(whole, slices=shorter or narrower or slices)
    best = minimise(objective, SliceStarts(objective, rank, rng, monitor).entrants(starts), monitor)
    parts = best.state
    if narrower:
        rows = whole.rows(parts)
        lengths, (loadings,) = with_unit_columns(
            [slices.operand.normal_equations([rows] * 2, 1).solve()], rows.dtype
        )
        parts = parts._replace(weights=lengths, loadings=loadings)
    elif shorter:
        parts = whole.sweep(best).state
    parts = _in_normal_form(parts, slices, constraints)
    error = slices.operand.relative(
        slices.operand.cp_distance(parts.weights, [whole.rows(parts), parts.loadings])
    )
    monitor.conclude(error)
    return Iterate(parts, error, error if len(constraints.unpenalised) == 3 else max(best.objective, error))


def _in_normal_form(parts: PARAFAC2State, slices: Slices, constraints: Constraints) -> PARAFAC2State:
    """Of the modes that may change sign, all but the profiles, or else the loadings, are made mostly positive."""
    order = np.argsort(-parts.weights, kind="stable")
    weights, amounts, mixing, loadings, profiles = (part.take(order, -1) for part in parts[:5])
    factors = [amounts, profiles, loadings]
    signed = [mode for mode in (0, 2, 1) if mode in constraints.signed]
    if 1 in constraints.nonnegative:
        np.maximum(profiles, 0, out=profiles)
    elif 0 in signed and 0 in constraints.unpenalised:
        signs = prevailing(amounts)
        each = slice_signs(amounts * signs * weights)
        amounts *= each * signs
        profiles *= slices.by_row(each) * signs
        signed.remove(0)
    for mode in signed[:-1]:
        signs = upright(factors[mode])
        factors[mode] *= signs
        factors[signed[-1]] *= signs
    return PARAFAC2State(weights, amounts, mixing, loadings, profiles)


def new_amounts(slices: Slices, mixing: Array, loadings: Array, nonnegative: frozenset[int]) -> Array:
    """The best amounts, with the weights in them, for these loadings and for profiles with H's cross-product."""
    objective = PARAFAC2Objective(
        slices, Constraints({0: Update(nonnegative=0 in nonnegative)}, {}, nonnegative)
    )
    start = functools.partial(start_at, objective, None, mixing, loadings)
    monitor = Monitor(
        "project", PROJECTION_SWEEPS, replace(default_rule(objective, len(mixing)), negligible=0)
    )
    restarts = functools.partial(other_signs, objective, SignSlack(slices.observed))
    parts = minimise(objective, Entrants([start], restarts=restarts), monitor).state
    monitor.warn_unless_done()
    amounts = parts.amounts * parts.weights
    return slices.operand.unscale(amounts if objective.has_multipliers else amounts * slice_signs(amounts))
