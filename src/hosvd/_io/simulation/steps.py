"""Several files, or several variables of a file, as the slices of a new first mode."""

import functools
import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hosvd._arrays import lazy
from hosvd._arrays.files import files_of
from hosvd._arrays.lazy import LazyArray
from hosvd._arrays.regions import Region
from hosvd._io.simulation.array import FileArray
from hosvd._labels.labels import Labels
from hosvd._labels.matching import match_rows
from hosvd._labels.modes import Modes
from hosvd._runtime.typing import Array, PathLike

BY_POSITION = "To stack them by position, open them with h5py, netCDF4 or zarr, and pass a list of the arrays"


def as_step(path: PathLike, read: Callable[[], Any], first: Any) -> Any:
    """What `read` gave `first`, in a form that holds neither its values nor an open file."""
    if not isinstance(first, np.ndarray):
        return first
    chunks = None if isinstance(first, np.memmap) else first.shape  # A file that has no map is decoded whole.
    read_again = functools.partial(_read_again, read)
    return FileArray(LazyArray(first.shape, first.dtype, read_again, chunks, files=(os.path.abspath(path),)))


def _read_again(read: Callable[[], Array], region: Region) -> Array:
    return np.asarray(read()[region])


def stack(parts: Iterable[tuple[str, Any]], labels: Labels) -> FileArray:
    """The named parts along a new mode, whose `labels` are kept if they, or the parts, have any names.

    Each part is aligned with the first that names its modes, and what all have in common is kept. Parts are taken one
    at a time, since their coordinates may be as large as their values.
    """
    arrays: list[Any] = []
    # Each part's coordinates that have just one value, such as its time.
    singles: list[dict[Hashable, Any]] = []
    reference, common = None, None
    for name, part in parts:
        if not isinstance(part, np.ndarray | FileArray):
            raise ValueError(f"{name} is not a dense array, so it cannot be a slice of a new mode")
        if isinstance(part, np.ndarray):
            part = FileArray(LazyArray(part.shape, part.dtype, part.__getitem__, files=files_of(part)))
        if part.dims:
            reference = reference or (name, part)
            part = _aligned(name, part, *reference)
        if common is None:
            first_name, common = name, part
        if part.shape != common.shape:
            raise ValueError(f"{name} has shape {part.shape}, but {first_name} has shape {common.shape}")
        common = _in_common(common, part)
        arrays.append(part._array)
        singles.append({key: each.squeeze() for key, each in part.coords.items() if each.size == 1})
    assert common is not None
    inner, coords = common._modes, dict(common.coords)
    if inner is None and not labels.positional:
        inner = Modes(Labels.counting(f"dim_{mode}", size) for mode, size in enumerate(common.shape, 1))
    while inner and labels.name in inner.dims:
        labels = labels.renamed(labels.name + "_")
    varying = [key for key in singles[0] if key not in coords and all(key in own for own in singles)]
    if varying and labels.positional:
        times = [key for key in varying if _is_time(key, singles[0][key].set_dims(key).to_index())]
        values = [own[(times or varying)[0]] for own in singles]
        coords[labels.name] = type(values[0]).concat(values, labels.name)
        labels = Labels(labels.name, coords[labels.name].to_index())
    array = lazy.stack(arrays, files_of(arrays))
    return replace(common, _array=array, _modes=inner and Modes((labels, *inner)), coords=coords)


def _aligned(name: str, part: FileArray, other: str, reference: FileArray) -> FileArray:
    """The part with its modes and indices in the order of the reference."""
    own, wanted = part._modes, reference._modes
    assert own is not None
    assert wanted is not None
    if set(own.dims) != set(wanted.dims):
        raise ValueError(f"{other} has the modes {wanted.dims} but {name} has the modes {own.dims}")
    axes = [own.dims.index(dim) for dim in wanted.dims]
    if [part.shape[axis] for axis in axes] != list(wanted.shape):
        return part
    rows: list[Array | None] = [None] * len(axes)
    modes = [own[axis] for axis in axes]
    for mode, labels in enumerate(wanted):
        if labels.positional or modes[mode].positional:
            continue
        try:
            rows[mode], modes[mode] = match_rows(labels, modes[mode], name, other), labels
        except ValueError as error:
            if not _may_differ(labels):
                raise ValueError(f"{error}. {BY_POSITION}") from None
    moved = {dim: taken for dim, taken in zip(wanted.dims, rows, strict=True) if taken is not None}
    coords = {
        key: each.isel(moved, missing_dims="ignore").transpose(*wanted.dims, missing_dims="ignore")
        for key, each in part.coords.items()
    }
    # Coordinates such as lat(y, x) are all that places a curved grid, and no order of its rows could mend them.
    unplaced = {labels.name for labels in wanted if labels.positional and not _may_differ(labels)}
    for key, each in coords.items():
        if each.ndim == 2 and set(each.dims) <= unplaced and key in reference.coords:
            known = reference.coords[key].transpose(*wanted.dims, missing_dims="ignore")
            if not _same(each, known):
                raise ValueError(f"{name} has other values of {key!r} than {other}. {BY_POSITION}")
    array = part._array.rearranged(axes, rows) if moved or axes != sorted(axes) else part._array
    return replace(part, _array=array, _modes=Modes(modes), coords=coords)


def _may_differ(labels: Labels) -> bool:
    """Steps are expected to differ in their times, and in any mode that has just one index."""
    return _is_time(labels.name, labels.values) or len(labels) == 1


def _is_time(name: Hashable, values: Any) -> bool:
    name = str(name).lower()
    return name == "t" or "time" in name or any(hasattr(value, "year") for value in values[:1])


def _in_common(first: FileArray, second: FileArray) -> FileArray:
    """The first, with only those labels, coordinates and attributes that the second has too."""

    def shared(own: Mapping[Any, Any], others: Mapping[Any, Any]) -> dict[Any, Any]:
        return {key: value for key, value in own.items() if key in others and _same(value, others[key])}

    modes = first._modes or second._modes
    if first._modes and second._modes:
        pairs = zip(first._modes, second._modes, strict=True)
        modes = Modes(a if a is b or a == b else Labels.counting(a.name, len(a)) for a, b in pairs)
    return FileArray(
        first._array,
        modes,
        first.name if first.name == second.name else None,
        shared(first.coords, second.coords),
        shared(first.attrs, second.attrs),
        shared(first.encoding, second.encoding),
    )


def _same(first: Any, second: Any) -> bool:
    """Floats may differ by rounding, if one of them is in single precision."""
    first, second = np.asarray(first), np.asarray(second)
    if first.dtype.kind == second.dtype.kind == "f":
        single = np.float32 if first.dtype != second.dtype else first.dtype
        return np.array_equal(first.astype(single), second.astype(single), equal_nan=True)
    return np.array_equal(first, second)
