"""A fit's state as JSON and named arrays, which needs no pickle to be read."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from hosvd._runtime.typing import Array


def packed(state: Any) -> tuple[Any, dict[str, Array]]:
    """`state` is any nesting of arrays, numbers, text, None, lists, tuples, dicts and this package's named tuples."""
    arrays: dict[str, Array] = {}
    names: dict[int, str] = {}  # An array that is met twice is stored once.

    def described(value: Any) -> Any:
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, np.ndarray | np.generic | complex):
            name = names.setdefault(id(value), str(len(names)))
            arrays[name] = np.asarray(value)
            return {"array": name}
        if isinstance(value, list):
            return list(map(described, value))
        if isinstance(value, Mapping):
            return {"dict": [[described(key), described(item)] for key, item in value.items()]}
        if isinstance(value, tuple):
            kind = [type(value).__module__, type(value).__name__] if hasattr(value, "_fields") else None
            return {"tuple": list(map(described, value)), "class": kind}
        raise TypeError(f"a checkpoint cannot hold a {type(value).__name__}")

    return described(state), arrays


def unpacked(described: Any, arrays: Mapping[str, Array]) -> Any:
    """The reverse of `packed`. It imports nothing, and calls nothing that the file names."""
    if isinstance(described, list):
        return [unpacked(item, arrays) for item in described]
    if not isinstance(described, dict):
        return described
    if "array" in described:
        array = arrays[described["array"]]
        return array if array.ndim else array[()]
    if "dict" in described:
        return dict(unpacked(described["dict"], arrays))
    items = unpacked(described["tuple"], arrays)
    if described["class"] is None:
        return tuple(items)
    module, name = described["class"]
    kind = vars(sys.modules[module])[name] if str(module).startswith("hosvd.") else None
    if not isinstance(kind, type) or len(getattr(kind, "_fields", ())) != len(items):
        raise TypeError(f"{module}.{name} is no named tuple of {len(items)} fields")
    return tuple.__new__(kind, items)
