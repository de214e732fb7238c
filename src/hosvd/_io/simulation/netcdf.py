"""netCDF's classic formats, which came before the one that is built on HDF5."""

import functools
import os

import numpy as np
from scipy.io import netcdf_file

from hosvd._arrays.regions import Region
from hosvd._arrays.variables import VALUE_ATTRIBUTES
from hosvd._io.binary import BoundedFile, damage_reported
from hosvd._io.simulation.array import FileArray
from hosvd._io.simulation.stored import StoredNumbers, chosen_name
from hosvd._runtime.typing import Array, PathLike

KIND = "a classic netCDF file"
# What netCDF gives for an entry that was never written, by type, unless `_FillValue` says otherwise.
DEFAULT_FILL_VALUES = {"h": -32767, "i": -2147483647, "f": 9.969209968386869e36, "d": 9.969209968386869e36}


def read_classic_netcdf(path: PathLike, variable: str | None) -> FileArray:
    """Nothing may refer to SciPy's variables once their file closes, since they are views of its memory map."""
    with damage_reported(path, KIND), netcdf_file(BoundedFile(path), mmap=True) as file:
        found = {
            name: (
                v.shape,
                v.data.dtype,
                v.dimensions,
                {k: vars(v)[k] for k in VALUE_ATTRIBUTES if k in vars(v)},
            )
            for name, v in file.variables.items()
            if v.shape and v.typecode() != "c"
        }
    name = chosen_name(path, variable, {name: shape for name, (shape, *_) in found.items()})
    shape, dtype, dims, attributes = found[name]
    unwritten = None if "_FillValue" in attributes else DEFAULT_FILL_VALUES.get(dtype.char)
    stored = StoredNumbers(path, KIND, functools.partial(_read, os.path.abspath(path), name), shape, dtype)
    return stored.as_array(attributes, unwritten, dims)


def _read(path: str, name: str, region: Region) -> Array:
    with netcdf_file(BoundedFile(path), mmap=True) as file:
        dtype = file.variables[name].data.dtype.newbyteorder("=")
        return np.array(file.variables[name].data[region], dtype)
