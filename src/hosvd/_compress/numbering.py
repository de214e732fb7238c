"""Ways to give each value of a part a whole number, for `prediction.py` to code, and to get the values back.

A complex array is numbered as a real one with a new first axis, for the real and the imaginary parts.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from hosvd._compress.streams import Coded, Stream, decode_raw, encode_raw
from hosvd._core.tuning import CODING_BLOCK
from hosvd._linalg.blocks import blocks
from hosvd._runtime.typing import Array, DType

# A table lists at most this many values, and one for this many entries.
LONGEST_TABLE, ENTRIES_PER_LISTED = 256, 64
SAMPLE_SIZE = 4096


def split_complex(values: Array) -> Array:
    return np.stack([values.real, values.imag]) if values.dtype.kind == "c" else values


def joined_complex(parts: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(parts, 0, -1)).view(np.result_type(parts, np.complex64))[..., 0]


def scattered_sample(values: Array) -> Array:
    places = np.random.default_rng(0).integers(values.size, size=min(values.size, SAMPLE_SIZE))
    values = np.atleast_1d(values.squeeze())  # NumPy takes at most 63 arrays as an index.
    sample: Array = values[np.unravel_index(places, values.shape)]
    return sample


def few_values(values: Array, sample: Array) -> Array | None:
    """The distinct values of a real array in ascending order, if they are few. Their bits tell them apart."""
    most, kind = min(LONGEST_TABLE, values.size // ENTRIES_PER_LISTED), f"u{values.itemsize}"
    distinct = np.count_nonzero(np.diff(np.sort(sample.view(kind)))) + 1
    if distinct > most:
        return None
    table = sample[:0].view(kind)
    for cut in blocks(values.shape, CODING_BLOCK):
        bits = values[cut].view(kind).ravel()
        found = np.sort(np.concatenate([table, bits[:1], bits[1:][bits[1:] != bits[:-1]]]))
        if len(table := found[np.append(True, found[1:] != found[:-1])]) > most:
            return None
    return table.view(values.dtype)[np.argsort(table.view(values.dtype))]  # `sort` may turn -0.0 into 0.0


def places_in_table(values: Array, table: Array) -> tuple[Array, Coded]:
    bits = table.view(f"u{table.itemsize}")
    order = np.argsort(bits).astype(np.int32)
    numbers = order[np.searchsorted(bits[order], values.view(bits.dtype))]
    return numbers, Coded({"table": len(table)}, encode_raw(table).streams)


def ordinals(values: Array) -> tuple[Array, Coded]:
    """Whole numbers in the order of the real values, from which every bit of those can be recovered.

    Those of floats are their bits, without the low ones that all lack and the magnitudes below the smallest.
    """
    wide = np.int32 if values.itemsize < 4 or values.dtype.name in ("int32", "float32") else np.int64
    if values.dtype == np.uint64:
        return (values ^ 2**63).view(wide), Coded({}, [])
    if values.dtype.kind != "f":
        return values.astype(wide), Coded({}, [])
    bits = values.view(f"i{values.itemsize}")
    largest = np.iinfo(bits.dtype).max
    magnitudes = (bits & largest).astype(wide, copy=False)
    used = int(np.bitwise_or.reduce(magnitudes, None))
    unused = (used & -used or 1).bit_length() - 1
    magnitudes >>= unused
    skipped = int(((magnitudes - 1) & largest).min()) if used else 0
    np.maximum(magnitudes - skipped, 0, out=magnitudes)
    magnitudes ^= bits >> 8 * values.itemsize - 1
    return magnitudes, Coded({"ordinals": [unused, skipped]}, [])


def exact_values(numbers: Array, layout: dict[str, Any], streams: Iterator[Stream], dtype: DType) -> Array:
    """The inverse of `places_in_table` or `ordinals`, for a real type."""
    if "table" in layout:
        if not 0 < layout["table"] <= LONGEST_TABLE:
            raise ValueError("its table has an impossible length")
        return decode_raw(next(streams), layout["table"], dtype).take(numbers, mode="clip")
    if dtype == np.uint64:
        return numbers.astype(np.int64).view(dtype) ^ 2**63
    if dtype.kind != "f":
        return numbers.astype(dtype)
    unused, skipped = layout["ordinals"]
    bits = numbers.astype(f"i{dtype.itemsize}", copy=False)
    signs = bits >> 8 * dtype.itemsize - 1
    bits ^= signs
    bits += (bits > 0) * bits.dtype.type(skipped)
    bits <<= unused
    bits |= signs & np.iinfo(bits.dtype).min
    return bits.view(dtype)


def typical_spacing(sample: Array) -> float:
    """The distance from a typical value that is not 0 to the next number of its type."""
    if sample.dtype.kind != "f":
        return 1.0
    magnitudes = np.abs(sample[sample != 0])
    middle = float(np.sort(magnitudes)[len(magnitudes) // 2]) if len(magnitudes) else 0.0
    return math.ldexp(float(np.finfo(sample.dtype).eps), math.frexp(middle)[1] - 1) if middle else 0.0
