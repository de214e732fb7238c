"""The format that MATLAB's versions 5 to 7 share, as its maker's "MAT-File Format" describes it.

A file is a run of elements, each a type code, a length and its bytes. An array is an element whose bytes are
again elements. `scipy.io.loadmat` is not used, since a damaged type code crashes it, and since it cannot look
inside a classdef object.
"""

import math
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import chain
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from hosvd._io.matlab.classdef import ObjectStore, classdef_object
from hosvd._io.matlab.values import Value, as_class, cell_parts, sparse_matrix, struct_parts
from hosvd._runtime.typing import Array, Shape

# Type codes of elements.
INT32, ARRAY, COMPRESSED = 5, 14, 15
STORED_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
# Class codes of arrays, and their flags.
CELL, STRUCT, OBJECT, SPARSE, OPAQUE = 1, 2, 3, 5, 17
CLASSES = {CELL: "cell", STRUCT: "struct", 4: "char", SPARSE: "double", 6: "double", 7: "single"}
CLASSES |= dict(enumerate(["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"], 8))
CLASSES |= {16: "function_handle"}
NUMBER_CLASSES = range(SPARSE, 16)
LOGICAL, COMPLEX = 0x200, 0x800

FILE_HEADER_BYTES = 128
ARRAY_HEADER_BYTES = 1 << 13  # more than an array's flags, sizes, name and class name can take
CHUNK_BYTES = 1 << 16


class Element(NamedTuple):
    code: int
    content: memoryview

    @property
    def text(self) -> str:
        return str(self.content, "utf-8", "replace")


