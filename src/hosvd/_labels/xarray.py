"""An xarray DataArray as plain data and labels. xarray is never imported: only its objects' methods are called."""

from collections.abc import Hashable, Mapping
from typing import Any

from hosvd._arrays.libraries import xarray_values
from hosvd._labels.labels import Labels
from hosvd._labels.modes import Modes


def _labels_along(dim: Hashable, size: int, coords: Any) -> Labels:
    """The dimension's own coordinate or, if it has none, the others that run along it. Several are levels."""
    along = {name: coord for name, coord in coords.items() if coord.dims == (dim,)}
    if not along:
        return Labels.counting(dim, size)
    if dim in along or len(along) == 1:
        return Labels(dim, along[dim if dim in along else next(iter(along))].to_index())
    import pandas as pd

    names = sorted(along, key=str)
    return Labels(dim, pd.MultiIndex.from_arrays([along[name].to_index() for name in names], names=names))


def modes_of_coordinates(sizes: Mapping[Any, int], coords: Mapping[Any, Any]) -> Modes:
    return Modes(_labels_along(dim, size, coords) for dim, size in sizes.items())


def split_data_array(x: Any) -> tuple[Any, Modes]:
    if len(set(x.dims)) < len(x.dims):
        raise ValueError(f"each mode needs a name of its own, got {x.dims}: rename one")
    return xarray_values(getattr(x, "variable", x)), modes_of_coordinates(x.sizes, getattr(x, "coords", {}))
