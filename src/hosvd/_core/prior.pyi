from typing import Any

from numpy.typing import NDArray

def learn(
    rows: NDArray[Any], variances: NDArray[Any], totals: NDArray[Any], fills_unseen: bool, threads: int
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], float]: ...
def equations(
    mean: NDArray[Any], covariance: NDArray[Any], noise: float, count: int
) -> tuple[NDArray[Any], NDArray[Any]]: ...
def multiply_in(
    moments: NDArray[Any], rows: NDArray[Any], variances: NDArray[Any], totals: NDArray[Any]
) -> None: ...
