from typing import Any

from numpy.typing import NDArray

def polar_factors(
    targets: NDArray[Any],
    bounds: NDArray[Any],
    amounts: NDArray[Any],
    mixing: NDArray[Any],
    pull: NDArray[Any] | None,
    threads: int,
) -> tuple[NDArray[Any], NDArray[Any]]: ...
def grouped_grams(slices: NDArray[Any]) -> NDArray[Any]: ...
def sweep_core(
    grams: NDArray[Any], factors: NDArray[Any], steps: int, turns: bool, ridge: float, threads: int
) -> float: ...
