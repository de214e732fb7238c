"""Delimited text: its header, the faults that would make a parser misread it, and its columns."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as pa_csv

from hosvd._labels.labels import LabelWarning
from hosvd._labels.tables.cells import clean_text, is_filler
from hosvd._labels.tables.columns import (
    HEAD_ROWS,
    Layout,
    Row,
    Wanted,
    layout_by_header,
    layout_by_position,
    repeats_header,
)
from hosvd._runtime.convergence import warn_caller
from hosvd._runtime.typing import Array

SEPARATORS = ",\t;| "
HEAD_LENGTH = 2_000_000  # The header is looked for in this many bytes.
BLOCK_LENGTH = 1 << 20  # An irregular line slows the reading of this many characters around it.
LINE_END, LEADING_MARK = re.compile(r"\r\n?|\n"), re.compile(r"(?<=[\r\n])\ufeff+")
BLANK = r'\x00-\x20\x85\pZ"'  # For RE2: what may surround a cell's text.
SPLIT_NUMBER = re.compile(r"[-+−]?[\d.]+,\d+([eE][-+]?\d+)?")


class Block(NamedTuple):
    """Some rows: their wanted cells as arrays of pyarrow, the line on which each starts, and its number of cells."""

    columns: list[Any]
    lines: Array
    lengths: Array
    next_line: int


class DelimitedText:
    """The text of a table. `name` is its path as messages show it.

    The `csv` module says what a row is. pyarrow is ten times as fast, but counts no lines, takes no rows of uneven
    length and reads past stray quotation marks. So it gets only the blocks of lines in which none of that matters.
    """

    def __init__(self, name: str, text: str, quoted: bool, verbatim: bool) -> None:
        self.name, self.content = name, _without_marks(text, name, verbatim).encode(errors="replace")
        self.quoted, self.verbatim = quoted, verbatim
        # Among the rows with blank cells past the last column: values with digits after them, and leading numbers.
        self.split_numbers, self.row_numbers = 0, set[str]()

    def _lines(self, end: int | None = None) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self.content[:end]), "utf-8", "replace", newline="")

    def _rows(self, lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
        if separator == " ":  # Spaces at the end of a line are no cell.
            lines = (line.rstrip(" \r\n") + "\n" for line in lines)
        return csv.reader(
            lines,
            delimiter=separator,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=separator == " " or not self.verbatim,
            strict=strict,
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
        return layout_by_header(rows, wanted, self.name, "line")

    def read(self, layout: Layout, wanted: Wanted) -> pd.DataFrame:
        """The wanted columns as text, indexed by line."""
        stream, line, blocks = self._lines(), layout.header.number + 1, []
        for _ in range(layout.header.number):
            stream.readline()
        while text := stream.read(BLOCK_LENGTH) + stream.readline():
            block = self._at_once(text, line, layout) or self._row_by_row(text, stream, line, layout, wanted)
            blocks.append(block)
            line = block.next_line
        if not any(len(block.lines) for block in blocks):
            return pd.DataFrame(columns=list(layout.positions), dtype=object)
        columns, lines, lengths, _ = zip(*blocks, strict=True)
        texts = (pd.array(pa.chunked_array(parts), "string[pyarrow]") for parts in zip(*columns, strict=True))
        frame = pd.DataFrame(dict(zip(layout.positions, texts, strict=True)), np.concatenate(lines))
        self._check_long_rows(frame, counts := np.concatenate(lengths), layout, wanted)
        self._check_short_rows(frame, counts, layout, wanted)
        return frame

    def _at_once(self, text: str, line: int, layout: Layout) -> Block | None:
        """The rows of `text`, if each line is a full row of data, and any quotation marks enclose whole cells."""
        mark = re.escape(separator := layout.header.separator)
        repeat = "+" if separator == " " else "*"
        cell = rf'(?:[^{mark}\r\n"]{repeat}|"(?:[^\r\n"]|"")*")' if self.quoted else rf"[^{mark}\r\n]{repeat}"
        if (
            not separator.isascii()
            or text.startswith("\ufeff")  # which pyarrow would drop
            or _finds(rf"(?:^|\n)[-+|:,;{mark}{BLANK}]*\n", text)  # which may be filler
            or _may_repeat_header(text, layout)
            or not _finds(rf"^(?:{cell}(?:{mark}{cell})*\r?\n)*$", text)
        ):
            return None
        names, used = list(map(str, range(layout.width))), list(map(str, layout.positions.values()))
        try:
            table = pa_csv.read_csv(
                content := pa.scalar(text).as_buffer(),
                pa_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
                pa_csv.ParseOptions(delimiter=separator, quote_char=self.quoted and '"'),
                pa_csv.ConvertOptions(include_columns=used, column_types=dict.fromkeys(used, "large_string")),
            )
        except pa.ArrowInvalid:  # Some row has another length.
            return None
        columns, end = [column.combine_chunks() for column in table.columns], line + len(table)
        return Block(columns, np.arange(line, end), np.full(len(table), layout.width, np.int32), end)

    def _row_by_row(self, text: str, rest: Iterable[str], line: int, layout: Layout, wanted: Wanted) -> Block:
        """The rows of data that start in `text`, whose first `line` has this number. The last may end in the `rest`."""
        own, first, width = io.StringIO(text, newline="").readlines(), line, layout.width
        rows = self._rows(chain(own, rest), layout.header.separator, strict=True)
        heading = _may_repeat_header(text, layout) and layout.headings[0].casefold()
        positions, kept, lines, lengths = list(layout.positions.values()), list[str](), [], []
        try:
            while rows.line_num < len(own):
                cells, next_line = next(rows), first + rows.line_num
                if next_line > line + 1 and _holds_whole_rows(cells, layout):
                    raise csv.Error("it encloses lines that are whole rows")
                is_data = not is_filler("".join(cells))
                if heading and heading in [cell.strip().casefold() for cell in cells]:
                    is_data = not repeats_header(cells, layout, wanted, f"{self.name}, line {line}")
                if is_data:
                    lines.append(line)
                    lengths.append(len(cells))
                    if len(cells) > width:
                        self._note_overlong(cells, line, layout, wanted)
                    elif len(cells) < width:
                        cells += [""] * (width - len(cells))
                    for position in positions:
                        kept.append(cells[position])
                line = next_line
        except csv.Error as error:
            raise ValueError(
                f"{self.name}, line {line}: a quotation mark is not closed where its cell ends ({error}); "
                "if quotation marks are part of the labels, read the file with quoted=False (--unquoted)"
            ) from error
        columns = [pa.array(kept[at :: len(positions)], "large_string") for at in range(len(positions))]
        return Block(columns, np.array(lines, int), np.array(lengths, np.int32), line)

    def _note_overlong(self, cells: list[str], line: int, layout: Layout, wanted: Wanted) -> None:
        if not is_filler("".join(cells[layout.width :])):
            raise self._misfit(line, len(cells), layout)
        at, separator = layout.positions.get(wanted.value), layout.header.separator
        if at is not None and SPLIT_NUMBER.fullmatch(separator.join(cells[at : at + 2])):
            self.split_numbers += 1
        if cells[0].isdigit():
            self.row_numbers.add(cells[0])

    def _check_long_rows(self, frame: pd.DataFrame, lengths: Array, layout: Layout, wanted: Wanted) -> None:
        """Blank cells past the last column come from the writer if rows need that column, or are all equally long.

        Otherwise an unquoted separator may have split a cell, as it has if every value has digits after it. If no row
        reaches the last heading, it may have split an earlier heading.
        """
        longest, count = lengths.max(), len(lengths)
        if any(layout.header.cells[longest:]):
            raise self._misfit(frame.index[0], lengths[0], layout)
        last_is_needed = not wanted.everything and layout.width - 1 in layout.positions.values()
        split = not last_is_needed and (lengths.min() < longest or self.split_numbers == count)
        numbered = len(self.row_numbers) == count > 1
        if longest > layout.width and (split or (numbered and not wanted.by_position)):
            raise self._misfit(frame.index[int(lengths.argmax())], longest, layout)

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
            if not self.verbatim:  # Only `csv` skips the spaces before a cell.
                labels = labels.apply(lambda cells: cells.str.lstrip())
            short = labels[suspect]
            numbers = [
                short[name].str.match(r"[-+]?\.?\d") & ~short[name].isin(labels[name][whole].unique())
                for name in short
            ]
            moved = np.array(numbers, bool).any(axis=0) & (2 * whole.sum() >= len(whole))
            if wanted.adds_up and wanted.value is not None:
                moved |= lengths[suspect] <= layout.positions[wanted.value]
            suspect[~whole] = moved & (short != "").to_numpy(bool).all(axis=1)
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


def _finds(pattern: str, text: str) -> bool:
    """By pyarrow's RE2, which needs only one pass."""
    return bool(compute.match_substring_regex(text.removesuffix("\n") + "\n", pattern).as_py())


