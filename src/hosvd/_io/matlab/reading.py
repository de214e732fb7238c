"""One tensor out of a `.mat` file: the one that the user names, or the only likely one."""

import os
import re
import warnings
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from hosvd._io.binary import damage_reported, listed, no_such_array
from hosvd._io.matlab.libraries import library_for, read_variables
from hosvd._io.matlab.tensors import UnreadTensor, as_unread_tensor
from hosvd._io.matlab.values import CONTAINERS, Value
from hosvd._runtime.typing import PathLike

KIND = "a MATLAB file"
# Classes that hold no tensor, so that nothing is missed by not looking inside.
WITHOUT_TENSORS = ("char", "string", "function_handle", "datetime", "duration", "categorical")
STEP = re.compile(r"(?=[.{(])")  # splits a path before each ".field", "{2}" and "(2)"


class SearchResult(NamedTuple):
    """The tensors in a file by their paths, and the paths of the objects that were not searched."""

    tensors: dict[str, UnreadTensor]
    unsearched: list[str]


def read_mat(path: PathLike, variable: str | None) -> Any:
    with damage_reported(path, KIND):
        library = library_for(path)
        variables = read_variables(library, path, variable and STEP.split(variable)[0])
        found = unasked(variables) if variable is None else named(variables, variable)
        if found is None:
            everything = variables if variable is None else read_variables(library, path)
            raise not_found(path, variable, search(everything))
        name, tensor = found
        x = tensor.read()
    if x.shape != tensor.shape:
        warnings.warn(
            f"the dataset {name!r} in {os.fspath(path)!r} excludes some slices, so {x.shape} of {tensor.shape} "
            f"were read: the variable {name + '.data'!r} has them all",
            stacklevel=3,
        )
    return x


def named(variables: Mapping[str, Value], path: str) -> tuple[str, UnreadTensor] | None:
    """The tensor at a path or, if that is a struct or a cell array, the only likely one in it."""
    name, *steps = STEP.split(path)
    value = variables.get(name)
    for step in steps:
        value = value and value.parts.get(step)
    if value is None:
        return None
    return (path, tensor) if (tensor := as_unread_tensor(value)) else unasked({path: value})


def unasked(variables: Mapping[str, Value]) -> tuple[str, UnreadTensor] | None:
    candidates = next(filter(None, likely(variables)), [])
    return candidates[0] if len(candidates) == 1 else None


def likely(variables: Mapping[str, Value]) -> Iterator[list[tuple[str, UnreadTensor]]]:
    """Lists of what the user may mean, from the likeliest. The first that is not empty decides."""
    plain = {name: tensor for name, value in variables.items() if (tensor := as_unread_tensor(value))}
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


def search(variables: Mapping[str, Value]) -> SearchResult:
    """Looks through structs and cells. An unknown object's arrays may be anything, such as a model's core."""
    survey, waiting = SearchResult({}, []), deque(variables.items())
    while waiting:
        name, value = waiting.popleft()
        if (tensor := as_unread_tensor(value)) is not None:
            survey.tensors[name] = tensor
        elif value.kind in CONTAINERS:
            waiting.extend((name + step, part) for step, part in value.parts.items())
        elif value.kind not in WITHOUT_TENSORS:
            survey.unsearched.append(name)
    return survey


def not_found(path: PathLike, variable: str | None, survey: SearchResult) -> ValueError:
    names = sorted(survey.tensors, key=lambda name: -survey.tensors[name].order)
    note = ""
    if survey.unsearched:
        note = (
            f"; objects of unknown classes are not searched ({listed(survey.unsearched)}), but a field of one "
            f"can be named, as in {survey.unsearched[0] + '.field'!r}"
        )
    return no_such_array(path, variable, names, note)
