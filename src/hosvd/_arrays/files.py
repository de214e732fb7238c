"""The files and folders from which an array is read, so that no output replaces one of them."""

import os
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hosvd._runtime.optional import is_instance
from hosvd._runtime.typing import PathLike

# The file of each array in memory that was taken from among others, by the `id` of the array that owns its values.
_loaded_from: dict[int, str] = {}


def note_origin(x: Any, path: PathLike) -> None:
    """Remember, for as long as its values exist, that a dense or sparse array was loaded from this file."""
    owner = x.data if hasattr(x, "nnz") else x
    while isinstance(getattr(owner, "base", None), np.ndarray):
        owner = owner.base
    _loaded_from[id(owner)] = os.path.abspath(path)
    weakref.finalize(owner, _loaded_from.pop, id(owner), None)


def check_not_input(path: PathLike, *inputs: Any) -> None:
    """Refuse an output that is a file which one of the arrays reads, a folder that holds one, or within one."""
    target = Path(path).resolve()
    if not target.exists():
        return
    for source in map(Path, files_of(inputs)):
        if source.exists() and (_lies_under(source.resolve(), target) or _lies_under(target, source)):
            raise ValueError(
                f"cannot write {os.fspath(path)!r}: the input is read from there, and would be lost; "
                "choose another name"
            )


def _lies_under(inner: Path, outer: Path) -> bool:
    return any(map(outer.samefile, (inner, *inner.parents)))


def files_of(x: Any) -> tuple[str, ...]:
    """Those of any input, as far as its library tells."""
    names = (name for name in _sources(x) if isinstance(name, str | bytes | os.PathLike))
    return tuple(dict.fromkeys(os.path.abspath(os.fsdecode(name)) for name in names))


def _sources(x: Any) -> Iterator[Any]:
    inner: Any = ()
    if isinstance(x, np.ndarray):
        yield getattr(x, "filename", _loaded_from.get(id(x)))
        inner = [x.base]
    elif isinstance(x, list | tuple):
        inner = () if x and np.isscalar(x[0]) else x
    elif is_instance(x, "hosvd", "LazyArray", "FileArray"):
        yield from x.files
    elif is_instance(x, "hosvd", "Labelled") or is_instance(x, "scipy", "coo_array"):
        inner = [x.data]
    elif is_instance(x, "h5py", "Dataset"):
        yield x.file.filename
        yield from (name for name, _, _ in x.external or ())
        yield from (path for path, _ in virtual_sources(x))
    elif is_instance(x, "zarr", "Array"):
        store = x.store_path.store
        yield Path(store.root, x.path) if hasattr(store, "root") else getattr(store, "path", None)
    elif is_instance(x, "netCDF4", "Variable"):
        yield x.group().filepath()
    elif is_instance(x, "netCDF4", "_Variable"):
        inner = x._recVar
    elif is_instance(x, "h5netcdf", "Variable"):
        inner = [x._h5ds]
    elif is_instance(x, "dask", "Array"):  # The arrays that a graph starts from have layers of their own.
        layers = getattr(x.dask, "layers", {})
        inner = [
            array for name in layers if str(name).startswith("original-") for array in layers[name].values()
        ]
    elif is_instance(x, "xarray", "Dataset", "DataArray", "Variable"):
        yield from np.ravel(x.encoding.get("source", ())).tolist()
        is_dataset = is_instance(x, "xarray", "Dataset")
        inner = x.variables.values() if is_dataset else [getattr(x, "variable", x)._data]
    elif type(x).__module__.startswith("xarray."):  # one of the wrappers that lead to a file's own array
        yield getattr(getattr(x, "datastore", None), "_filename", None)
        inner = [getattr(x, name, None) for name in ("array", "_array")]
    for each in inner:
        yield from _sources(each)


def virtual_sources(dataset: Any) -> list[tuple[str, str]]:
    """The file and the name of each dataset that a virtual one of h5py is made of. HDF5 looks beside its file first."""
    own, sources = dataset.file.filename, []
    for _, name, inner, _ in dataset.virtual_sources() if dataset.is_virtual else ():
        folder = os.path.dirname(own)
        places = [os.path.join(folder, name), name, os.path.join(folder, Path(name).name)]
        if name == ".":
            places = [own]
        sources.append((next(filter(os.path.exists, places), places[0]), inner))
    return list(dict.fromkeys(sources))
