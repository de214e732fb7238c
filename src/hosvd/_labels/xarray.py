"""An xarray DataArray as plain data and labels. xarray is never imported: only its objects' methods are called."""

from collections.abc import Hashable, Sequence
from typing import Any

from hosvd._labels.labels import Labels
from hosvd._labels.modes import Modes
from hosvd._operands.blocked.regions import Region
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
        return block.data.transpose(block.get_axis_num(self.dims))

    def rearranged(self, axes: Sequence[int], rows: Sequence[Array | None]) -> "LazyVariable":
        """The modes in the order of `axes`, each with only the given `rows`, or with all for None."""
        dims = [self.dims[axis] for axis in axes]
        chosen = {dim: taken for dim, taken in zip(dims, rows, strict=True) if taken is not None}
        return LazyVariable(self.variable.isel(chosen), dims)


def split_data_array(x: Any) -> tuple[Any, Modes]:
    variable, coords = getattr(x, "variable", x), getattr(x, "coords", {})
    if len(set(x.dims)) < len(x.dims):
        raise ValueError(f"each mode needs a name of its own, got {x.dims}: rename one")
    modes = Modes(
        Labels(dim, coords[dim].to_index())
        if dim in coords and coords[dim].dims == (dim,)
        else Labels.counting(dim, size)
        for dim, size in variable.sizes.items()
    )
    # Asking for `data` would load a whole file, and xarray has no public way to tell whether it would. What it has
    # not loaded, it holds in a wrapper of its own.
    in_file = not variable._in_memory and type(variable._data).__module__.startswith("xarray.")
    lazy = (in_file or variable.chunks is not None) and len(modes) > 1
    return LazyVariable(variable, x.dims) if lazy else variable.data, modes
