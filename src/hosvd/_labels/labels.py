"""The labels of one mode, and the integer codes that stand for them."""

import bisect
import datetime
import difflib
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from hosvd._labels.stored import decode_index, decode_label, encode_index, encode_label, plain_index
from hosvd._runtime.text import printable
from hosvd._runtime.typing import Array

if TYPE_CHECKING:
    import pandas as pd

UNKNOWN = -1

# Two floating labels are the same if they differ by no more than rounding, as 0.1 + 0.2 and 0.3 do. In double
# precision that is this fraction of the largest label, which allows for the error that `numpy.arange` builds up.
# They must also be much closer to each other than to any other label, by the second fraction.
ROUNDING = 1e-12
FRACTION_OF_SPACING = 1e-2
# polars and JSON writers add a fraction of a second to every time.
NO_FRACTION = re.compile(r"(?<=\d:\d\d:\d\d)\.0+\b")
NEIGHBOURS = 50  # on each side in the alphabet, among which a misspelt label is sought


class LabelWarning(UserWarning):
    """Labels were missing, unknown to a model or in doubt. The message says what was done with them."""


def spellings(label: Any) -> Iterator[str]:
    """The texts by which a label may be known. pandas turns 52 into 52.0 in any column that has a gap."""
    yield unicodedata.normalize("NFC", str(label).strip().lstrip("\ufeff"))
    whole = isinstance(label, float | np.floating) and float(label).is_integer()
    if whole or (isinstance(label, int | np.integer) and not isinstance(label, bool | np.timedelta64)):
        yield str(int(label))
        yield f"{int(label)}.0"
    elif isinstance(label, float) and abs(label) < 2**24 and float(single := np.float32(label)) == label:
        yield str(single)  # Among labels of other types, a float32 has lost its own.
    elif isinstance(label, datetime.datetime):
        for separator in "T ":
            yield (text := label.isoformat(separator))
            if label.tzinfo is None and text.endswith(":00"):
                yield text.removesuffix(":00")
        if text.endswith(" 00:00:00"):
            yield label.date().isoformat()
        if label.tzinfo is not None:
            # In the hour that is repeated when clocks go back, Python holds no time equal to one of another zone.
            yield label.astimezone(datetime.UTC).isoformat()
    elif isinstance(label, datetime.date):  # A workbook has no dates without a time.
        yield from (f"{label} 00:00:00", f"{label}T00:00:00")
    elif isinstance(label, bool):  # as polars and R write it
        yield from (str(label).lower(), str(label).upper())


def _by_spelling(codes: dict[object, int], earlier: dict[str, int]) -> dict[str, int]:
    """A text that would serve for several labels finds none."""
    found = earlier.copy()
    for label, code in codes.items():
        for text in spellings(label):
            if found.setdefault(text, code) != code:
                found[text] = UNKNOWN
    return found


def _as_printed(numbers: Array) -> Array:
    """Those of the numbers that float32 rounds to, as it prints them: 0.10000000149011612 becomes 0.1."""
    with np.errstate(over="ignore"):
        singles = numbers.astype(np.float32)
    printed, exact = numbers.copy(), singles == numbers
    printed[exact] = singles[exact].astype(str)
    return printed


def uncategorised(labels: Any) -> "pd.Index[Any]":
    """Categorical labels in the type of their categories, unless one is missing. Others stay as they are."""
    if hasattr(labels, "categories") and not labels.hasnans:
        labels = labels.categories.to_flat_index().take(labels.codes)
    return cast("pd.Index[Any]", labels)


def factorize(name: object, column: "pd.Series[Any]") -> tuple[Array, "pd.Index[Any]"]:
    """A code for each row, UNKNOWN where its label is missing or blank, and the distinct labels that codes index."""
    import pandas as pd

    if column.dtype == object and pd.api.types.infer_dtype(column) == "datetime":
        column = column.infer_objects()  # As objects, the two hours when clocks go back would be equal.
    if isinstance(column.dtype, pd.ArrowDtype) and hasattr(column.dtype.pyarrow_dtype, "index_type"):
        column = column.astype(pd.ArrowDtype(column.dtype.pyarrow_dtype.value_type))  # Arrow's categories
    try:
        codes, labels = pd.factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise TypeError(
            f"each {printable(name)} must be one label, such as a text or a number ({error}); "
            "DataFrame.explode gives each member of a list its own row"
        ) from error
    labels = uncategorised(labels)
    if labels.dtype.kind in "OU":
        texts = enumerate(labels.tolist())
        if blank := [code for code, label in texts if isinstance(label, str) and not label.strip()]:
            codes = np.where(np.isin(codes, blank), UNKNOWN, codes)
    return codes, labels.to_flat_index()


