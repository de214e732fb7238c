from typing import Any

from numpy.typing import NDArray

def unimodal(targets: NDArray[Any], weights: NDArray[Any], floor: float) -> NDArray[Any]: ...
