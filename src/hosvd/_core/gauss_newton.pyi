from typing import Any

from numpy.typing import NDArray

def advance(
    core: NDArray[Any],
    split: int,
    stacks: NDArray[Any],
    progress: NDArray[Any],
    iterations: int,
    inner_steps: int,
    tol: float,
    threads: int,
) -> None: ...
