from typing import Any

from numpy.typing import NDArray

def reduce(
    partial: NDArray[Any], before: NDArray[Any] | None, after: NDArray[Any] | None, threads: int
) -> NDArray[Any]: ...
def product(slow: NDArray[Any], fast: NDArray[Any], threads: int) -> NDArray[Any]: ...
