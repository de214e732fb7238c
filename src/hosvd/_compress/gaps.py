"""The record of where a part's gaps lie."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from hosvd._compress.prediction import Integers, decode_integers
from hosvd._compress.streams import Coded, Stream, inflated
from hosvd._runtime.typing import Array, Shape

MEMORY = 4  # of the coder, for the list of new slices. This is part of the file format.


def encode_gaps(gaps: Array) -> Coded:
    """Gaps such as land stay in place, so a slice of the first mode is kept only if it differs from the last."""
    is_new = np.append(True, (gaps[1:] != gaps[:-1]).any(tuple(range(1, gaps.ndim))))
    layout, streams = Integers(gaps[is_new].astype(np.int32), None).encoded()
    return Coded(layout, [Stream.of(is_new.astype(np.uint32), MEMORY), *streams])


def decode_gaps(layout: dict[str, Any], streams: Iterator[Stream], shape: Shape) -> Array:
    places = np.cumsum(next(streams).numbers(shape[:1], np.uint32, MEMORY) > 0) - 1
    gaps: Array = (decode_integers(layout, streams, (int(places[-1]) + 1, *shape[1:]), None) > 0)[places]
    return gaps


def inflate_gaps(content: bytes | memoryview, shape: Shape) -> Array:
    """Format 2 deflated the bits that say where each slice of the first mode differs from the one before."""
    size = math.prod(shape)
    changes = np.unpackbits(np.frombuffer(inflated(content, -(-size // 8)), np.uint8), count=size)
    return np.logical_xor.accumulate(changes.view(bool).reshape(shape))
