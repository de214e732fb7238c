"""A user's Tucker model as one of data that has gained slices since."""

from collections.abc import Sequence

import numpy as np

from hosvd._labels.factors import growing_modes, new_rows, padded
from hosvd._objectives.prior import RowPrior
from hosvd._operands.base import Operand
from hosvd._runtime.typing import Array, Bases
from hosvd._tucker.projections import with_bases
from hosvd._tucker.starts import Pair

NOISE_ROUNDS = 3  # With gaps, each finds the rows under the noise that the last one left.


def with_new_rows(operand: Operand, ranks: Sequence[int | None], init: Pair) -> Pair:
    """The model with the rows that it lacks found by projection, and non-negative ones if it has no others.

    Until its turn, a mode has zeros there, which leave those slices out of the least squares of the other modes.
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
            is_new = are_new[mode]
            rows = _rows(operand, scaled, factors, mode, factors[mode][~is_new], noise, is_nonnegative)
            factors[mode] = np.where(is_new[:, None], rows, factors[mode]).astype(operand.dtype)
        if remaining:
            noise = operand.tucker_distance(scaled, factors) / operand.observed
    return core, tuple(factors)


def _rows(
    operand: Operand, core: Array, factors: Bases, mode: int, known: Array, noise: float, is_nonnegative: bool
) -> Array:
    """Every slice's row for the other factors. With gaps, it is drawn towards the `known` rows."""
    others = [None if each == mode else factor for each, factor in enumerate(factors)]
    core, bases, _ = with_bases(core.shape, core, others)
    parts = []
    has_prior = operand.has_gaps_or_weights and len(known)
    prior = (
        RowPrior.of_known(known, np.ones(len(known)), operand.epsilon).equations(noise) if has_prior else None
    )
    for rows in operand.row_blocks(mode, core.shape[mode]):
        equations = operand.tucker_equations(core, bases, mode, rows)
        equations = equations if prior is None else equations + prior
        parts.append(equations.solve_nonnegative() if is_nonnegative else equations.solve())
    return np.concatenate(parts)
