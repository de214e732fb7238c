from typing import Any

from numpy.typing import NDArray

def slice_moments(
    x: NDArray[Any],
    scale: float,
    m: NDArray[Any],
    w: NDArray[Any],
    floor: float,
    slices: list[tuple[int, NDArray[Any] | int]],
    threads: int,
) -> list[NDArray[Any]]: ...
