from typing import Any

from numpy.typing import NDArray

def new_progress(starts: int, damping: float) -> NDArray[Any]: ...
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
