from typing import Any

from numpy.typing import NDArray

def estimate(values: NDArray[Any], step: float, dead_zone: float, threads: int) -> NDArray[Any]: ...
def quantise(
    values: NDArray[Any], step: float, dead_zone: float, threads: int
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]: ...
