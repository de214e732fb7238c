"""The bytes of one part of a compressed array: either the levels of a Tucker model, or the exact values.

A part has a `layout`, which goes into the file's JSON header, and its `content`. `docs/architecture.md` describes both.
"""

import itertools
import math
import zlib
from typing import Any, NamedTuple

import numpy as np

from hosvd._compress.quantising import Quantised, QuantisedFactor, as_reals
from hosvd._core import entropy
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, DType, Shape

MEMORY = 4  # the coder's averages look back over about 2^4 entries. This is part of the file format.
# Threads code segments side by side, but each segment learns its statistics anew, which costs some 100 bytes. So an
# array has up to FEW_SEGMENTS short ones, and more only if they are long. The threads play no part, so the bytes are
# the same.
SHORT_SEGMENT, LONG_SEGMENT, FEW_SEGMENTS = 1 << 15, 1 << 19, 4
WHOLE, PLAIN, COSINE = "wpc"  # how a mode's factor is stored


class Coded(NamedTuple):
    """`layout["sizes"]` lists the bytes of each segment of each stream, in the order in which `content` has them."""

    layout: dict[str, Any]
    content: bytes | memoryview

    @property
    def is_exact(self) -> bool:
        return "step" not in self.layout

    def streams(self) -> list[tuple[memoryview, list[int]]]:
        sizes, content = self.layout["sizes"], memoryview(self.content)
        bounds = itertools.pairwise(itertools.accumulate(map(sum, sizes), initial=0))
        return [(content[start:stop], own) for (start, stop), own in zip(bounds, sizes, strict=True)]

    def factor_bytes(self) -> dict[int, int]:
        modes = [mode for mode, kind in enumerate(self.layout["factors"]) if kind != WHOLE]
        return dict(zip(modes, map(sum, self.layout["sizes"][2:]), strict=True))


def encode_levels(model: Quantised) -> Coded:
    """The streams are the core, the differences between the exponents of all columns, and each factor."""
    factors = [factor for factor in model.factors if factor]
    exponents = np.concatenate([[0.0], *(factor.exponents for factor in factors)])
    arrays = [model.core, np.diff(exponents, prepend=0), *(factor.levels for factor in factors)]
    streams = [entropy.encode(as_reals(a), MEMORY, _segments(a), thread_count()) for a in arrays]
    layout = {
        "step": model.step,
        "core": list(model.core.shape),
        "axes": list(model.axes),
        "factors": "".join(WHOLE if f is None else COSINE if f.cosine else PLAIN for f in model.factors),
        "sizes": [list(map(len, stream)) for stream in streams],
    }
    return Coded(layout, b"".join(itertools.chain(*streams)))


def _segments(array: Array) -> int:
    wanted = max(1, min(array.size // SHORT_SEGMENT, FEW_SEGMENTS), array.size // LONG_SEGMENT)
    return min(1 << wanted.bit_length() - 1, array.size // array.shape[-1])


def decode_levels(coded: Coded, shape: Shape, dtype: DType) -> Quantised:
    layout, streams = coded.layout, iter(coded.streams())

    def decoded(sizes: Shape, dtype: DType) -> Array:
        out = np.empty(sizes, dtype)
        entropy.decode(*next(streams), MEMORY, as_reals(out), thread_count())
        return out

    core = decoded(layout["core"], dtype)
    ranks = {
        m: r for m, r in sorted(zip(layout["axes"], core.shape, strict=True)) if layout["factors"][m] != WHOLE
    }
    exponents = np.cumsum(decoded((1 + sum(ranks.values()),), np.dtype(float)))[1:]
    factors: list[QuantisedFactor | None] = [None] * len(shape)
    for mode, rank in ranks.items():
        own, exponents = np.split(exponents, [rank])
        factors[mode] = QuantisedFactor(
            decoded((rank, shape[mode]), dtype), own, layout["factors"][mode] == COSINE
        )
    return Quantised(layout["step"], core, tuple(layout["axes"]), factors)


def check_layout(layout: dict[str, Any], shape: Shape) -> None:
    """Whatever a file says, decoding a part must take no more memory than a part of this shape could need."""
    sizes = layout["sizes"]
    fits = all(stream and min(stream) > 0 for stream in sizes)
    if "step" in layout:
        axes, kinds = layout["axes"], layout["factors"]
        fits &= sorted(axes) == list(range(len(shape))) and len(kinds) == len(shape) == len(layout["core"])
        fits = (
            fits and set(kinds) <= {WHOLE, PLAIN, COSINE} and len(sizes) == 2 + len(kinds.replace(WHOLE, ""))
        )
        fits = fits and 0 < layout["step"] < math.inf and layout["bits"] in (32, 64)
        fits = fits and all(
            rank == shape[mode]
            if kinds[mode] == WHOLE
            else 0 < rank <= min(shape[mode], math.prod(shape) // shape[mode])
            for mode, rank in zip(axes, layout["core"], strict=True)
        )
    else:
        fits &= len(sizes) == 1
    if not fits:
        raise ValueError(f"the layout of a part does not fit its shape {shape}")


def encode_exactly(values: Array) -> Coded:
    """The first bytes of all entries, then the second bytes and so on; deflated, if that makes them fewer."""
    little = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
    planes = little.reshape(-1, 1).view(np.uint8).T.tobytes()
    content = min(planes, zlib.compress(planes, 4), key=len)
    return Coded({"sizes": [[len(content)]]}, content)


def decode_exactly(coded: Coded, shape: Shape, dtype: DType) -> Array:
    size = math.prod(shape) * dtype.itemsize
    planes = coded.content if len(coded.content) == size else _inflated(coded.content, size)
    entries = np.frombuffer(planes, np.uint8).reshape(dtype.itemsize, -1).T.copy()
    return entries.view(dtype.newbyteorder("<")).astype(dtype, copy=False).reshape(shape)


def encode_gaps(gaps: Array) -> bytes:
    """Where each slice of the first mode differs from the one before, since gaps such as land tend to stay in place."""
    return zlib.compress(np.packbits(np.diff(gaps, axis=0, prepend=False)).tobytes())


def decode_gaps(content: bytes | memoryview, shape: Shape) -> Array:
    size = math.prod(shape)
    changes = np.unpackbits(np.frombuffer(_inflated(content, -(-size // 8)), np.uint8), count=size)
    return np.logical_xor.accumulate(changes.view(bool).reshape(shape))


def _inflated(content: bytes | memoryview, size: int) -> bytes:
    inflater = zlib.decompressobj()
    try:
        result = inflater.decompress(content, size + 1)
    except zlib.error as error:
        raise ValueError(str(error)) from error
    if len(result) != size or not inflater.eof:
        raise ValueError("a stream has the wrong length")
    return result
