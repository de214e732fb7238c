"""The first sweeps of a fit with gaps, under a ridge that fades.

From a poor start, rows with few observations would fit them by growing without bound, and rarely recover; shrinkage,
which takes a large error for noise, would drop components that it still needs. The ridge prevents the first, and is in
proportion to the squared error, so that it vanishes as a fit becomes exact.
"""

import math
from collections.abc import Callable
from typing import TypeVar

from hosvd._runtime.convergence import Iterate, Note
from hosvd._runtime.typing import Shape

State = TypeVar("State")

# The ridge, as a multiple of the one that would be best if the error were all noise, falls from FIRST_RIDGE to
# LAST_RIDGE. These were chosen by the recovery of planted models from 3 to 5 observations for each unknown, where a
# first ridge of 32 found half as many, and one of 1000 no more.
FIRST_RIDGE = 256.0
LAST_RIDGE = 2.0
# A strong ridge leads most starts to one minimum, which is not always the best, so some begin from this one instead.
GENTLE_RIDGE = 16.0
# Where observations are scarce, most starts end in a poor minimum, and a slow fall helps.
SLOW_FALL, FAST_FALL = 0.92, 0.6
# At the last ridge, the warm-up ends once a sweep gains less than this fraction. Both are round numbers.
WARM_UP_TOL = 3e-3
MOST_SWEEPS = 150


def ample_observations(shape: Shape, rank: int) -> int:
    """The number from which most random starts find a planted CP model.

    That takes about 6 for each unknown and, in large tensors, 3 for each component times the root of their size.
    """
    return rank * max(6 * sum(shape), 3 * math.isqrt(math.prod(shape)))


def warmed_up(
    sweep: Callable[[Iterate[State], float], Iterate[State]],
    now: Iterate[State],
    note: Note,
    *,
    scarce: bool,
    gentle: bool = False,
) -> Iterate[State]:
    """`sweep(now, ridge)` regularises for a ratio `ridge` of noise to signal power."""
    ridge = GENTLE_RIDGE if gentle else FIRST_RIDGE
    for _ in range(MOST_SWEEPS):
        before, now = now, sweep(now, ridge * min(1, now.error) ** 2)
        if note(now.error) or (ridge == LAST_RIDGE and before.error - now.error <= WARM_UP_TOL * now.error):
            break
        ridge = max(LAST_RIDGE, ridge * (SLOW_FALL if scarce else FAST_FALL))
    return now._replace(objective=math.inf)
