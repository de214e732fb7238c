"""From any table, in memory or in a file, to its wanted columns."""

import io
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hosvd._labels.labels import UNKNOWN, LabelWarning, factorize
from hosvd._labels.optional import is_instance, require
from hosvd._labels.tables import workbook
from hosvd._labels.tables.cells import clean_labels, missing_marks
from hosvd._labels.tables.columns import Layout, Wanted, locate, plain
from hosvd._labels.tables.files import File, failing_as
from hosvd._labels.tables.text import DelimitedText
from hosvd._runtime.convergence import warn_caller
from hosvd._runtime.options import check_flag
from hosvd._runtime.typing import Array, PathLike


@dataclass(frozen=True)
class Format:
    """What the user says of a file. With `or_unicode`, `encoding` holds only if the file is not in Unicode."""

    separator: str | None = None
    encoding: str | None = None
    quoted: bool = True
    sheet: str | None = None
    or_unicode: bool = False

    def __post_init__(self) -> None:
        check_flag("quoted", self.quoted)
        mark = self.separator
        if mark is not None and (not isinstance(mark, str) or len(mark) != 1 or mark in '"\r\n'):
            raise ValueError(f"separator must be one character, such as ';', got {mark!r}")


@dataclass(frozen=True)
class Table:
    """The wanted columns of a table that has `width` columns in all.

    Messages call it `name`, and its rows by their `unit`. That is "position" for a table in memory, which keeps its
    index. For a file, the index holds the number of each line or row. Only delimited text has a `separator`.
    If every column was wanted, `top` holds the headings or, in text and workbooks, the row that may be the header.
    """

    name: str
    frame: pd.DataFrame
    width: int
    unit: str = "position"
    separator: str = ""
    top: Sequence[str] = ()

    def places(self, rows: Sequence[int] | Array) -> str:
        """The first few of these rows, for a message."""
        numbers = rows[:5] if self.unit == "position" else self.frame.index[rows[:5]]
        return f"{self.unit} {', '.join(map(str, numbers))}{', ...' if len(rows) > 5 else ''}"

    def where(self, row: int) -> str:
        return f"{self.name}, {self.places([row])}"

    def coded(
        self, modes: Sequence[Any], *, typed: bool = False, decimal: str | None = None
    ) -> tuple[list[tuple[Array, "pd.Index[Any]"]], Array]:
        """The codes and labels of each of these columns, and which rows have a label in all. It warns of the rest.

        `typed` says that a file's labels will be read as numbers or dates, among which "NA" is a missing one.
        """
        coded = [factorize(mode, self.frame[mode]) for mode in modes]
        if typed and self.unit != "position":
            coded = [
                (np.where(np.isin(c, missing_marks(labels, decimal)), UNKNOWN, c), labels)
                for c, labels in coded
            ]
        complete = np.logical_and.reduce([codes != UNKNOWN for codes, _ in coded])
        if not complete.any():
            raise ValueError(f"{self.name} has no row with a label in each of the columns {list(modes)}")
        if len(missing := np.flatnonzero(~complete)):
            counts = f"left out {len(missing)} of {len(complete)} rows with a missing label"
            warn_caller(f"{self.name}: {counts} ({self.places(missing)})", LabelWarning)
        return coded, complete


def read_table(source: Any, wanted: Wanted, format: Format | None = None) -> Table:
    """The wanted columns of a DataFrame of pandas or polars, a dict of columns, a list of dicts, or a file."""
    if isinstance(source, str | os.PathLike):
        return read_file(source, wanted, format or Format())
    return _columns_of(as_frame(source), wanted, "the table", "position")


def as_frame(table: Any) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, pd.Series | pd.MultiIndex):
        return table.to_frame()
    if is_instance(table, "polars", "DataFrame", "LazyFrame"):
        require("pyarrow", "reading a polars frame")
        # By default, a gap would turn a column of long integers into inexact floats.
        return pd.DataFrame(table.lazy().collect().to_pandas(integer_object_nulls=True))
    if isinstance(table, Mapping):
        is_one_row = not any(map(pd.api.types.is_list_like, table.values()))
        return pd.DataFrame(dict(table), index=[0] if is_one_row else None)
    if isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
        return pd.DataFrame(list(table), dtype=object)
    raise TypeError(
        f"the table must be a DataFrame of pandas or polars, or the path of a file, got {type(table).__name__}"
    )


