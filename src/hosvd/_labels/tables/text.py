"""Delimited text: its header, the faults that would make a parser misread it, and its columns."""

import csv
import io
import re
from array import array
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from hosvd._labels.tables.cells import clean_text
from hosvd._labels.tables.columns import (
    HEAD_ROWS,
    Layout,
    Row,
    Wanted,
    check_not_reordered,
    layout_by_header,
    layout_by_position,
)
from hosvd._labels.tables.files import failing_as
from hosvd._runtime.typing import Array

SEPARATORS = ",\t;| "
HEAD_LINE_LENGTH = 20_000  # Longer lines are cut while the header is looked for.
SPLIT_NUMBER = re.compile(r"[-+−]?[\d.]+,\d+([eE][-+]?\d+)?")


class DelimitedText:
    """The text of a table. `name` is its path as messages show it."""

    def __init__(self, name: str, text: str, quoted: bool) -> None:
        self.name, self.content = name, text.encode(errors="replace")
        self.quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE

    def _lines(self, skipped: int = 0) -> io.TextIOWrapper:
        stream = io.TextIOWrapper(io.BytesIO(self.content), "utf-8", newline="")
        for _ in range(skipped):
            stream.readline()
        return stream

    def _rows(self, lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
        return csv.reader(
            lines, delimiter=separator, quoting=self.quoting, skipinitialspace=True, strict=strict
        )

    def layout(self, wanted: Wanted, separator: str | None) -> Layout:
        """The header is the line that has the wanted headings, and the separator is the one that sets them apart."""
        filled = (
            (number, line[:HEAD_LINE_LENGTH].rstrip("\r\n"))
            for number, line in enumerate(self._lines(), 1)
            if not is_filler(line.strip(SEPARATORS + "\r\n"))
        )
        head = dict(islice(filled, HEAD_ROWS))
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
        layout = layout_by_header(rows, wanted, self.name, "line")
        self._check_no_row_numbers(rows, layout.header)
        return layout

    def _check_no_row_numbers(self, rows: list[Row], header: Row) -> None:
        """R's write.table puts no heading above its row numbers, so every heading stands one column too far left.

        That cannot be told from a first column of ids in rows that have a cell too many, such as a blank one.
        """
        below = [
            row.cells for row in rows if row.separator == header.separator and row.number > header.number
        ]
        numbers = {cells[0] for cells in below if len(cells) == len(header.cells) + 1 and cells[0].isdigit()}
        if len(numbers) == len(below) > 1:
            raise ValueError(
                f"{self.name}, line {header.number}: the header has one cell fewer than the rows, which seem to "
                "begin with row numbers, as R's write.table writes them. Write the file with row.names=FALSE, or "
                "add the heading that is lacking"
            )

    def read(self, layout: Layout, wanted: Wanted) -> pd.DataFrame:
        """The wanted columns as text, indexed by line."""
        lines, positions = self._checked_lines(layout, wanted), layout.positions
        # Where every column is wanted, the caller judges rows of other widths.
        if layout.header.separator == " " and (layout.header.number or not layout.header.cells):
            self._check_no_blank_cells(layout, lines)
        if not lines.any():
            return pd.DataFrame(columns=list(positions), dtype=object)
        stream = self._lines(layout.header.number)
        with failing_as(f"{self.name} cannot be read as a table"):
            frame = pd.read_csv(
                stream,
                sep=layout.header.separator,
                engine="c" if layout.header.separator.isascii() else "python",
                quoting=self.quoting,
                skipinitialspace=True,
                skip_blank_lines=False,
                na_filter=False,
                names=range(layout.width),
                index_col=False,
                usecols=list(positions.values()),
                dtype=object,
            )
            frame = frame[list(positions.values())].set_axis(list(positions), axis=1).set_axis(lines)
        return frame[lines > 0]

    def _check_no_blank_cells(self, layout: Layout, lines: Array) -> None:
        """Between spaces a blank cell cannot be seen, and the cells after it would move into its column."""
        skipped = max(layout.header.number - 1, 0)
        rows = self._rows((line.rstrip(" \r\n") + "\n" for line in self._lines(skipped)), " ")
        width = len(next(rows)) if layout.header.number else None
        for line, cells in zip(lines, rows, strict=False):
            if line and len(cells) < (width := width or len(cells)):
                raise ValueError(
                    f"{self.name}, line {line}: {len(cells)} cells in a table of {width} columns, and spaces do not "
                    'show which is blank: write "" for a blank cell, or use another separator'
                )

    def _checked_lines(self, layout: Layout, wanted: Wanted) -> Array:
        """The line on which each row starts, or 0 for a row that is only filler.

        pandas counts no lines, drops surplus cells and reads past stray quotation marks. So the rows are checked first.
        """
        skipped, separator, width = layout.header.number, layout.header.separator, layout.width
        rows = self._rows(self._lines(skipped), separator, strict=True)
        lines, line = array("q"), skipped + 1
        heading = layout.headings[0].casefold() if layout.headings else None
        padding = _Padding(layout, wanted)
        try:
            for cells in rows:
                last_line = skipped + rows.line_num
                if heading and heading in "".join(cells).casefold() and _has_cell(cells, heading):
                    check_not_reordered(cells, layout, f"{self.name}, line {line}")
                # Nearly every row is whole, on one line, and begins with a letter or digit, so that it is no filler.
                if last_line == line and len(cells) == width and cells[0][:1].isalnum():
                    lines.append(line)
                    line += 1
                    continue
                if last_line > line and _holds_whole_rows(cells, layout):
                    raise csv.Error("it encloses lines that are whole rows")
                filler = is_filler("".join(cells))
                if len(cells) > width and not filler:
                    if not is_filler("".join(cells[width:])):
                        raise self._too_many_cells(line, len(cells), layout)
                    padding.add(line, cells)
                lines.append(0 if filler else line)
                line = last_line + 1
        except csv.Error as error:
            raise ValueError(
                f"{self.name}, line {line}: a quotation mark is not closed where its cell ends ({error}); "
                "if quotation marks are part of the labels, read the file with quoted=False (--unquoted)"
            ) from error
        if separator != " " and (suspect := padding.suspect(int(np.count_nonzero(lines)))):
            raise self._too_many_cells(*suspect, layout)
        return np.asarray(lines)

    def _too_many_cells(self, line: int, count: int, layout: Layout) -> ValueError:
        return ValueError(
            f"{self.name}, line {line}: {count} cells in a table of {layout.width} columns; put quotation marks "
            f"around a cell that contains {layout.header.separator!r}, or give the header as many cells as the rows"
        )


class _Padding:
    """The rows that go on past the last column with blank cells.

    Either the writer ends its rows with a separator, or an unquoted separator has split a cell and pushed out a blank
    last one. It was the writer if the last column is one that rows need, or if all rows are equally long. But it
    was not if every value then has digits after it, as a number with a decimal comma does.
    """

    def __init__(self, layout: Layout, wanted: Wanted) -> None:
        self.last_is_needed = not wanted.everything and layout.width - 1 in layout.positions.values()
        self.value_at = layout.positions.get(wanted.value) if layout.header.separator == "," else None
        self.lengths: Counter[int] = Counter()
        self.first_lines: dict[int, int] = {}

    def add(self, line: int, cells: list[str]) -> None:
        self.lengths[len(cells)] += 1
        self.first_lines.setdefault(len(cells), line)
        if (at := self.value_at) is not None and not SPLIT_NUMBER.fullmatch(",".join(cells[at : at + 2])):
            self.value_at = None

    def suspect(self, rows: int) -> tuple[int, int] | None:
        """The line and the length of a row whose cells may have shifted, in a table of so many `rows`."""
        if not self.lengths or self.last_is_needed:
            return None
        length = max(self.lengths)
        return (
            None
            if self.lengths[length] == rows and self.value_at is None
            else (self.first_lines[length], length)
        )


def _has_cell(cells: list[str], folded: str) -> bool:
    return folded in map(str.strip, map(str.casefold, cells))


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


def is_filler(text: str) -> bool:
    """Whether a row's text is blank or a rule of dashes, such as databases and Markdown put below a header."""
    return not text.strip() or ("---" in text and not text.strip("-+|:,; \t\r\n"))


def _holds_whole_rows(cells: list[str], layout: Layout) -> bool:
    """Whether every line of a row that spans several is a full row itself, as when two stray quotes join rows."""
    separator = layout.header.separator
    rows = [line.split(separator) for line in separator.join(cells).splitlines() if line]
    return len(rows) > 1 and all(
        len(row) == layout.width and all(row[position].strip() for position in layout.positions.values())
        for row in rows
    )
