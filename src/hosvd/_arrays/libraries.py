"""Other libraries' arrays as lazy arrays. A library is told by the class of its object, without importing it."""

import functools
import numbers
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hosvd._arrays.conventions import (
    FILL_ATTRIBUTES,
    PACKING_ATTRIBUTES,
    RANGE_ATTRIBUTES,
    Decoder,
    holds_numbers,
    netcdf_fill,
)
from hosvd._arrays.files import files_of
from hosvd._arrays.hdf5 import hdf5_array, hdf5_fill
from hosvd._arrays.lazy import LazyArray
from hosvd._arrays.regions import Region
from hosvd._runtime.optional import is_instance, require
from hosvd._runtime.typing import PathLike, Shape


def as_lazy(x: Any) -> LazyArray | None:
    """The lazy array for anything with a `shape`, a NumPy `dtype` and slicing, or else None.

    An array of a file has the gaps and the packing that its attributes declare.
    """
    shape, dtype = getattr(x, "shape", None), getattr(x, "dtype", None)
    has_shape = isinstance(shape, tuple) and shape and all(isinstance(n, numbers.Integral) for n in shape)
    if not has_shape or not holds_numbers(dtype) or not hasattr(x, "__getitem__"):
        return None
    shape, files = tuple(map(int, x.shape)), files_of(x)
    if is_instance(x, "h5py", "Dataset"):
        return Decoder.of(x.dtype, x.attrs, hdf5_fill(x)).applied(hdf5_array(x, files))
    array = LazyArray(shape, x.dtype, functools.partial(_read_slice, x), chunk_shape(x), files=files)
    if is_instance(x, "zarr", "Array"):
        return Decoder.of(x.dtype, zarr_attributes(x)).applied(array)
    if is_instance(x, "h5netcdf", "Variable"):
        return Decoder.of(x.dtype, x.attrs, netcdf_fill(x.dtype)).applied(array)
    if is_instance(x, "netCDF4", "Variable"):
        attributes = {k: v for k, v in vars(x).items() if x.scale or k not in PACKING_ATTRIBUTES}
        return Decoder.of(x.dtype, attributes, netcdf_fill(x.dtype)).applied(netcdf_array(x, files))
    if is_instance(x, "netCDF4", "_Variable"):
        # That of several files together, whose `dtype` is the type before unpacking.
        return LazyArray(shape, x[(slice(1),) * len(shape)].dtype, x.__getitem__, files=files)
    # Other vectors, such as the columns of tables, have their own ways to become NumPy's.
    return array if len(shape) > 1 or hasattr(x, "compute") else None


def _computed(x: Any) -> Any:
    """The result of an array such as dask's. Converting one with `numpy.asarray` would drop its mask."""
    return x.compute() if hasattr(x, "compute") else x


def _read_slice(x: Any, region: Region) -> Any:
    return _computed(x[region])


def chunk_shape(x: Any) -> Shape | None:
    """Most libraries give one size for each mode, and dask lists the size of every chunk."""
    chunks = x.chunking() if hasattr(type(x), "chunking") else getattr(x, "chunks", None)
    if not isinstance(chunks, tuple | list) or not chunks:
        return None
    sizes = [max(size, default=1) if isinstance(size, tuple) else size for size in chunks]
    are_known = all(isinstance(size, numbers.Integral) for size in sizes)
    return tuple(max(1, int(size)) for size in sizes) if are_known else None


def zarr_attributes(array: Any) -> dict[str, Any]:
    """Its attributes, with a `_FillValue` if it has one in any of xarray's forms."""
    attributes, fill = dict(array.attrs), array.fill_value
    if array.dtype.kind not in "iufc":
        return attributes
    mark: Any = attributes.get("_FillValue")
    if all(isinstance(part, str) and part.endswith("=") for part in np.ravel(mark)):  # Base64, in Zarr 3
        coder = require("xarray.backends.zarr", "a fill value that xarray wrote", "zarr").FillValueCoder
        attributes["_FillValue"] = coder.decode(mark, complex if np.ndim(mark) else float)
    # In Zarr 2, xarray keeps it as the container's fill value. But 0 is also what a writer gets who names none.
    elif fill is not None and (np.isnan(fill) or (fill != 0 and "_ARRAY_DIMENSIONS" in attributes)):
        attributes.setdefault("_FillValue", fill)
    return attributes


