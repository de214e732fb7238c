"""HDF5 and netCDF-4 files. A second process looks through each file before this one reads values from it."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hosvd._arrays.mapping import mapped
from hosvd._arrays.regions import Region
from hosvd._arrays.variables import VALUE_ATTRIBUTES
from hosvd._io.binary import damage_reported
from hosvd._io.hdf5_process import Client
from hosvd._io.simulation.array import FileArray
from hosvd._io.simulation.stored import StoredNumbers, chosen_name
from hosvd._labels.optional import require
from hosvd._runtime.typing import PathLike

KIND = "an HDF5 file"


def read_hdf5(client: Client, path: PathLike, variable: str | None) -> FileArray:
    require("h5py", KIND, "hdf5")
    absolute = os.path.abspath(path)
    with damage_reported(path, KIND):
        shapes = client.ask("arrays", absolute)
    name = chosen_name(path, variable, shapes)
    with damage_reported(path, KIND):
        found = client.ask("variable", name, VALUE_ATTRIBUTES)
    if found["is_elsewhere"]:
        raise ValueError(
            f"the values of {name!r} in {os.fspath(path)!r} lie in other files, which are not followed: open it with "
            "h5py, and pass the dataset"
        )
    with damage_reported(path, KIND), _opened(absolute, name) as dataset:
        breaks = getattr(dataset, "breaks", ())
    stored = StoredNumbers(
        path, KIND, functools.partial(_read, absolute, name), **found["layout"], breaks=breaks
    )
    return stored.as_array(found["attributes"], found["unwritten"], found["dims"])


@contextmanager
def _opened(path: str, name: str) -> Iterator[Any]:
    """The file is open only while it is read, since there may be more files than a process can hold open."""
    import h5py

    try:
        file = h5py.File(path, "r", locking=False)
    except OSError:
        # If the user has the file open too, HDF5 insists on their choice of locks, which is its default.
        file = h5py.File(path, "r")
    with file:
        yield mapped(file[name])


def _read(path: str, name: str, region: Region) -> Any:
    with _opened(path, name) as dataset:
        return dataset[region]
