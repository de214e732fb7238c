"""The factor rows of new slices: for `project`, and for a start whose data has gained slices since."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from hosvd._arrays.scaling import finite_norm
from hosvd._labels.factors import growing_modes, new_rows, padded
from hosvd._linalg.products import unfold
from hosvd._objectives.prior import RowPrior
from hosvd._objectives.updates import Update
from hosvd._operands.base import Operand
from hosvd._operands.low_rank import TuckerValues
from hosvd._runtime.convergence import negligible_error
from hosvd._runtime.typing import Array
from hosvd._tucker.projections import with_bases

NOISE_ROUNDS = 3  # With gaps, each finds the rows under the noise that the last one left.


Pair: TypeAlias = tuple[Array, tuple[Array, ...]]


def best_rows(
    operand: Operand, model: TuckerValues, mode: int, prior: RowPrior | None, noise: float, nonnegative: bool
) -> Array:
    """Every slice's row for the rest of the model. `noise` is a variance on the operand's scale, for the `prior`."""
    Update(nonnegative=nonnegative).check((operand.shape[mode], model.core.shape[mode]), operand.dtype, mode)
    norm, double = finite_norm(model.core, "core") or 1.0, np.result_type(operand.dtype, float)
    others = [None if m == mode or f is None else f.astype(double) for m, f in enumerate(model.bases)]
    core, bases, _ = with_bases(model.core.shape, model.core.astype(double) / norm, others)
    bases = [None if basis is None else basis.astype(operand.dtype) for basis in bases]
    directions, sizes = np.eye(core.shape[mode]), np.ones(core.shape[mode])
    if not nonnegative:
        # The core's unfolding is U S V. Solving for coefficients of the orthonormal V keeps the equations well
        # conditioned. Directions that are mere rounding, in the model's own precision, explain nothing.
        u, s, v = np.linalg.svd(unfold(core, mode), full_matrices=False)
        kept = np.count_nonzero(s > negligible_error(model.core.dtype) * s[0])
        if not kept:
            return np.zeros((operand.shape[mode], core.shape[mode]), operand.dtype)
        directions, sizes = u[:, :kept], s[:kept]
        core = np.moveaxis(v[:kept].reshape(kept, *np.delete(core.shape, mode)), 0, mode)
    sizes, parts = sizes * (operand.scale * norm), []
    for rows in operand.row_blocks(mode, len(sizes)):
        equations = operand.tucker_equations(core.astype(operand.dtype), bases, mode, rows)
        if prior:
            equations += prior.transformed(directions * sizes).equations(noise)
        parts.append(equations.solve_nonnegative() if nonnegative else equations.solve())
    return np.asarray(np.concatenate(parts) / sizes @ directions.T.conj(), operand.dtype)


def with_new_rows(operand: Operand, ranks: Sequence[int | None], init: Pair) -> Pair:
    """The model with the rows that it lacks found by projection, and non-negative ones if it has no others.

    Until its turn, a mode has zeros there, which leave those slices out of the least squares of the other modes.
    With gaps, new rows are drawn towards the known ones.
    """
    core, factors = init[0], padded(init[1], operand.shape)
    modes, are_new = growing_modes(factors), list(map(new_rows, factors))
    if not modes:
        return init
    factors = [np.nan_to_num(factor).astype(operand.dtype) for factor in factors]
    for mode in modes:
        # A rank that the mode's old length had clamped may now be larger.
        if core.shape[mode] == (~are_new[mode]).sum() and (more := (ranks[mode] or 0) - core.shape[mode]) > 0:
            core = np.pad(core, [(0, more * (each == mode)) for each in range(core.ndim)])
            factors[mode] = np.pad(factors[mode], [(0, 0), (0, more)])
    is_nonnegative = operand.dtype.kind != "c" and all(part.min() >= 0 for part in (core, *factors))
    scaled = (core * np.float64(operand.scale)).astype(operand.dtype)
    operand = operand.weighted() if operand.has_gaps_or_weights else operand.zero_filled()
    noise = operand.squared_norm / operand.observed
    for remaining in reversed(range(NOISE_ROUNDS if operand.has_gaps_or_weights else 1)):
        for mode in modes:
            known, prior = factors[mode][~are_new[mode]], None
            if operand.has_gaps_or_weights and len(known):
                prior = RowPrior.of_known(known, np.ones(len(known)), operand.epsilon)
            rows = best_rows(operand, TuckerValues(core, factors), mode, prior, noise, is_nonnegative)
            factors[mode] = np.where(are_new[mode][:, None], rows, factors[mode])
        if remaining:
            noise = operand.tucker_distance(scaled, factors) / operand.observed
    return core, tuple(factors)
