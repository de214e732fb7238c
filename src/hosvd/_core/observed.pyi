from typing import Any

from numpy.typing import NDArray

class PackedRows:
    def __init__(
        self, factor: NDArray[Any], variances: NDArray[Any] | None, spare: int, threads: int
    ) -> None: ...

def normal_equations(
    coords: NDArray[Any],
    records: NDArray[Any],
    starts: NDArray[Any],
    factors: dict[int, PackedRows],
    threads: int,
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]: ...
