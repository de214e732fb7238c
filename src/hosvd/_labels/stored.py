"""Labels as JSON, for model files. They are read back without pickle, and if need be without pandas.

An index is stored as its `dtype` and its `values`. Dates and durations are counted in `ticks` of a unit, from 1970
in UTC. A categorical index has its `categories`, and codes for values. A MultiIndex has an index for each of its
`levels`. A single label of a type that JSON lacks is a list of the type's name and its parts.
"""

import importlib
from collections.abc import Callable
from operator import attrgetter, call
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hosvd._runtime.optional import is_instance

if TYPE_CHECKING:
    import pandas as pd


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


class StoredType(NamedTuple):
    """A type of label that JSON lacks: its package and class, and how to split one into parts and rebuild it.

    `rebuild` gets the class, and then the parts.
    """

    package: str
    name: str
    split: Callable[[Any], tuple[Any, ...]]
    rebuild: Callable[..., object] = call


def _iso(label: Any) -> tuple[str]:
    return (label.isoformat(),)


def _from_iso(kind: Any, text: str) -> object:
    return kind.fromisoformat(text)


# By their names in a model file. The first match is used, so subclasses come first.
TYPES = {
    "tuple": StoredType("builtins", "tuple", tuple, lambda _, *parts: parts),
    "frozenset": StoredType("builtins", "frozenset", tuple, lambda _, *parts: frozenset(parts)),
    "bytes": StoredType("builtins", "bytes", lambda b: (b.hex(),), lambda _, text: bytes.fromhex(text)),
    "complex": StoredType("builtins", "complex", attrgetter("real", "imag")),
    "decimal": StoredType("decimal", "Decimal", lambda label: (str(label),)),
    "uuid": StoredType("uuid", "UUID", lambda label: (str(label),)),
    "timestamp": StoredType("pandas", "Timestamp", _iso),
    "datetime": StoredType("datetime", "datetime", _iso, _from_iso),
    "date": StoredType("datetime", "date", _iso, _from_iso),
    "time": StoredType("datetime", "time", _iso, _from_iso),
    "timedelta": StoredType("pandas", "Timedelta", _iso),
    "duration": StoredType("datetime", "timedelta", attrgetter("days", "seconds", "microseconds")),
    "period": StoredType("pandas", "Period", attrgetter("start_time", "freqstr")),
    "interval": StoredType("pandas", "Interval", attrgetter("left", "right", "closed")),
    # The dates of climate models, whose years may have 360 or always 365 days.
    "cftime": StoredType(
        "cftime",
        "datetime",
        attrgetter(
            "calendar", "has_year_zero", "year", "month", "day", "hour", "minute", "second", "microsecond"
        ),
        lambda kind, calendar, zero, *parts: kind(*parts, calendar=calendar, has_year_zero=zero),
    ),
}


def encode_label(label: object) -> object:
    if isinstance(label, np.datetime64 | np.timedelta64):
        import pandas as pd

        label = pd.Timestamp(label) if isinstance(label, np.datetime64) else pd.Timedelta(label)
    elif isinstance(label, np.generic):
        label = label.item()
    if label is None or isinstance(label, str | int | float):
        return label
    if is_instance(label, "pandas", "NAType", "NaTType"):
        return None
    for name, stored in TYPES.items():
        if is_instance(label, stored.package, stored.name):
            return [name, *map(encode_label, stored.split(label))]
    raise TypeError(
        f"the label {label!r} of type {type(label).__name__} cannot be saved without pickle: "
        "fit on those labels as text, with astype(str)"
    )


def decode_label(stored: object) -> Any:
    """The label. If the library of its type is not installed, its parts stand for it."""
    if not isinstance(stored, list):
        return stored
    kind, parts = TYPES[stored[0]], tuple(map(decode_label, stored[1:]))
    if (library := _library(kind.package)) is None:
        return parts[0] if len(parts) == 1 else parts
    return kind.rebuild(getattr(library, kind.name), *parts)


