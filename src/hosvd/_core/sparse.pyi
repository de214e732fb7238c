from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

def aligned_empty(rows: int, columns: int, dtype: DTypeLike) -> NDArray[Any]: ...

class Packed:
    dtype: np.dtype[Any]
    rank: int
    def __init__(
        self, matrix: NDArray[Any], chosen: NDArray[Any] | None, conjugate: bool, threads: int
    ) -> None: ...

def group_sums(
    coords: NDArray[Any],
    values: NDArray[Any],
    starts: NDArray[Any],
    columns: Sequence[int],
    factors: Sequence[Packed],
    kronecker: bool,
    out: NDArray[Any],
    targets: NDArray[Any] | None,
    threads: int,
    shared: bool = False,
) -> NDArray[Any]: ...
def model_values(
    coords: NDArray[Any], factors: Sequence[Packed], slabs: Packed | None, threads: int
) -> NDArray[Any]: ...
