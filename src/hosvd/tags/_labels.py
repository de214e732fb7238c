"""The user's labels, the integer codes that stand for them, and their form in a model file."""

import datetime
import decimal
import difflib
import unicodedata
import uuid
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hosvd._runtime.typing import Array

UNKNOWN = -1


class LabelWarning(UserWarning):
    """Rows with a missing label, or parts of a query that the model does not know, were left out."""


def spellings(label: Any) -> Iterator[str]:
    """The texts by which a label may be known. pandas turns 52 into 52.0 in any column that has a gap."""
    yield unicodedata.normalize("NFC", str(label))
    whole = isinstance(label, float | np.floating) and float(label).is_integer()
    if whole or pd.api.types.is_integer(label):
        yield str(int(label))
        yield f"{int(label)}.0"


def factorize(name: str, column: "pd.Series[Any]") -> tuple[Array, "pd.Index[Any]"]:
    """A code for each row, UNKNOWN where its label is missing or blank, and the distinct labels that codes index."""
    try:
        codes, labels = pd.factorize(column)
    except TypeError as error:
        raise TypeError(
            f"each {name} must be one label, such as a text or a number ({error}); "
            "DataFrame.explode gives each member of a list its own row"
        ) from error
    if isinstance(labels, pd.CategoricalIndex):
        labels = labels.categories.to_flat_index().take(labels.codes)
    blank = [
        code for code, label in enumerate(labels.tolist()) if isinstance(label, str) and not label.strip()
    ]
    return np.where(np.isin(codes, blank), UNKNOWN, codes), labels.to_flat_index()


class Labels:
    """The labels of one mode; a label's code is its position."""

    def __init__(self, name: str, values: "pd.Index[Any]") -> None:
        self.name = name
        self.values = values

    @classmethod
    def in_use(cls, name: str, codes: Array, values: "pd.Index[Any]") -> tuple["Labels", Array]:
        """Keep only the `values` that `codes` refer to, and return them with the codes renumbered.

        They are sorted as text, so that the order of the table's rows has no effect on a model.
        """
        used = np.flatnonzero(np.bincount(codes, minlength=len(values)))
        keys = [(str(label), type(label).__name__) for label in values[used].tolist()]
        used = used[sorted(range(len(used)), key=keys.__getitem__)]
        recoded = np.empty(len(values), np.int32)
        recoded[used] = np.arange(len(used))
        return cls(name, values[used]), recoded[codes]

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def _exact(self) -> dict[object, int]:
        return {label: code for code, label in enumerate(self.values.tolist())}

    @cached_property
    def _spelled(self) -> dict[str, int]:
        return {text: code for label, code in self._exact.items() for text in spellings(label)}

    @cached_property
    def are_compound(self) -> bool:
        """Whether any label is a tuple or a frozenset. In a query, such a value is then one label, not a list."""
        return any(isinstance(label, tuple | frozenset) for label in self._exact)

    def code(self, label: object) -> int:
        """The code of the label itself, or else of one that is spelled the same: 52 finds "52"."""
        if pd.api.types.is_scalar(label) and pd.isna(label):
            return UNKNOWN
        try:
            if label in self._exact:
                return self._exact[label]
        except TypeError as error:
            raise TypeError(f"each {self.name} must be one label, got {label!r}") from error
        return next((self._spelled[text] for text in spellings(label) if text in self._spelled), UNKNOWN)

    def codes(self, column: "pd.Series[Any]") -> Array:
        positions, distinct = factorize(self.name, column)
        return np.array([*map(self.code, distinct.tolist()), UNKNOWN], np.int32)[positions]

    def describe_unknown(self, label: object) -> str:
        by_folded = {str(known).casefold(): known for known in self._exact}
        close = difflib.get_close_matches(str(label).casefold(), by_folded)
        hint = f" (the closest: {', '.join(repr(by_folded[text]) for text in close)})" if close else ""
        return f"the model has no {self.name} {label!r}{hint}"

    def to_json(self) -> dict[str, Any]:
        values = [_label_to_json(label) for label in self.values.tolist()]
        return {"name": self.name, "dtype": str(self.values.dtype), "values": values}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Labels":
        values = pd.Series([_label_from_json(value) for value in stored["values"]], dtype=object)
        return cls(stored["name"], pd.Index(values.astype(stored["dtype"]), tupleize_cols=False))


# For each type of label that JSON lacks, by its name in a model file: the class, a function that splits a label
# into simpler parts, and one that rebuilds it from them. The first match is used, so subclasses come first.
_STORED_TYPES: dict[str, tuple[type, Callable[[Any], tuple[Any, ...]], Callable[..., object]]] = {
    "tuple": (tuple, tuple, lambda *parts: parts),
    "frozenset": (frozenset, tuple, lambda *parts: frozenset(parts)),
    "bytes": (bytes, lambda label: (label.hex(),), bytes.fromhex),
    "complex": (complex, lambda label: (label.real, label.imag), complex),
    "decimal": (decimal.Decimal, lambda label: (str(label),), decimal.Decimal),
    "uuid": (uuid.UUID, lambda label: (str(label),), uuid.UUID),
    "timestamp": (pd.Timestamp, lambda label: (label.isoformat(),), pd.Timestamp),
    "datetime": (datetime.datetime, lambda label: (label.isoformat(),), datetime.datetime.fromisoformat),
    "date": (datetime.date, lambda label: (label.isoformat(),), datetime.date.fromisoformat),
    "time": (datetime.time, lambda label: (label.isoformat(),), datetime.time.fromisoformat),
    "timedelta": (datetime.timedelta, lambda label: (pd.Timedelta(label).isoformat(),), pd.Timedelta),
    "period": (pd.Period, lambda label: (label.start_time, label.freqstr), pd.Period),
    "interval": (pd.Interval, lambda label: (label.left, label.right, label.closed), pd.Interval),
}


def _label_to_json(label: object) -> object:
    if isinstance(label, np.datetime64):
        label = pd.Timestamp(label)
    elif isinstance(label, np.timedelta64):
        label = pd.Timedelta(label)
    elif isinstance(label, np.generic):
        label = label.item()
    if label is None or isinstance(label, str | int | float):
        return label
    for name, (kind, take_apart, _) in _STORED_TYPES.items():
        if isinstance(label, kind):
            return [name, *map(_label_to_json, take_apart(label))]
    raise TypeError(
        f"the label {label!r} of type {type(label).__name__} cannot be saved without pickle: "
        "fit on that column as text, with astype(str)"
    )


def _label_from_json(stored: object) -> object:
    if not isinstance(stored, list):
        return stored
    return _STORED_TYPES[stored[0]][2](*map(_label_from_json, stored[1:]))
