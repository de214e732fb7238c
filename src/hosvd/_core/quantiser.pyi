from typing import Any

from numpy.typing import NDArray

def squared_error(values: NDArray[Any], step: float, dead_zone: float, threads: int) -> float: ...
def quantise(
    values: NDArray[Any], step: float, dead_zone: float, threads: int
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]: ...