@contextmanager
def opened_netcdf(path: PathLike) -> Iterator[Any]:
    """The netCDF library is not thread-safe. Its lock is xarray's, since the user may be reading through that too.

    The file is given as a memory map. That is faster, takes no lock on the file, and shares no state with a handle that
    the user has open, which crashes the library if the file holds text.
    """
    netcdf4 = require("netCDF4", "a netCDF file", "netcdf")
    absolute = os.path.abspath(path)  # A relative name might be taken for a URL.
    with require("xarray.backends.locks", "a netCDF file", "netcdf").NETCDFC_LOCK:
        try:
            file = netcdf4.Dataset(absolute, memory=np.memmap(path, np.uint8, "r").data)
        except PermissionError:
            # The library reads a classic header in pages, and so past the end of a small map.
            file = netcdf4.Dataset(absolute)
        with file:
            yield file


def netcdf_array(variable: Any, files: tuple[str, ...]) -> LazyArray:
    """The stored numbers of a variable of netCDF4."""
    read = functools.partial(read_stored_numbers, variable)
    is_compressed = any((variable.filters() or {}).values())
    return LazyArray(variable.shape, variable.dtype, read, chunk_shape(variable), is_compressed, files=files)


def read_stored_numbers(variable: Any, region: Any) -> Any:
    masks, scales = variable.mask, variable.scale
    variable.set_auto_maskandscale(False)
    try:
        return variable[region]
    finally:
        variable.set_auto_mask(masks)
        variable.set_auto_scale(scales)


def xarray_values(variable: Any) -> Any:
    """The data of an xarray Variable, with its gaps masked. It is lazy if it is in a file or in dask."""
    # Asking for `data` would load a whole file, and xarray has no public way to tell whether it would. What it has
    # not loaded, it holds in a wrapper of its own.
    in_file = not variable._in_memory and type(variable._data).__module__.startswith("xarray.")
    if variable.dtype.kind not in "biufc" or (not in_file and hasattr(variable.data, "nnz")):
        return variable.data
    decoder = _xarray_decoder(variable)
    if not in_file and variable.chunks is None:
        return variable.data if decoder is None else decoder(variable.data)
    sizes = variable.chunksizes or variable.encoding.get("preferred_chunks", {})
    chunks = tuple(int(np.max(sizes.get(dim, 1), initial=1)) for dim in variable.dims)
    read = functools.partial(_read_variable, variable)
    array = LazyArray(variable.shape, variable.dtype, read, chunks, files=files_of(variable))
    return array if decoder is None else decoder.applied(array)


def _read_variable(variable: Any, region: Region) -> Any:
    return _computed(variable[region].data)


def _xarray_decoder(variable: Any) -> Decoder | None:
    """xarray moves the attributes that it has applied to `encoding`, and leaves the others in `attrs`.

    Arithmetic drops the encoding, and keeps a valid range that no longer holds. So a range counts only with one.
    """
    encoding, dtype = variable.encoding, variable.dtype
    wanted = FILL_ATTRIBUTES + RANGE_ATTRIBUTES * ("dtype" in encoding)
    attributes = {name: variable.attrs[name] for name in wanted if name in variable.attrs}
    attributes |= {name: encoding[name] for name in PACKING_ATTRIBUTES if encoding.get(name) is not None}
    stored = np.dtype(encoding["dtype"]) if holds_numbers(encoding.get("dtype")) else dtype
    is_netcdf = "source" in encoding and ("zlib" in encoding or str(encoding["source"]).endswith(".nc"))
    default_fill = netcdf_fill(stored) if is_netcdf and encoding.get("_FillValue") is None else None
    if dtype.kind not in "fc":
        attributes = {name: value for name, value in attributes.items() if name not in PACKING_ATTRIBUTES[:2]}
    has_nan = dtype.kind in "fc" and any(encoding.get(name) is not None for name in FILL_ATTRIBUTES)
    if not attributes and default_fill is None and not has_nan:
        return None
    return Decoder.of(stored, attributes, default_fill).after_unpacking(dtype, has_nan)
