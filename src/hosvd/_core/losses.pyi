from typing import Any

from numpy.typing import NDArray

BINS: int

def evaluate(name: str, x: NDArray[Any], m: NDArray[Any], threads: int) -> NDArray[Any]: ...
def quantile(counts: NDArray[Any], share: float) -> float: ...

class Comparison:
    def __init__(
        self,
        loss: str | NDArray[Any],
        x: NDArray[Any],
        scale: float,
        m: NDArray[Any],
        w: NDArray[Any],
        additive: bool,
        unit: float,
        usual_curvature: float,
        threads: int,
    ) -> None: ...
    def linearise(self, values: NDArray[Any] | None, weights: NDArray[Any]) -> None: ...
    def sums(self) -> tuple[NDArray[Any], NDArray[Any]]: ...
