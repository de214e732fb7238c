from typing import Any

from numpy.typing import NDArray

def leading_eigenpairs(
    gram: NDArray[Any], count: int, floor: float, threads: int = 1
) -> tuple[NDArray[Any], NDArray[Any]] | None: ...