class Reader:
    """The variables of a file, of which only the headers are read at first."""

    def __init__(self, file: BinaryIO, order: str) -> None:
        self.file = file
        self.order = order  # of bytes: "<" or ">"
        self.tag = struct.Struct(order + "II")
        self.objects = cache(self.read_objects)
        self.nameless = Value("", ())

    def list_variables(self) -> dict[str, Value]:
        variables, start, end = {}, FILE_HEADER_BYTES, self.file.seek(0, os.SEEK_END)
        while start < end:
            self.file.seek(start)
            code, size = self.tag.unpack(self.file.read(8))
            if code not in (ARRAY, COMPRESSED) or start + 8 + size > end:
                raise ValueError(f"there is no whole variable at byte {start}")
            load = partial(self.inflate if code == COMPRESSED else self.copy, start + 8, size)
            name, value = self.array(load(ARRAY_HEADER_BYTES), load)
            if name:
                variables[name] = value
            else:
                self.nameless = value
            start += 8 + size
        return variables

    def copy(self, start: int, size: int, limit: int | None = None) -> memoryview:
        content = bytearray(min(size, limit or size))
        self.file.seek(start)
        self.file.readinto(content)  # type: ignore[attr-defined]
        return memoryview(content)

    def inflate(self, start: int, size: int, limit: int | None = None) -> memoryview:
        """The bytes of a compressed array, or only the first of them."""
        stream, content = zlib.decompressobj(), bytearray()
        self.file.seek(start)
        for done in range(0, size, CHUNK_BYTES):
            content += stream.decompress(self.file.read(min(CHUNK_BYTES, size - done)), limit or 0)
            if stream.eof or (limit and len(content) >= limit):
                break
        code, length = self.tag.unpack_from(content)
        # Some programs leave the stream unfinished, without its checksum. Then its length must be right.
        if code != ARRAY or not (limit or stream.eof or len(content) == 8 + length):
            raise ValueError(f"the compressed variable at byte {start - 8} is incomplete")
        return memoryview(content)[8:]

    def elements(self, content: memoryview) -> Iterator[Element]:
        """The elements one by one. To ask for more than there are is an error."""
        start = 0
        while start + 8 <= len(content):
            code, size = self.tag.unpack_from(content, start)
            if code >> 16:  # up to four bytes share the tag with their code and length
                yield Element(code & 0xFFFF, content[start + 4 : start + 8][: code >> 16])
                start += 8
            else:
                yield Element(code, content[start + 8 : start + 8 + size])
                start += 8 + size + -size % 8
        raise ValueError("an array ends early")

    def numbers(self, element: Element) -> Array:
        if element.code not in STORED_TYPES:
            raise ValueError(f"{element.code} is not the code of a type of numbers")
        values = np.frombuffer(element.content, self.order + STORED_TYPES[element.code])
        # A view spares a copy of a large array, but a small one must not keep its whole struct in memory.
        return values if 2 * values.nbytes > memoryview(element.content.obj).nbytes else values.copy()

    def nested(self, element: Element) -> Value:
        if element.code != ARRAY:
            raise ValueError(f"an array was expected, got an element of type {element.code}")
        if not element.content:
            return Value("double", (0, 0), partial(np.empty, (0, 0)))
        return self.array(element.content, lambda: element.content)[1]

    def array(self, head: memoryview, load: Callable[[], memoryview]) -> tuple[str, Value]:
        """The name and value of the array whose bytes begin with `head`. `load` gives all of them."""
        header = self.elements(head)

        def after(count: int) -> Iterator[Element]:
            elements = self.elements(load())
            for _ in range(count):
                next(elements)
            return elements

        flags = int(self.numbers(next(header))[0])
        code = flags & 0xFF
        if code == OPAQUE:
            name, system, kind = (next(header).text for _ in range(3))
            if system != "MCOS":  # Java's and COM's objects
                return name, Value(kind, (1, 1))
            if kind == "FileWrapper__":
                return name, self.nested(next(after(4)))
            return name, classdef_object(kind, lambda: self.nested(next(after(4))), self.objects)
        shape, name = tuple(self.numbers(next(header)).tolist()), next(header).text
        if not all(isinstance(size, int) and size >= 0 for size in shape):
            raise ValueError(f"{name!r} cannot have the shape {shape}")
        if code != OBJECT and code not in CLASSES:
            raise ValueError(f"{name!r} has the unknown class {code}")
        kind = next(header).text if code == OBJECT else CLASSES[code]
        value = Value("logical" if code in NUMBER_CLASSES and flags & LOGICAL else kind, shape)
        if code in NUMBER_CLASSES:
            read = partial(self.sparse if code == SPARSE else self.dense, value.kind, shape, flags)
            value.read = lambda: read(after(3))
        elif code == CELL:
            value.find_parts = lambda: cell_parts(self.take(after(3), math.prod(shape)))
        elif code in (STRUCT, OBJECT):
            value.find_parts = lambda: self.fields(kind, math.prod(shape), after(3 + (code == OBJECT)))
        return name, value

    def take(self, elements: Iterator[Element], count: int) -> list[Value]:
        return [self.nested(next(elements)) for _ in range(count)]

    def fields(self, kind: str, count: int, elements: Iterator[Element]) -> dict[str, Value]:
        width, padded = int(self.numbers(next(elements))[0]), bytes(next(elements).content)
        names = [padded[at : at + width].partition(b"\0")[0] for at in range(0, len(padded), width or 1)]
        values = self.take(elements, count * len(names))
        return struct_parts(
            kind, {name.decode(errors="replace"): values[at :: len(names)] for at, name in enumerate(names)}
        )

    def dense(self, kind: str, shape: Shape, flags: int, elements: Iterator[Element]) -> Any:
        parts = [next(elements) for _ in range(2 if flags & COMPLEX else 1)]
        # These are row indices: Octave labels such a sparse matrix dense.
        if kind == "logical" and parts[0].code == INT32:
            return self.sparse(kind, shape, flags, chain(parts, elements))
        return as_class(kind, *map(self.numbers, parts)).reshape(shape, order="F")

    def sparse(self, kind: str, shape: Shape, flags: int, elements: Iterator[Element]) -> Any:
        rows, starts = self.numbers(next(elements)), self.numbers(next(elements))[: shape[1] + 1]
        parts = [next(elements) for _ in range(2 if flags & COMPLEX else 1)]
        if kind == "logical" and len(parts[0].content) < 8 * int(starts[-1]):
            values = np.frombuffer(parts[0].content, np.uint8) != 0  # MATLAB calls these bytes doubles
        else:
            values = as_class(kind, *map(self.numbers, parts))
        return sparse_matrix(shape, rows, starts, values)

    def read_objects(self) -> ObjectStore:
        """The properties of classdef objects lie in a nameless array of bytes, which is itself a small file."""
        content = memoryview(self.nameless.read().ravel())
        systems = self.nested(next(self.elements(content[8:])))
        return ObjectStore(systems.parts[".MCOS"], self.order)


def read_variables(file: BinaryIO) -> dict[str, Value]:
    file.seek(FILE_HEADER_BYTES - 2)
    return Reader(file, "<" if file.read(2) == b"IM" else ">").list_variables()
