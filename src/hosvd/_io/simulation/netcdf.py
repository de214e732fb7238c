"""netCDF files of every format, through netCDF4. A file is open only while it is read."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from hosvd._arrays.conventions import holds_numbers, netcdf_fill
from hosvd._arrays.libraries import netcdf_array, read_stored_numbers
from hosvd._arrays.regions import Region
from hosvd._io.binary import damage_reported
from hosvd._io.simulation.array import FileArray
from hosvd._io.simulation.classic import mapped_variables
from hosvd._io.simulation.variables import FileFormat, Variable, chosen_name, coordinates_of, file_array
from hosvd._runtime.optional import require
from hosvd._runtime.typing import PathLike

NETCDF = FileFormat("a netCDF file", "netcdf")


def read_netcdf(path: PathLike, variable: str | None) -> FileArray:
    netcdf4, absolute = require("netCDF4", NETCDF.kind, NETCDF.extra), os.path.abspath(path)
    with opened_netcdf(path) as file:
        with damage_reported(path, NETCDF.kind):
            check_complete(path, file)
            variables = dict(variables_of(file))
            numeric = {
                name: each.shape
                for name, each in variables.items()
                if each.shape and holds_numbers(each.dtype) and not isinstance(each.datatype, netcdf4.VLType)
            }
        name = chosen_name(path, variable, numeric)

        def find(name: str) -> Variable | None:
            found = variables.get(name)
            return None if found is None else Variable(found, found.dimensions, vars(found))

        with damage_reported(path, NETCDF.kind):
            file.set_auto_maskandscale(False)
            file.set_auto_chartostring(False)
            read = functools.partial(
                _read_classic if file.disk_format == "NETCDF3" else _read, absolute, name
            )
            stored = replace(netcdf_array(variables[name], (absolute,)), read=read)
            described = find(name)
            assert described is not None
            coordinates = coordinates_of(name, described, find)
            return file_array(path, NETCDF, name, stored, described, coordinates, netcdf_fill(stored.dtype))


@contextmanager
def opened_netcdf(path: PathLike) -> Iterator[Any]:
    """The netCDF library is not thread-safe. Its lock is xarray's, since the user may be reading through that too.

    The file is given as a memory map. That is faster, takes no lock on the file, and shares no state with a handle that
    the user has open, which crashes the library if the file holds text.
    """
    import netCDF4

    absolute = os.path.abspath(path)  # A relative name might be taken for a URL.
    with require("xarray.backends.locks", NETCDF.kind, NETCDF.extra).NETCDFC_LOCK:
        with damage_reported(path, NETCDF.kind):
            try:
                file = netCDF4.Dataset(absolute, memory=np.memmap(path, np.uint8, "r").data)
            except PermissionError:
                # The library reads a classic header in pages, and so past the end of a small map.
                file = netCDF4.Dataset(absolute)
        with file:
            yield file


def _read(path: str, name: str, region: Region) -> Any:
    with opened_netcdf(path) as file:
        return read_stored_numbers(file[name], region)


def _read_classic(path: str, name: str, region: Region) -> Any:
    values = mapped_variables(path)[name][region]
    return values.astype(values.dtype.newbyteorder("="))


def variables_of(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    yield from ((prefix + name, variable) for name, variable in group.variables.items())
    for name, inner in group.groups.items():
        yield from variables_of(inner, f"{prefix}{name}/")


def check_complete(path: PathLike, file: Any) -> None:
    if file.disk_format == "NETCDF3":
        mapped_variables(path)
