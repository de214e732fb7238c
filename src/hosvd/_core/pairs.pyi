from typing import Any

from numpy.typing import NDArray

def columns(
    factor: NDArray[Any], variances: NDArray[Any] | None, mode: int, first: int, stop: int, threads: int
) -> NDArray[Any]: ...
def unpacked(
    sums: NDArray[Any], rank: int, mode: int, threads: int
) -> tuple[NDArray[Any], NDArray[Any] | None]: ...
