"""Compressed data as xarray's objects, whose values are decoded on demand.

This module imports xarray, so it is itself imported only when it is needed.
"""

import functools
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import numpy as np
import xarray
from xarray.core import indexing

from hosvd._arrays.conventions import UNKNOWN_TIMES
from hosvd._compress.description import DescribedVariable, Description, holds_arrays
from hosvd._compress.grid import PartGrid
from hosvd._runtime.optional import is_instance
from hosvd._runtime.signals import stopping_point
from hosvd._runtime.threads import thread_scope
from hosvd._runtime.typing import Shape

UNNAMED = "x"  # what a Dataset calls an array that has no name


class _OnDemand(xarray.backends.BackendArray):
    """The interface through which xarray reads the arrays of a file."""

    def __init__(self, shape: Shape, dtype: Any, read: Callable[[Any], Any], support: Any) -> None:
        self.shape, self.dtype, self.read, self.support = shape, np.dtype(dtype), read, support

    def __deepcopy__(self, memo: Any) -> "_OnDemand":
        return self  # which never changes

    def __getitem__(self, key: Any) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, self.support, self.read)


def on_demand(shape: Shape, dtype: Any, read: Callable[[Any], Any], *, takes_lists: bool = False) -> Any:
    """Data for an xarray Variable. `read` gets an integer or a slice for each mode or, if it takes them, a list."""
    support = indexing.IndexingSupport.OUTER if takes_lists else indexing.IndexingSupport.BASIC
    return indexing.LazilyIndexedArray(_OnDemand(shape, dtype, read, support))


def _read_grid(grid: PartGrid, dtype: str, key: tuple[Any, ...]) -> Any:
    stopping_point()
    rows = [item if isinstance(item, slice) else np.atleast_1d(item) for item in key]
    sizes = [
        len(range(n)[row] if isinstance(row, slice) else row) for n, row in zip(grid.shape, rows, strict=True)
    ]
    with thread_scope():
        block = grid.block(rows) if all(sizes) else np.empty(sizes, grid.dtype)
    dropped = tuple(mode for mode, item in enumerate(key) if isinstance(item, int | np.integer))
    return block.view(dtype).squeeze(dropped)


def _as_variable(described: DescribedVariable) -> Any:
    values: Any = described.values
    encoding = dict(described.encoding)
    if isinstance(values, PartGrid):
        if described.shape:
            encoding["preferred_chunks"] = dict(zip(described.dims, values.part_shape, strict=True))
        read = functools.partial(_read_grid, values, described.dtype)
        lazy = on_demand(values.shape, described.dtype, read, takes_lists=True)
        values = indexing.CopyOnWriteArray(lazy) if described.shape else np.asarray(lazy).reshape(())
    elif isinstance(values, np.ndarray):
        values = values.copy()
    elif not isinstance(values.dtype, np.dtype) and described.dims != (described.name,):
        values = values.array
    return xarray.Variable(described.dims, values, described.attrs, encoding)


def as_dataset(description: Description) -> Any:
    """One group, with its values as they were given. A field whose name is lacking or taken gets another."""
    variables: dict[Hashable, Any] = {}
    coordinates = [each.name for each in description.variables if each.role == "coordinate"]
    stacked = []
    for each in description.variables:
        name = UNNAMED if each.name is None else each.name
        while each.role == "field" and (name in coordinates or name in each.dims):
            name = f"{name}_"
        if is_instance(each.values, "pandas", "MultiIndex"):
            stacked.append(xarray.Coordinates.from_pandas_multiindex(each.values, name))
        elif each.values is not None:
            variables[name] = _as_variable(each)
    dataset = xarray.Dataset(variables, attrs=description.attrs).set_coords(
        [name for name in coordinates if name in variables]
    )
    for levels in stacked:
        dataset = dataset.assign_coords(levels)
    for each in description.variables:
        if each.name not in variables and each.name in dataset.variables:
            dataset.variables[each.name].attrs = each.attrs
    dataset.encoding = dict(description.encoding)
    return dataset


def as_read(description: Description) -> Any:
    """The Dataset as its source would have been opened, or the DataTree if it has groups."""
    if description.groups:
        return xarray.DataTree.from_dict(
            {f"/{path}": as_read(group) for path, group in description.tree.items()}
        )
    if description.has_raw_times:
        with suppress(*UNKNOWN_TIMES):
            return decoded(description)
    return decoded(description, decode_times=False) if description.has_raw_values else as_dataset(description)


def decoded(description: Description, drop_variables: Any = None, **options: Any) -> Any:
    """One group. Characters have been dealt with, and so have the fill values and packing of fields."""
    dataset = as_dataset(description).drop_vars(drop_variables or [], errors="ignore")
    raw = {each.name: description.has_raw_values and each.role != "field" for each in description.variables}
    masks: Any = dict.fromkeys(dataset.variables, False) | raw
    # xarray cannot decode ragged arrays or the types of pandas, and turns a stacked dimension into tuples.
    stacked = {name for name, index in dataset.indexes.items() if index.nlevels > 1}
    apart = [
        name
        for name, each in dataset.variables.items()
        if name in stacked or not isinstance(each.dtype, np.dtype) or holds_arrays(each)
    ]
    result = xarray.decode_cf(
        dataset.drop_vars(apart), concat_characters=False, mask_and_scale=masks, **options
    )
    result = result.assign_coords({name: dataset.coords[name] for name in apart if name in dataset.coords})
    return result.assign({name: dataset.variables[name] for name in apart if name in dataset.data_vars})


def as_data_array(description: Description) -> Any:
    (field,) = description.fields.values()
    (array,) = as_read(description.around(field)).data_vars.values()
    array.name = field.name
    return array
