"""Whether a classic netCDF file was cut off. The library reads zeros past its end, and hides where values lie."""

import math
import os
from collections.abc import Sequence
from typing import Any, BinaryIO

from hosvd._runtime.typing import PathLike

ITEM_BYTES = dict(enumerate([1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8], 1))  # by the format's number for a type


def check_complete(path: PathLike, variables: Sequence[Any]) -> None:
    """`variables` are those that the library found in the file, in their order."""
    with open(path, "rb") as file:
        starts = _starts(file)
    sizes = [
        math.prod(len(d) for d in each.get_dims() if not d.isunlimited()) * each.dtype.itemsize
        for each in variables
    ]
    # A record holds a slice of each variable that has records. Those are padded, unless there is just one.
    slices = [size for size, each in zip(sizes, variables, strict=True) if _has_records(each)]
    record_bytes = slices[0] if len(slices) == 1 else sum(size + -size % 4 for size in slices)
    for variable, start, size in zip(variables, starts, sizes, strict=True):
        end = start + size + (variable.shape[0] - 1 if _has_records(variable) else 0) * record_bytes
        if variable.size and end > (length := os.path.getsize(path)):
            raise ValueError(f"it has {length:,} bytes, and {variable.name!r} ends after {end:,}")


def _has_records(variable: Any) -> bool:
    return any(dimension.isunlimited() for dimension in variable.get_dims())


def _starts(file: BinaryIO) -> list[int]:
    """Where each variable's values begin, which is the last field of its entry in the header."""
    version = file.read(4)[3]
    count_bytes, offset_bytes = 8 if version == 5 else 4, 4 if version == 1 else 8

    def number(width: int = count_bytes) -> int:
        return int.from_bytes(file.read(width))

    def skip_list(item_bytes: int = 1) -> None:
        size = number() * item_bytes
        file.seek(size + -size % 4, os.SEEK_CUR)

    def items() -> range:
        number(4)  # their kind
        return range(number())

    def skip_attributes() -> None:
        for _ in items():
            skip_list()  # the name
            skip_list(ITEM_BYTES[number(4)])

    number()  # the records
    for _ in items():  # Each dimension has a name and a size.
        skip_list()
        number()
    skip_attributes()
    starts = []
    for _ in items():
        skip_list()  # the name
        skip_list(count_bytes)  # the dimensions
        skip_attributes()
        number(4 + count_bytes)  # the type and the size
        starts.append(number(offset_bytes))
    return starts
