"""One array out of a MATLAB `.mat` file."""

import os
import struct
from typing import Any, BinaryIO

import numpy as np
import scipy.io

from hosvd._io.binary import choose, damage_reported, numeric
from hosvd._runtime.typing import PathLike, Shape

# MATLAB may store a double array of whole numbers as integers; its class says what it was.
MATLAB_FLOATS = {"double": np.float64, "single": np.float32}
MATLAB_NUMBERS = {*MATLAB_FLOATS, "logical", "sparse"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
MATLAB_CONTAINERS = {"struct", "cell", "object"}
NOT_SEARCHED = (
    "; structs, cells and objects are not searched: save the array alone, "
    "or a Tensor Toolbox tensor with export_data"
)
# Codes of the version 5 format.
UNCOMPRESSED_ARRAY, SPARSE_CLASS, LAST_NUMERIC_CLASS, COMPLEX_FLAG = 14, 5, 15, 0x800
DATA_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16}


def check_tags(file: BinaryIO) -> None:
    """SciPy crashes on an unknown type code, and only compressed arrays have a checksum to catch one."""
    file.seek(126)
    pair = struct.Struct("<II" if file.read(2) == b"IM" else ">II")
    while tag := file.read(8):
        kind, size = pair.unpack(tag)
        end = file.tell() + size
        flags = pair.unpack(file.read(16)[8:])[0] if kind == UNCOMPRESSED_ARRAY else 0
        if SPARSE_CLASS <= flags & 0xFF <= LAST_NUMERIC_CLASS:
            # Sizes, name and real parts; a sparse array's two lists of indices; imaginary parts.
            for _ in range(3 + 2 * (flags & 0xFF == SPARSE_CLASS) + bool(flags & COMPLEX_FLAG)):
                kind, size = pair.unpack(file.read(8))
                if kind & 0xFFFF not in DATA_TYPES:
                    raise ValueError(f"unknown type code at byte {file.tell() - 8}")
                if kind <= 0xFFFF:  # otherwise the tag itself holds the data
                    file.seek(size + -size % 8, os.SEEK_CUR)
        file.seek(end)


def list_variables(file: BinaryIO) -> list[tuple[str, Shape, str]]:
    """Names, shapes and classes."""
    try:
        return list(scipy.io.whosmat(file))
    except TypeError:  # SciPy stumbles over a string, a table or a date, whose header has no shape
        listing = []
        for name, part in scipy.io.matlab.varmats_from_mat(file):
            try:
                listing += scipy.io.whosmat(part)
            except TypeError:
                listing.append((name, (), "object"))
        return listing


def read_mat(path: PathLike, variable: str | None) -> Any:
    with open(path, "rb") as file:
        with damage_reported(path, "a MATLAB file"):
            version = ("4", "5", "7.3")[scipy.io.matlab.matfile_version(file)[0]]
            listing = [] if version == "7.3" else list_variables(file)
        if version == "7.3":
            raise ValueError(
                f"{os.fspath(path)!r} is a MATLAB 7.3 file, which is HDF5: save it with -v7, or open it with "
                "h5py and pass the dataset to a solver (its modes are then in reverse order)"
            )
        classes = {name: kind for name, _, kind in listing if kind in MATLAB_NUMBERS}
        classes.pop("__function_workspace__", None)
        # Scalars and vectors beside a tensor are usually its sizes and axes.
        orders = {name: sum(n > 1 for n in shape) for name, shape, _ in listing if name in classes}
        likely = [name for name, order in orders.items() if order > 1] or list(classes)
        nested = any(kind in MATLAB_CONTAINERS for _, _, kind in listing)
        # A matrix, too, may only describe a tensor that lies in a container, or list a sparse one's indices.
        if (nested or "subs" in classes) and max(orders.values(), default=0) < 3:
            likely = []
        name = choose(path, variable, classes, likely, NOT_SEARCHED if nested else "")
        with damage_reported(path, "a MATLAB file"):
            if version == "5":
                check_tags(file)
            x = numeric(scipy.io.loadmat(file, spmatrix=False, variable_names=[name])[name])
    return x if x.dtype.kind == "c" else x.astype(MATLAB_FLOATS.get(classes[name], x.dtype), copy=False)
