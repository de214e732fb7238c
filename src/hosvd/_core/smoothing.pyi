from typing import Any

from numpy.typing import NDArray

def smoothing_ratios(size: int, roughnesses: NDArray[Any], noise: float) -> NDArray[Any]: ...
def smoothed(
    target: NDArray[Any], weights: NDArray[Any], amount: float, nonnegative: bool
) -> NDArray[Any]: ...
