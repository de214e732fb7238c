"""Compressed data as a netCDF file or a Zarr group, written by xarray a part at a time."""

import errno
import math
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hosvd._arrays.conventions import FILL_ATTRIBUTES
from hosvd._arrays.libraries import opened_netcdf
from hosvd._compress.description import Description, holds_arrays, path_of
from hosvd._model.outputs import WriteFailures, check_room, would_lose, zarr_store
from hosvd._runtime.files import replacing
from hosvd._runtime.optional import require
from hosvd._runtime.typing import PathLike, Shape

NETCDF_SUFFIXES, ZARR_SUFFIX = (".nc", ".nc4"), ".zarr"
ZARR_CHUNK_BYTES = 8 << 20  # a reader of Zarr decodes whole chunks, so they are smaller than our parts
NETCDF_TYPES = {"bool": "int8", "float16": "float32"}  # for those that it lacks
ZARR_GROUP_FILES = {"zarr.json", ".zgroup", ".zattrs", ".zmetadata"}


def suffix_of(out: Any) -> str:
    return Path(out).suffix.lower() if isinstance(out, str | os.PathLike) else ""


def write_dataset(description: Description, path: PathLike, selection: dict[Any, Any] | None = None) -> None:
    is_zarr = suffix_of(path) == ZARR_SUFFIX
    purpose, extra = ("a Zarr group", "zarr") if is_zarr else ("a netCDF file", "netcdf")
    for module in "xarray", "zarr" if is_zarr else "netCDF4":
        require(module, purpose, extra)
    dask = require("dask", purpose, extra)
    groups = {path: _prepared(group, selection or {}, is_zarr) for path, group in description.tree.items()}
    # Our own threads decode each part, and a signal is answered between parts.
    with dask.config.set(scheduler="synchronous"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*without any _FillValue")  # there are no gaps then
        warnings.filterwarnings("ignore", "Consolidated metadata")
        (_write_zarr if is_zarr else write_netcdf)(groups, path)


def _prepared(group: Description, selection: dict[Any, Any], is_zarr: bool) -> Any:
    """The Dataset in a form that xarray writes a part at a time, and without changing what it means."""
    from hosvd._compress.xarray import as_dataset

    dataset = as_dataset(group).isel(selection, missing_dims="ignore")
    for dim in [dim for dim in dataset.dims if dim in dataset.indexes and dataset.indexes[dim].nlevels > 1]:
        # Neither format has a MultiIndex, so its levels become coordinates.
        dataset = dataset.reset_index(dim)
    make_labels_storable(dataset)
    is_complete = {
        each.name: not each.has_gaps or (group.has_raw_values and each.role != "field")
        for each in group.variables
    }
    for name, variable in dataset.variables.items():
        _mark_gaps(variable, not is_complete.get(name))
        if not is_zarr:
            variable.attrs = _netcdf_attributes(variable.attrs)
            if variable.encoding.get("dtype", variable.dtype) == np.float16:
                variable.encoding["dtype"] = NETCDF_TYPES["float16"]
        parts = variable.encoding.pop("preferred_chunks", None)
        # xarray chooses the units of times from all their values, and cannot chunk two dimensions of one name.
        is_plain = variable.dtype.kind in "biufc" and 0 < len(set(variable.dims)) == variable.ndim
        if parts and is_plain and variable.size and name not in dataset.indexes:
            sizes = {dim: min(parts[dim], size) for dim, size in variable.sizes.items()}
            variable.data = variable.chunk(sizes, name=str(name)).data
            if is_zarr:
                variable.encoding["chunks"] = _zarr_chunks(variable, tuple(sizes.values()))
        has_mark = any(variable.encoding.get(key) is not None for key in FILL_ATTRIBUTES)
        if "_Unsigned" in variable.encoding and not has_mark:
            _keep_signedness(variable)
        if "char_dim_name" in variable.encoding and name not in dataset.indexes and not is_zarr:
            _keep_width(variable)
    if not is_zarr:
        dataset.attrs = _netcdf_attributes(dataset.attrs)
    return dataset


def make_labels_storable(dataset: Any) -> None:
    """netCDF and Zarr have only numbers, text, durations, and dates with a time of day, which they take for UTC."""
    import pandas as pd

    for name, own in dict(dataset.variables).items():
        is_numpy = isinstance(own.dtype, np.dtype)
        if own.ndim != 1 or (is_numpy and own.dtype != object):
            continue
        kind = pd.api.types.infer_dtype(labels := own.values if is_numpy else own.to_index().to_numpy())
        if kind in ("date", "datetime", "period"):
            starts = pd.PeriodIndex(labels).to_timestamp() if kind == "period" else labels
            labels = pd.to_datetime(starts, utc=True).tz_convert(None).to_numpy()
        elif kind in ("decimal", "interval", "time", "mixed-integer"):
            labels = labels.astype(float if kind == "decimal" else str)
        elif is_numpy:
            continue
        dataset[name] = own.dims, labels, own.attrs


def _netcdf_attributes(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    converted = dict(attrs)
    for key, value in attrs.items():
        if isinstance(value, bool | np.generic | np.ndarray) and np.asarray(value).dtype.name in NETCDF_TYPES:
            converted[key] = np.asarray(value, NETCDF_TYPES[np.asarray(value).dtype.name])[()]
    return converted


def _keep_signedness(variable: Any) -> None:
    """xarray applies `_Unsigned` only together with a fill value, and otherwise drops it."""
    from xarray.conventions import encode_cf_variable

    flag, stored = variable.encoding.pop("_Unsigned"), np.dtype(variable.encoding["dtype"])
    variable.encoding["dtype"] = np.dtype(f"{'u' if str(flag).lower() == 'true' else 'i'}{stored.itemsize}")
    with warnings.catch_warnings(action="ignore"):
        packed = encode_cf_variable(variable)
    variable.data, variable.attrs = packed.data.astype(stored), packed.attrs | {"_Unsigned": flag}
    variable.encoding = packed.encoding | {"dtype": stored}


def _keep_width(variable: Any) -> None:
    """xarray would shorten the dimension of a text's characters to the longest text, and rename it."""
    text, encoding = variable.values, variable.encoding
    if "_Encoding" in encoding:
        variable.attrs["_Encoding"] = encoding.pop("_Encoding")
        text = np.char.encode(text.astype(str), variable.attrs["_Encoding"])
    if text.dtype.kind == "S":
        variable.data = text.astype(f"S{max(text.itemsize, encoding.get('original_shape', [0])[-1])}")


def _mark_gaps(variable: Any, may_have_gaps: bool) -> None:
    """xarray would add a fill value to all floats, and refuses two marks that differ."""
    encoding = variable.encoding
    fill, missing = encoding.get("_FillValue"), encoding.get("missing_value")
    if missing is None:
        if "_FillValue" not in variable.attrs and not may_have_gaps:
            encoding.setdefault("_FillValue", None)
    elif np.size(missing) > 1 or (fill is not None and not np.array_equal(fill, missing, equal_nan=True)):
        variable.attrs["missing_value"] = encoding.pop("missing_value")
        encoding.setdefault("_FillValue", np.ravel(missing)[0])
    elif "_FillValue" not in variable.attrs:
        encoding.setdefault("_FillValue", None)


def _zarr_chunks(variable: Any, part_shape: Shape) -> Shape:
    """Smaller than a part along the first modes, and never across two parts."""
    chunks = list(part_shape)
    for mode, step in enumerate(part_shape):
        most = max(1, ZARR_CHUNK_BYTES * step // (math.prod(chunks) * variable.dtype.itemsize))
        chunks[mode] = min(most, step)
        while step < variable.shape[mode] and step % chunks[mode]:
            chunks[mode] -= 1
    return tuple(chunks)


def _check_no_others(path: PathLike, old: Iterable[Any], groups: Mapping[str, Any]) -> None:
    new = {path_of(group, name) for group, dataset in groups.items() for name in dataset.variables}
    if others := sorted(set(old) - new - set(groups)):
        raise would_lose(path, f"it also holds {', '.join(map(repr, others))}, which")


def _netcdf_names(group: Any) -> list[str]:
    inner = [f"{name}/{each}" for name, own in group.groups.items() for each in _netcdf_names(own)]
    return [*group.variables, *group.groups, *inner]


def _zarr_names(folder: Path, groups: Mapping[str, Any]) -> list[Any]:
    folders = {path: folder / path for path in groups if (folder / path).is_dir()}
    entries = ((path, entry.name) for path, own in folders.items() for entry in own.iterdir())
    return [path_of(path, name) for path, name in entries if name not in ZARR_GROUP_FILES]


def write_netcdf(groups: Mapping[str, Any], path: PathLike) -> None:
    """Datasets by their paths, of which the root's is empty."""
    if Path(path).exists():
        if not Path(path).is_file():
            raise ValueError(
                f"cannot write {os.fspath(path)!r}: netCDF needs a file, not a folder, pipe or device"
            )
        if Path(path).stat().st_size:
            try:
                with opened_netcdf(path) as old:
                    names = _netcdf_names(old)
            except (OSError, ValueError) as error:
                raise would_lose(path, "it exists and is not netCDF, so its contents") from error
            _check_no_others(path, names, groups)
    sizes = (
        each.size * np.dtype(each.encoding.get("dtype", each.dtype)).itemsize
        for dataset in groups.values()
        for each in dataset.variables.values()
        if isinstance(each.dtype, np.dtype) and not each.encoding.get("zlib")
    )
    with replacing(path) as partial:
        check_room(partial, sum(sizes))
        try:
            for group, dataset in groups.items():
                _add_netcdf_group(partial, group, dataset)
        except RuntimeError as error:  # which is all that the library says of a full disk
            raise OSError(errno.EIO, f"the netCDF library could not write it ({error})") from error


def _add_netcdf_group(file: Path, path: str, dataset: Any) -> None:
    unlimited = set(dataset.encoding.pop("unlimited_dims", ())) & set(dataset.dims)
    # xarray cannot write records or ragged arrays, and would give single characters one more dimension.
    others = {
        name: each.variable
        for name, each in dataset.data_vars.items()
        if getattr(each.dtype, "names", None)
        or (each.dtype == "S1" and "char_dim_name" not in each.encoding and "original_shape" in each.encoding)
        or holds_arrays(each)
    }
    rest, mode = dataset.drop_vars(others), "a" if path else "w"
    options = {"engine": "netcdf4", "unlimited_dims": unlimited & set(rest.dims), "auto_complex": True}
    rest.to_netcdf(file, mode, group=path or None, **options)
    for name, variable in others.items():
        with require("netCDF4", "a netCDF file").Dataset(file, "a") as root:
            group, values, attrs = root[path] if path else root, variable.values, dict(variable.attrs)
            for dim in variable.sizes.keys() - group.dimensions.keys():
                group.createDimension(dim, None if dim in unlimited else variable.sizes[dim])
            kind = values.dtype
            if kind.names:
                kind = group.createCompoundType(kind, f"{name}_type")
            elif kind.hasobject:
                kind = group.createVLType(values.flat[0].dtype, f"{name}_type")
            new = group.createVariable(name, kind, variable.dims, fill_value=attrs.pop("_FillValue", None))
            new[...] = values
            new.setncatts(attrs)


def _write_zarr(groups: Mapping[str, Any], path: PathLike) -> None:
    if Path(path).exists():
        names = _zarr_names(Path(path), groups) if Path(path).is_dir() else [Path(path).name]
        _check_no_others(path, names, groups)
    failures = WriteFailures()
    with replacing(path, folder=True) as partial, failures.raised():
        for group, dataset in groups.items():
            dataset.to_zarr(zarr_store(partial, failures), mode="w-", group=group or None)
