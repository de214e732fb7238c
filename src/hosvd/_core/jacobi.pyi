from typing import Any

from numpy.typing import NDArray

def orthogonalize(
    columns: NDArray[Any], companions: NDArray[Any] | None, threads: int
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], int]: ...
