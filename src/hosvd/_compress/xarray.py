"""Compressed data as xarray's objects, whose values are decoded on demand.

This module imports xarray, so it is itself imported only when it is needed.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray
from xarray.core import indexing

from hosvd._compress.description import DescribedVariable, Description
from hosvd._compress.grid import PartGrid
from hosvd._runtime.optional import is_instance
from hosvd._runtime.signals import stopping_point
from hosvd._runtime.threads import thread_scope

UNNAMED = "x"  # what a Dataset calls an array that has no name


class _GridArray(xarray.backends.BackendArray):
    """The interface through which xarray reads the arrays of a file."""

    def __init__(self, grid: PartGrid, dtype: str) -> None:
        self.grid, self.shape, self.dtype = grid, grid.shape, np.dtype(dtype)

    def __deepcopy__(self, memo: Any) -> "_GridArray":
        return self  # which never changes

    def __getitem__(self, key: Any) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> Any:
        """Each item of the key selects along its own mode."""
        stopping_point()
        rows = [item if isinstance(item, slice) else np.atleast_1d(item) for item in key]
        sizes = [
            len(range(n)[row] if isinstance(row, slice) else row)
            for n, row in zip(self.shape, rows, strict=True)
        ]
        with thread_scope():
            block = self.grid.block(rows) if all(sizes) else np.empty(sizes, self.grid.dtype)
        return block.view(self.dtype).squeeze(
            tuple(m for m, item in enumerate(key) if isinstance(item, int | np.integer))
        )


def _as_variable(described: DescribedVariable) -> Any:
    values: Any = described.values
    encoding = dict(described.encoding)
    if isinstance(values, PartGrid):
        if described.shape:
            encoding["preferred_chunks"] = dict(zip(described.dims, values.part_shape, strict=True))
        lazy: Any = indexing.LazilyIndexedArray(_GridArray(values, described.dtype))
        values = indexing.CopyOnWriteArray(lazy) if described.shape else np.asarray(lazy).reshape(())
    elif isinstance(values, np.ndarray):
        values = values.copy()
    elif not isinstance(values.dtype, np.dtype) and described.dims != (described.name,):
        values = values.array
    return xarray.Variable(described.dims, values, described.attrs, encoding)


def as_dataset(description: Description) -> Any:
    """With times as they were given. A field whose name is lacking or taken gets another."""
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
    """The Dataset as its source would have been opened."""
    dataset = as_dataset(description)
    return decoded(dataset) if description.has_raw_times else dataset


def decoded(dataset: Any, **options: Any) -> Any:
    """Fill values, packing and characters have been dealt with, which leaves times and the roles of variables."""
    result = xarray.decode_cf(dataset, concat_characters=False, mask_and_scale=False, **options)
    # xarray turns a stacked dimension into tuples.
    stacked = [name for name, index in dataset.indexes.items() if index.nlevels > 1]
    return (
        result.drop_vars(stacked).assign_coords({name: dataset[name] for name in stacked})
        if stacked
        else result
    )


def as_data_array(description: Description) -> Any:
    (field,) = description.fields.values()
    (array,) = as_read(description.around(field)).data_vars.values()
    array.name = field.name
    return array
