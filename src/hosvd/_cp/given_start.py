"""The start that a user's model makes, also where the data has gained slices since."""

from dataclasses import replace

import numpy as np

from hosvd._cp.options import Pair
from hosvd._labels.factors import growing_modes, new_rows, padded
from hosvd._objectives.base import CPObjective
from hosvd._objectives.components import Components, with_unit_columns
from hosvd._objectives.constraints import Constraints
from hosvd._objectives.loss_options import has_link, is_squares
from hosvd._objectives.prior import RowPrior
from hosvd._runtime.typing import Array

STEPS = 5  # of a projection that has to learn the noise, or to follow a loss other than squares


def given_start(objective: CPObjective, init: Pair) -> Components:
    """A start on quite another scale than the data gives only its directions.

    New rows are first zeros, which leave their slices out of the least squares of the other modes. Under a loss to
    which zeros are not neutral, they are the mean row instead.
    """
    operand, is_neutral = objective.operand, objective.loss.additive
    factors = padded(init[1], operand.shape)
    modes, are_new = growing_modes(factors), list(map(new_rows, factors))
    for mode in modes:
        known = factors[mode][~are_new[mode]]
        stand_in = (0 if is_neutral else known.mean(0)) if len(known) else len(factors[mode]) ** -0.5
        factors[mode] = np.where(are_new[mode][:, None], stand_in, factors[mode])
    start = with_unit_columns(factors, operand.dtype, init[0])
    weights = start.weights * operand.scale
    start = Components(weights if 0 < weights.max() < 1e6 else np.ones(len(weights)), start.factors)
    for mode in modes:
        start = _projected(objective, start, mode, ~are_new[mode])
    return start


def _projected(objective: CPObjective, start: Components, mode: int, is_known: Array) -> Components:
    """The start with one mode solved anew. Slices that may hold too little are drawn towards the known rows."""
    operand, loss, constraints = objective.operand, objective.loss, objective.constraints.without_penalties
    priors, weights = {}, start.weights
    if (operand.has_gaps_or_weights or has_link(loss)) and is_known.any() and not loss.nonnegative:
        prior = RowPrior.of_known(start.factors[mode], is_known, operand.epsilon)
        priors[mode] = prior.transformed(np.diag(np.maximum(weights, operand.epsilon * weights.max())))
    alone = Constraints({mode: constraints.updates[mode]}, {}, constraints.nonnegative & {mode})
    # Rows that are still far off must not pass for outliers.
    rows_only = replace(
        objective.after(start, is_growing=True),
        constraints=alone,
        shrinks=False,
        priors=priors,
        root_dispersion=objective.known_root_dispersion,
    )
    now = rows_only.measured(start)
    for _ in range(1 if is_squares(loss) and not priors else STEPS):
        now = rows_only.sweep(now)
    return objective.whole(now.state)
