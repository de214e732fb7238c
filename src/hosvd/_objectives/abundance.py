"""How many observations a CP model needs, by which a fit chooses its starts, and the sample that they grow on."""

import math

from hosvd._fit.starts import affordable_starts
from hosvd._operands.base import Operand
from hosvd._operands.observed.base import WeightedOperand
from hosvd._runtime.typing import Shape

SCARCE, PLENTIFUL = 2, 4  # times the `ample_observations`
LEAST_SAMPLE = 50_000
SPARE_OBSERVATIONS = 24  # for each unknown, which is what makes other data plentiful


def ample_observations(shape: Shape, rank: int) -> int:
    """The number from which most random starts find a planted CP model.

    That takes about 6 for each unknown and, in large tensors, 3 for each component times the root of their size.
    """
    return rank * max(6 * sum(shape), 3 * math.isqrt(math.prod(shape)))


def abundance(operand: Operand, rank: int) -> float:
    """The observations as a multiple of the ample ones.

    The rows of a tall table are found by projection however short they are. So it is also enough if the observations
    that the longest mode's rows leave over are many for each unknown of the other modes.
    """
    shape, longest = operand.shape, max(operand.shape)
    spare = (operand.observed - rank * longest) / (SPARE_OBSERVATIONS * rank * (sum(shape) - longest))
    return max(operand.observed / ample_observations(shape, rank), spare)


def is_scarce(operand: Operand, rank: int) -> bool:
    """Whether many starts end in a poor minimum."""
    return abundance(operand, rank) < SCARCE


def is_plentiful(operand: Operand, rank: int) -> bool:
    """Whether one start is about as good as several."""
    return abundance(operand, rank) >= PLENTIFUL


def enough_of(operand: WeightedOperand, rank: int) -> WeightedOperand:
    """A sample of the observations, if there are many more than a start needs."""
    return operand.sample(max(ample_observations(operand.shape, rank), LEAST_SAMPLE))


def affordable_grown_starts(operand: Operand, rank: int) -> int:
    """Up to twice as many as usual if data is scarce, and half as many if it is plentiful."""
    work = operand.sweep_work(rank)
    if is_plentiful(operand, rank):
        return max(1, affordable_starts(2 * work))
    return max(2, affordable_starts(work, 2 if is_scarce(operand, rank) else 1))
