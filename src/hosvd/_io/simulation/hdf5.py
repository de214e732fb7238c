"""HDF5 files, through h5py. A file is open only while it is read, since there may be more than a process can hold."""

import functools
import os
import posixpath
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from hosvd._arrays.conventions import holds_numbers
from hosvd._arrays.files import files_of, virtual_sources
from hosvd._arrays.hdf5 import dataset_reader, hdf5_array, hdf5_fill, is_netcdf
from hosvd._arrays.regions import Region, whole
from hosvd._io.binary import FileError, damage_reported
from hosvd._io.simulation.array import FileArray
from hosvd._io.simulation.variables import FileFormat, Variable, chosen_name, file_array
from hosvd._runtime.optional import require
from hosvd._runtime.typing import PathLike, Shape

HDF5 = FileFormat("an HDF5 file", "hdf5")
SIGNATURE = b"\x89HDF\r\n\x1a\n"
SCALE_ATTRIBUTES = {"CLASS", "NAME", "DIMENSION_LABELS", "DIMENSION_LIST", "REFERENCE_LIST"}


def has_user_block(path: PathLike) -> bool:
    """Whether HDF5 begins after other content, which takes 512 bytes or a larger power of two."""
    with open(path, "rb") as file:
        for power in range(9, os.path.getsize(path).bit_length()):
            file.seek(1 << power)
            if file.read(len(SIGNATURE)) == SIGNATURE:
                return True
    return False


def holds_netcdf(path: PathLike) -> bool:
    with damage_reported(path, HDF5.kind), open_hdf5(path) as file:
        return is_netcdf(file)


def read_hdf5(path: PathLike, variable: str | None) -> FileArray:
    absolute = os.path.abspath(path)
    with damage_reported(path, HDF5.kind), open_hdf5(absolute) as file:
        name = chosen_name(path, variable, _shapes(file, variable))
        dataset = file[name]
        check_sources(dataset)
        stored = hdf5_array(dataset, tuple(dict.fromkeys([absolute, *files_of(dataset)])))
        stored = replace(stored, read=functools.partial(_read, absolute, name))
        dims, scales = dimensions_of(dataset)
        described = Variable(dataset, dims, attributes_of(dataset))
        return file_array(path, HDF5, name, stored, described, scales, hdf5_fill(dataset))


def open_hdf5(path: PathLike) -> Any:
    h5py = require("h5py", "an HDF5 or netCDF-4 file", HDF5.extra)
    try:
        return h5py.File(path, "r", locking=False)
    except OSError:
        # If the user has the file open too, HDF5 insists on their choice of locks, which is its default.
        return h5py.File(path, "r")


def _read(path: str, name: str, region: Region) -> Any:
    with open_hdf5(path) as file:
        return dataset_reader(file[name])(region)


def _shapes(file: Any, variable: str | None) -> dict[str, Shape]:
    """Those of the numeric datasets, or of just the one that is named. One with several links has its first name."""
    import h5py

    def is_numeric(item: Any) -> bool:
        return isinstance(item, h5py.Dataset) and bool(item.shape) and holds_numbers(item.dtype)

    if variable and variable in file and is_numeric(item := file[variable]):  # a link to nothing raises here
        return {variable.removeprefix("/"): item.shape}
    links: list[str] = []
    file.visit_links(links.append)
    found: dict[Any, tuple[str, Shape]] = {}
    for name in links:
        if is_numeric(item := file.get(name)):
            found.setdefault((item.file.filename, h5py.h5o.get_info(item.id).addr), (name, item.shape))
    return dict(found.values())


def check_sources(dataset: Any) -> None:
    """Refuse a dataset whose values lie where they should not be read, or cannot be."""
    # External storage can name any file on the reader's machine, whose bytes would then be in our output.
    if dataset.external:
        raise FileError(
            f"the values of {dataset.name!r} in {dataset.file.filename!r} lie in other files of raw bytes, which "
            "are not followed: open it with h5py, and pass the dataset"
        )
    # HDF5 gives fill values, and no error, for a part of a virtual dataset that it cannot find.
    for source, name in virtual_sources(dataset):
        if "%b" not in source + name:  # which stands for as many sources as there are
            with open_hdf5(source) as file:
                if name not in file:
                    raise ValueError(f"a part of it should be {name!r} in {source!r}")
                check_sources(file[name])


def dimensions_of(dataset: Any) -> tuple[list[str | None], dict[str, Variable]]:
    """Each dimension's name, which is its label or that of its first scale; and those scales."""
    import h5py

    dims, scales = [], {}
    for dimension in dataset.dims:
        scale = dimension[0] if len(dimension) else None
        dims.append(dim := dimension.label or (None if scale is None else posixpath.basename(scale.name)))
        if dim and scale is not None and scale.ndim == 1 and not scale.external:
            if h5py.check_string_dtype(scale.dtype):
                scales[dim] = Variable(scale.asstr(errors="replace"), [dim], attributes_of(scale))
            elif scale.dtype.kind in "biuf":
                values = np.array(dataset_reader(scale)(whole(scale.shape)))
                scales[dim] = Variable(values, [dim], attributes_of(scale))
    return dims, scales


def attributes_of(dataset: Any) -> dict[str, Any]:
    """Those that are numbers or text. References mean nothing once the file is closed."""
    found = {}
    for name in dataset.attrs.keys() - SCALE_ATTRIBUTES:
        with suppress(TypeError, OSError):  # h5py lacks some of HDF5's types
            value = dataset.attrs[name]
            items = np.asarray(np.asarray(value).tolist())
            if items.dtype.kind in "SU":
                text = np.char.decode(items, errors="replace") if items.dtype.kind == "S" else items
                found[name] = text.tolist()
            elif items.dtype.kind in "biufc":
                found[name] = value
    return dict(sorted(found.items()))
