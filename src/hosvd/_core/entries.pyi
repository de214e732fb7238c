from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

def sort(
    coords: NDArray[Any], values: NDArray[Any], column: int, size: int, threads: int
) -> tuple[NDArray[Any], NDArray[Any]]: ...
def steps(coords: NDArray[Any], columns: Sequence[int], threads: int) -> NDArray[Any]: ...
