"""One tensor out of a `.mat` file: the one that the user names, or the only likely one."""

import importlib.util
import os
import re
import warnings
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import scipy.io

from hosvd._io.binary import BoundedFile, damage_reported, listed, no_such_array, numeric
from hosvd._io.hdf5_process import hdf5_process
from hosvd._io.matlab import version5, version73
from hosvd._io.matlab.tensors import Tensor, as_tensor
from hosvd._io.matlab.values import CONTAINERS, Value
from hosvd._runtime.typing import PathLike, Shape

# Classes that hold no tensor, so that nothing is missed by not looking inside.
WITHOUT_TENSORS = ("char", "string", "function_handle", "datetime", "duration", "categorical")
STEP = re.compile(r"(?=[.{(])")  # splits a path before each ".field", "{2}" and "(2)"


class Survey(NamedTuple):
    """The tensors in a file by their paths, and the paths of the objects that were not searched."""

    tensors: dict[str, Tensor]
    unsearched: list[str]


def read_mat(path: PathLike, variable: str | None) -> Any:
    damage = partial(damage_reported, path, "a MATLAB file")
    with BoundedFile(path) as file, ExitStack() as stack:
        with damage():
            version = ("4", "5", "7.3")[scipy.io.matlab.matfile_version(file)[0]]
        if version == "7.3":
            if importlib.util.find_spec("h5py") is None:
                raise ImportError(
                    f"{os.fspath(path)!r} is a MATLAB 7.3 file, which needs h5py: install it, or hosvd's "
                    "'hdf5' extra, or save the file with -v7"
                )
            read_variables = partial(version73.read_variables, stack.enter_context(hdf5_process()), path)
        else:
            read_variables = partial(version4_variables if version == "4" else version5.read_variables, file)
        with damage():
            variables = read_variables()
            found = unasked(variables) if variable is None else named(variables, variable)
            survey = None if found else search(variables)
        if found is None:
            assert survey is not None
            raise not_found(path, variable, survey)
        name, tensor = found
        with damage():
            x = tensor.read()
    if x.shape != tensor.shape:
        warnings.warn(
            f"the dataset {name!r} in {os.fspath(path)!r} excludes some slices, so {x.shape} of {tensor.shape} "
            f"were read: the variable {name + '.data'!r} has them all",
            stacklevel=3,
        )
    return x


def version4_variables(file: BinaryIO) -> dict[str, Value]:
    """This version has only matrices, and SciPy's reader for it is plain Python, which cannot crash."""

    def read(name: str, shape: Shape) -> Any:
        x = numeric(scipy.io.loadmat(file, spmatrix=False, variable_names=[name])[name])
        if x.shape != shape:
            raise ValueError(f"{name!r} should have the shape {shape}, got {x.shape}")
        return x.astype(complex if x.dtype.kind == "c" else float, copy=False)

    return {
        name: Value("char" if kind == "char" else "double", shape, partial(read, name, shape))
        for name, shape, kind in scipy.io.whosmat(file)
    }


def follow(variables: Mapping[str, Value], path: str) -> Value | None:
    parts, value = variables, None
    for step in [path] if path in variables else STEP.split(path):
        if (value := (parts if value is None else value.parts).get(step)) is None:
            return None
    return value


def named(variables: Mapping[str, Value], path: str) -> tuple[str, Tensor] | None:
    """The tensor at a path or, if that is a struct or a cell array, the only likely one in it."""
    if (value := follow(variables, path)) is None:
        return None
    if (tensor := as_tensor(value)) is not None:
        return path, tensor
    return unasked({path: value})


def unasked(variables: Mapping[str, Value]) -> tuple[str, Tensor] | None:
    for candidates in likely(variables):
        if candidates:
            return candidates[0] if len(candidates) == 1 else None
    return None


def likely(variables: Mapping[str, Value]) -> Iterator[list[tuple[str, Tensor]]]:
    """Lists of what the user may mean, from the likeliest. The first that is not empty decides."""
    plain = {name: tensor for name, value in variables.items() if (tensor := as_tensor(value))}
    yield [(name, tensor) for name, tensor in plain.items() if tensor.order >= 3 and not tensor.is_model]
    survey = search(variables)
    tensors = list(survey.tensors.items())
    yield [(name, tensor) for name, tensor in tensors if tensor.order >= 3 and not tensor.is_model]
    yield [(name, tensor) for name, tensor in tensors if tensor.order >= 3]
    # A matrix may only describe a tensor that lies in an unknown object, or list a sparse one's indices.
    if not survey.unsearched and not any(name.rpartition(".")[2] == "subs" for name, _ in tensors):
        # Scalars and vectors beside a matrix are usually its sizes and axes.
        yield [(name, tensor) for name, tensor in tensors if tensor.order == 2]
        yield tensors


def search(variables: Mapping[str, Value]) -> Survey:
    """Looks through structs and cells. An unknown object's arrays may be anything, such as a model's core."""
    survey, waiting, opened = Survey({}, []), deque(variables.items()), set()
    while waiting:
        name, value = waiting.popleft()
        if (tensor := as_tensor(value)) is not None:
            survey.tensors[name] = tensor
        elif value.kind in CONTAINERS:
            if value not in opened:
                opened.add(value)
                waiting.extend((name + step, part) for step, part in value.parts.items())
        elif value.kind not in WITHOUT_TENSORS:
            survey.unsearched.append(name)
    return survey


def not_found(path: PathLike, variable: str | None, survey: Survey) -> ValueError:
    names = sorted(survey.tensors, key=lambda name: -survey.tensors[name].order)
    note = ""
    if survey.unsearched:
        note = (
            f"; objects of unknown classes are not searched ({listed(survey.unsearched)}), but a field of one "
            f"can be named, as in {survey.unsearched[0] + '.field'!r}"
        )
    return no_such_array(path, variable, names, note)
