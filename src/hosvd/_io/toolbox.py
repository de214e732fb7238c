"""The text files of the Tensor Toolbox, pyttb and GenTen: a word for the kind, a header, then numbers."""

import math
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import BinaryIO, Literal

import numpy as np
from scipy.sparse import coo_array

from hosvd._cp.checks import check_pair
from hosvd._cp.model import CP
from hosvd._io.entries import MAX_ORDER, MAX_SIZE, Entries, write_entries
from hosvd._io.text import Block, TextFile, quoted, write_rows
from hosvd._objectives.components import (
    normal_form,
    with_unit_columns,
)
from hosvd._runtime.typing import Array, Shape

DECLARED_BASES = {"indices-start-at-zero": 0, "indices-start-at-one": 1}
LAYOUTS: dict[str, Literal["C", "F"]] = {"tensor": "F", "matrix": "C"}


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


def read_dense(text: TextFile, kind: str) -> Array:
    shape = read_shape(text)
    return text.values(text.blocks(), math.prod(shape)).reshape(shape, order=LAYOUTS[kind])


def read_sptensor(text: TextFile, flags: list[str], index_base: int | Sequence[int] | None) -> coo_array:
    declared = DECLARED_BASES.get(" ".join(flags))
    if flags and declared is None:
        raise text.error(text.line, f"expected {' or '.join(DECLARED_BASES)}, got {quoted(' '.join(flags))}")
    shape = read_shape(text)
    (count,) = read_integers(text, "the number of entries", 1, low=0)
    entries = Entries.read(text, len(shape), "the header says")
    if len(entries.values) < count:
        raise text.error(text.line, f"the entries are cut off after {len(entries.values)} of {count}")
    if len(entries.values) > count:
        raise entries.error(count, f"there are more entries than the {count} that the header gives")
    if index_base is None:
        index_base = declared
    if index_base is None:
        # An index equal to its mode's size shows base 1, and then a 0 is the bad line.
        reaches_size = any(
            (indices == size).any() for indices, size in zip(entries.indices, shape, strict=True)
        )
        index_base = 0 if any(entries.modes_with_zero()) and not reaches_size else 1
    return entries.to_array(index_base, shape)


def up_to_next_matrix(text: TextFile) -> Iterator[Block]:
    first = text.line + 1
    yield Block(first, list(takewhile(lambda line: line.lower().split() != ["matrix"], text.lines())))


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
    weights, factors = check_pair((weights, factors), text.name)
    with np.errstate(all="ignore"):
        components = with_unit_columns(factors, np.result_type(weights, *factors), weights)
    if not np.isfinite(components.weights).all():
        raise ValueError(f"a component of {text.name} is too large for double precision: scale it down")
    weights, factors = normal_form(components, range(len(shape)))
    return CP(weights, tuple(factors))


def write_header(file: BinaryIO, kind: str, shape: Shape, *counts: int) -> None:
    lines = [kind, len(shape), " ".join(map(str, shape)), *counts]
    file.write("".join(f"{line}\n" for line in lines).encode())


def write_dense(file: BinaryIO, x: Array) -> None:
    write_header(file, "tensor", x.shape)
    for run in np.nditer(x, ["external_loop", "buffered"], order="F", buffersize=65536):
        write_rows(file, [], np.reshape(run, (-1, 1)))


def write_sptensor(file: BinaryIO, x: coo_array) -> None:
    write_header(file, "sptensor", x.shape, x.nnz)
    write_entries(file, x.coords, x.data)


def write_ktensor(file: BinaryIO, weights: Array, factors: Sequence[Array]) -> None:
    write_header(file, "ktensor", tuple(len(factor) for factor in factors), len(weights))
    write_rows(file, [], weights[None, :])
    for factor in factors:
        write_header(file, "matrix", factor.shape)
        write_rows(file, [], factor)
