from typing import Any

from numpy.typing import NDArray

MAX_AXES: int
REACH: int

def to_residuals(
    levels: NDArray[Any],
    gaps: NDArray[Any] | None,
    offsets: NDArray[Any],
    weights: NDArray[Any],
    shift: int,
    top: int,
    bands: int,
    threads: int,
) -> NDArray[Any]: ...
def to_levels(
    residuals: NDArray[Any],
    offsets: NDArray[Any],
    weights: NDArray[Any],
    shift: int,
    top: int,
    bands: int,
    threads: int,
) -> None: ...
