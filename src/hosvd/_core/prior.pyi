from typing import Any

from numpy.typing import NDArray

def learnt(
    rows: NDArray[Any], variances: NDArray[Any], pseudo: float
) -> tuple[NDArray[Any], NDArray[Any]]: ...
def equations(
    mean: NDArray[Any], covariance: NDArray[Any], noise: float, pseudo_share: float
) -> tuple[NDArray[Any], NDArray[Any]]: ...
def log_determinants(covariance: NDArray[Any]) -> tuple[float, float]: ...
def multiply_in(
    moments: NDArray[Any], rows: NDArray[Any], variances: NDArray[Any], totals: NDArray[Any]
) -> None: ...