def _columns_of(frame: pd.DataFrame, wanted: Wanted, name: str, unit: str) -> Table:
    """For a table that knows its headings. The named levels of its index count as columns."""
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    headings: list[Any] = [*frame.columns, *levels]
    if wanted.everything:
        whole = frame.reset_index(level=levels) if levels else frame
        columns = whole.set_axis(range(whole.shape[1]), axis=1)
        return Table(name, columns, whole.shape[1], unit, top=list(map(str, whole.columns)))
    if wanted.by_position and not set(wanted.required.values()) <= set(headings):
        headings = list(range(frame.shape[1]))
    positions, absent = locate(wanted, headings, name)
    if absent:
        raise ValueError(f"{name} has no column {absent[0]!r}, only {headings[:12]}: rename one")
    width = frame.shape[1]
    arrays = {
        key: frame.iloc[:, at].array if at < width else frame.index.get_level_values(headings[at]).array
        for key, at in positions.items()
    }
    index = frame.index if unit == "position" else pd.RangeIndex(1, len(frame) + 1)
    series = {key: pd.Series(column, dtype=column.dtype, copy=False) for key, column in arrays.items()}
    return Table(
        name, pd.DataFrame(series, pd.RangeIndex(len(frame)), copy=False).set_axis(index), width, unit
    )


def read_file(path: PathLike, wanted: Wanted, format: Format) -> Table:
    """The wanted columns of a file. The ending of its name tells the format, and is by default delimited text."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"expected the path of a file, got {type(path).__name__}")
    file, layout = File.read(path), None
    if file.suffix in (".parquet", ".pq"):
        require("pyarrow", "reading a Parquet file")
        with failing_as(f"{file.name} cannot be read as Parquet"):
            frame = pd.read_parquet(io.BytesIO(file.content), dtype_backend="numpy_nullable")
        table = _columns_of(frame, wanted, file.name, "row")
    elif file.suffix in (".jsonl", ".ndjson", ".json"):
        table = _read_json_lines(file.text(format.encoding, or_unicode=format.or_unicode), wanted, file.name)
    elif file.suffix in workbook.SUFFIXES:
        frame, layout = workbook.read_workbook(file, wanted, format.sheet)
        table = Table(file.name, frame, layout.width, "row", top=layout.header.cells)
    else:
        text = DelimitedText(
            file.name, file.text(format.encoding, or_unicode=format.or_unicode), format.quoted
        )
        layout = text.layout(wanted, format.separator)
        header = layout.header
        table = Table(
            file.name, text.read(layout, wanted), layout.width, "line", header.separator, header.cells
        )
    return replace(table, frame=_cleaned(table, wanted, layout))


def _read_json_lines(text: str, wanted: Wanted, name: str) -> Table:
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    try:
        # As a Series of dicts, since in a DataFrame a gap would turn a column of long integers into inexact floats.
        records = pd.read_json(io.StringIO(text), lines=True, typ="series", dtype=False, precise_float=True)
        if len(records) != len(lines) or not all(isinstance(record, dict) for record in records):
            raise ValueError("a line does not hold exactly one object")
    except ValueError as error:
        number = next((number for number, line in lines.items() if not _is_json_object(line)), None)
        place = name if number is None else f"{name}, line {number}"
        raise ValueError(f"{place}: JSON Lines must have one object on each line ({error})") from error
    table = _columns_of(pd.DataFrame(records.tolist(), dtype=object), wanted, name, "line")
    return replace(table, frame=table.frame.set_axis(list(lines)))


def _is_json_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _cleaned(table: Table, wanted: Wanted, layout: Layout | None) -> pd.DataFrame:
    """A file's columns with clean labels, and without the header where files that were joined repeat it."""
    frame = table.frame.copy(deep=False)
    labels = [name for name in frame if name != wanted.value]
    for name in labels:
        frame[name] = clean_labels(frame[name])
    if layout is None or not layout.headings:
        return frame
    headings = dict(zip(layout.positions, layout.headings, strict=True))
    is_header: Array = np.logical_and.reduce([frame[name] == headings[name] for name in labels])
    for row in np.flatnonzero(is_header).tolist() if wanted.value in headings else ():
        if plain(cell := frame[wanted.value].iloc[row]) != plain(headings[wanted.value]):
            raise ValueError(
                f"{table.where(row)}: a second header has {cell!r} where the first has "
                f"{headings[wanted.value]!r}: give the joined tables the same columns"
            )
    return frame[~is_header] if is_header.any() else frame
