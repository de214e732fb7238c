"""Lines of indices and a value: all of a FROSTT file, and the body of a Tensor Toolbox `sptensor`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import BinaryIO

import numpy as np
from scipy.sparse import coo_array

from hosvd._io.text import (
    BRACKETED_REAL,
    COMMENT,
    TextFile,
    parse_values,
    quoted,
    why_not_numbers,
    write_rows,
)
from hosvd._runtime.typing import Array, Shape
from hosvd.distributed._comm.communicator import Communicator

MAX_ORDER = 64  # NumPy's and SciPy's
MAX_SIZE = 2**63 - 1
SAMPLE = 50_000  # entries that are searched for repeated coordinates
# Integers parse fastest; floats are what `savetxt` makes of indices. Before 2.3, NumPy reads 1.5 as 1.
INDEX_TYPES = ("i8", "f8") if np.lib.NumpyVersion(np.__version__) >= "2.3.0" else ("f8",)


def parse_table(lines: list[str], order: int) -> Array:
    for value_type, index_type in product(("f8", "c16"), INDEX_TYPES):
        if value_type == "c16" and BRACKETED_REAL.search(" ".join(lines)):
            break
        try:
            columns = [("indices", index_type, (order,)), ("value", value_type)]
            return np.loadtxt(lines, columns, comments=None, ndmin=1)
        except ValueError:
            continue
    raise ValueError("not a table of indices and values")


def parse_entries(lines: list[str], order: int) -> list[Array]:
    """A column of indices for each mode, then the values."""
    if not any(map(str.split, lines)):
        return [np.empty(0, np.int64)] * order + [np.empty(0)]
    table = parse_table(lines, order)
    indices = np.ascontiguousarray(table["indices"].T)
    if indices.dtype.kind == "f" and not ((indices == np.floor(indices)) & (indices < 2**53)).all():
        raise ValueError("an index is not an exact integer")
    if indices.min() < 0:
        raise ValueError("an index is negative")
    return [*(column.astype(np.int64) for column in indices), table["value"].copy()]


def why_not_an_entry(fields: list[str], order: int, source: str) -> str:
    try:
        parse_values(fields)
    except ValueError:
        return why_not_numbers(fields)
    line = quoted(" ".join(fields))
    if len(fields) != order + 1:
        problem = f"expected {order} indices and a value, as {source}, got {len(fields)} fields: {line}"
        return problem + ("; is the file cut off?" if len(fields) <= order else "")
    return f"indices must be whole numbers from 0 to 2^53, got {line}"


@dataclass(frozen=True)
class EntryLines:
    """The entries that follow line `after` of a file, with their indices as written."""

    text: TextFile
    after: int
    indices: list[Array]
    values: Array

    @classmethod
    def read(cls, text: TextFile, order: int, source: str) -> "EntryLines":
        after = text.line
        parse = partial(parse_entries, order=order)
        explain = partial(why_not_an_entry, order=order, source=source)
        blocks = [parse([]), *(text.parse(block, parse, explain) for block in text.blocks())]
        # Popped, so that each column's parts are freed as soon as they are joined.
        columns = [np.concatenate([block.pop(0) for block in blocks]) for _ in range(order + 1)]
        return cls(text, after, columns[:-1], columns[-1])

    def error(self, position: int, problem: str) -> ValueError:
        return self.text.error(self.text.line_of(position, self.after), problem)

    def modes_with_zero(self) -> list[bool]:
        return [not indices.all() for indices in self.indices]

    def may_lack_values(self, ending: str) -> bool:
        """Whether the values may be a mode's indices, if this character follows the first of them.

        A tab opens an empty cell. Many programs end lines in a space, so that takes repeated coordinates too.
        """
        values = self.values[:SAMPLE]
        if not ending.isspace() or values.dtype.kind == "c" or (values != np.abs(np.floor(values))).any():
            return False
        coords = np.column_stack([indices[:SAMPLE] for indices in self.indices])
        return ending == "\t" or len(np.unique(coords, axis=0)) < len(coords)

    def to_array(self, bases: int | Sequence[int], shape: Shape) -> coo_array:
        order = len(self.indices)
        bases = [bases] * order if isinstance(bases, int) else bases
        for name, given in (("index_base", bases), ("shape", shape)):
            if len(given) != order:
                raise ValueError(f"{name}={tuple(given)} does not fit the {order} modes of {self.text.name}")
        for mode, (indices, base) in enumerate(zip(self.indices, bases, strict=True)):
            indices -= base
            if (outside := (indices < 0) | (indices >= shape[mode])).any():
                position = int(outside.argmax())
                raise self.error(
                    position,
                    f"index {int(indices[position]) + base} in column {mode + 1} is outside "
                    f"{base}..{shape[mode] - 1 + base}, counting from {base}: "
                    "mend the line, or pass the right index_base",
                )
        return coo_array((self.values, tuple(self.indices)), shape=shape)


def write_entries(file: BinaryIO, indices: Sequence[Array], values: Array) -> None:
    write_rows(file, [column + np.int64(1) for column in indices], values[:, None])


def read_frostt(
    comm: Communicator,
    text: TextFile,
    first: list[str],
    part: TextFile,
    index_base: int | Sequence[int] | None,
    shape: Shape | None,
) -> coo_array:
    """The entries in this process's `part` of `text`, whose line just read is the `first` with any fields."""
    line, order = text.line, len(first) - 1
    try:
        parse_values(first)
    except ValueError:
        expected = "expected a FROSTT entry, or the word sptensor, tensor, matrix or ktensor"
        raise text.error(line, f"{why_not_numbers(first)} ({expected})") from None
    if not 2 <= order <= MAX_ORDER:
        raise text.error(
            line, f"expected 2 to {MAX_ORDER} indices and a value, got {quoted(' '.join(first))}"
        )
    ends_in_digits = first[-1].isdecimal() and not COMMENT.search(text.latest)
    ending = text.latest.removesuffix("\n")[-1] if ends_in_digits else ""
    part.rewind()
    entries = EntryLines.read(part, order, f"on line {line}")
    if shape is None and not comm.process and entries.may_lack_values(ending):
        raise text.error(
            line,
            f"the line ends in an empty field, so these may be {order + 1} indices with blank values: fill "
            "those in or, if the last number is the value, pass shape or remove the blanks after it",
        )
    found = np.array([entries.modes_with_zero(), [indices.max(initial=0) for indices in entries.indices]])
    has_zero, largest = comm.all_reduce(found, np.maximum)
    bases = (1 - has_zero).tolist() if index_base is None else index_base  # SPLATT's rule
    if shape is None:
        reached = zip(largest.tolist(), np.resize(bases, order).tolist(), strict=True)
        shape = tuple(min(top - base + 1, MAX_SIZE) for top, base in reached)
    return entries.to_array(bases, shape)


def ends_in_empty_slices(x: coo_array) -> bool:
    return any(indices.max(initial=-1) < size - 1 for indices, size in zip(x.coords, x.shape, strict=True))


def write_frostt(file: BinaryIO, x: coo_array) -> None:
    write_entries(file, x.coords, x.data)
    # The format has no header: a zero in the last corner keeps trailing empty slices, for any reader.
    if ends_in_empty_slices(x):
        write_entries(file, [np.array([size - 1]) for size in x.shape], np.zeros(1, x.dtype))
