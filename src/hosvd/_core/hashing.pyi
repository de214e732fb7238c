from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

def count_sketch(
    array: NDArray[Any],
    row_axes: int,
    signs: NDArray[Any],
    shifts: NDArray[Any],
    first_number: int,
    number_steps: Sequence[int],
    threads: int,
) -> tuple[NDArray[Any], float]: ...
