"""Compressing xarray's objects variable by variable: which are rounded, and how the others are kept."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hosvd._arrays.conventions import FILL_ATTRIBUTES, PACKING_ATTRIBUTES, Decoder, holds_numbers
from hosvd._arrays.lazy import LazyArray
from hosvd._arrays.libraries import xarray_values
from hosvd._compress.budget import LOSSLESS, Bounds
from hosvd._compress.description import (
    DescribedVariable,
    Description,
    described_field,
    dtype_name,
    kept_encoding,
    labels_as_coordinates,
    path_of,
    storage_of,
)
from hosvd._compress.grid import PartCache, PartGrid
from hosvd._compress.source import GapError, LongIntegersError, Source
from hosvd._labels.modes import Modes
from hosvd._runtime.optional import is_instance
from hosvd._runtime.progress import track
from hosvd._runtime.spool import Spool
from hosvd._runtime.typing import DType

SMALL_VARIABLE = 4096  # a variable with fewer entries is kept exactly, which costs little
# By the CF conventions, these attributes name variables that describe the grid, and those mark codes, not amounts.
GRID_ATTRIBUTES = "bounds", "climatology", "cell_measures", "grid_mapping"
FLAG_ATTRIBUTES = "flag_values", "flag_masks"


def grid_variables(dataset: Any, names: Iterable[Hashable]) -> list[Hashable]:
    """The data variables that the named ones mention as describing their grid."""
    places = [
        where for name in names for where in (dataset.variables[name].attrs, dataset.variables[name].encoding)
    ]
    mentioned = {
        word.removesuffix(":")
        for where in places
        for key in GRID_ATTRIBUTES
        for word in str(where.get(key, "")).split()
    }
    return [name for name in dataset.data_vars if name in mentioned]


def data_variables(groups: Mapping[str, Any]) -> dict[Hashable, Any]:
    """Those of several Datasets by their paths."""
    return {
        path_of(path, name): variable
        for path, dataset in groups.items()
        for name, variable in dataset.data_vars.variables.items()
    }


def _fields(groups: Mapping[str, Any]) -> dict[Hashable, Any]:
    """The large data variables that hold amounts or, if there are none, the small ones of several dimensions."""
    of_grid = {
        path_of(path, name) for path, own in groups.items() for name in grid_variables(own, own.variables)
    }
    amounts = {
        name: variable
        for name, variable in data_variables(groups).items()
        if name not in of_grid and _holds_amounts(variable)
    }
    large = {name: variable for name, variable in amounts.items() if variable.size >= SMALL_VARIABLE}
    return large or {name: variable for name, variable in amounts.items() if variable.ndim > 1}


def _holds_amounts(variable: Any) -> bool:
    """As against text, codes and times."""
    is_numeric = isinstance(variable.dtype, np.dtype) and variable.size > 0
    is_numeric = is_numeric and variable.dtype.kind != "b" and holds_numbers(variable.dtype)
    is_enumeration = is_numeric and bool(np.dtype(variable.encoding.get("dtype", float)).metadata)
    is_code = is_enumeration or any(key in variable.attrs for key in FLAG_ATTRIBUTES)
    return is_numeric and not is_code and " since " not in str(variable.attrs.get("units"))


def _bounds_by_field(groups: Mapping[str, Any], given: Mapping[str, Any]) -> dict[Hashable, Bounds]:
    """Each option is one bound for all fields, or a dict for some. One that is small or has none is kept exactly."""
    names = data_variables(groups)
    for option, value in given.items():
        if isinstance(value, Mapping) and (unknown := [name for name in value if name not in names]):
            raise ValueError(f"{option} names {unknown}, but the data variables are {list(names)}")
    Bounds.checked(**{option: 0 if isinstance(value, Mapping) else value for option, value in given.items()})
    bounds = {}
    for name, variable in _fields(groups).items():
        own = {
            option: value.get(name) if isinstance(value, Mapping) else value
            for option, value in given.items()
        }
        is_exact = variable.size < SMALL_VARIABLE or all(value is None for value in own.values())
        bounds[name] = LOSSLESS if is_exact else Bounds.checked(**own)
    return bounds


def describe_groups(
    groups: Mapping[str, Any],
    given: Mapping[str, Any],
    standardize: Hashable | None,
    spool: Spool,
    default_fill: Callable[[DType], Any] | None = None,
) -> Description:
    """Datasets by their paths. With a `default_fill` for each type, they hold a file's numbers as they are stored."""
    bounds, cache, described = _bounds_by_field(groups, given), PartCache(), {}
    dims = tuple(dict.fromkeys(dim for dataset in groups.values() for dim in dataset.dims))
    if standardize is not None and standardize not in dims:
        raise ValueError(f"standardize must be one of the dimensions {dims}, got {standardize!r}")
    for path, dataset in groups.items():
        variables, levels = [], set(_level_names(dataset))
        for name in track(list(dataset.variables), "compressing", "variable"):
            variable, own = dataset.variables[name], bounds.get(path_of(path, name))
            role = "coordinate" if name in dataset.coords else "data"
            field = own and _field(name, variable, own, standardize, spool, default_fill)
            variables.append(field or _exact(name, variable, role, name in levels, spool))
        described[path] = Description(
            _sharing(cache, variables),
            dict(dataset.attrs),
            kept_encoding(dataset.encoding),
            has_raw_times=bool(default_fill),
            has_raw_values=bool(default_fill),
        )
    return described.pop("")._replace(groups=described)


