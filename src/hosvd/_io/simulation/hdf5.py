"""HDF5 and netCDF-4 files. A second process looks through each file before this one reads values from it."""

import functools
import os
from typing import Any

import numpy as np

from hosvd._io.binary import damage_reported
from hosvd._io.hdf5_process import Client
from hosvd._io.simulation.array import FileArray
from hosvd._io.simulation.variables import Variable, chosen_name
from hosvd._operands.blocked.mapping import mapped
from hosvd._operands.blocked.regions import Region
from hosvd._runtime.typing import PathLike

KIND = "an HDF5 file"


def read_hdf5(client: Client, path: PathLike, variable: str | None) -> FileArray:
    absolute = os.path.abspath(path)
    with damage_reported(path, KIND):
        shapes = client.ask("arrays", absolute)
    name = chosen_name(path, variable, shapes)
    with damage_reported(path, KIND):
        found = client.ask("variable", name)
    if found["is_elsewhere"]:
        raise ValueError(
            f"the values of {name!r} in {os.fspath(path)!r} lie in other files, which are not followed: open it with "
            "h5py, and pass the dataset"
        )
    # A fill value of 0 is what a writer gets who says nothing. netCDF's default for bytes is an ordinary value too.
    is_default = not found["fill"] or (found["is_netcdf"] and np.dtype(found["dtype"]).itemsize == 1)
    with damage_reported(path, KIND):
        read = functools.partial(_read, absolute, name)
        array = Variable(path, KIND, read, found, found["attributes"], None if is_default else found["fill"])
    return array.as_array(found["dims"])


def _read(path: str, name: str, region: Region) -> Any:
    """The file is open only while it is read, since there may be more files than a process can hold open."""
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        return mapped(file[name])[region]
