"""The contents of a `.mat` file of any version, as a tree whose arrays are read only when asked for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from scipy.sparse import coo_array, csc_array

from hosvd._io.binary import numeric
from hosvd._runtime.typing import Array, Shape

# MATLAB's classes of numbers, and NumPy's types for them.
NUMBER_TYPES = {"double": "float64", "single": "float32", "logical": "bool"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
CONTAINERS = ("struct", "cell")


def no_numbers() -> NoReturn:
    raise ValueError("an array of numbers was expected")


@dataclass(eq=False)
class Value:
    """A variable, a field or an element.

    `kind` is its MATLAB class. `read` gives the numbers of a numeric one, dense or sparse. The keys of
    `parts` are what MATLAB puts after a name to reach each part: ".field", "{2}" or "(2)".
    """

    kind: str
    shape: Shape
    read: Callable[[], Any] = no_numbers
    find_parts: Callable[[], Mapping[str, "Value"]] = dict

    @cached_property
    def parts(self) -> Mapping[str, "Value"]:
        return self.find_parts()


def cell_parts(elements: Iterable[Value]) -> dict[str, Value]:
    return {f"{{{index}}}": element for index, element in enumerate(elements, 1)}


def struct_parts(kind: str, fields: Mapping[str, Sequence[Value]]) -> dict[str, Value]:
    """The parts of a struct or an object, given each field's value in each of its elements."""
    elements = [
        {f".{name}": value for name, value in zip(fields, values, strict=True)}
        for values in zip(*fields.values(), strict=True)
    ]
    if len(elements) == 1:
        return elements[0]
    return {
        f"({index})": Value(kind, (1, 1), find_parts=parts.copy) for index, parts in enumerate(elements, 1)
    }


def as_class(kind: str, real: Array, imaginary: Array | None = None) -> Array:
    """MATLAB may store whole numbers in a smaller type. Their class says what they were."""
    if imaginary is None:
        return real.astype(NUMBER_TYPES[kind], copy=False)
    values = np.empty(real.shape, np.complex64 if kind == "single" else np.complex128)
    values.real, values.imag = real, imaginary.reshape(real.shape)
    return values


def sparse_matrix(shape: Shape, rows: Array, column_starts: Array, values: Array) -> coo_array:
    """MATLAB keeps compressed columns, and may leave room for more entries at their end."""
    starts = column_starts.astype(np.int64)
    if (np.diff(starts) < 0).any():  # SciPy does not look if the last is 0
        raise ValueError("the columns of a sparse matrix overlap")
    return numeric(
        csc_array((values[: starts[-1]], rows[: starts[-1]].astype(np.int64), starts), shape=shape)
    )
