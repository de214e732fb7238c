"""A whole netCDF, HDF5 or Zarr file as an xarray Dataset for each group, with its numbers as they are stored."""

import functools
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from hosvd._arrays.conventions import holds_numbers
from hosvd._arrays.files import files_of
from hosvd._arrays.hdf5 import dataset_reader
from hosvd._arrays.libraries import chunk_shape, opened_netcdf
from hosvd._io.binary import damage_reported
from hosvd._io.simulation.hdf5 import HDF5, attributes_of, check_sources, dimensions_of, open_hdf5
from hosvd._io.simulation.netcdf import NETCDF, checked_variables, is_ragged
from hosvd._io.simulation.variables import FileFormat, Variable
from hosvd._io.simulation.zarr import ZARR, described_array, members_of
from hosvd._runtime.optional import require
from hosvd._runtime.typing import PathLike

DIGITS = "least_significant_digit"
AS_STORED = {"mask_and_scale": False, "decode_times": False, "decode_timedelta": False}


def format_of(kind: str) -> FileFormat | None:
    """That of a file which may have several variables."""
    return {"hdf5": HDF5, "netcdf": NETCDF, "zarr": ZARR}.get(kind)


@contextmanager
def opened_groups(path: PathLike, format: FileFormat) -> Iterator[dict[str, Any]]:
    """The Datasets by their paths, of which the root's is empty. There are none if the file is just one bare array."""
    xarray = require("xarray", format.kind, format.extra)
    from hosvd._compress.xarray import on_demand

    def read(variable: Any, key: Any) -> Any:
        with damage_reported(path, format.kind):
            return np.asarray(variable[key])

    opener = {NETCDF: _netcdf_groups, ZARR: _zarr_groups, HDF5: _hdf5_groups}[format]
    with ExitStack() as stack:
        with damage_reported(path, format.kind):  # A relative name might be taken for a URL.
            groups = opener(xarray, os.path.abspath(path), stack)
            for dataset in groups.values():
                for name, variable in dataset.variables.items():
                    if not holds_numbers(variable.dtype) or not variable.ndim:
                        variable.load()
                    elif name not in dataset.indexes:
                        reader = functools.partial(read, variable.copy(deep=False))
                        variable.data = on_demand(variable.shape, variable.dtype, reader)
        yield groups


def _open_groups(xarray: Any, path: str, stack: ExitStack, **options: Any) -> dict[str, Any]:
    groups = xarray.open_groups(path, cache=False, **AS_STORED, **options)
    return {name.strip("/"): stack.enter_context(dataset) for name, dataset in groups.items()}


def _netcdf_groups(xarray: Any, path: str, stack: ExitStack) -> dict[str, Any]:
    with opened_netcdf(path) as file:
        ragged = [name for name, each in checked_variables(path, file).items() if is_ragged(each)]
    groups = _open_groups(xarray, path, stack, engine="netcdf4")
    for group, name in map(posixpath.split, ragged):  # xarray declares the type of the arrays that they hold
        groups[group].variables[name].load()
    for variable in (each for dataset in groups.values() for each in dataset.variables.values()):
        if DIGITS in variable.encoding:  # where it would make a writer round the values again
            variable.attrs[DIGITS] = variable.encoding.pop(DIGITS)
    return groups


def _zarr_groups(xarray: Any, path: str, stack: ExitStack) -> dict[str, Any]:
    stored_groups, stored_arrays = members_of(path)
    if not stored_groups:
        return {}
    arrays = {name: described_array(each) for name, each in stored_arrays.items()}
    if not all(all(array.dims) for array in arrays.values()):  # which xarray needs
        return _assembled(xarray, {name: dict(each.attrs) for name, each in stored_groups.items()}, arrays)
    groups = _open_groups(xarray, path, stack, engine="zarr", consolidated=False)
    for name, array in arrays.items():
        if "_FillValue" not in array.attributes:  # xarray takes any fill value of Zarr 2 for one, even 0
            groups[posixpath.dirname(name)].variables[posixpath.basename(name)].attrs.pop("_FillValue", None)
    return groups


def _hdf5_groups(xarray: Any, path: str, stack: ExitStack) -> dict[str, Any]:
    """The netCDF library would open these too, but skips some types, lacks some filters and crashes on others."""
    import h5py

    file, links = stack.enter_context(open_hdf5(path)), list[str]()
    file.visit_links(links.append)
    attributes, arrays, seen = {"": attributes_of(file)}, {}, set()
    for name in links:
        link = file.get(name, getlink=True)
        # A soft link to nothing loses no data, but a missing file does.
        item = file.get(name) if isinstance(link, h5py.SoftLink) else file[name]
        if isinstance(item, h5py.Group):
            attributes[name] = attributes_of(item)
            if isinstance(link, h5py.ExternalLink) and item not in seen:
                seen.add(item)
                item.visit_links(lambda inner, name=name: links.append(f"{name}/{inner}"))
        elif isinstance(item, h5py.Dataset) and item.shape is not None and item not in seen:
            if h5py.check_ref_dtype(item.dtype):  # References mean nothing outside their file.
                continue
            seen.add(item)
            check_sources(item)
            marks, dims = attributes_of(item), dimensions_of(item)[0]
            if item.dtype.kind in "fc" and np.isnan(item.fillvalue):
                marks.setdefault("_FillValue", item.fillvalue)
            if item.is_scale and item.ndim == 1:
                dims = [posixpath.basename(name)]
            dataset_reader(item)  # which loads any filter that it needs
            arrays[name] = Variable(item, dims, marks)
    return _assembled(xarray, attributes, arrays)


def _assembled(xarray: Any, attributes: dict[str, Any], arrays: dict[str, Variable]) -> dict[str, Any]:
    """Datasets from each group's attributes, and the arrays by their paths."""
    from hosvd._compress.xarray import on_demand

    if len(arrays) < 2 and not any(attributes.values()):
        return {}
    variables: dict[str, dict[str, Any]] = {group: {} for group in sorted(attributes)}
    sizes: dict[PurePosixPath, dict[str, int]] = defaultdict(dict)
    for path in sorted(arrays, key=lambda path: path.count("/")):
        array, names, attrs = arrays[path]
        group, name = posixpath.split(path)
        # A group inherits the dimensions of those above it, so a name must have one size in all of them.
        lineage = [sizes[above] for above in PurePosixPath(path).parents]
        dims: list[str] = []
        for mode, size in enumerate(array.shape):
            dim = names[mode] or f"dim_{mode}"
            while dim in dims or any(own.get(dim, size) != size for own in lineage):
                dim += f"_{size}"
            lineage[0][dim] = size
            dims.append(dim)
        # h5py marks the type of text, which it would otherwise give as bytes.
        is_text = (array.dtype.metadata or {}).get("vlen") in (str, bytes)
        source = array.asstr(errors="replace") if is_text else array
        values = on_demand(array.shape, array.dtype, source.__getitem__) if dims else np.asarray(source[()])
        chunks = dict(zip(dims, chunk_shape(array) or (), strict=False))
        encoding = {"preferred_chunks": chunks, "source": files_of(array)}
        variables[group][name] = xarray.Variable(dims, values, attrs, encoding)
    return {group: xarray.Dataset(own, attrs=attributes[group]) for group, own in variables.items()}
