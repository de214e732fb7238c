"""The contents of a `.mat` file as one kind of tree, whether SciPy or mat-io has read them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np
from scipy.sparse import issparse

from hosvd._io.binary import numeric
from hosvd._runtime.optional import is_instance
from hosvd._runtime.typing import Shape

NUMBERS, CONTAINERS = "numeric", ("struct", "cell")


def no_numbers() -> NoReturn:
    raise ValueError("an array of numbers was expected")


@dataclass(eq=False)
class Value:
    """A variable, a field or an element.

    `kind` is NUMBERS, or else its MATLAB class. `read` gives the numbers, dense or sparse. The keys of
    `parts` are what MATLAB puts after a name to reach each part: ".field", "{2}" or "(2)".
    """

    kind: str
    shape: Shape = ()
    read: Callable[[], Any] = no_numbers
    find_parts: Callable[[], Mapping[str, "Value"]] = dict

    @cached_property
    def parts(self) -> Mapping[str, "Value"]:
        return self.find_parts()


def as_value(x: Any, classed: Callable[[], Any]) -> Value:
    """What a library has read. `classed` gives the same, with real arrays in the type of their MATLAB class."""

    def part(key: Any, within: Callable[[Any], Any] = lambda node: node) -> Value:
        return as_value(within(x)[key], lambda: within(classed())[key])

    def elements(brackets: str) -> dict[str, Value]:
        # MATLAB counts along the first mode first.
        indices = (index[::-1] for index in np.ndindex(x.shape[::-1]))
        return {brackets[0] + str(n) + brackets[1]: element(index) for n, index in enumerate(indices, 1)}

    def element(index: Shape) -> Value:
        if not (names := x.dtype.names):
            return part(index)
        return Value(kind, find_parts=lambda: {f".{n}": part(n, lambda node: node[index]) for n in names})

    if is_instance(x, "matio", "MatlabCanonicalEmpty"):
        return Value(NUMBERS, (0, 0), partial(np.empty, (0, 0)))
    kind = _kind(x)
    if kind == NUMBERS:
        return Value(kind, x.shape, partial(_numbers, x, classed))
    if isinstance(properties := getattr(x, "properties", None), dict):  # an object of a classdef class
        return Value(kind, find_parts=lambda: {f".{n}": part(n, lambda o: o.properties) for n in properties})
    if kind == "cell":
        return Value(kind, find_parts=partial(elements, "{}"))
    if isinstance(x, np.ndarray) and x.dtype.names and kind != "function_handle":
        return element((0,) * x.ndim) if x.size == 1 else Value(kind, find_parts=partial(elements, "()"))
    return Value(kind)


def _kind(x: Any) -> str:
    if is_instance(x, "scipy", "MatlabFunction") or is_instance(x, "matio", "MatlabFunction"):
        return "function_handle"
    if is_instance(x, "scipy", "MatlabOpaque"):
        return "object"
    if name := getattr(x, "classname", None):
        return str(name)
    if x is None:  # stands in a struct that has no fields
        return "struct"
    if not isinstance(x, np.ndarray) and not issparse(x):
        raise ValueError(x)  # Both libraries put a message in the place of a variable that they cannot read.
    return {"V": "struct", "O": "cell", "U": "char", "S": "char"}.get(x.dtype.kind, NUMBERS)


def _numbers(x: Any, classed: Callable[[], Any]) -> Any:
    """MATLAB may store whole numbers in a smaller type than that of their class."""
    if issparse(x):
        return as_class(x, "double")
    return as_class(x, classed().dtype if x.dtype.kind in "iu" else x.dtype)


def as_class(x: Any, kind: Any) -> Any:
    """An array in the type of a class of numbers, or a sparse matrix as checked coordinates."""
    x, dtype = numeric(x), np.dtype(bool if kind == "logical" or x.dtype == bool else kind)
    if x.dtype.kind == "c":
        dtype = np.result_type(dtype, np.complex64) if dtype.kind in "fc" else np.dtype(complex)
    x = x.astype(dtype.newbyteorder("="), copy=False)
    return x if issparse(x) else np.require(np.asarray(x), requirements=["A", "W"])
