"""What the cells of a file stand for: labels without their padding, and numbers in either convention."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from hosvd._labels.tables.dates import date_readings
from hosvd._runtime.text import printable
from hosvd._runtime.typing import Array

DATABASE_NULL = "\\N"  # as MySQL and PostgreSQL export it
MISSING_VALUES = frozenset(
    ["", ".", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", DATABASE_NULL.lower()]
)
# What R, pandas, SAS, Stata, databases and spreadsheets write for a gap in a column of numbers or dates.
MISSING_MARKS = (
    *(".", "NA", "<NA>", "N/A", "n/a", "NaN", "nan", "NaT", "NULL", "null"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!"),
)
TRUTH_VALUES = {"false": "0", "true": "1"}

# For each decimal mark, the marks that may then group thousands, and the form of a number.
GROUPING = {".": ", '’\xa0\u202f", ",": ". '’\xa0\u202f"}
NUMBER = {
    mark: re.compile(
        rf"[-+−]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}(?P<group>[{grouping}])\d{{3}}((?P=group)\d{{3}})*)"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?|[-+]?(?i:inf|infinity)"
    )
    for mark, grouping in GROUPING.items()
}
TO_PYTHON = {mark: str.maketrans(f"{mark}−", ".-", grouping) for mark, grouping in GROUPING.items()}
FULL_WIDTH = str.maketrans("０１２３４５６７８９．－−", "0123456789.--")

PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
PLAIN_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)([.,][0-9]+)?([eE][-+][0-9]{1,3})?")


def clean_text(cell: str) -> str:
    """A cell without padding, and with its accents composed: macOS may store them as separate characters."""
    return unicodedata.normalize("NFC", cell.strip())


def _half_width(text: str) -> str:
    return text if text.isascii() else text.translate(FULL_WIDTH)


def is_filler(text: str) -> bool:
    """Whether a row's text is blank or a rule of dashes, such as databases and Markdown put below a header."""
    return not text.strip() or ("---" in text and not text.strip("-+|:,; \t\r\n"))


def clean_labels(column: "pd.Series[Any]", verbatim: bool = False) -> "pd.Series[Any]":
    """A file's column with its texts cleaned unless `verbatim`. Those that stand for no label become missing values.

    Text comes back as a categorical column, so that later steps need not look at every cell again. It is `ordered`
    only if the file itself had categories, whose order then counts.
    """
    if column.dtype.kind != "O":
        return column
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    try:
        codes, cells = (column.cat.codes, column.cat.categories) if is_categorical else pd.factorize(column)
    except (TypeError, NotImplementedError):
        # The cells hold lists. `factorize` will say so when the labels are coded.
        return column
    return pd.Series(coded_labels(codes, cells.tolist(), verbatim, ordered=is_categorical), column.index)


def coded_labels(codes: Any, cells: Iterable[Any], verbatim: bool, *, ordered: bool = False) -> Any:
    """As `clean_labels`, from a column's distinct cells and the code of each row."""
    cleaned = [clean_text(cell) if isinstance(cell, str) and not verbatim else cell for cell in cells]
    cleaned = [None if cell in ("", DATABASE_NULL) else cell for cell in cleaned]
    merged, labels = pd.factorize(pd.Series(cleaned, dtype=object))
    return pd.Categorical.from_codes(np.append(merged, -1)[codes], labels, ordered=ordered)


