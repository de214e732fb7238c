"""A sweep of alternating least squares (ALS), which serves every loss that can be linearised."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from hosvd._linalg.equations import NormalEquations
from hosvd._objectives.components import Components, normalised
from hosvd._objectives.constraints import Constraints
from hosvd._objectives.prior import Posterior, RowPrior
from hosvd._objectives.updates import Update
from hosvd._operands.base import ALL_ROWS, CompleteOperand, Operand
from hosvd._operands.collectives import Collectives
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array


class Step(NamedTuple):
    """The result of a sweep: the model, its squared error, and what penalties and uncertainty have `added` to that.

    With shrinkage there is a `posterior`, and its `divergence` from the prior in nats.
    """

    model: Components
    squares: float
    added: float = 0.0
    divergence: float = 0.0
    posterior: Posterior | None = None


class Solved(NamedTuple):
    """A mode's new factor with the weights in it, its penalty, and for shrinkage the diagonals of its Gram matrices.

    `scales` are the normal equations for multiplying each column by a number. Their value gives the error without
    another pass over the data.
    """

    rows: Array
    cost: float
    curvature: Array | None
    scales: NormalEquations | None


class RowOwner(Protocol):
    """Says which rows of a factor are solved here, and in what runs. Usually that is an operand."""

    collectives: Collectives

    def row_blocks(self, mode: int, rank: int) -> list[slice]: ...


def solve_factor(
    operand: RowOwner,
    mode: int,
    equations_of: Callable[[slice], NormalEquations],
    update: Update,
    previous: Array,
    weights: Array,
    noise: float,
    prior: NormalEquations | None = None,
    *,
    with_scales: bool = False,
    with_curvature: bool = False,
    filled_share: float = 0.0,
) -> Solved:
    """Update one mode from the data's equations plus the `prior`'s, a block of rows at a time.

    A `filled_share` of the data's Gram matrices comes from gaps that were filled, and makes no row surer.
    """
    collectives, rank = operand.collectives, len(weights)
    # A process whose rows have run out still takes part in making the equations of the others.
    asked = ((rows, equations_of(rows)) for rows in operand.row_blocks(mode, rank))
    blocks: Iterable[tuple[slice, NormalEquations]] = filter(lambda block: len(block[1].rhs), asked)
    if update.couples_rows:  # Then every process solves all rows.
        if not isinstance(operand, CompleteOperand):
            shape, remedy = (len(previous), rank, rank), "choose a smaller rank"
            check_fits(f"the normal equations of penalised mode {mode}", shape, float, remedy, copies=4)
        blocks = [(ALL_ROWS, NormalEquations.stacked(collectives.collected([data for _, data in blocks])))]
        collectives = Collectives()
    solutions, curvatures, cost, scales = [], [], 0.0, None
    for rows, data in blocks:
        equations = data if prior is None else data.with_prior(prior)
        solutions.append(update.solve(equations, previous[rows], weights, noise))
        cost += update.cost(solutions[-1], equations, noise)
        if with_curvature:
            curvature = equations.curvature()
            if filled_share:
                curvature -= filled_share * data.grams.diagonal(0, 1, 2).real
            curvatures.append(curvature.repeat(len(data.rhs), 0) if len(curvature) == 1 else curvature)
        if with_scales:
            variances = (1 - filled_share) * noise / curvatures[-1] if with_curvature else None
            block = data.for_scales(solutions[-1], variances)
            block = block if with_curvature else block.merged()
            scales = block if scales is None else scales + block
        del data, equations  # The next rows then take the same memory, and not fresh pages.
    return Solved(
        collectives.joined(solutions, mode, rank),
        collectives.total(cost) if update.adapts else cost,
        collectives.joined(curvatures, mode, rank) if with_curvature else None,
        collectives.total(scales) if with_scales else None,
    )


def alternate(
    operand: Operand,
    constraints: Constraints,
    starts: Sequence[Components],
    noises: Sequence[float],
    priors: Mapping[int, RowPrior],
) -> list[Step]:
    """A sweep from each start, for noise of the variance that goes with it. On complete data they share each pass."""
    if not constraints.updates:
        return [_weighed(operand, start.factors, bool(constraints.nonnegative)) for start in starts]
    weights, models = [start.weights for start in starts], [list(start.factors) for start in starts]
    costs, steps, last = [0.0] * len(starts), [], max(constraints.updates)
    for mode, update in constraints.updates.items():
        normalise = functools.partial(operand.collectives.normalise, mode=mode)
        sources = _equations_of_all(operand, models, mode)
        for k, (factors, source, noise) in enumerate(zip(models, sources, noises, strict=True)):
            prior = priors[mode].equations(noise) if mode in priors else None
            solved = solve_factor(
                operand,
                mode,
                source,
                update,
                factors[mode],
                weights[k],
                noise,
                prior,
                with_scales=mode == last,
            )
            rows = solved.rows.astype(operand.dtype, copy=False)
            weights[k], factors[mode] = normalised(rows, factors[mode], normalise)
            costs[k] += solved.cost
            if solved.scales:
                model = Components(weights[k], factors)
                steps.append(
                    Step(model, squared_error(operand, model, solved.scales.value(np.ones(1))), costs[k])
                )
    return steps


def _equations_of_all(
    operand: Operand, models: Sequence[Sequence[Array]], mode: int
) -> list[Callable[[slice], NormalEquations]]:
    if len(models) > 1 and isinstance(operand, CompleteOperand):
        return [
            functools.partial(lambda known, _: known, each)
            for each in operand.normal_equations_of_all(models, mode)
        ]
    return [functools.partial(operand.normal_equations, factors, mode) for factors in models]


def squared_error(operand: Operand, model: Components, value: float) -> float:
    """The data's squared norm plus the `value` of a model's normal equations.

    Where that sum would lose half of its digits, the error is measured entry by entry instead.
    """
    value, squared_weights = operand.collectives.agreed(
        (value, float(np.vdot(model.weights, model.weights).real))
    )
    if operand.squared_norm + value <= operand.epsilon**0.5 * (operand.squared_norm + squared_weights):
        return operand.cp_distance(model.weights.astype(operand.dtype), model.factors)
    return operand.squared_norm + value


def _weighed(operand: Operand, factors: list[Array], nonnegative: bool) -> Step:
    """With every mode fixed, only the weights are left to find."""
    total = None
    for rows in operand.row_blocks(0, factors[0].shape[1]):
        if len((equations := operand.normal_equations(factors, 0, rows)).rhs):
            block = equations.for_scales(factors[0][rows])
            total = block if total is None else total + block
    total = operand.collectives.total(total)
    assert total is not None
    weights = operand.collectives.agreed((total.solve_nonnegative() if nonnegative else total.solve())[0])
    return Step(Components(weights, factors), operand.cp_distance(weights.astype(operand.dtype), factors))
