"""Where the values lie in a netCDF file of the classic formats, CDF-1, CDF-2 and CDF-5.

The netCDF library does not tell. It reads zeros past the end of a file that was cut off, and converts the order of
bytes at half the speed of NumPy.
"""

import math
import mmap
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hosvd._runtime.typing import Array, DType, PathLike

TYPES = dict(
    enumerate(map(np.dtype, ["i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8"]), 1)
)


class _Place(NamedTuple):
    """A size of 0 stands for the number of records. `nbytes` is that of one record, if the variable has any."""

    sizes: list[int]
    dtype: DType
    start: int

    @property
    def has_records(self) -> bool:
        return self.sizes[:1] == [0]

    @property
    def nbytes(self) -> int:
        return math.prod(filter(None, self.sizes)) * self.dtype.itemsize


class _Header:
    """Reads one field after another. The format's version gives the widths of counts and of offsets."""

    def __init__(self, content: mmap.mmap) -> None:
        self.content = content
        version = content.read(4)[3]
        self.count_format = ">Q" if version == 5 else ">I"
        self.offset_format = ">I" if version == 1 else ">Q"

    def number(self, format: str | None = None) -> int:
        format = format or self.count_format
        return int(struct.unpack(format, self.content.read(struct.calcsize(format)))[0])

    def padded(self, itemsize: int = 1) -> bytes:
        size = self.number() * itemsize
        return self.content.read(size + -size % 4)[:size]

    def names(self) -> Iterator[str]:
        """Those of a list's items. The caller reads the rest of each."""
        self.number(">I")  # the kind of list
        return (self.padded().decode(errors="replace") for _ in range(self.number()))

    def skip_attributes(self) -> None:
        for _ in self.names():
            self.padded(TYPES[self.number(">I")].itemsize)

    def place(self, dimensions: list[int]) -> _Place:
        sizes = [dimensions[self.number()] for _ in range(self.number())]
        self.skip_attributes()
        dtype = TYPES[self.number(">I")]
        self.number()  # its bytes, which may not fit this field
        return _Place(sizes, dtype, self.number(self.offset_format))


def mapped_variables(path: PathLike) -> dict[str, Array]:
    """The stored numbers of each variable, as a view of a memory map."""
    with open(path, "rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    header = _Header(content)
    records = header.number()
    dimensions = [header.number() for _ in header.names()]
    header.skip_attributes()
    places = {name: header.place(dimensions) for name in header.names()}
    # A record holds a slice of each variable that has records. Those are padded, unless there is just one.
    slices = [place.nbytes for place in places.values() if place.has_records]
    record_bytes = slices[0] if len(slices) == 1 else sum(size + -size % 4 for size in slices)
    variables = {}
    for name, place in places.items():
        count = records if place.has_records else 1
        if count and (end := place.start + (count - 1) * record_bytes + place.nbytes) > len(content):
            raise ValueError(f"it has {len(content):,} bytes, and {name!r} ends after {end:,}")
        rows = np.ndarray((count, place.nbytes), np.uint8, content, count and place.start, (record_bytes, 1))
        variables[name] = rows.view(place.dtype).reshape([size or records for size in place.sizes])
    return variables