class Labels:
    """The labels of one mode; a label's code is its position.

    `name` is anything hashable, or None for an axis of a pandas object that has no name. `values` is a pandas Index.
    Only where a model file is opened without pandas is it a NumPy array, which can be shown and saved but not searched.

    A mode may have a name and no labels, like a dimension of xarray without coordinates. It is then `positional`,
    and its values count from 0.
    """

    def __init__(self, name: Any, values: "pd.Index[Any]", *, positional: bool = False) -> None:
        self.name = name
        self.values = values
        self.positional = positional
        # What a file held, so that saving again loses nothing, even without the library of the labels' type.
        self._stored: dict[str, Any] | None = None

    @classmethod
    def counting(cls, name: Any, size: int) -> "Labels":
        """For a mode without labels."""
        return cls(name, plain_index(size), positional=True)

    @classmethod
    def in_use(cls, name: Any, codes: Array, values: "pd.Index[Any]") -> tuple["Labels", Array]:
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

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Labels)
            and (self.name, self.positional) == (other.name, other.positional)
            and self.has_values_of(other)
        )

    def __getstate__(self) -> dict[str, Any]:
        """Without the tables for searching, which are rebuilt on demand."""
        return {key: vars(self)[key] for key in ("name", "values", "positional", "_stored")}

    def has_values_of(self, other: "Labels") -> bool:
        """Whether both have the same labels in the same order."""
        if isinstance(self.values, np.ndarray) or isinstance(other.values, np.ndarray):
            return np.array_equal(self.values, other.values)
        return self.values.equals(other.values)

    def renamed(self, name: Any) -> "Labels":
        return Labels(name, self.values, positional=self.positional)

    def take(self, rows: Any) -> "Labels":
        """The labels at these positions. If there were none, the positions themselves become the labels."""
        return Labels(self.name, self.values[rows])

    def followed_by(self, more: "pd.Index[Any]") -> Self:
        """These labels and then `more`. The tables for searching are copied, which is far quicker than making them."""
        import pandas as pd

        # Mixed types are joined as objects. pandas would make inexact floats of long integers.
        mixed = self.values.dtype.kind != more.dtype.kind
        parts = (values.astype(object) if mixed else values for values in (self.values, more))
        joined = pd.concat([pd.Series(values, dtype=values.dtype) for values in parts])
        labels = type(self)(self.name, pd.Index(joined, dtype=joined.dtype, tupleize_cols=False))
        added = dict(zip(labels.values[len(self) :].tolist(), range(len(self), len(labels)), strict=True))
        labels._exact, labels._spelled = self._exact | added, _by_spelling(added, self._spelled)
        return labels

    def index(self) -> "pd.Index[Any]":
        """A copy of the labels for the user, under the mode's name."""
        values = self.values.copy() if isinstance(self.values, np.ndarray) else self.values.copy(deep=True)
        if getattr(values, "nlevels", None) == 1:
            values.name = self.name
        return values

    @cached_property
    def _exact(self) -> dict[object, int]:
        return {label: code for code, label in enumerate(self.values.tolist())}

    @cached_property
    def _spelled(self) -> dict[str, int]:
        return _by_spelling(self._exact, {})

    @cached_property
    def _ascending(self) -> tuple[Array, Array, Array]:
        """The codes of the finite numbers in order of size, those numbers, and each one's distance from the nearest."""
        values = uncategorised(self.values).to_numpy(float, na_value=np.nan)
        codes = np.flatnonzero(np.isfinite(values))
        codes = codes[np.argsort(values[codes])]
        gaps = np.diff(values[codes], prepend=-np.inf, append=np.inf)
        return codes, values[codes], np.minimum(gaps[:-1], gaps[1:])

    @cached_property
    def _alphabetical(self) -> tuple[dict[str, object], list[str], list[str]]:
        """The labels by their texts in lower case; and those texts sorted, as they are and spelled backwards."""
        by_folded = {str(known).casefold(): known for known in self._exact}
        return by_folded, sorted(by_folded), sorted(text[::-1] for text in by_folded)

    @property
    def have_twins(self) -> bool:
        """Whether some labels are spelled the same, as "a" and "a " are. Cleaning a file's cells would merge them."""
        if levels := getattr(self.values, "levels", ()):
            return any(Labels(self.name, level).have_twins for level in levels)
        return self.values.dtype.kind in "OU" and UNKNOWN in self._spelled.values()

    @cached_property
    def are_compound(self) -> bool:
        """Whether any label is a tuple or a frozenset. In a query, such a value is then one label, not a list."""
        return any(isinstance(label, tuple | frozenset) for label in self._exact)

    def code(self, label: Any) -> int:
        """The code of one label, by the rules of `find`."""
        import pandas as pd

        if (code := self._same(label)) != UNKNOWN:
            return code
        return int(self.find(pd.Index([label], dtype=object, tupleize_cols=False))[0])

    def _same(self, label: Any) -> int:
        import pandas as pd

        if pd.api.types.is_scalar(label) and pd.isna(label):
            return UNKNOWN
        if isinstance(label, datetime.datetime):
            label = pd.Timestamp(label)
        try:
            if label in self._exact:
                return self._exact[label]
        except TypeError as error:
            raise TypeError(f"each {printable(self.name)} must be one label, got {label!r}") from error
        if isinstance(label, np.datetime64):
            return self._same(pd.Timestamp(label))
        if isinstance(label, str) and label not in self._spelled:
            label = NO_FRACTION.sub("", label)
        return next((self._spelled[text] for text in spellings(label) if text in self._spelled), UNKNOWN)

    def find(self, wanted: "pd.Index[Any]") -> Array:
        """The code of each of `wanted`, or else of a label that is spelled the same or differs only by rounding.

        So 52 and "52 " find "52", and 0.1 finds the float32 that is nearest to it.
        """
        own, wanted = uncategorised(self.values), uncategorised(wanted)
        if own.dtype == wanted.dtype and own.dtype != object and own.is_unique:
            codes = own.get_indexer_for(wanted).astype(np.int32)
            if own.dtype.kind in "OU" and (lost := codes == UNKNOWN).any():  # Text has other spellings.
                codes[lost] = list(map(self._same, wanted[lost].tolist()))
        else:
            codes = np.fromiter(map(self._same, wanted.tolist()), np.int32, len(wanted))
        if (lost := codes == UNKNOWN).any():
            if own.nlevels > 1 and own.nlevels == wanted.nlevels:
                parts = wanted[lost].to_frame(index=False, name=list(range(own.nlevels)))
                codes[lost] = self.codes_by_level([part for _, part in parts.items()])
            elif own.dtype.kind in "iuf":
                codes[lost] = self._within_rounding(wanted[lost])
        return codes

    def codes_by_level(self, columns: Sequence["pd.Series[Any]"]) -> Array:
        """For a MultiIndex: the code of each row of its levels' columns. A repeated label gives its first code."""
        import pandas as pd

        own, parts = cast(pd.MultiIndex, self.values), []
        for level, column in zip(own.levels, columns, strict=True):
            codes = Labels(self.name, level).codes(column)
            # A level codes a missing label as UNKNOWN too, so one that is only unknown gets a code past the last.
            parts.append(np.where((codes == UNKNOWN) & column.notna().to_numpy(), len(level), codes))
        firsts = np.flatnonzero(~own.duplicated())
        known = pd.MultiIndex.from_arrays([codes[firsts] for codes in own.codes])
        return np.append(firsts, UNKNOWN)[known.get_indexer_for(pd.MultiIndex.from_arrays(parts))]

    def _within_rounding(self, wanted: "pd.Index[Any]") -> Array:
        """For each number, or text that spells one, the code of a label that differs from it only by rounding."""
        import pandas as pd

        codes, values, spacings = self._ascending
        given: Any = pd.to_numeric(pd.Series(wanted.to_flat_index()).infer_objects(), errors="coerce")
        if not len(codes) or given.dtype.kind not in "iuf":
            return np.full(len(wanted), UNKNOWN)
        dtypes: list[Any] = [uncategorised(self.values).dtype, given.dtype]
        is_single, given_single = (dtype.kind == "f" and dtype.itemsize < 8 for dtype in dtypes)
        numbers = given.to_numpy(float, na_value=np.nan)
        nearest = np.searchsorted(values[:-1] / 2 + values[1:] / 2, numbers)
        tolerance = np.minimum(
            (np.finfo(np.float32).eps if is_single or given_single else ROUNDING)
            * max(-values[0], values[-1]),
            FRACTION_OF_SPACING * spacings[nearest],
        )
        near = values[nearest]
        close = np.abs(numbers - near) <= tolerance
        # In a tuple or a list, a float32 has lost its type, but it still prints as the number that it was made from.
        printed = _as_printed(numbers) == _as_printed(near)
        # Whole numbers are ids or counts, which are exact however large they are, unless float32 has rounded them.
        whole = (numbers == np.round(numbers)) & (near == np.round(near))
        return np.where(np.where(whole, printed & is_single, close | printed), codes[nearest], UNKNOWN)

    def codes(self, column: "pd.Series[Any]") -> Array:
        """The code of each row's label."""
        positions, distinct = factorize(self.name, column)
        return np.append(self.find(distinct), np.int32(UNKNOWN))[positions]

    def describe_unknown(self, label: object) -> str:
        (by_folded, forwards, backwards), text = self._alphabetical, str(label).casefold()
        # A slip leaves the beginning or the end of a label as it was, so the label is near in one of two orders.
        places = bisect.bisect(forwards, text), bisect.bisect(backwards, text[::-1])
        ahead, behind = (slice(max(place - NEIGHBOURS, 0), place + NEIGHBOURS) for place in places)
        close = difflib.get_close_matches(
            text, {*forwards[ahead], *(each[::-1] for each in backwards[behind])}
        )
        hint = f" (the closest: {', '.join(repr(by_folded[text]) for text in close)})" if close else ""
        return f"the model has no {printable(self.name)} {label!r}{hint}"

    def to_json(self) -> dict[str, Any]:
        if self.positional:
            return {"name": encode_label(self.name), "size": len(self)}
        return self._stored or {"name": encode_label(self.name), **encode_index(self.values)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Labels":
        name = decode_label(stored["name"])
        if "size" in stored:
            return cls.counting(name, stored["size"])
        labels = cls(name, decode_index(stored))
        labels._stored = stored
        return labels
