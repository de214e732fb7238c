from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

def improve(
    matrices: Sequence[NDArray[Any]],
    slopes: NDArray[Any],
    rows: NDArray[Any],
    passes: int,
    share: float,
    threads: int,
) -> None: ...
