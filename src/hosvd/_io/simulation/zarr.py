"""Zarr stores of versions 2 and 3, as folders."""

import os
from pathlib import Path
from typing import Any

from hosvd._arrays.conventions import holds_numbers
from hosvd._arrays.lazy import LazyArray
from hosvd._arrays.libraries import zarr_attributes
from hosvd._io.binary import damage_reported, nameless
from hosvd._io.simulation.array import FileArray
from hosvd._io.simulation.variables import FileFormat, Variable, chosen_name, coordinates_of, file_array
from hosvd._runtime.optional import require
from hosvd._runtime.typing import PathLike

ZARR = FileFormat("a Zarr store", "zarr")


def is_zarr(path: PathLike) -> bool:
    return any(Path(path, name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def members_of(path: PathLike) -> tuple[dict[str, Any], dict[str, Any]]:
    """A store's groups and its arrays, by their paths. That of the root is empty."""
    zarr = require("zarr", ZARR.kind, ZARR.extra)
    folder = Path(path).resolve()
    if isinstance(root := zarr.open(folder, mode="r"), zarr.Array):
        return {}, {"": root}
    # A group's summary of its arrays is not updated when steps are appended to one.
    root = zarr.open_group(folder, mode="r", use_consolidated=False)
    members = [("", root), *sorted(root.members(max_depth=None))]
    groups = {name: each for name, each in members if isinstance(each, zarr.Group)}
    return groups, {name: each for name, each in members if name not in groups}


def read_zarr(path: PathLike, variable: str | None, needs_names: bool = False) -> FileArray:
    with damage_reported(path, ZARR.kind):
        groups, arrays = members_of(path)
        if needs_names and not groups:
            raise nameless(path, variable)
        shapes = {
            name: each.shape for name, each in arrays.items() if each.shape and holds_numbers(each.dtype)
        }
        name = chosen_name(path, variable if groups else None, shapes)
        array, files = arrays[name], (os.path.realpath(path),)
        stored = LazyArray(array.shape, array.dtype, array.__getitem__, array.chunks, files=files)
        coordinates = coordinates_of(name, arrays, described_array)
        return file_array(path, ZARR, name, stored, described_array(array), coordinates)


def described_array(array: Any) -> Variable:
    metadata, attributes = array.metadata.to_dict(), zarr_attributes(array)
    if "pickle" in repr([metadata.get(key) for key in ("filters", "compressor", "codecs")]).lower():
        raise ValueError("its chunks are pickles, which could run code")
    dims = attributes.pop("_ARRAY_DIMENSIONS", metadata.get("dimension_names"))
    return Variable(array, dims or [None] * array.ndim, attributes)