def _may_repeat_header(text: str, layout: Layout) -> bool:
    """Labels often contain their heading, as "user52" does, so it must be a whole cell."""
    edge = rf"[{re.escape(layout.header.separator)}\r\n]"
    heading = re.escape("".join(layout.headings[:1])).replace('"', '"+')  # A quoted cell doubles its marks.
    return bool(heading) and _finds(f"(?:^|{edge})[{BLANK}]*(?i:{heading})[{BLANK}]*{edge}", text)


def _without_marks(text: str, name: str, verbatim: bool) -> str:
    """Files that were joined leave byte order marks at the starts of lines. Anywhere else, one is part of a label."""
    if "\ufeff" not in text:
        return text
    first = LINE_END.split(text.lstrip("\r\n"), maxsplit=1)[0]
    text = re.sub(rf'(?<=[\r\n])\ufeff+(?={re.escape(first)}|"|[\r\n]|$)', "", text)
    if verbatim or not (found := LEADING_MARK.search(text)):
        return text
    warn_caller(
        f"{name}, line {len(LINE_END.findall(text, 0, found.start())) + 1}: a byte order mark at the start of a line "
        "is taken for that of a joined file, and dropped. If it is part of the label, put that in quotation marks",
        LabelWarning,
    )
    return LEADING_MARK.sub("", text)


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
