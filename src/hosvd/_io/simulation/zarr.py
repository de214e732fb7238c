"""Zarr stores of versions 2 and 3, as folders."""

import os
from pathlib import Path
from typing import Any

from hosvd._arrays.conventions import holds_numbers
from hosvd._arrays.lazy import LazyArray
from hosvd._arrays.libraries import zarr_attributes
from hosvd._io.binary import damage_reported
from hosvd._io.simulation.array import FileArray
from hosvd._io.simulation.variables import FileFormat, Variable, chosen_name, coordinates_of, file_array
from hosvd._runtime.optional import require
from hosvd._runtime.typing import PathLike

ZARR = FileFormat("a Zarr store", "zarr")


def is_zarr(path: PathLike) -> bool:
    return any(Path(path, name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def read_zarr(path: PathLike, variable: str | None, needs_names: bool = False) -> FileArray:
    zarr, folder = require("zarr", ZARR.kind, ZARR.extra), Path(path).resolve()
    with damage_reported(path, ZARR.kind):
        root = zarr.open(folder, mode="r")
        if isinstance(root, zarr.Group):
            # A group's summary of its arrays is not updated when steps are appended to one.
            root = zarr.open_group(folder, mode="r", use_consolidated=False)
        members = [("", root)] if isinstance(root, zarr.Array) else sorted(root.members(max_depth=None))
        arrays = {name: member for name, member in members if isinstance(member, zarr.Array)}
        shapes = {
            name: array.shape for name, array in arrays.items() if array.shape and holds_numbers(array.dtype)
        }
    if needs_names and "" in arrays:
        raise ValueError(f"{os.fspath(path)!r} holds one array without a name, and no variable {variable!r}")
    name = chosen_name(path, None if "" in arrays else variable, shapes)
    with damage_reported(path, ZARR.kind):
        array, described = arrays[name], described_array(arrays[name])
        stored = LazyArray(array.shape, array.dtype, array.__getitem__, array.chunks, files=(str(folder),))
        coordinates = coordinates_of(
            name, described, lambda key: described_array(arrays[key]) if key in arrays else None
        )
        named = {key: each for key, each in coordinates.items() if all(each.dims)}
        return file_array(path, ZARR, name, stored, described, named)


def described_array(array: Any) -> Variable:
    metadata, attributes = array.metadata.to_dict(), zarr_attributes(array)
    if "pickle" in repr([metadata.get(key) for key in ("filters", "compressor", "codecs")]).lower():
        raise ValueError("its chunks are pickles, which could run code")
    dims = attributes.pop("_ARRAY_DIMENSIONS", metadata.get("dimension_names"))
    return Variable(array, dims or [None] * array.ndim, attributes)
