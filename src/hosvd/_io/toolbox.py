"""The text files of the Tensor Toolbox, pyttb and GenTen: a word for the kind, a header, then numbers."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, takewhile
from typing import BinaryIO

import numpy as np
from scipy.sparse import coo_array

from hosvd._cp.checks import check_pair
from hosvd._cp.model import CP
from hosvd._io.entries import MAX_ORDER, MAX_SIZE, EntryLines, write_entries
from hosvd._io.text import Lines, TextFile, quoted, write_rows
from hosvd._objectives.components import normal_form, with_unit_columns
from hosvd._runtime.typing import Array, Shape

DECLARED_BASES = {"indices-start-at-zero": 0, "indices-start-at-one": 1}
MATRIX_KINDS = ("matrix", "facmatrix")  # the second is GenTen's
KINDS = ("tensor", "sptensor", "ktensor", *MATRIX_KINDS)


def read_toolbox(
    text: TextFile, first: list[str], index_base: int | Sequence[int] | None
) -> Array | coo_array | CP:
    """`first` holds the fields of the line just read, which begin with one of the `KINDS`."""
    kind, flags = first[0].lower(), " ".join(first[1:]).lower()
    if flags and flags not in DECLARED_BASES:  # GenTen allows these after any kind
        expected = " or ".join(DECLARED_BASES) if kind == "sptensor" else f"nothing after {kind}"
        raise text.error(text.line, f"expected {expected}, got {quoted(flags)}")
    if kind == "sptensor":
        return read_sptensor(text, DECLARED_BASES.get(flags) if index_base is None else index_base)
    if kind == "ktensor":
        return read_ktensor(text)
    if kind in MATRIX_KINDS:
        return read_matrix(text)
    shape = read_shape(text)
    return text.values(text.blocks(), math.prod(shape)).reshape(shape, order="F")


def read_integers(text: TextFile, what: str, count: int, low: int = 1, high: int = MAX_SIZE) -> Shape:
    fields = text.next_fields(what)
    integers = tuple(int(field) if field.isdecimal() and len(field) < 20 else -1 for field in fields)
    if len(integers) != count or not all(low <= integer <= high for integer in integers):
        wanted = f"{count} whole number{'s' * (count > 1)} from {low} to {high}"
        raise text.error(text.line, f"expected {what} ({wanted}), got {quoted(' '.join(fields))}")
    return integers


def read_shape(text: TextFile) -> Shape:
    (order,) = read_integers(text, "the number of modes", 1, high=MAX_ORDER)
    return read_integers(text, "the sizes", order)


def closing_spaces(line: str) -> int:
    return len(line.rstrip("\n")) - len(line.rstrip(" \n"))


def read_matrix(text: TextFile) -> Array:
    """MATLAB writes a lone matrix column by column, and pyttb and GenTen row by row.

    MATLAB's file shows itself in two ways: a space follows the sizes but not the word before them, and each
    value has a line of its own.
    """
    after_kind = closing_spaces(text.latest)
    shape = read_shape(text)
    space_after_sizes = closing_spaces(text.latest) > after_kind
    first = Lines(text.line + 1, [])
    for line in text.lines():
        first.lines.append(line)
        if line.strip():
            break
    by_columns = space_after_sizes and len(" ".join(first.lines).split()) == 1
    values = text.values(chain([first], text.blocks()), math.prod(shape))
    return values.reshape(shape, order="F" if by_columns else "C")


def read_sptensor(text: TextFile, index_base: int | Sequence[int] | None) -> coo_array:
    shape = read_shape(text)
    (count,) = read_integers(text, "the number of entries", 1, low=0)
    entries = EntryLines.read(text, len(shape), "the header says")
    if len(entries.values) < count:
        raise text.error(text.line, f"the entries are cut off after {len(entries.values)} of {count}")
    if len(entries.values) > count:
        raise entries.error(count, f"there are more entries than the {count} that the header gives")
    if index_base is None:
        # An index equal to its mode's size shows base 1, and then a 0 is the bad line.
        reaches_size = any(
            (indices == size).any() for indices, size in zip(entries.indices, shape, strict=True)
        )
        index_base = 0 if any(entries.modes_with_zero()) and not reaches_size else 1
    return entries.to_array(index_base, shape)


def starts_matrix(line: str) -> bool:
    kind, *flags = line.lower().split() or [""]
    return kind in MATRIX_KINDS and all(flag in DECLARED_BASES for flag in flags)


def up_to_next_matrix(text: TextFile) -> Iterator[Lines]:
    first = text.line + 1
    yield Lines(first, list(takewhile(lambda line: not starts_matrix(line), text.lines())))


def read_ktensor(text: TextFile) -> CP:
    shape = read_shape(text)
    (rank,) = read_integers(text, "the rank", 1)
    weights, factors = text.values(up_to_next_matrix(text), rank), []
    for size in shape:
        if (found := read_shape(text)) != (size, rank):
            raise text.error(text.line, f"expected a factor of shape {(size, rank)}, got {found}")
        factors.append(text.values(up_to_next_matrix(text), size * rank).reshape(size, rank))
    if any(map(str.split, text.lines())):
        raise text.error(text.line, f"there are more factors than the {len(shape)} that the header gives")
    return as_cp(weights, factors, text.name)


def as_cp(weights: Array, factors: Sequence[Array], name: str) -> CP:
    """The same tensor in our normal form, with unit columns and descending weights."""
    weights, factors = check_pair((weights, factors), name)
    with np.errstate(all="ignore"):
        components = with_unit_columns(factors, np.result_type(weights, *factors), weights)
    if not np.isfinite(components.weights).all():
        raise ValueError(f"a component of {name} is too large for double precision: scale it down")
    weights, factors = normal_form(components, range(len(factors)))
    return CP(weights, tuple(factors))


def write_header(file: BinaryIO, kind: str, shape: Shape, *counts: int) -> None:
    lines = [kind, len(shape), " ".join(map(str, shape)), *counts]
    file.write("".join(f"{line}\n" for line in lines).encode())


def write_dense(file: BinaryIO, x: Array) -> None:
    write_header(file, "tensor", x.shape)
    for run in np.nditer(x, ["external_loop", "buffered"], order="F", buffersize=65536):
        write_rows(file, [], np.reshape(run, (-1, 1)))


def write_sptensor(file: BinaryIO, x: coo_array) -> None:
    # Without the second word GenTen counts from 0. MATLAB and pyttb look only at the first.
    write_header(file, "sptensor indices-start-at-one", x.shape, x.nnz)
    write_entries(file, x.coords, x.data)


def write_ktensor(file: BinaryIO, weights: Array, factors: Sequence[Array]) -> None:
    write_header(file, "ktensor", tuple(len(factor) for factor in factors), len(weights))
    signs = np.where(weights.real < 0, -1, 1).astype(np.int8)  # GenTen refuses a negative weight
    write_rows(file, [], (weights * signs)[None, :])
    for factor in [*factors[:-1], factors[-1] * signs]:
        write_header(file, "matrix", factor.shape)
        write_rows(file, [], factor)