def encode_index(index: "pd.Index[Any]") -> dict[str, Any]:
    import pandas as pd

    if isinstance(index, pd.MultiIndex):
        levels = [index.get_level_values(level) for level in range(index.nlevels)]
        return {"levels": [{"name": encode_label(level.name), **encode_index(level)} for level in levels]}
    if isinstance(index, pd.CategoricalIndex):
        categories = encode_index(index.categories)
        return {"categories": categories, "ordered": bool(index.ordered), "values": index.codes.tolist()}
    if isinstance(index.dtype, pd.ArrowDtype):  # The file should open without pyarrow.
        return encode_index(pd.Index(index.tolist(), tupleize_cols=False))
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
        ticks = (index.tz_convert(None) if getattr(index, "tz", None) else index).to_numpy()  # type: ignore[union-attr]
        stored = {
            "dtype": str(index.dtype),
            "ticks": str(ticks.dtype),
            "values": ticks.view(np.int64).tolist(),
        }
        if _can_be_rebuilt(index.dtype):
            return stored
    values = index.tolist()
    plain = isinstance(index.dtype, np.dtype) and index.dtype.kind in "biuf"
    # A time zone without a name that pandas reads back, such as dateutil's, is kept as each label's offset.
    dtype = str(index.dtype) if _can_be_rebuilt(index.dtype) else "object"
    return {"dtype": dtype, "values": values if plain else list(map(encode_label, values))}


def _can_be_rebuilt(dtype: object) -> bool:
    """Whether pandas reads the name of this type."""
    import pandas as pd

    try:
        pd.api.types.pandas_dtype(str(dtype))
    except (TypeError, ValueError):
        return False
    return True


def decode_index(stored: dict[str, Any]) -> Any:
    """A pandas Index or, without pandas, a NumPy array."""
    if (pd := _library("pandas")) is None:
        return _decode_array(stored)
    if "levels" in stored:
        names = [decode_label(level["name"]) for level in stored["levels"]]
        return pd.MultiIndex.from_arrays(list(map(decode_index, stored["levels"])), names=names)
    if "categories" in stored:
        categories = decode_index(stored["categories"])
        return pd.CategoricalIndex(pd.Categorical.from_codes(stored["values"], categories, stored["ordered"]))
    if "ticks" in stored:
        index = pd.Index(_decode_array(stored))
        zone = getattr(pd.api.types.pandas_dtype(stored["dtype"]), "tz", None)
        return index if zone is None else index.tz_localize("UTC").tz_convert(zone)
    values = pd.Series([decode_label(value) for value in stored["values"]], dtype=object)
    if stored["dtype"] != "object":
        dtype = pd.api.types.pandas_dtype(stored["dtype"])
        # NumPy finds the width of its own strings, for which a damaged file could claim any number of bytes.
        values = values.astype(dtype.kind if isinstance(dtype, np.dtype) and dtype.kind in "SUV" else dtype)
    return pd.Index(values, dtype=values.dtype, tupleize_cols=False)


def _decode_array(stored: dict[str, Any]) -> Any:
    if "ticks" in stored:
        return np.array(stored["values"], np.int64).view(stored["ticks"])
    if "levels" in stored:
        values = list(zip(*map(_decode_array, stored["levels"]), strict=True))
    elif "categories" in stored:
        categories = [*_decode_array(stored["categories"]), None]  # The code of a missing label is -1.
        values = [categories[code] for code in stored["values"]]
    elif stored["dtype"] in np.sctypeDict and np.dtype(stored["dtype"]).kind in "biuf":
        return np.array(stored["values"], stored["dtype"])
    else:
        values = list(map(decode_label, stored["values"]))
    return np.fromiter(values, object, len(values))


def plain_index(size: int) -> Any:
    """The positions of a mode that has no labels."""
    return np.arange(size) if (pd := _library("pandas")) is None else pd.RangeIndex(size)
