"""Type aliases shared by all layers."""

import os
from collections.abc import Sequence
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Bases: TypeAlias = Sequence[Array | None]  # a matrix for each mode, where None stands for the identity
File: TypeAlias = str | os.PathLike[str] | IO[bytes]  # a name, or an open binary file
PathLike: TypeAlias = str | os.PathLike[str]
Seed: TypeAlias = int | Sequence[int] | np.random.SeedSequence | np.random.Generator | None
