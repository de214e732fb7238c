"""Zarr stores of versions 2 and 3, as folders."""

from pathlib import Path

from hosvd._io.binary import damage_reported
from hosvd._io.simulation.array import FileArray
from hosvd._io.simulation.stored import StoredNumbers, chosen_name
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
        attributes = dict(array.attrs)
    stored = StoredNumbers(path, KIND, array.__getitem__, array.shape, array.dtype, array.chunks, "unknown")
    dims = described.get("dimension_names") or attributes.get("_ARRAY_DIMENSIONS")
    return stored.as_array(attributes, array.fill_value, dims)
