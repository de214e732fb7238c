from typing import Any

from numpy.typing import NDArray

def evaluate(name: str, x: NDArray[Any], m: NDArray[Any], threads: int) -> NDArray[Any]: ...
def total(
    name: str, x: NDArray[Any], m: NDArray[Any], w: NDArray[Any], unit: float, threads: int
) -> float: ...
def linearise(
    loss: str | NDArray[Any],
    x: NDArray[Any],
    m: NDArray[Any],
    w: NDArray[Any],
    additive: bool,
    unit: float,
    usual_curvature: float,
    threads: int,
) -> tuple[NDArray[Any], NDArray[Any]]: ...
