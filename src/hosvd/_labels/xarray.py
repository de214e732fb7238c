"""An xarray DataArray as plain data and labels. xarray is never imported: only its objects' methods are called."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from hosvd._arrays.regions import Region
from hosvd._arrays.tiles import evaluated
from hosvd._arrays.variables import FILL_ATTRIBUTES, fill_values, gaps_in, masked
from hosvd._labels.labels import Labels
from hosvd._labels.modes import Modes
from hosvd._runtime.typing import Array


class LazyVariable:
    """An xarray Variable whose values are in a file or in dask, as an array that is read by blocks.

    Its modes are the variable's `dims` in the order given. Blocks are transposed once they are read, because xarray
    transposes an array on disk by giving every entry an index.
    """

    def __init__(self, variable: Any, dims: Sequence[Hashable]) -> None:
        self.variable, self.dims, self.dtype = variable, tuple(dims), variable.dtype
        self.shape = tuple(variable.sizes[dim] for dim in dims)
        # dask lists the size of every chunk. A file's reader gives one size, if the file has chunks.
        chunks = dict(variable.chunksizes or variable.encoding.get("preferred_chunks", {}))
        sizes = [chunks.get(dim, 1) for dim in dims]
        self.chunks = tuple(int(max(size) if isinstance(size, tuple) else size) for size in sizes)

    def __getitem__(self, region: Region) -> Any:
        block = self.variable.isel(dict(zip(self.dims, region, strict=True)))
        return _values(block).transpose(block.get_axis_num(self.dims))

    def rearranged(self, axes: Sequence[int], rows: Sequence[Array | None]) -> "LazyVariable":
        """The modes in the order of `axes`, each with only the given `rows`, or with all for None."""
        dims = [self.dims[axis] for axis in axes]
        chosen = {dim: taken for dim, taken in zip(dims, rows, strict=True) if taken is not None}
        return LazyVariable(self.variable.isel(chosen), dims)


def _values(variable: Any) -> Any:
    """Fill values are among the attributes only if xarray has not masked them, as with `decode_cf=False`."""
    marks = [variable.attrs[name] for name in FILL_ATTRIBUTES if name in variable.attrs]
    if not marks or variable.dtype.kind not in "iufc" or hasattr(variable.data, "nnz"):
        return variable.data
    values = np.asanyarray(evaluated(variable.data))
    return masked(values, gaps_in(values, fill_values(marks, values.dtype)))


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


def split_data_array(x: Any) -> tuple[Any, Modes]:
    variable, coords = getattr(x, "variable", x), getattr(x, "coords", {})
    if len(set(x.dims)) < len(x.dims):
        raise ValueError(f"each mode needs a name of its own, got {x.dims}: rename one")
    modes = Modes(_labels_along(dim, size, coords) for dim, size in variable.sizes.items())
    # Asking for `data` would load a whole file, and xarray has no public way to tell whether it would. What it has
    # not loaded, it holds in a wrapper of its own.
    in_file = not variable._in_memory and type(variable._data).__module__.startswith("xarray.")
    lazy = (in_file or variable.chunks is not None) and len(modes) > 1
    return LazyVariable(variable, x.dims) if lazy else _values(variable), modes
