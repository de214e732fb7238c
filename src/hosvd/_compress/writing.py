"""Compressed data as a netCDF file or a Zarr group, written by xarray a part at a time."""

import errno
import math
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from hosvd._arrays.conventions import FILL_ATTRIBUTES
from hosvd._compress.description import Description
from hosvd._model.outputs import WriteFailures, check_room, would_lose, zarr_store
from hosvd._runtime.files import replacing
from hosvd._runtime.optional import require
from hosvd._runtime.typing import PathLike, Shape

NETCDF_SUFFIXES, ZARR_SUFFIX = (".nc", ".nc4"), ".zarr"
ZARR_CHUNK_BYTES = 8 << 20  # a reader of Zarr decodes whole chunks, so they are smaller than our parts
ZARR_GROUP_FILES = {"zarr.json", ".zgroup", ".zattrs", ".zmetadata"}


def suffix_of(out: Any) -> str:
    return Path(out).suffix.lower() if isinstance(out, str | os.PathLike) else ""


def write_dataset(description: Description, path: PathLike, selection: dict[Any, Any] | None = None) -> None:
    is_zarr = suffix_of(path) == ZARR_SUFFIX
    purpose, extra = ("a Zarr group", "zarr") if is_zarr else ("a netCDF file", "netcdf")
    for module in "xarray", "zarr" if is_zarr else "netCDF4":
        require(module, purpose, extra)
    dask = require("dask", purpose, extra)
    from hosvd._compress.xarray import as_dataset

    dataset = as_dataset(description).isel(selection)
    for dim in [dim for dim in dataset.dims if dim in dataset.indexes and dataset.indexes[dim].nlevels > 1]:
        dataset = dataset.reset_index(
            dim
        )  # neither format has a MultiIndex, so its levels become coordinates
    is_complete = {each.name: not each.has_gaps for each in description.variables}
    for name, variable in dataset.variables.items():
        _mark_gaps(variable, not is_complete.get(name))
        parts = variable.encoding.pop("preferred_chunks", None)
        # xarray chooses the units of times from all their values, and cannot chunk two dimensions of one name.
        is_plain = variable.dtype.kind in "biufc" and 0 < len(set(variable.dims)) == variable.ndim
        if parts and is_plain and variable.size and name not in dataset.indexes:
            sizes = {dim: min(parts[dim], size) for dim, size in variable.sizes.items()}
            variable.data = variable.chunk(sizes, name=str(name)).data
            if is_zarr:
                variable.encoding["chunks"] = _zarr_chunks(
                    tuple(sizes.values()), variable.shape, variable.dtype.itemsize
                )
    # Our own threads decode each part, and a signal is answered between parts.
    with dask.config.set(scheduler="synchronous"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*without any _FillValue")  # there are no gaps then
        warnings.filterwarnings("ignore", "Consolidated metadata")
        (_write_zarr if is_zarr else write_netcdf)(dataset, path)


def _mark_gaps(variable: Any, may_have_gaps: bool) -> None:
    """xarray would add a fill value to all floats, and refuses two marks that differ."""
    encoding = variable.encoding
    marks = [encoding.get(key) for key in FILL_ATTRIBUTES]
    if marks[1] is not None and (
        np.size(marks[1]) > 1
        or (marks[0] is not None and not np.array_equal(marks[0], marks[1], equal_nan=True))
    ):
        variable.attrs["missing_value"] = encoding.pop("missing_value")
        encoding.setdefault("_FillValue", np.ravel(marks[1])[0])
    elif "_FillValue" not in variable.attrs and (marks[1] is not None or not may_have_gaps):
        encoding.setdefault("_FillValue", None)


def _zarr_chunks(part_shape: Shape, shape: Shape, itemsize: int) -> Shape:
    """Smaller than a part along the first modes, and never across two parts."""
    chunks = list(part_shape)
    for mode, step in enumerate(part_shape):
        most = max(1, ZARR_CHUNK_BYTES * step // (math.prod(chunks) * itemsize))
        if most < step:
            chunks[mode] = (
                most if step == shape[mode] else next(n for n in range(most, 0, -1) if step % n == 0)
            )
    return tuple(chunks)


def _check_no_others(path: PathLike, old: Iterable[Any], dataset: Any) -> None:
    if others := sorted(set(old) - set(dataset.variables)):
        raise would_lose(path, f"it also holds {', '.join(map(repr, others))}, which")


def write_netcdf(dataset: Any, path: PathLike) -> None:
    if Path(path).exists():
        if not Path(path).is_file():
            raise ValueError(
                f"cannot write {os.fspath(path)!r}: netCDF needs a file, not a folder, pipe or device"
            )
        if Path(path).stat().st_size:
            try:
                # As a memory map, the file shares nothing with a handle that the user has open, which may crash HDF5.
                with require("netCDF4", "a netCDF file").Dataset(
                    "old", memory=np.memmap(path, np.uint8, "r")
                ) as old:
                    names = [*old.variables, *old.groups]
            except (OSError, ValueError) as error:
                raise would_lose(path, "it exists and is not netCDF, so its contents") from error
            _check_no_others(path, names, dataset)
    sizes = (
        each.size * np.dtype(each.encoding.get("dtype", each.dtype)).itemsize
        for each in dataset.variables.values()
        if isinstance(each.dtype, np.dtype) and not each.encoding.get("zlib")
    )
    unlimited = set(dataset.encoding.pop("unlimited_dims", ())) & set(dataset.dims)
    with replacing(path) as partial:
        check_room(partial, sum(sizes))
        try:
            dataset.to_netcdf(partial, engine="netcdf4", unlimited_dims=unlimited, auto_complex=True)
        except RuntimeError as error:  # which is all that the library says of a full disk
            raise OSError(errno.EIO, f"the netCDF library could not write it ({error})") from error


def _write_zarr(dataset: Any, path: PathLike) -> None:
    if Path(path).exists():
        entries = {entry.name for entry in Path(path).iterdir()} if Path(path).is_dir() else {Path(path).name}
        _check_no_others(path, entries - ZARR_GROUP_FILES, dataset)
    failures = WriteFailures()
    with replacing(path, folder=True) as partial, failures.raised():
        dataset.to_zarr(zarr_store(partial, failures), mode="w-")
