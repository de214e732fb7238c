"""Numbers out of a text file, a block of lines at a time, with errors that name the line."""

import gzip
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, BinaryIO, NamedTuple, TextIO, TypeVar

import numpy as np

from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array, PathLike

Parsed = TypeVar("Parsed")

BLOCK_CHARACTERS = 1 << 17  # small enough that a block's lines stay in cache
GZIP_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile)
# A comment starts with # or, in GenTen, with //. A spreadsheet's #N/A and #REF!, and old Windows programs'
# 1.#INF, are no comments but values that went wrong.
COMMENT = re.compile(r"#(?!N/A|DIV/0!|(?:NULL|NUM|REF|VALUE)!|NAME\?|(?<=\.#)(?:IN|QNAN|SNAN)).*|(?<!\S)//.*")
# Spreadsheets may write -4 as (4). NumPy, which writes complex numbers in brackets, would read that as 4+0j.
BRACKETED_REAL = re.compile(r"\([^j)]*\)")


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


class Lines(NamedTuple):
    """Consecutive lines, and the number of the first."""

    first: int
    lines: list[str]


def parse_values(lines: list[str]) -> Array:
    """Every number on these lines: float64, or complex128 if one of them needs it."""
    row = " ".join(lines).replace("\n", " ")
    if not row.strip():
        return np.empty(0)
    try:
        return np.loadtxt([row], np.float64, comments=None, ndmin=1)
    except ValueError:
        if BRACKETED_REAL.search(row):
            raise
        return np.loadtxt([row], np.complex128, comments=None, ndmin=1)


def first_refused(items: list[str], parse: Callable[[list[str]], object]) -> int:
    """By bisection, the position of the first item that makes `parse` raise."""
    low, high = 0, len(items)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            parse(items[low:middle])
            low = middle
        except ValueError:
            high = middle
    return low


def why_not_numbers(fields: list[str]) -> str:
    field = fields[first_refused(fields, parse_values)]
    if "\0" in field or "\ufffd" in field:
        return (
            "this is not UTF-8 text: unpack the file if it is compressed, give its shape and dtype if it is raw "
            "binary, or else save it as UTF-8"
        )
    if "#" in field:
        return f"{quoted(field)} stands where a number should: mend or remove the line"
    if BRACKETED_REAL.search(field):
        return f"{quoted(field)} is a real number in brackets: remove them, and write a minus sign if it is negative"
    if "," in field or ";" in field:
        return f"{quoted(field)} is not a number: put spaces or tabs between fields, and a point in decimals"
    return f"{quoted(field)} is not a number, such as 2, -1.5e3 or 1+2j; comments start with #"


class TextFile:
    """A text file, gzipped or not, that counts the lines it hands out, which are free of comments."""

    def __init__(self, path: PathLike, *, zipped: bool) -> None:
        self.name = repr(os.fspath(path))
        opener: Callable[..., Any] = gzip.open if zipped else open
        self.open: Callable[[], TextIO] = partial(opener, path, "rt", encoding="utf-8-sig", errors="replace")
        self.text: TextIO = self.open()
        self.line = 0
        self.latest = ""  # the last of `lines()`, as written

    def close(self) -> None:
        self.text.close()

    def rewind(self) -> None:
        self.close()
        self.text, self.line = self.open(), 0

    def error(self, line: int, problem: str) -> ValueError:
        return ValueError(f"{self.name}, line {line}: {problem}")

    def lines(self) -> Iterator[str]:
        try:
            while line := self.text.readline():
                self.line, self.latest = self.line + 1, line
                yield COMMENT.sub("", line)
        except GZIP_ERRORS as error:
            raise self.error(self.line + 1, f"the gzipped file is cut off or damaged ({error})") from error

    def next_fields(self, expected: str) -> list[str]:
        """The fields of the next line that is neither blank nor a comment."""
        for fields in filter(None, map(str.split, self.lines())):
            return fields
        raise self.error(max(self.line, 1), f"the file ends before {expected}: it is empty or cut off")

    def line_of(self, position: int, after: int) -> int:
        """Reads the file again for the number of a line, counted among those with fields."""
        self.rewind()
        next(islice(filter(str.split, islice(self.lines(), after, None)), position, None))
        return self.line

    def blocks(self) -> Iterator[Lines]:
        """The rest of the file."""
        try:
            while text := self.text.read(BLOCK_CHARACTERS) + self.text.readline():
                text = text.removesuffix("\n")
                if "#" in text or "/" in text:  # far quicker than the pattern's own search
                    text = COMMENT.sub("", text)
                block = Lines(self.line + 1, text.split("\n"))
                self.line += len(block.lines)
                yield block
        except GZIP_ERRORS:
            self.rewind()
            for _ in self.lines():  # meets the same damage, and knows the line
                pass
            raise

    def parse(
        self, block: Lines, parse: Callable[[list[str]], Parsed], explain: Callable[[list[str]], str]
    ) -> Parsed:
        try:
            return parse(block.lines)
        except ValueError:
            position = first_refused(block.lines, parse)
            raise self.error(block.first + position, explain(block.lines[position].split())) from None

    def values(self, blocks: Iterable[Lines], count: int) -> Array:
        """Exactly `count` numbers, any number of them to a line."""
        check_fits(f"the array in {self.name}", (count,), np.float64, "convert it to .npy, which is mapped")
        values, filled = np.empty(0), 0
        for block in blocks:
            part = self.parse(block, parse_values, why_not_numbers)
            if filled + len(part) > count:
                fitting = np.cumsum([len(line.split()) for line in block.lines]) <= count - filled
                line = block.first + int(fitting.sum())
                raise self.error(line, f"there are more values than the {count} that the header gives")
            values = values.astype(np.result_type(values, part), copy=False)
            # The header may be wrong, so memory follows what the file holds.
            if filled + len(part) > len(values):
                values.resize(min(count, 2 * (filled + len(part))), refcheck=False)
            values[filled : filled + len(part)] = part
            filled += len(part)
        if filled < count:
            raise self.error(self.line, f"the values are cut off after {filled} of {count}")
        return values


def write_rows(file: BinaryIO, indices: list[Array], values: Array) -> None:
    """A line for each row of the matrix `values`, after that row's indices. Every bit of a value is kept."""
    value_format = "{}{:+}j" if values.dtype.kind == "c" else "{}"
    line_format = " ".join(["{}"] * len(indices) + [value_format] * values.shape[1]) + "\n"
    parts = [values.real, values.imag] if values.dtype.kind == "c" else [values]
    columns = [*indices, *(part[:, column] for column in range(values.shape[1]) for part in parts)]
    step = 1 + 65536 // len(columns)
    for start in range(0, len(values), step):
        rows = map(line_format.format, *(column[start : start + step].tolist() for column in columns))
        file.write("".join(rows).encode())
