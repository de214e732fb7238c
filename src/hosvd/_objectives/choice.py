"""Which objective serves a loss on some data."""

import numpy as np

from hosvd._objectives.base import CPObjective
from hosvd._objectives.constraints import Constraints
from hosvd._objectives.loss_options import has_link, is_squares
from hosvd._objectives.squares import SquaredError
from hosvd._operands.base import Operand
from hosvd.losses import Loss

# Multiplicative updates are quick where counts are rare, and crawl where components overlap. Once this share of the
# entries is not zero, weighted least squares is used, whose cost then still follows the non-zeros.
PLENTIFUL_COUNTS = 0.5


def objective_for(
    operand: Operand, loss: Loss, constraints: Constraints, *, accelerated: bool = True, shrink: bool = False
) -> CPObjective:
    """With `shrink`, rows are shrunk where the data alone may not hold them: with gaps, weights or a link."""
    shrinks = (
        shrink
        and accelerated
        and bool(constraints.updates)
        and (operand.has_gaps_or_weights or has_link(loss))
    )
    if is_squares(loss):
        return SquaredError(operand, loss, constraints, accelerated=accelerated, shrinks=shrinks)
    # Most fits are by squares, and need not wait for these imports.
    from hosvd._objectives.multiplicative import Multiplicative
    from hosvd._objectives.reweighted import Reweighted
    from hosvd._operands.counts import SparseCounts

    if loss.sparse and loss.nonnegative:
        count = operand.collectives.total(sum(np.count_nonzero(batch.values) for batch in operand.batches()))
        if not accelerated or count < PLENTIFUL_COUNTS * operand.observed:
            counts = SparseCounts(operand)
            return Multiplicative(
                operand, loss, constraints, counts, accelerated=accelerated, shrinks=shrinks
            )
    return Reweighted(operand.weighted(), loss, constraints, accelerated=accelerated, shrinks=shrinks)
