from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

def encode(
    values: NDArray[Any], memory: int, segments: int, threads: int, gaps: NDArray[Any] | None = None
) -> list[bytes]: ...
def decode(
    content: memoryview,
    sizes: Sequence[int],
    memory: int,
    out: NDArray[Any],
    threads: int,
    gaps: NDArray[Any] | None = None,
    has_groups: bool = True,
) -> None: ...
