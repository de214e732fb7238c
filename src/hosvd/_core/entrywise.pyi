from typing import Any

from numpy.typing import NDArray

OPERATIONS: dict[str, int]

def run(
    steps: list[tuple[Any, ...]],
    shape: tuple[int, ...],
    order: list[int],
    single: bool,
    by_column: bool,
    threads: int,
) -> list[NDArray[Any]]: ...
