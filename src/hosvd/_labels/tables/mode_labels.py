"""A column's distinct cells as the labels of a mode: typed, with one label for each number, and in order."""

import re
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, cast

import numpy as np
import pandas as pd

from hosvd._labels.labels import ROUNDING, Labels, LabelWarning
from hosvd._labels.matching import some
from hosvd._labels.tables.cells import PLAIN_DECIMAL, spelled, typed_labels
from hosvd._labels.tables.dates import date_readings
from hosvd._labels.tables.reader import Table
from hosvd._runtime.convergence import warn_caller
from hosvd._runtime.typing import Array

# However large they are, labels that differ by this much are two. Times in seconds since 1970 need such a limit.
LARGEST_ROUNDING = 1e-9
# A label may begin with a sign, or be a range such as "(5, 10]", "<1" or "≥85".
LEADING_NUMBER = re.compile(r"(?i)[(\[]?([<>≤≥]?)=? ?([-+−]?(?:\d*\.?\d+(?:e[-+]\d+)?|inf\b))")
DIGITS = re.compile(r"0*(\d+)(?:[.,](\d+))?")


def mode_labels(
    table: Table, name: Hashable, codes: Array, cells: "pd.Index[Any]", decimal: str | None, *, dense: bool
) -> tuple[Labels, Array]:
    """The labels that `codes` refer to, sorted, and the codes renumbered. The order of the rows has no effect.

    Categories without a row are labels too, except in a `dense` tensor, which would have no values for them.
    """
    used = np.flatnonzero(np.bincount(codes, minlength=len(cells)))
    cells, dtype = cells[used], cast(Any, table.frame[name].dtype)
    # The reader makes all text of a file categorical, and marks as ordered what the file held as categories.
    if categorical := isinstance(dtype, pd.CategoricalDtype) and (dtype.ordered or not table.is_file):
        every = dtype.categories.to_flat_index()
        rowless = every[~every.isin(cells) & [str(label).strip() != "" for label in every]]
        if dense and len(rowless):
            warn_caller(
                f"{name!r} has no rows of {some(rowless)}, which only absent would keep", LabelWarning
            )
        elif len(rowless):
            cells = cells.append(rowless)
    typed = _typed(table, cells, decimal)
    if typed.inferred_type == "string":
        _warn_of_text(table, name, typed.tolist())
    elif typed.dtype.kind == "f":
        typed = _without_rounding(typed)
    values = typed.unique()
    merged = np.arange(len(typed)) if typed.is_unique else values.get_indexer_for(typed)
    if categorical:
        firsts = np.unique(merged, return_index=True)[1]
        order = np.argsort(dtype.categories.get_indexer_for(cells[firsts]))
        values = values[order]
        # Without their type, numbered categories would pass for a scale.
        if values.inferred_type != "string":
            values = pd.CategoricalIndex(values, values, ordered=dtype.ordered)
    else:
        values = values[order := _sort_order(values, table, name)]
    recoded = np.empty(used[-1] + 1, np.int32)
    recoded[used] = np.argsort(order)[merged[: len(used)]]
    return Labels(name, values), recoded[codes]


def _typed(table: Table, cells: "pd.Index[Any]", decimal: str | None) -> "pd.Index[Any]":
    """What each cell stands for. Several may stand for one label, as 300 and "300" do."""
    if table.separator:  # The cells of delimited text have no types.
        return typed_labels(cells, decimal)
    if pd.api.types.is_extension_array_dtype(cells.dtype) and cells.dtype.kind in "biuf":
        # The gaps that called for a nullable type are gone.
        return cast("pd.Index[Any]", pd.Index(cells.to_numpy()))
    cells = cells.infer_objects()
    if cells.inferred_type == "string":
        # JSON has no type for dates.
        are_dates = table.unit == "line" and all(re.match(r"\d{4}-\d\d-\d\d", cell) for cell in cells)
        return typed_labels(cells) if are_dates else cells
    if cells.dtype.kind == "O" and any(isinstance(cell, str) for cell in cells):
        typed = typed_labels(pd.Index(list(map(spelled, cells.tolist()))))
        if typed.dtype.kind != "O" or not typed.is_unique:
            return typed
    return cells


def _warn_of_text(table: Table, name: Hashable, texts: list[str]) -> None:
    """Say why labels that look like numbers stay text, where that changes their count."""
    seen: dict[str, str] = {}
    for text in filter(PLAIN_DECIMAL.fullmatch, texts):
        whole, _, decimals = text.replace(",", ".").partition(".")
        if (twin := seen.setdefault(f"{whole}.{decimals.rstrip('0')}", text)) != text:
            warn_caller(
                f"{table.name}: each {name} is kept as text, so {twin!r} and {text!r} are two labels. If they are "
                "one number, write it in one way",
                LabelWarning,
            )
            return


def _without_rounding(labels: "pd.Index[Any]") -> "pd.Index[Any]":
    """Numbers that differ only by rounding, as 0.1 + 0.2 and 0.3 do, all become the shortest of them."""
    numbers = labels.to_numpy(copy=True)
    order = np.argsort(numbers)
    ordered = numbers[order]
    close = np.diff(ordered) <= np.minimum(ROUNDING * np.abs(ordered[1:]), LARGEST_ROUNDING)
    if not close.any():
        return labels
    for run in np.split(order, np.flatnonzero(~close) + 1):
        numbers[run] = min(numbers[run].tolist(), key=lambda number: len(repr(number)))
    return cast("pd.Index[Any]", pd.Index(numbers))


def _natural(text: str) -> tuple[float, int, str]:
    """The first number goes by its size, and each later one by the length of its whole part, then by its digits."""
    side, number = LEADING_NUMBER.findall(text)[0]
    rest = DIGITS.sub(lambda n: f"{chr(len(n[1]))}{n[1]}{n[2] or ''}\0", text)
    return float(number.replace("−", "-")), ["<", "≤", "", "≥", ">"].index(side), rest


def _sort_order(labels: "pd.Index[Any]", table: Table, name: Hashable) -> Array:
    """Texts go by size if all are numbers, by time if all are times, and in natural order if all begin with a number.

    Labels that do not compare go as text.
    """
    try:
        order = labels.argsort()
    except TypeError:
        keys = [(str(label), type(label).__name__) for label in labels.tolist()]
        return np.array(sorted(range(len(keys)), key=keys.__getitem__))
    if labels.inferred_type != "string":
        return order
    first = labels[order[0]].strip()
    if not (is_time := date_readings([first], partly=True)) and not re.match(r"(?i)\W*(\d|inf)", first):
        return order
    texts = [label.strip() for label in labels[order].tolist()]
    if "_" not in "".join(texts):  # Python would read "1_2" as 12.
        with suppress(ValueError):
            sizes = np.fromiter((float(text.replace(",", ".")) for text in texts), float)
            return order[np.argsort(sizes, kind="stable")]
    readings = date_readings(texts, partly=True) if is_time else []
    if not readings and all(map(LEADING_NUMBER.match, texts)):
        return order[sorted(range(len(texts)), key=list(map(_natural, texts)).__getitem__)]
    orders = {tuple(dates.argsort(kind="stable")) for dates in readings}
    if len(orders) > 1 or (len(readings) > 1 and table.separator):
        warn_caller(
            f"{table.name}: in each {name}, such as {texts[-1]!r}, the day or the month could come first, so they "
            f"stay text{' and are sorted as text' * (len(orders) > 1)}. For dates, write them as 2024-12-31",
            LabelWarning,
        )
    return order[list(orders.pop())] if len(orders) == 1 else order
