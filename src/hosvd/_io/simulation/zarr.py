"""Zarr stores of versions 2 and 3, as folders."""

import base64
import struct
from pathlib import Path
from typing import Any

from hosvd._io.binary import damage_reported
from hosvd._io.simulation.array import FileArray
from hosvd._io.simulation.variables import Variable, chosen_name
from hosvd._labels.optional import require
from hosvd._runtime.typing import PathLike

KIND = "a Zarr store"


def is_zarr(path: PathLike) -> bool:
    return any(Path(path, name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def read_zarr(path: PathLike, variable: str | None, needs_names: bool = False) -> FileArray:
    zarr = require("zarr", KIND, "zarr")
    with damage_reported(path, KIND):
        root = zarr.open(Path(path).resolve(), mode="r")
        if isinstance(root, zarr.Group):
            # A group's summary of its arrays is not updated when steps are appended to one.
            root = zarr.open_group(Path(path).resolve(), mode="r", use_consolidated=False)
        members = [("", root)] if isinstance(root, zarr.Array) else sorted(root.members(max_depth=None))
        arrays = {name: a for name, a in members if isinstance(a, zarr.Array) and a.dtype.kind in "biufc"}
    if needs_names and "" in arrays:
        raise ValueError(f"{str(path)!r} holds one array without a name, and no variable {variable!r}")
    array = arrays[
        chosen_name(path, None if "" in arrays else variable, {n: a.shape for n, a in arrays.items()})
    ]
    with damage_reported(path, KIND):
        described = array.metadata.to_dict()
        if "pickle" in repr([described.get(key) for key in ("filters", "compressor", "codecs")]).lower():
            raise ValueError("its chunks are pickles, which could run code")
        attributes: dict[str, Any] = dict(array.attrs)
        # This is xarray's form of a float.
        if isinstance(mark := attributes.get("_FillValue"), str) and mark.endswith("="):
            attributes["_FillValue"] = struct.unpack("<d", base64.b64decode(mark))[0]
        # A fill value of 0 is Zarr's default, and marks nothing. But in version 2, xarray has no other place for the
        # mark.
        is_mark = array.fill_value or (described["zarr_format"] == 2 and "scale_factor" in attributes)
        if is_mark and "_FillValue" in attributes:  # chunks that were never written hold the other value
            attributes["_FillValue"] = [attributes["_FillValue"], array.fill_value]
        layout = {
            "shape": array.shape,
            "dtype": array.dtype,
            "chunks": array.chunks,
            "compression": "unknown",
        }
        found = Variable(
            path, KIND, array.__getitem__, layout, attributes, array.fill_value if is_mark else None
        )
        return found.as_array(described.get("dimension_names") or attributes.get("_ARRAY_DIMENSIONS"))
