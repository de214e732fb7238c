"""netCDF files of every format, through netCDF4. A file is open only while it is read."""

import functools
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hosvd._arrays.conventions import holds_numbers, netcdf_fill
from hosvd._arrays.libraries import netcdf_array, opened_netcdf, read_stored_numbers
from hosvd._arrays.regions import Region
from hosvd._io.binary import damage_reported
from hosvd._io.simulation.array import FileArray
from hosvd._io.simulation.classic import check_complete
from hosvd._io.simulation.variables import FileFormat, Variable, chosen_name, coordinates_of, file_array
from hosvd._runtime.optional import is_instance
from hosvd._runtime.typing import PathLike

NETCDF = FileFormat("a netCDF file", "netcdf")


def read_netcdf(path: PathLike, variable: str | None) -> FileArray:
    absolute = os.path.abspath(path)
    with damage_reported(path, NETCDF.kind), opened_netcdf(path) as file:
        file.set_auto_maskandscale(False)
        file.set_auto_chartostring(False)
        variables = checked_variables(path, file)
        shapes = {
            name: each.shape
            for name, each in variables.items()
            if each.shape and holds_numbers(each.dtype) and not is_ragged(each)
        }
        name = chosen_name(path, variable, shapes)
        read = functools.partial(_read, absolute, name)
        stored = replace(netcdf_array(variables[name], (absolute,)), read=read)
        coordinates = coordinates_of(name, variables, _described)
        default_fill = netcdf_fill(stored.dtype)
        return file_array(path, NETCDF, name, stored, _described(variables[name]), coordinates, default_fill)


def _described(variable: Any) -> Variable:
    return Variable(variable, variable.dimensions, vars(variable))


def is_ragged(variable: Any) -> bool:
    return is_instance(variable.datatype, "netCDF4", "VLType") and variable.dtype is not str


def _read(path: str, name: str, region: Region) -> Any:
    with opened_netcdf(path) as file:
        return read_stored_numbers(file[name], region)


def checked_variables(path: PathLike, file: Any) -> dict[str, Any]:
    """Those of an open file by their paths. A classic file that has been cut off is refused."""
    if file.disk_format == "NETCDF3":
        check_complete(path, list(file.variables.values()))
    return dict(_variables_of(file, ""))


def _variables_of(group: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    yield from ((prefix + name, variable) for name, variable in group.variables.items())
    for name, inner in group.groups.items():
        yield from _variables_of(inner, f"{prefix}{name}/")
