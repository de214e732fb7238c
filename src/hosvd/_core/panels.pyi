from typing import Any

from numpy.typing import NDArray

def tridiagonal_panel(
    a: NDArray[Any], start: int, pairs: NDArray[Any], scales: NDArray[Any], bands: NDArray[Any], threads: int
) -> None: ...
def cholesky_panel(
    a: NDArray[Any], start: int, stop: int, noise: float, order: NDArray[Any], factor: NDArray[Any]
) -> int: ...
def measure_columns(a: NDArray[Any], start: int, norms: NDArray[Any]) -> None: ...
def qr_panel(
    a: NDArray[Any],
    start: int,
    updates: NDArray[Any],
    scales: NDArray[Any],
    triangle: NDArray[Any],
    norms: NDArray[Any] | None,
    order: NDArray[Any] | None,
    threads: int,
) -> int: ...
def block_factor(overlaps: NDArray[Any], scales: NDArray[Any], factor: NDArray[Any]) -> None: ...
