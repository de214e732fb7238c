from typing import Any

from numpy.typing import NDArray

def solve_rows(
    gammas: NDArray[Any], psi: NDArray[Any], rows: NDArray[Any], ridge: float, threads: int
) -> None: ...
