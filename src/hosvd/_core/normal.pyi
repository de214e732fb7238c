from typing import Any

from numpy.typing import NDArray

def condition(gamma: NDArray[Any]) -> float: ...
def root_of_inverse(gamma: NDArray[Any], ridge: float) -> NDArray[Any]: ...
def solve_each_row(
    gammas: NDArray[Any],
    psi: NDArray[Any],
    diagonals: NDArray[Any] | None,
    shared: NDArray[Any],
    shared_psi: NDArray[Any],
    ridge: float,
    threads: int,
) -> NDArray[Any]: ...
def sums_for_scales(
    gammas: NDArray[Any],
    psi: NDArray[Any],
    rows: NDArray[Any],
    diagonals: NDArray[Any] | None,
    variances: NDArray[Any] | None,
    threads: int,
) -> NDArray[Any]: ...
