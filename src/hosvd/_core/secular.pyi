from typing import Any

from numpy.typing import NDArray

def solve_leaves(bands: NDArray[Any], cuts: NDArray[Any], threads: int) -> list[NDArray[Any]]: ...
def merge(
    d: NDArray[Any], z: NDArray[Any], rho: float, threads: int
) -> tuple[NDArray[Any], NDArray[Any]]: ...
