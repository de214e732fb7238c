"""A delimited text file: where its header and columns are, and its rows."""

import bz2
import csv
import functools
import gzip
import io
import lzma
import os
import re
import unicodedata
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import chardet
import pandas as pd

from hosvd._runtime.typing import PathLike
from hosvd.tags._tables.columns import find_column, matching_columns

DECOMPRESS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
}
UNICODE_FORMS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# The code pages that may be guessed. Other Latin ones are left out, because a few accented letters are not
# enough to tell them from cp1252.
CODE_PAGES = ("cp1252", "cp1251", "cp932", "cp949", "gb18030")
# chardet's guess replaces cp1252 only from this confidence on. It lies a little above the 0.02 that chardet
# was seen to give other pages for small Western tables; a higher one would miss short Cyrillic or CJK text.
CONVINCING = 0.035
SEPARATORS = "\t;|, "
# The header and the separator are looked for in this many lines, each cut to this length. The limits bound
# the time spent on a file that is no table. Round numbers, never tuned.
HEAD_LINES = 100
HEAD_LINE_LENGTH = 20_000
# Without a header, the separator is guessed from this many lines, taken from well below any title. Never tuned.
SNIFFED_LINES = 10

Columns = Mapping[str, str | int]


@dataclass(frozen=True)
class TableLayout:
    """Where a file keeps its labels.

    The data starts after `skipped` lines, and its rows have `width` cells. `positions` gives each mode's
    column, and `headings` the header's text in those columns, if there is a header.
    """

    separator: str
    positions: Mapping[str, int]
    width: int
    skipped: int
    headings: Sequence[str] = ()


