"""The bytes of one part: a few streams, and the layout that describes them in the file's JSON header."""

import itertools
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hosvd._archive import FORMAT_VERSION
from hosvd._compress.values import as_reals
from hosvd._core import entropy
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, DType

# Threads code segments side by side, but each segment learns its statistics anew, which costs some 100 bytes. So an
# array has up to FEW_SEGMENTS short ones, and more only if they are long. The threads play no part, so the bytes are
# the same.
SHORT_SEGMENT, LONG_SEGMENT, FEW_SEGMENTS = 1 << 15, 1 << 19, 4
MEMORY_OF_FORMAT_2 = 4


class Stream(NamedTuple):
    """Segments, which follow each other in `content`."""

    content: bytes | memoryview
    sizes: list[int]
    version: int = FORMAT_VERSION

    @classmethod
    def of(cls, numbers: Array, memory: int, gaps: Array | None = None) -> "Stream":
        """Entropy-coded whole numbers. The coder expects each to be like the 2^`memory` before it along each axis."""
        wanted = max(1, min(numbers.size // SHORT_SEGMENT, FEW_SEGMENTS), numbers.size // LONG_SEGMENT)
        count = min(1 << wanted.bit_length() - 1, numbers.size // numbers.shape[-1])
        segments = entropy.encode(as_reals(numbers), memory, count, thread_count(), gaps)
        return cls(b"".join(segments), list(map(len, segments)))

    def numbers(
        self, shape: Sequence[int], dtype: DType | type, memory: int, gaps: Array | None = None
    ) -> Array:
        out: Array = np.empty(shape, dtype)
        memory, has_groups = (memory, True) if self.version > 2 else (MEMORY_OF_FORMAT_2, False)
        entropy.decode(
            memoryview(self.content), self.sizes, memory, as_reals(out), thread_count(), gaps, has_groups
        )
        return out


class Coded(NamedTuple):
    layout: dict[str, Any]
    streams: list[Stream]

    @property
    def nbytes(self) -> int:
        return sum(len(stream.content) for stream in self.streams)


def split_streams(content: bytes | memoryview, sizes: list[list[int]], version: int) -> Iterator[Stream]:
    bounds = itertools.pairwise(itertools.accumulate(map(sum, sizes), initial=0))
    for (start, stop), own in zip(bounds, sizes, strict=True):
        yield Stream(memoryview(content)[start:stop], own, version)


def encode_raw(values: Array) -> Coded:
    """The first bytes of all entries, then the second bytes, and so on."""
    little = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
    content = little.reshape(-1, 1).view(np.uint8).T.tobytes()
    return Coded({}, [Stream(content, [len(content)])])


def decode_raw(stream: Stream, count: int, dtype: DType) -> Array:
    """Format 2 deflated these bytes."""
    size = count * dtype.itemsize
    planes = stream.content if len(stream.content) == size else inflated(stream.content, size)
    entries = np.frombuffer(planes, np.uint8).reshape(dtype.itemsize, -1).T.copy()
    return entries.view(dtype.newbyteorder("<")).astype(dtype, copy=False).ravel()


def inflated(content: bytes | memoryview, size: int) -> bytes:
    inflater = zlib.decompressobj()
    try:
        result = inflater.decompress(content, size + 1)
    except zlib.error as error:
        raise ValueError(str(error)) from error
    if len(result) != size or not inflater.eof:
        raise ValueError("a stream has the wrong length")
    return result
