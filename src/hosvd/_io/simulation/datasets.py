"""A whole netCDF, HDF5 or Zarr file as an xarray Dataset, after the checks that `read_tensor` makes for one array."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hosvd._arrays.hdf5 import is_netcdf
from hosvd._io.binary import damage_reported
from hosvd._io.simulation.hdf5 import HDF5, open_hdf5
from hosvd._io.simulation.netcdf import NETCDF, check_complete, opened_netcdf
from hosvd._io.simulation.zarr import ZARR, described_array
from hosvd._runtime.optional import require
from hosvd._runtime.typing import PathLike


def has_groups(path: PathLike, kind: str) -> bool:
    """A Dataset has no groups, so such a file must be read an array at a time."""
    if kind == "hdf5":
        h5py = require("h5py", HDF5.kind, HDF5.extra)
        with damage_reported(path, HDF5.kind), open_hdf5(path) as file:
            return any(isinstance(item, h5py.Group) for item in file.values())
    if kind == "zarr":
        with damage_reported(path, ZARR.kind):
            return any(not hasattr(member, "shape") for member in _zarr_members(path))
    return False


@contextmanager
def opened_dataset(path: PathLike, kind: str, *, needs_names: bool) -> Iterator[Any]:
    """The file's Dataset, with times left as numbers; or None if it is not a set of arrays that xarray can open.

    Plain HDF5 names no dimensions, so it counts only if it has several arrays, and not if the caller `needs_names`.
    """
    if (
        kind not in ("netcdf", "hdf5", "zarr")
        or has_groups(path, kind)
        or not _suits_xarray(path, kind, needs_names)
    ):
        yield None
        return
    format = ZARR if kind == "zarr" else NETCDF
    xarray = require("xarray", format.kind, format.extra)
    if kind != "zarr":
        with opened_netcdf(path) as file, damage_reported(path, format.kind):
            check_complete(path, file)
    options: dict[str, Any] = (
        {"engine": "zarr", "consolidated": False} if kind == "zarr" else {"engine": "netcdf4"}
    )
    with damage_reported(path, format.kind):  # A relative name might be taken for a URL.
        dataset = xarray.open_dataset(
            os.path.abspath(path), cache=False, decode_times=False, decode_timedelta=False, **options
        )
    with dataset:
        yield dataset


def _zarr_members(path: PathLike) -> list[Any]:
    zarr = require("zarr", ZARR.kind, ZARR.extra)
    if isinstance(zarr.open(os.path.abspath(path), mode="r"), zarr.Array):
        return []
    return [
        member
        for _, member in zarr.open_group(os.path.abspath(path), mode="r", use_consolidated=False).members()
    ]


def _suits_xarray(path: PathLike, kind: str, needs_names: bool) -> bool:
    if kind == "zarr":
        with damage_reported(path, ZARR.kind):
            arrays = list(map(described_array, _zarr_members(path)))
        return bool(arrays) and all(all(array.dims) for array in arrays)
    if kind == "hdf5":
        with damage_reported(path, HDF5.kind), open_hdf5(path) as file:
            # The reader of single arrays checks those whose values lie in other files.
            if any(
                item is None or getattr(item, "external", None) or getattr(item, "is_virtual", None)
                for item in file.values()
            ):
                return False
            return is_netcdf(file) or (not needs_names and len(file) > 1)
    return True
