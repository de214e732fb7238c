"""What the formats with named arrays share: which array is meant, and its coordinates and attributes."""

import functools
import posixpath
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from hosvd._arrays.conventions import FILL_ATTRIBUTES, PACKING_ATTRIBUTES, UNKNOWN_TIMES, Decoder
from hosvd._arrays.lazy import LazyArray
from hosvd._arrays.regions import Region
from hosvd._io.binary import damage_reported, no_such_array
from hosvd._io.simulation.array import FileArray
from hosvd._labels.xarray import modes_of_coordinates
from hosvd._runtime.optional import require
from hosvd._runtime.typing import Array, PathLike, Shape

APPLIED_ATTRIBUTES = *FILL_ATTRIBUTES, *PACKING_ATTRIBUTES, "coordinates"


class FileFormat(NamedTuple):
    """A kind of file as errors name it, and the extra that brings its libraries."""

    kind: str
    extra: str


class Variable(NamedTuple):
    """An array of an open file. `stored[...]` gives its numbers as they are stored. A dimension may lack a name."""

    stored: Any
    dims: Sequence[str | None]
    attributes: Mapping[str, Any]


def chosen_name(path: PathLike, variable: str | None, shapes: Mapping[str, Shape]) -> str:
    """The array that is named, or else the only one with three or more modes, or else the only one with two."""
    if variable is not None:
        if variable.removeprefix("/") in shapes:
            return variable.removeprefix("/")
        raise no_such_array(path, variable, list(shapes))
    for least in 3, 2, 0:
        if names := [name for name, shape in shapes.items() if len(shape) >= least]:
            break
    if len(names) != 1:
        raise no_such_array(path, None, names)
    return names[0]


def coordinates_of(
    name: str, arrays: Mapping[str, Any], describe: Callable[[Any], Variable]
) -> dict[str, Variable]:
    """The arrays that are named like its dimensions or in its attribute `coordinates`, in its group or one above."""
    variable, found = describe(arrays[name]), {}
    for wanted in *filter(None, variable.dims), *str(variable.attributes.get("coordinates", "")).split():
        for group in PurePosixPath(name).parents:
            path = posixpath.normpath(group / wanted).lstrip("/")
            if path != name and path in arrays:
                found[posixpath.basename(wanted)] = describe(arrays[path])
                break
    return found


def file_array(
    path: PathLike,
    format: FileFormat,
    name: str,
    stored: LazyArray,
    variable: Variable,
    coordinates: Mapping[str, Variable],
    default_fill: Any = None,
) -> FileArray:
    """The values of a variable, of which `stored` reads the numbers. The `coordinates` are read now."""
    dims, attributes = variable.dims, variable.attributes
    array = Decoder.of(stored.dtype, attributes, default_fill).applied(stored)
    array = replace(array, read=functools.partial(_read, path, format.kind, array))
    modes, coords = None, {}
    if _has_names(variable) and len(dims) == len(stored.shape):
        sizes = dict(zip(dims, stored.shape, strict=True))
        for key, coordinate in coordinates.items():
            if _has_names(coordinate) and len(coordinate.dims) <= 2:
                decoded = _decoded(key, coordinate, format)
                if decoded.sizes.items() <= sizes.items():
                    coords[key] = decoded
        modes = modes_of_coordinates(sizes, coords)
    attrs = {key: value for key, value in attributes.items() if key not in APPLIED_ATTRIBUTES}
    encoding = {key: value for key, value in attributes.items() if key in APPLIED_ATTRIBUTES}
    encoding["dtype"] = stored.dtype.newbyteorder("=")
    return FileArray(array, modes, posixpath.basename(name) or None, coords, attrs, encoding)


def _has_names(variable: Variable) -> bool:
    return all(variable.dims) and len(set(variable.dims)) == len(variable.dims)


def _read(path: PathLike, kind: str, array: LazyArray, region: Region) -> Array:
    with damage_reported(path, kind):
        return array[region]


def _decoded(name: str, coordinate: Variable, format: FileFormat) -> Any:
    """A coordinate as xarray reads it."""
    xarray = require("xarray", f"the coordinate {name!r} of {format.kind}", format.extra)
    raw = xarray.Variable(coordinate.dims, np.asarray(coordinate.stored[...]), coordinate.attributes)
    raw = raw.copy(data=raw.values.astype(object)) if raw.dtype.kind == "T" else raw
    with warnings.catch_warnings(action="ignore"):
        for decode_times in True, False:
            with suppress(*UNKNOWN_TIMES):
                options = {"decode_times": decode_times, "decode_timedelta": False, "decode_coords": False}
                return xarray.decode_cf(xarray.Dataset({name: raw}), **options).variables[name].compute()
    return raw
