from typing import Any

from numpy.typing import NDArray

def multiply(
    left: NDArray[Any],
    row_axes: int,
    right: NDArray[Any],
    scale: float,
    conjugate: bool,
    out: NDArray[Any] | None,
    threads: int,
    upper: bool = False,
) -> NDArray[Any]: ...
def squared_distance(
    target: NDArray[Any],
    row_axes: int,
    scale: float,
    seen: NDArray[Any] | None,
    left: NDArray[Any],
    right: NDArray[Any],
    threads: int,
) -> float: ...
def fill_gaps(
    target: NDArray[Any],
    row_axes: int,
    seen: NDArray[Any],
    left: NDArray[Any],
    right: NDArray[Any],
    threads: int,
) -> float: ...
