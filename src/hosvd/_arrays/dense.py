"""From whatever a user passes for an array to a NumPy array or a lazy one."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from hosvd._arrays.coordinates import as_coordinates
from hosvd._arrays.files import files_of
from hosvd._arrays.lazy import Dense, LazyArray, in_memory, is_stored, stack
from hosvd._arrays.libraries import as_lazy
from hosvd._runtime.memory import TooLargeError, check_fits
from hosvd._runtime.optional import is_instance
from hosvd._runtime.typing import Array, DType, Shape


def working_dtype(dtype: DType, name: str) -> DType:
    """The one of the four floating types in which data of this type is decomposed."""
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    if dtype.kind == "c":
        return np.dtype(np.complex64 if dtype.itemsize == 8 else np.complex128)
    if dtype.kind in "biu":
        return np.dtype(np.float64)
    raise TypeError(f"{name} must hold real or complex numbers, got dtype {dtype}: convert it first")


def check_shape(shape: Shape, name: str) -> None:
    if len(shape) < 2:
        raise ValueError(f"{name} must have at least 2 modes, got shape {shape}: reshape it")
    if 0 in shape:
        raise ValueError(f"{name} is empty, with shape {shape}: every mode needs at least one index")


def is_ready(x: Any) -> bool:
    """Whether the kernels can take `x` as it is. Asking this first keeps a fit of a tiny tensor quick."""
    return type(x) is np.ndarray and x.dtype.char in "fdFD" and x.dtype.isnative and x.flags.aligned


def as_dense(x: Any, name: str) -> Dense:
    """`x` as a lazy array or as NumPy's, which is masked only if it has gaps. Numbers keep their type.

    Lists, however nested, of equally shaped arrays of which some are on disk become one lazy array.
    """
    if isinstance(x, LazyArray) or (type(x) is np.ndarray and x.dtype.kind in "biufc"):
        return x
    if isinstance(x, str | os.PathLike | Mapping):
        raise TypeError(
            f"{name} must be an array, got {type(x).__name__}: open a file with hosvd.read_tensor, and "
            "from an HDF5, Zarr or .npz file pass one array"
        )
    if as_coordinates(x, name) is not None:
        raise TypeError(f"{name} must be dense, got a sparse {type(x).__name__}: convert it first")
    if is_instance(x, "hosvd", "Observed"):
        raise TypeError(f"{name} must be dense, got Observed entries: pass an array and a mask")
    if type(x).__module__.partition(".")[0] == "pyttb" and hasattr(x, "double"):
        x = x.data if isinstance(getattr(x, "data", None), np.ndarray) else x.double()
    if not isinstance(x, np.ndarray) and (lazy := as_lazy(x)) is not None:
        return lazy
    try:
        is_kept = is_stored(x) or (np.ma.isMaskedArray(x) and np.ma.is_masked(x))
        array = _stacked(x, name) if isinstance(x, list | tuple) else x if is_kept else np.asarray(x)
        if isinstance(array, np.ndarray) and array.dtype == object and array.ndim:
            array = array.astype(complex if any(map(np.iscomplexobj, array.flat)) else float)
    except (TypeError, ValueError) as error:
        if isinstance(error, TooLargeError) or str(error).startswith(name):
            raise
        raise type(error)(f"{name} must be a rectangular array of numbers ({error})") from error
    if array.dtype == object:
        raise TypeError(f"{name} must be an array of numbers, got {type(x).__name__}")
    working_dtype(array.dtype, name)
    return array


def _stacked(items: Sequence[Any], name: str) -> Dense:
    """`numpy.asarray` would drop the masks of a list's arrays, and load those on disk."""
    if not items or not (isinstance(items[0], list | tuple) or len(getattr(items[0], "shape", ()))):
        return np.asarray(items)
    # Unequal shapes are reported before sparseness, since that message points to PARAFAC2.
    _check_alike(item.shape for item in items if hasattr(item, "nnz"))
    parts = [(_stacked if isinstance(item, list | tuple) else as_dense)(item, name) for item in items]
    _check_alike(part.shape for part in parts)
    if any(map(is_stored, parts)):
        return stack(parts, files_of(parts))
    join: Any = np.ma.stack if any(map(np.ma.isMaskedArray, parts)) else np.array
    array: Array = join(parts)
    return array


def _check_alike(shapes: Iterable[Shape]) -> None:
    if len(found := list(dict.fromkeys(shapes))) > 1:
        raise ValueError(f"it has items of shape {found[0]} and of shape {found[1]}{ragged_hint(*found[:2])}")


def ragged_hint(first: Shape, second: Shape) -> str:
    """For a message about two items of a list whose shapes differ."""
    are_slices = len(first) == len(second) == 2 and (first[0] == second[0] or first[1] == second[1])
    return "; for slices of unequal length, use hosvd.PARAFAC2" * are_slices


def in_working_type(x: Dense, name: str, dtype: DType | None = None) -> Array:
    """`x` in memory, as floats that the kernels take; a view if it is that already. Any mask is kept."""
    if dtype is None and is_ready(x):
        return np.asarray(x)
    array, dtype = in_memory(x, name), dtype or working_dtype(x.dtype, name)
    array = array if np.ma.isMaskedArray(array) else np.asarray(array)
    # Where long double is just double, as on Windows, the two types are equal but for their letters.
    if array.dtype == dtype and array.dtype.char == dtype.char and array.flags.aligned:
        return array
    check_fits(f"a {dtype} copy of {name}", array.shape, dtype, "pass it as float32, or from a file")
    with np.errstate(over="ignore"):
        return array.astype(dtype)


def as_array(x: Any, name: str) -> Array:
    """`x` as a floating array in memory, in which nothing is hidden."""
    if is_ready(x):
        return np.asarray(x)
    array = in_working_type(as_dense(x, name), name)
    if np.ma.is_masked(array):
        raise ValueError(f"{name} has masked values, which are not supported here: fill them in")
    return np.asarray(array)


def as_model_arrays(arrays: Sequence[Any], name: str) -> list[Array]:
    """The arrays of a model in the one floating type that holds them all; views of those that have it."""
    arrays = [as_array(array, name) for array in arrays]
    dtype = np.result_type(np.float32, *{array.dtype for array in arrays})
    return [array.astype(dtype, copy=False) for array in arrays]


def read_only(array: Array) -> Array:
    view = array.view()
    view.setflags(write=False)
    return view