@dataclass(frozen=True)
class TextTable:
    """The decompressed bytes of a table, with their encoding. `name` is the path as error messages show it."""

    name: str
    content: bytes
    encoding: str
    quoted: bool

    @classmethod
    def open(
        cls, path: PathLike, encoding: str | None, quoted: bool, *, or_unicode: bool = False
    ) -> "TextTable":
        """Read a file, and detect its encoding unless one is given.

        With `or_unicode`, a given `encoding` is used only if the file is not in a Unicode encoding.
        """
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"expected the path of a file, got {type(path).__name__}")
        name, content = repr(os.fspath(path)), Path(path).read_bytes()
        try:
            content = DECOMPRESS.get(Path(path).suffix.lower(), bytes)(content)
        except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
            raise ValueError(f"{name} cannot be decompressed: {error}") from error
        if not content.strip():
            raise ValueError(f"{name} is empty")
        if encoding is not None and not or_unicode:
            return cls(name, content, encoding, quoted)
        pages = CODE_PAGES if encoding is None else (encoding,)
        guess = chardet.detect(
            content,
            max_bytes=len(content),
            include_encodings=UNICODE_FORMS + pages,
            no_match_encoding=pages[0],
        )
        if (found := guess["encoding"]) is None:
            raise ValueError(f"{name} is not a text file: save a workbook as CSV, or unpack an archive")
        if not found.lower().startswith("utf") and not content.isascii():
            found = found if guess["confidence"] >= CONVINCING else pages[0]
            _check_code_page(name, content, found, guessed=encoding is None)
        return cls(name, content, found, quoted)

    def lines(self) -> Iterator[str]:
        try:
            with io.TextIOWrapper(io.BytesIO(self.content), self.encoding, newline="") as text:
                yield text.readline().lstrip("\ufeff")
                yield from text
        except (UnicodeError, LookupError) as error:
            raise ValueError(
                f"{self.name} cannot be read as {self.encoding} ({error}): give its encoding"
            ) from error

    def head(self) -> list[tuple[int, str]]:
        """The first non-empty lines, with their line numbers."""
        filled = (
            (number, line) for number, line in enumerate(self.lines(), 1) if line.strip(SEPARATORS + "\r\n")
        )
        return [
            (number, line[:HEAD_LINE_LENGTH].rstrip("\r\n")) for number, line in islice(filled, HEAD_LINES)
        ]

    def rows(self, lines: Iterator[str] | list[str], separator: str, *, strict: bool = False) -> Any:
        quoting: Any = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        return csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict)

    def cells(self, line: str, separator: str) -> list[str]:
        return [_label(cell) for cell in next(self.rows([line], separator))]

    def layout(self, wanted: Columns, optional: list[str], separator: str | None) -> TableLayout:
        """Find the columns of the `wanted` modes, and those of the `optional` ones that the header has."""
        if separator is not None and (
            not isinstance(separator, str) or len(separator) != 1 or separator in '"\r\n'
        ):
            raise ValueError(f"separator must be one character, such as ';', got {separator!r}")
        if any(isinstance(column, int) for column in wanted.values()):
            return self.layout_by_position(wanted, separator)
        return self.layout_by_header(wanted, optional, separator)

    def layout_by_header(self, wanted: Columns, optional: list[str], separator: str | None) -> TableLayout:
        """Take for the header the line, among the first, that best matches the wanted headings."""
        lines = [(number, line, separator or _sniff(line) or ",") for number, line in self.head()]
        split = [(number, self.cells(line, found), found) for number, line, found in lines]

        def likeness(row: tuple[int, list[str], str]) -> tuple[int, ...]:
            _, cells, found = row
            required = [bool(matching_columns(str(heading), cells)) for heading in wanted.values()]
            further = [bool(matching_columns(mode, cells)) for mode in optional]
            # A title may contain the header's words too, so a line that is split by spaces ranks lower.
            matches = sum(required + further)
            return all(required), matches > 0, len(cells) > 1, found != " ", matches

        number, cells, found = max(split, key=likeness, default=(0, [], ","))
        located = {mode: find_column(str(heading), cells, self.name) for mode, heading in wanted.items()}
        if absent := [wanted[mode] for mode, position in located.items() if position is None]:
            seen = f"line {number} has {[cell[:40] for cell in cells[:12]]}"
            example = {mode: position for position, mode in enumerate(wanted)}
            raise ValueError(
                f"{self.name} has no header with the columns {absent}; {seen}. In columns (--column), give each "
                f"mode's heading or, if the file has no header, its position: {example}"
            )
        for mode in optional:
            if (position := find_column(mode, cells, self.name)) not in located.values():
                located[mode] = position
        positions = {mode: position for mode, position in located.items() if position is not None}
        return TableLayout(found, positions, len(cells), number, [cells[p] for p in positions.values()])

    def layout_by_position(self, wanted: Columns, separator: str | None) -> TableLayout:
        """The layout for columns that are given by number. A header is skipped if one is recognised."""
        head = self.head()
        positions = {mode: int(position) for mode, position in wanted.items()}
        lines = [line for _, line in head]
        sample = "\n".join(lines[len(lines) // 2 :][-SNIFFED_LINES:])
        found = separator or _sniff(sample, _plausible_separators(lines, max(positions.values()) + 1))
        if found is None:
            raise ValueError(f"the separator of {self.name} is unclear: give it")
        split = [(number, self.cells(line, found)) for number, line in head]
        widths = Counter(len(cells) for _, cells in split)
        width = max(widths, key=lambda cells: (widths[cells], cells), default=0)
        if max(positions.values()) >= width:
            raise ValueError(
                f"{self.name} has {width} columns, too few for the positions {positions}, from 0"
            )
        for number, cells in split:
            headings = [cells[position] for position in positions.values() if position < len(cells)]
            if len(headings) == len(positions) and all(headings):  # the first full row: a header or data
                recognised = sum(
                    bool(matching_columns(mode, [heading]))
                    for mode, heading in zip(positions, headings, strict=True)
                )
                if 2 * recognised > len(positions):  # most cells name their modes
                    return TableLayout(found, positions, width, number, headings)
                break
        return TableLayout(found, positions, width, 0)

    def read(self, layout: TableLayout, *, keep_incomplete: bool = False) -> tuple[pd.DataFrame, list[int]]:
        """Return the table, and the line numbers of the rows that lack a label, which are dropped by default."""
        positions, width = list(layout.positions.values()), layout.width
        if len(set(positions)) < len(positions):
            raise ValueError(f"columns gives one column of {self.name} to several modes: {layout.positions}")
        rows = self.rows(islice(self.lines(), layout.skipped, None), layout.separator, strict=True)
        labels: list[str] = []
        label_of = functools.cache(_label)  # also keeps one string for each label, however many rows have it
        incomplete, line = [], layout.skipped + 1
        try:
            for cells in rows:
                if layout.skipped + rows.line_num > line and _holds_whole_rows(cells, layout):
                    raise csv.Error("it encloses lines that are whole rows")
                if len(cells) < width:
                    cells += [""] * (width - len(cells))
                elif len(cells) > width and "".join(cells[width:]).strip():
                    raise ValueError(
                        f"{self.name}, line {line}: {len(cells)} cells in a table of {width} columns; "
                        f"put quotation marks around a label that contains {layout.separator!r}"
                    )
                row = [label_of(cells[position]) for position in positions]
                if not all(row):
                    if _label("".join(cells)):
                        incomplete.append(line)
                        labels += row if keep_incomplete else ()
                elif row != layout.headings:  # files that were joined repeat their header
                    labels += row
                line = layout.skipped + rows.line_num + 1
        except csv.Error as error:
            raise ValueError(
                f"{self.name}, line {line}: a quotation mark is not closed where its cell ends ({error}); "
                "if quotation marks are part of the labels, read the file with quoted=False (--unquoted)"
            ) from error
        table = {mode: labels[column :: len(positions)] for column, mode in enumerate(layout.positions)}
        return pd.DataFrame(table, dtype=str), incomplete


def _check_code_page(name: str, content: bytes, encoding: str, *, guessed: bool) -> None:
    """Refuse a file that mixes UTF-8 with a code page, and warn if the code page was only `guessed`."""
    as_utf8 = content.decode("utf-8", "replace")
    stray = as_utf8.count("\ufffd")
    if not stray:
        return
    number = len(as_utf8[: as_utf8.index("\ufffd") + 1].encode().splitlines())
    line = content.splitlines()[number - 1]
    # Bytes of a code page seldom form valid UTF-8. So if at least half of the non-ASCII characters are valid,
    # the file is UTF-8 with a few foreign lines.
    if len(as_utf8) - len(as_utf8.encode("ascii", "ignore")) >= 2 * stray:
        raise ValueError(
            f"{name} mixes encodings: it is mostly UTF-8, but line {number} is not ({line[:80]!r}); "
            "retype that line, or give encoding (--encoding) if the whole file is in a code page"
        )
    if guessed:
        warnings.warn(
            f"{name} is not UTF-8, and was read as {encoding}: line {number} is "
            f"{line.decode(encoding, 'replace')[:80]!r}. If that is garbled, give encoding (--encoding), "
            "such as 'cp1250' for Central European text",
            UnicodeWarning,
            stacklevel=4,
        )


def _label(cell: str) -> str:
    """A cell without padding, and with its accents composed: macOS may store them as separate characters."""
    return unicodedata.normalize("NFC", cell.strip("\0\ufeff").strip())


def _holds_whole_rows(cells: list[str], layout: TableLayout) -> bool:
    """Whether every line of a row that spans several is a full row itself, as when two stray quotes join rows."""
    rows = [line.split(layout.separator) for line in layout.separator.join(cells).splitlines() if line]
    return len(rows) > 1 and all(
        len(row) == layout.width and all(row[position].strip() for position in layout.positions.values())
        for row in rows
    )


def _plausible_separators(lines: list[str], width: int) -> str:
    """The separators that split the most lines into at least `width` cells, and the space.

    Being in every line is not enough: labels may contain another separator, such as the bars in
    "Action|Comedy".
    """
    fitting = {mark: sum(line.count(mark) + 1 >= width for line in lines) for mark in SEPARATORS.strip(" ")}
    return "".join(mark for mark in fitting if fitting[mark] == max(fitting.values())) + " "


def _sniff(sample: str, separators: str = SEPARATORS) -> str | None:
    # Quoted text is masked, since csv.Sniffer takes any character before a quotation mark for the separator.
    sample = re.sub(r""""[^"]*"|['"]""", "x", sample)
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    try:
        return sniffer.sniff(sample, separators).delimiter
    except csv.Error:
        return None
