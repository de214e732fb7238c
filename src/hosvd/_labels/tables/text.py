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
    layout_by_header,
    layout_by_position,
    repeats_header,
)
from hosvd._labels.tables.files import failing_as
from hosvd._runtime.typing import Array

SEPARATORS = ",\t;| "
HEAD_LENGTH = 2_000_000  # The header is looked for in this many bytes.
SPLIT_NUMBER = re.compile(r"[-+−]?[\d.]+,\d+([eE][-+]?\d+)?")


class DelimitedText:
    """The text of a table. `name` is its path as messages show it."""

    def __init__(self, name: str, text: str, quoted: bool, verbatim: bool) -> None:
        self.name, self.content, self.verbatim = name, text.encode(errors="replace"), verbatim
        self.quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE

    def _lines(self, skipped: int = 0, end: int | None = None) -> io.TextIOWrapper:
        stream = io.TextIOWrapper(io.BytesIO(self.content[:end]), "utf-8", "replace", newline="")
        for _ in range(skipped):
            stream.readline()
        return stream

    def _dialect(self, separator: str) -> dict[str, Any]:
        skips = separator == " " or not self.verbatim
        return {"delimiter": separator, "quoting": self.quoting, "skipinitialspace": skips}

    def _rows(self, lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
        if separator == " ":  # Spaces at the end of a line are no cell.
            lines = (line.rstrip(" \r\n") + "\n" for line in lines)
        return csv.reader(lines, strict=strict, **self._dialect(separator))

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
        return layout_by_header(rows, wanted, self.name, "line")

    def read(self, layout: Layout, wanted: Wanted) -> pd.DataFrame:
        """The wanted columns as text, indexed by line."""
        lines, lengths = self._checked_lines(layout, wanted)
        positions = layout.positions
        if not lines.any():
            return pd.DataFrame(columns=list(positions), dtype=object)
        # If no row reaches the last heading, an unquoted separator may have split an earlier one.
        if any(layout.header.cells[lengths.max() :]):
            raise self._misfit(lines[lines > 0][0], lengths[lines > 0][0], layout)
        stream = self._lines(layout.header.number)
        with failing_as(f"{self.name} cannot be read as a table"):
            frame: pd.DataFrame = pd.read_csv(
                stream,
                **self._dialect(layout.header.separator),
                engine="c" if layout.header.separator.isascii() else "python",
                skip_blank_lines=False,
                na_filter=False,
                names=range(min(layout.width, lengths.max())),
                index_col=False,
                usecols=list(positions.values()),
                dtype=object,
            )
            frame = frame[list(positions.values())].set_axis(list(positions), axis=1).set_axis(lines)
        frame = frame[lines > 0]
        self._check_short_rows(frame, lengths[lines > 0], layout, wanted)
        return frame

    def _checked_lines(self, layout: Layout, wanted: Wanted) -> tuple[Array, Array]:
        """The line on which each row starts, or 0 for a row that is only filler, and the number of its cells.

        pandas counts no lines, drops surplus cells and reads past stray quotation marks. So the rows are checked first.
        """
        skipped, separator, width = layout.header.number, layout.header.separator, layout.width
        rows = self._rows(self._lines(skipped), separator, strict=True)
        lines, lengths, line = array("q"), array("i"), skipped + 1
        heading = layout.headings[0].casefold() if layout.headings else None
        at, split_numbers, row_numbers = layout.positions.get(wanted.value), 0, set[str]()
        try:
            for cells in rows:
                last_line, text = skipped + rows.line_num, "".join(cells)
                # Nearly every row begins with a letter or digit, so that it is no filler.
                filler = not text[:1].isalnum() and is_filler(text)
                # Labels often contain their heading, as "user52" does, so it must be a whole cell.
                if (
                    heading
                    and heading in text.casefold()
                    and heading in [c.strip().casefold() for c in cells]
                ):
                    texts = list(map(clean_text, cells))
                    filler = repeats_header(texts, layout, wanted, f"{self.name}, line {line}")
                if last_line > line and _holds_whole_rows(cells, layout):
                    raise csv.Error("it encloses lines that are whole rows")
                if len(cells) > width and not filler:
                    if not is_filler("".join(cells[width:])):
                        raise self._misfit(line, len(cells), layout)
                    if at is not None and SPLIT_NUMBER.fullmatch(separator.join(cells[at : at + 2])):
                        split_numbers += 1
                    row_numbers.update(filter(str.isdigit, cells[:1]))
                lines.append(0 if filler else line)
                lengths.append(0 if filler else len(cells))
                line = last_line + 1
        except csv.Error as error:
            raise ValueError(
                f"{self.name}, line {line}: a quotation mark is not closed where its cell ends ({error}); "
                "if quotation marks are part of the labels, read the file with quoted=False (--unquoted)"
            ) from error
        # Blank cells past the last column come from the writer if rows need that column, or are all equally long.
        # Otherwise an unquoted separator may have split a cell, as it has if every value has digits after it.
        longest, count = max(lengths, default=0), np.count_nonzero(lines)
        last_is_needed = not wanted.everything and width - 1 in layout.positions.values()
        split = not last_is_needed and (lengths.count(longest) < count or split_numbers == count)
        if longest > width and (split or (len(row_numbers) == count > 1 and not wanted.by_position)):
            raise self._misfit(lines[lengths.index(longest)], longest, layout)
        return np.asarray(lines), np.asarray(lengths)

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
            short = labels[suspect]
            numbers = [
                short[name].str.match(r"[-+]?\.?\d") & ~short[name].isin(labels[name][whole])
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
