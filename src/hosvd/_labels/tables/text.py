"""Delimited text: its header, the faults that would make a parser misread it, and its columns."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, count, islice
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from hosvd._labels.tables.cells import clean_text, coded_labels, is_filler
from hosvd._labels.tables.columns import (
    HEAD_ROWS,
    Layout,
    Row,
    Wanted,
    layout_by_header,
    layout_by_position,
    repeats_header,
)
from hosvd._labels.tables.files import without_marks
from hosvd._runtime.typing import Array

SEPARATORS = ",\t;| "
HEAD_LENGTH = 2_000_000  # The header is looked for in this many bytes.
BLOCK_ROWS = 200  # So many rows stay in cache, and are freed before the garbage collector looks at them.
SPLIT_NUMBER = re.compile(r"[-+−]?[\d.]+,\d+([eE][-+]?\d+)?")


class DelimitedText:
    """The text of a table. `name` is its path as messages show it."""

    def __init__(self, name: str, text: str, quoted: bool, verbatim: bool) -> None:
        self.name, self.content = name, without_marks(text, name, verbatim).encode(errors="replace")
        self.quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        self.verbatim = verbatim

    def _lines(self, end: int | None = None) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self.content[:end]), "utf-8", "replace", newline="")

    def _rows(self, lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
        if separator == " ":  # Spaces at the end of a line are no cell.
            lines = (line.rstrip(" \r\n") + "\n" for line in lines)
        skips = separator == " " or not self.verbatim
        return csv.reader(
            lines, delimiter=separator, quoting=self.quoting, skipinitialspace=skips, strict=strict
        )

    def layout(self, wanted: Wanted, separator: str | None) -> Layout:
        """The header is the line that has the wanted headings, and the separator is the one that sets them apart."""
        lines = enumerate((line.rstrip("\r\n") for line in self._lines(end=HEAD_LENGTH)), 1)
        head = dict(islice((pair for pair in lines if not is_filler(pair[1].strip(SEPARATORS))), HEAD_ROWS))
        # A separator that was given for another file may not be this one's, so it is only the favourite.
        marks = (separator or "") + (SEPARATORS if wanted.everything or not separator else "")
        marks = "".join(dict.fromkeys(marks))
        rows = [
            Row(number, list(map(clean_text, next(self._rows([line], mark)))), mark)
            for number, line in head.items()
            for mark in marks
        ]
        if wanted.everything:
            separator = _most_regular(rows, 2, marks, separator)
        if wanted.by_position:
            mark = separator or _most_regular(rows, max(wanted.required.values()) + 1, marks)
            return layout_by_position([row for row in rows if row.separator == mark], wanted, self.name)
        header = (layout := layout_by_header(rows, wanted, self.name, "line")).header
        # NumPy and gnuplot put "# " before the header. It is a heading only if rows have a cell for it.
        if header.separator == " " and header.cells[0] == "#":
            below = (row.cells for row in rows if row.separator == " " and row.number > header.number)
            if all(len(cells) < layout.width for cells in below):
                return layout_by_header([header._replace(cells=header.cells[1:])], wanted, self.name, "line")
        return layout

    def read(self, layout: Layout, wanted: Wanted) -> pd.DataFrame:
        """The wanted columns, indexed by line. Labels are coded as they come, so that each is held only once."""
        positions, lengths = dict(layout.positions), list[int]()
        value_at, values = positions.pop(wanted.value, None), list[str]()
        labels = [(at, defaultdict[str, int](count().__next__), list[int]()) for at in positions.values()]
        rows = self._data_rows(layout, wanted, lengths)
        while block := list(islice(rows, BLOCK_ROWS)):
            for at, code_of, codes in labels:
                codes += map(code_of.__getitem__, map(itemgetter(at), block))
            if value_at is not None:  # Joined, they take little memory. No cell has a NUL.
                values.append("\0".join(map(itemgetter(value_at), block)))
        starts = np.flatnonzero(counts := np.fromiter(lengths, np.int32))
        frame = pd.DataFrame(index=starts + layout.header.number + 1)
        for name in positions:
            _, code_of, codes = labels.pop(0)
            frame[name] = coded_labels(np.fromiter(codes, np.int32), code_of, self.verbatim)
        if value_at is not None:
            cells = chain.from_iterable(joined.split("\0") for joined in values)
            frame[wanted.value] = pd.Series(
                np.fromiter(cells, object, len(frame)), frame.index, object, copy=False
            )
        self._check_short_rows(frame, counts[starts], layout, wanted)
        return frame

    def _data_rows(self, layout: Layout, wanted: Wanted, lengths: list[int]) -> Iterator[list[str]]:
        """The rows of data, padded. For each line, `lengths` gains that of the row starting there, or else 0."""
        first, separator, width = layout.header.number + 1, layout.header.separator, layout.width
        rows = self._rows(islice(self._lines(), first - 1, None), separator, strict=True)
        heading = self._repeated_heading(layout)
        at, split_numbers, row_numbers = layout.positions.get(wanted.value), 0, set[str]()
        try:
            for cells in rows:
                length, more = len(cells), rows.line_num - len(lengths) - 1
                if more and _holds_whole_rows(cells, layout):
                    raise csv.Error("it encloses lines that are whole rows")
                if not (cells and cells[0].isalnum()) and is_filler("".join(cells)):
                    length = 0
                elif (
                    heading
                    and heading in "".join(cells).casefold()
                    and heading in [cell.strip().casefold() for cell in cells]
                ):
                    place = f"{self.name}, line {first + len(lengths)}"
                    length = 0 if repeats_header(cells, layout, wanted, place) else length
                if length > width:
                    if (rest := "".join(cells[width:])) and not is_filler(rest):
                        raise self._misfit(first + len(lengths), length, layout)
                    if at is not None and SPLIT_NUMBER.fullmatch(separator.join(cells[at : at + 2])):
                        split_numbers += 1
                    if cells[0].isdigit():
                        row_numbers.add(cells[0])
                lengths.append(length)
                if more:
                    lengths += [0] * more
                if length:
                    yield cells if length >= width else cells + [""] * (width - length)
        except csv.Error as error:
            raise ValueError(
                f"{self.name}, line {first + len(lengths)}: a quotation mark is not closed where its cell ends "
                f"({error}); if quotation marks are part of the labels, read the file with quoted=False (--unquoted)"
            ) from error
        # Blank cells past the last column come from the writer if rows need that column, or are all equally long.
        # Otherwise an unquoted separator may have split a cell, as it has if every value has digits after it.
        # If no row reaches the last heading, it may have split an earlier heading.
        longest, total = max(lengths, default=0), len(lengths) - lengths.count(0)
        last_is_needed = not wanted.everything and width - 1 in layout.positions.values()
        split = not last_is_needed and (lengths.count(longest) < total or split_numbers == total)
        numbered = len(row_numbers) == total > 1 and not wanted.by_position
        if (longest > width and (split or numbered)) or (total and any(layout.header.cells[longest:])):
            raise self._misfit(first + lengths.index(longest), longest, layout)

    def _repeated_heading(self, layout: Layout) -> str:
        """The first heading, unless it occurs just once, which spares a search in each row. "user52" does not count."""
        heading = "".join(layout.headings[:1])
        found = re.finditer(re.escape(heading.encode().lower()) + rb"(?!\w)", self.content.lower())
        return "" if len(list(islice(found, 2))) == 1 else heading.casefold()

    def _check_short_rows(self, frame: pd.DataFrame, lengths: Array, layout: Layout, wanted: Wanted) -> None:
        """Some writers drop the blank cells at a row's end. But if another is lacking, those after it have moved up.

        They may have if the value is lacking, if the row brings a new number as a label, or if spaces separate cells.
        A row that lacks a label is left out anyway. Where every column is wanted, the caller judges the rows.
        """
        spaced = layout.header.separator == " " and bool(layout.header.number or not layout.header.cells)
        if not (suspect := lengths < layout.width).any() or (wanted.everything and not spaced):
            return
        if not spaced:
            labels, whole = frame.loc[:, frame.columns != wanted.value], ~suspect
            short = labels[suspect].astype(object).fillna("")
            numbers = [
                short[name].str.match(r"[-+]?\.?\d") & ~short[name].isin(labels[name][whole].unique())
                for name in short
            ]
            moved = np.any(numbers, axis=0) & (2 * whole.sum() >= len(whole))
            if wanted.adds_up and wanted.value is not None:
                moved |= lengths[suspect] <= layout.positions[wanted.value]
            suspect[~whole] = moved & (short != "").all(axis=1)
        if suspect.any():
            raise self._misfit(frame.index[suspect][0], lengths[suspect][0], layout)

    def _misfit(self, line: int, count: int, layout: Layout) -> ValueError:
        remedy = (
            f"put quotation marks around a cell that contains {layout.header.separator!r}, or give the header as "
            "many cells as the rows (in R, write the file with row.names=FALSE)"
            if count > layout.width
            else 'it is unclear which is lacking, so write "" for a blank cell'
        )
        return ValueError(
            f"{self.name}, line {line}: {count} cells in a table of {layout.width} columns; {remedy}"
        )


def _most_regular(rows: list[Row], least_width: int, marks: str, favourite: str | None = None) -> str:
    """For a file without a header, the separator that gives the most lines one width, if that is wide enough.

    Labels often contain spaces, so the space counts only if nothing else splits the lines. Numbers often contain
    commas, so the comma loses a tie.
    """

    def regularity(mark: str) -> tuple[int, ...]:
        widths = Counter(len(row.cells) for row in rows if row.separator == mark)
        width = max(widths, key=lambda cells: (widths[cells], cells), default=0)
        likely = mark != " " or mark == favourite
        return width > 1, likely, width >= least_width, widths[width], mark == favourite, mark != ","

    return max(marks, key=regularity)


def _holds_whole_rows(cells: list[str], layout: Layout) -> bool:
    """Whether every line of a row that spans several is a full row itself, as when two stray quotes join rows."""
    separator = layout.header.separator
    rows = [line.split(separator) for line in separator.join(cells).splitlines() if line]
    return len(rows) > 1 and all(
        len(row) == layout.width and all(row[position].strip() for position in layout.positions.values())
        for row in rows
    )
