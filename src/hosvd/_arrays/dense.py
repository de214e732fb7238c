"""From whatever a user passes for an array to a floating array in memory."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hosvd._arrays.coordinates import as_coordinates
from hosvd._arrays.regions import whole
from hosvd._arrays.stack import as_stored
from hosvd._arrays.tiles import evaluated, is_stored
from hosvd._runtime.memory import check_fits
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


def check_dense(x: Any, name: str) -> None:
    if as_coordinates(x, name) is not None:
        raise TypeError(f"{name} must be dense, got a sparse {type(x).__name__}: convert it first")


def is_ready(x: Any) -> bool:
    """Whether the kernels can take `x` as it is. Asking this first keeps a fit of a tiny tensor quick."""
    return type(x) is np.ndarray and x.dtype.char in "fdFD" and x.dtype.isnative and x.flags.aligned


def split_masked(x: Any, name: str) -> tuple[Array, Array | None]:
    """`x` as a floating array, a view if it is one already, and where `numpy.ma` shows it, if not everywhere."""
    if is_ready(x):
        return x, None
    if isinstance(x, str | os.PathLike | Mapping):
        raise TypeError(
            f"{name} must be an array, got {type(x).__name__}: open a file with hosvd.read_tensor, and "
            "from an HDF5, Zarr or .npz file pass one array"
        )
    if type(x).__module__.partition(".")[0] == "pyttb" and hasattr(x, "double"):
        x = x.data if isinstance(getattr(x, "data", None), np.ndarray) else x.double()
    x = as_stored(x)
    if is_stored(x) and not isinstance(x, np.ndarray):
        check_fits(name, x.shape, x.dtype, "pass a part of it")
        x = x[whole(x.shape)]
    try:
        x = stack_masked(x)
        array = np.asarray(x)
        if array.dtype == object and array.ndim:
            array = array.astype(complex if any(map(np.iscomplexobj, array.flat)) else float)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} must be a rectangular array of numbers ({error})") from error
    if array.dtype == object:
        raise TypeError(f"{name} must be an array of numbers, got {type(x).__name__}")
    dtype = working_dtype(array.dtype, name)
    # Where long double is just double, as on Windows, the two types are equal but for their letters.
    if array.dtype != dtype or array.dtype.char != dtype.char or not array.flags.aligned:
        check_fits(f"a {dtype} copy of {name}", array.shape, dtype, "pass it as float32, or from a file")
        with np.errstate(over="ignore"):
            array = array.astype(dtype)
    return array, ~np.ma.getmaskarray(x) if np.ma.is_masked(x) else None


def stack_masked(x: Any) -> Any:
    """Nested lists of masked arrays as one masked array, since `numpy.asarray` would drop their masks."""
    if not isinstance(x, list | tuple):
        return evaluated(x)
    if not x or not (isinstance(x[0], list | tuple) or np.ndim(x[0])):
        return x
    items = [stack_masked(item) for item in x]
    return np.ma.stack(items) if any(map(np.ma.is_masked, items)) else items


def as_array(x: Any, name: str) -> Array:
    """`x` as a floating array in which nothing is hidden."""
    if is_ready(x):
        return np.asarray(x)
    check_dense(x, name)
    array, seen = split_masked(x, name)
    if seen is not None:
        raise ValueError(f"{name} has masked values, which are not supported here: fill them in")
    return array


def as_model_arrays(arrays: Sequence[Any], name: str) -> list[Array]:
    """The arrays of a model in the one floating type that holds them all; views of those that have it."""
    arrays = [as_array(array, name) for array in arrays]
    dtype = np.result_type(np.float32, *{array.dtype for array in arrays})
    return [array.astype(dtype, copy=False) for array in arrays]


def read_only(array: Array) -> Array:
    view = array.view()
    view.setflags(write=False)
    return view
