from typing import Any

from numpy.typing import NDArray

def fill_rows(
    out: NDArray[Any],
    core: NDArray[Any],
    bases: dict[int, NDArray[Any] | None],
    coords: NDArray[Any],
    threads: int,
) -> None: ...