def spelled(label: object) -> str:
    """A label as text. Programs store whole numbers as floats in any column that has a gap."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def typed_labels(texts: "pd.Index[Any]", decimal: str | None = None) -> "pd.Index[Any]":
    """The labels of a text file as numbers or dates, if all of them are plainly such and nothing is lost by that.

    Otherwise they stay text, as they do if one is "007" or "1e3", or if "1.1" and "1.10" are among them. Several
    texts may give the same label, as "320" and "320.0" do.
    """
    cells = list(map(_half_width, texts.tolist()))
    if decimal and all(map(NUMBER[decimal].fullmatch, cells)):
        cells = [cell.translate(TO_PYTHON[decimal]) for cell in cells]
    typed: pd.Index[Any] | None = None
    if all(map(PLAIN_INTEGER.fullmatch, cells)):
        typed = pd.Index(list(map(int, cells)), dtype=np.int64)
    elif all(map(PLAIN_DECIMAL.fullmatch, cells)):
        typed = _decimal_labels(cells)
    elif len(readings := date_readings(cells)) == 1:
        typed = readings[0]
    return typed if typed is not None else texts.infer_objects()


def missing_marks(labels: "pd.Index[Any]", decimal: str | None = None) -> Array:
    """The positions of labels such as "NA", if all others are numbers or dates. Among words they are labels too."""
    marked = labels.isin(MISSING_MARKS) if labels.dtype.kind == "O" else np.zeros(len(labels), bool)
    if marked.all() or not marked.any():
        return np.empty(0, int)
    others = labels[~marked].infer_objects()
    others = typed_labels(others, decimal) if others.inferred_type == "string" else others
    return np.flatnonzero(marked & (others.dtype.kind in "iufM"))


def _decimal_labels(cells: list[str]) -> "pd.Index[Any] | None":
    if any("," in cell for cell in cells) and all(map(NUMBER["."].fullmatch, cells)):
        return None  # Every comma could be one that groups thousands.
    texts = [cell.replace(",", ".") for cell in cells]
    numbers = list(map(float, texts))
    decimals = [text.partition(".")[2] for text in texts if "e" not in text.lower()]
    # Zeros at the end are formatting if all labels have as many decimals, before an exponent, or in 320.00.
    # Otherwise they may mean something, as in the version 1.10, or in 1.000 for a thousand.
    telling = (len(d) > 1 and d.endswith("0") and (len(d) == 3 or d.strip("0")) for d in decimals)
    formatted = len(set(map(len, decimals))) == 1 or not any(telling)
    exact = all(map(_is_print_of, texts, numbers))
    are_long_ids = all(text.lstrip("-").isdigit() for text in texts)
    return pd.Index(numbers) if formatted and exact and not are_long_ids else None


def _is_print_of(text: str, number: float) -> bool:
    """Whether the number, printed with as many digits as the text has, is that text. "%.17g" writes such texts."""
    written = Decimal(text)
    digits = len(written.as_tuple().digits)
    return written in (Decimal(repr(number)), Decimal(f"{number:.{digits - 1}e}"))


def as_numbers(
    column: "pd.Series[Any]", decimal: str | None, separator: str, where: Callable[[int], str]
) -> Array:
    """A column of values as a floating array, with NaN where one is missing. `where` words a row's place.

    A point is taken for the decimal mark without question, unless the `separator` is a semicolon. Spreadsheets use
    that in just the countries where "1.250" is a whole number.
    """
    if column.dtype.kind in "biufc":
        is_floating = isinstance(column.dtype, np.dtype) and column.dtype.kind in "fc"
        # SciPy has no float16.
        dtype = np.result_type(column.to_numpy(), np.float32) if is_floating else float
        return column.to_numpy(dtype, na_value=np.nan)
    if column.dtype.kind not in "OU":
        raise TypeError(f"the column {column.name!r} must hold numbers, got {column.dtype}")
    cells = column.to_numpy(object, na_value=np.nan)
    # Python would read "1_2" as 12.
    if (decimal == "." or (decimal is None and separator != ";")) and "_" not in "".join(map(str, cells)):
        # This fails if some cell has a comma, or is empty, or is no number.
        with suppress(TypeError, ValueError, OverflowError):
            return cells.astype(float)
    numbers, is_text = np.empty(len(cells)), np.fromiter((isinstance(cell, str) for cell in cells), bool)
    for row in np.flatnonzero(~is_text).tolist():
        try:
            numbers[row] = (cell := cells[row])
        except (TypeError, ValueError, OverflowError):
            raise ValueError(f"{where(row)}: the {printable(column.name)} {cell!r} is not a number") from None
    rows = np.flatnonzero(is_text)
    codes, distinct = pd.factorize(cells[rows])
    texts = [TRUTH_VALUES.get(text.lower()) or _half_width(text) for text in map(str.strip, distinct)]

    def quoted(code: int) -> str:
        return f"{where(rows[np.argmax(codes == code)])}: the {printable(column.name)} {texts[code][:80]!r}"

    if decimal is None and separator != ";" and not any("," in text or text.count(".") > 1 for text in texts):
        decimal = "."
    numbers[rows] = _parsed(texts, decimal, quoted)[codes]
    return numbers


def _parsed(texts: list[str], decimal: str | None, quoted: Callable[[int], str]) -> Array:
    """The numbers, by the one decimal mark that suits them all. `quoted` words a text and its place."""
    readings, misfits = [], []
    for mark in decimal or ".,":
        numbers = np.full(len(texts), np.nan)
        for place, text in enumerate(texts):
            if NUMBER[mark].fullmatch(text):
                numbers[place] = float(text.translate(TO_PYTHON[mark]))
            elif text.lower() not in MISSING_VALUES:
                misfits.append((place, mark))
                break
        else:
            readings.append(numbers)
    if not readings:
        place, mark = max(misfits)
        other = NUMBER["," if mark == "." else "."].fullmatch(texts[place])
        cause = f"does not have the decimal mark {mark!r} of the column" if other else "is not a number"
        raise ValueError(f"{quoted(place)} {cause}")
    if len(differing := np.flatnonzero((readings[0] < readings[-1]) | (readings[0] > readings[-1]))):
        one, other_number = (f"{reading[differing[0]]:.15g}" for reading in readings)
        raise ValueError(
            f"{quoted(differing[0])} could be {one} or {other_number}: give the decimal mark as decimal (--decimal)"
        )
    return readings[0]