def describe_array(x: Any, modes: Modes | None, grid: PartGrid, spool: Spool) -> Description:
    """A DataArray, or an array that `read_tensor` gave, whose values are in `grid`."""
    levels, coords = set(_level_names(x)), getattr(x, "coords", {})
    dims = modes.dims if modes else [f"dim_{mode}" for mode in range(len(grid.shape))]
    others = [
        _exact(name, getattr(c, "variable", c), "coordinate", name in levels, spool)
        for name, c in coords.items()
    ]
    # The names of stacked variables are labels that no coordinate gave.
    others += labels_as_coordinates(
        labels for labels in modes or () if not any(c.dims == (labels.name,) for c in others)
    )
    return Description(
        _sharing(PartCache(), [described_field(getattr(x, "name", None), x, dims, grid), *others])
    )


def _level_names(x: Any) -> Iterator[Hashable]:
    for name, coordinate in getattr(x, "coords", {}).items():
        if coordinate.dims == (name,) and is_instance(index := coordinate.to_index(), "pandas", "MultiIndex"):
            yield from index.names


def _sharing(cache: PartCache, variables: list[DescribedVariable]) -> list[DescribedVariable]:
    return [
        each._replace(values=replace(each.values, cache=cache)) if isinstance(each.values, PartGrid) else each
        for each in variables
    ]


def _bare_values(variable: Any) -> Any:
    """Without the attributes, so that no value is taken for a gap."""
    bare = variable.copy(deep=False)
    bare.attrs, bare.encoding = {}, {"preferred_chunks": variable.encoding.get("preferred_chunks", {})}
    return xarray_values(bare)


def _field(
    name: Hashable,
    variable: Any,
    bounds: Bounds,
    standardize: Hashable | None,
    spool: Spool,
    default_fill: Callable[[DType], Any] | None,
) -> DescribedVariable | None:
    """None if it can only be kept as it is stored."""
    if default_fill:
        stored = _bare_values(variable)
        decoder = Decoder.of(variable.dtype, variable.attrs, default_fill(variable.dtype))
        values = decoder.applied(stored) if isinstance(stored, LazyArray) else decoder(stored)
        variable = variable.copy(deep=False)
        applied = [key for key in (*FILL_ATTRIBUTES, *PACKING_ATTRIBUTES) if key in variable.attrs]
        variable.encoding |= {"dtype": variable.dtype} | {key: variable.attrs.pop(key) for key in applied}
    else:
        values = xarray_values(variable)
    source = Source(values, None, nan_is_gap=True, entry_bound=bounds.largest)
    packing, itemsize = storage_of(variable)
    is_standardised = bounds.relative < math.inf and standardize in variable.dims
    mode = variable.dims.index(standardize) if is_standardised else None
    try:
        grid = PartGrid.encoded(source, bounds, spool, standardize=mode, packing=packing, itemsize=itemsize)
    except LongIntegersError:
        return None
    except GapError:  # no bound means anything beside an infinity
        grid = PartGrid.encoded(source, None, spool, itemsize=itemsize)
    return described_field(name, variable, variable.dims, grid)


def _exact(name: Hashable, variable: Any, role: str, is_level: bool, spool: Spool) -> DescribedVariable:
    dtype, values = variable.dtype, None
    if is_level:
        dtype = np.dtype(object)
    elif not isinstance(dtype, np.dtype) or (variable.dims == (name,) and dtype.kind == "O"):
        values, dtype = variable.to_index_variable().to_index(), np.dtype(object)
    elif dtype.kind in "biufcmM" and variable.size:
        if dtype.kind in "mM" or variable.ndim < 2:
            plain = np.atleast_1d(variable.values)
            plain = plain.astype(np.int64) if dtype.kind in "mM" else plain
        else:
            plain = _bare_values(variable)
        packing, itemsize = storage_of(variable)
        values = PartGrid.encoded(
            Source(plain, None, nan_is_gap=True), None, spool, packing=packing, itemsize=itemsize
        )
        dtype = dtype if dtype.kind in "mM" else values.dtype
    else:
        values = np.array(variable.values)
    attrs, encoding = dict(variable.attrs), kept_encoding(variable.encoding)
    if role == "data" and "source" in variable.encoding and "coordinates" not in attrs:
        encoding.setdefault("coordinates", None)  # xarray would list some where the file had none
    return DescribedVariable(
        name, role, variable.dims, variable.shape, dtype_name(dtype), attrs, encoding, values
    )
