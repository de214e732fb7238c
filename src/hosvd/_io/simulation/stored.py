"""One array of a file that may hold several: which one is meant, and how it is read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hosvd._arrays.regions import Region, extent
from hosvd._arrays.variables import Variable
from hosvd._io.binary import damage_reported, no_such_array
from hosvd._io.simulation.array import FileArray
from hosvd._labels.labels import Labels
from hosvd._labels.modes import Modes
from hosvd._runtime.typing import Array, DType, PathLike, Shape


def chosen_name(path: PathLike, variable: str | None, shapes: Mapping[str, Shape]) -> str:
    """The array that is named, or else the only one with three or more modes, or else the only one with two."""
    if variable is not None:
        if variable.removeprefix("/") in shapes:
            return variable.removeprefix("/")
        raise no_such_array(path, variable, list(shapes))
    for least in 3, 2, 0:
        if names := [name for name, shape in shapes.items() if len(shape) >= least]:
            break
    if len(names) != 1:
        raise no_such_array(path, None, names)
    return names[0]


@dataclass(frozen=True)
class StoredNumbers:
    """The array whose regions `read` gives. Any error in that is reported as damage to the file, of this `kind`."""

    path: PathLike
    kind: str
    read: Callable[[Region], Any]
    shape: Shape
    dtype: DType
    chunks: Shape | None = None
    compression: str | None = None
    breaks: Sequence[int] = ()

    def __getitem__(self, region: Region) -> Array:
        with damage_reported(self.path, self.kind):
            values = np.asarray(self.read(region))
            if values.shape != extent(region):
                raise ValueError("its shape has changed")
        return values

    def as_array(
        self, attributes: Mapping[str, Any], unwritten: Any, dims: Sequence[str | None] | None
    ) -> FileArray:
        with damage_reported(self.path, self.kind):
            is_named = dims and all(dims) and len(set(dims)) == len(dims) == len(self.shape)
            modes = Modes(map(Labels.counting, dims or (), self.shape)) if is_named else None
            return FileArray(Variable(self, attributes, unwritten), modes)
