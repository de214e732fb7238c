"""From any table, in memory or in a file, to its wanted columns."""

import csv
import io
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hosvd._labels.labels import UNKNOWN, LabelWarning, factorize
from hosvd._labels.tables import workbook
from hosvd._labels.tables.cells import clean_labels, missing_marks, typed_labels
from hosvd._labels.tables.columns import Wanted, locate
from hosvd._labels.tables.files import TableFile, failing_as
from hosvd._labels.tables.text import DelimitedText
from hosvd._runtime.convergence import warn_caller
from hosvd._runtime.optional import is_instance, require
from hosvd._runtime.options import check_flag
from hosvd._runtime.typing import Array, PathLike


@dataclass(frozen=True)
class Format:
    """What is known of a file. With `or_unicode`, `encoding` holds only if the file is not in Unicode.

    `verbatim` labels keep their spaces and accents as they are, for a model that tells labels apart by those.
    """

    separator: str | None = None
    encoding: str | None = None
    quoted: bool = True
    sheet: str | None = None
    or_unicode: bool = False
    verbatim: bool = False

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

    @property
    def is_file(self) -> bool:
        return self.unit != "position"

    def places(self, rows: Sequence[int] | Array) -> str:
        """The first few of these rows, for a message."""
        numbers = self.frame.index[rows[:5]] if self.is_file else rows[:5]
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
        if typed and self.is_file:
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
        # Unlike an Enum, a Categorical has its categories in the order in which they were first met.
        plain_frame = (
            table.lazy().cast({require("polars", "reading a polars frame").Categorical: str}).collect()
        )
        # By default, a gap would turn a column of long integers into inexact floats.
        return pd.DataFrame(plain_frame.to_pandas(integer_object_nulls=True))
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
    whole = frame.reset_index(level=levels) if levels else frame
    whole = whole.set_axis(frame.index if unit == "position" else range(1, len(frame) + 1))
    headings: list[Any] = list(whole.columns)
    if wanted.everything:
        return Table(
            name, whole.set_axis(range(len(headings)), axis=1), len(headings), unit, top=list(map(str, whole))
        )
    # Numbers are headings if the table has any of them, and only otherwise positions.
    if wanted.by_position and set(wanted.required.values()).isdisjoint(headings):
        headings = [None] * len(levels) + list(range(frame.shape[1]))
    positions, absent = locate(wanted, headings, name)
    if absent:
        raise ValueError(f"{name} has no column {absent[0]!r}, only {headings[:12]}: rename one")
    columns = whole.iloc[:, list(positions.values())]
    return Table(
        name, columns.set_axis(pd.Index(list(positions), tupleize_cols=False), axis=1), frame.shape[1], unit
    )


def read_file(path: PathLike, wanted: Wanted, format: Format) -> Table:
    """The wanted columns of a file. The ending of its name tells the format, and is by default delimited text."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"expected the path of a file, got {type(path).__name__}")
    file = TableFile.read(path)
    if file.suffix in (".parquet", ".pq"):
        table = _columns_of(_read_parquet(file, path), wanted, file.name, "row")
    elif file.suffix in (".jsonl", ".ndjson", ".json"):
        table = _read_json_lines(file.text(format.encoding, format.or_unicode), wanted, file.name)
    elif file.suffix in workbook.SUFFIXES:
        frame, layout = workbook.read_workbook(file, wanted, format.sheet)
        table = Table(file.name, frame, layout.width, "row", top=layout.header.cells)
    else:
        text = DelimitedText(
            file.name, file.text(format.encoding, format.or_unicode), format.quoted, format.verbatim
        )
        del file  # The text has its own copy.
        return _read_delimited(text, wanted, format.separator)
    frame = table.frame.copy(deep=False)
    for name in (name for name in list(frame) if name != wanted.value):
        frame[name] = clean_labels(frame[name], format.verbatim)
    return replace(table, frame=frame)


def _read_delimited(text: DelimitedText, wanted: Wanted, separator: str | None) -> Table:
    # The `csv` module refuses a long cell, such as a geometry, by a limit that the whole process shares.
    limit = csv.field_size_limit(2**31 - 1)
    try:
        frame = text.read(layout := text.layout(wanted, separator), wanted)
    finally:
        csv.field_size_limit(limit)
    return Table(text.name, frame, layout.width, "line", layout.header.separator, layout.header.cells)


def _read_parquet(file: TableFile, path: PathLike) -> pd.DataFrame:
    """A file, or a folder whose subfolders may give columns, as "year=2024" does."""
    arrow, datasets, parquet = (require(f"pyarrow{part}", "Parquet") for part in ("", ".dataset", ".parquet"))
    source: Any = io.BytesIO(file.content) if file.content else os.path.abspath(path)
    with failing_as(f"{file.name} cannot be read as Parquet"):
        own, every = (parquet.ParquetDataset(source, partitioning=way).schema for way in (None, "hive"))
        # The names of folders are read as text, since pyarrow would take "007" for 7.
        keys = {name: "string" for name in every.names if name not in own.names}
        by_text = datasets.partitioning(arrow.schema(keys), flavor="hive")
        frame = pd.read_parquet(source, dtype_backend="numpy_nullable", partitioning=by_text)
    for key in keys:
        codes, texts = pd.factorize(frame[key])
        frame[key] = pd.Series(typed_labels(texts), dtype=object).reindex(codes).array
    by_polars = (f.name for f in own if any(key.startswith(b"_PL_CATEGORICAL") for key in f.metadata or ()))
    return frame.astype(dict.fromkeys(by_polars, object))


def _read_json_lines(text: str, wanted: Wanted, name: str) -> Table:
    records: dict[int, Any] = {}
    try:
        for number, line in enumerate(io.StringIO(text, newline=None), 1):
            line = line.lstrip("\ufeff").strip()  # Each of several joined files may have a byte order mark.
            if line and not isinstance(records.setdefault(number, json.loads(line)), dict):
                raise ValueError("it has another value")
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{name}, line {number}: JSON Lines must have one object on each line: {error}"
        ) from error
    # As objects, since a gap would turn a column of long integers into inexact floats.
    table = _columns_of(pd.DataFrame(list(records.values()), dtype=object), wanted, name, "line")
    return replace(table, frame=table.frame.set_axis(list(records)))
