from typing import Any

from numpy.typing import NDArray

class Banded:
    def __init__(self, matrix: NDArray[Any]) -> None: ...
    def times(self, array: NDArray[Any], mode: int, overwrite: bool, threads: int) -> NDArray[Any]: ...
