from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

def encode(values: NDArray[Any], memory: int, segments: int, threads: int) -> list[bytes]: ...
def decode(
    content: memoryview, sizes: Sequence[int], memory: int, out: NDArray[Any], threads: int
) -> None: ...
