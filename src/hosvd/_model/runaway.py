"""Noticing a model that fits the observed entries but has wild values in the gaps, which its error does not show."""

from collections.abc import Sequence

import numpy as np

from hosvd._operands.base import Operand
from hosvd._operands.low_rank import LowRank
from hosvd._runtime.convergence import warn_convergence
from hosvd._runtime.typing import Array

# How many times the largest observed value a model's own may be. Heavy-tailed data whose largest entries happen
# to be hidden reaches 2 or 3; least squares on too few observations usually passes 10.
RUNAWAY = 4
ASCENTS = 8  # components from whose largest entry the search begins


def warn_of_runaway(operand: Operand, model: LowRank, factors: Sequence[Array | None]) -> None:
    """Warn if the model has a value far above all observed ones.

    The model may be too large to build, so its largest value is sought by maximising along one mode after another.
    """
    if not operand.has_gaps_or_weights:
        return
    own = max((np.abs(batch.values).max(initial=0) for batch in operand.batches()), default=0)
    # Four digits serve a warning. The exact value is an entry of the data, which must not leave its process.
    largest, found = max(operand.collectives.collected([float(f"{own:.4g}")])), 0.0
    for column in range(min(ASCENTS, max((f.shape[1] for f in factors if f is not None), default=0))):
        point = [0 if f is None else int(np.abs(f[:, column % f.shape[1]]).argmax()) for f in factors]
        for mode in range(len(point)):
            region = [slice(None) if m == mode else slice(i, i + 1) for m, i in enumerate(point)]
            fibre = np.abs(model.part(region).dense())
            point[mode], found = int(fibre.argmax()), max(found, float(fibre.max()))
    if found > RUNAWAY * largest:
        warn_convergence(
            f"the model's values in the gaps reach {found / largest:.3g} times the largest observed one, a sign that "
            "too few are observed to hold it in place: do not trust them, and use the default shrinkage or a lower rank"
        )
