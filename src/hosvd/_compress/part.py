"""One part of a compressed array, which is coded without regard to the others, and its values once it is decoded.

A part is stored as streams of bytes and a layout, which has some of these keys:

sizes, crc
    For each stream, the bytes of each segment, which `loops/entropy.c` defines; and the CRC-32 of all.
gaps
    The first streams say which slices of the first mode have other gaps than the one before, and hold those as whole
    numbers of this layout.
range, packing
    Values are rounded to the packing's scale and offset, and clipped to the range.
step, bits, centre
    A model: the core's step, the precision in which it is rebuilt, and what is added to it.
panels
    A mode of several panels is padded, and folded into two modes. If there are fewer counts than modes, the model is
    that of the part with some short modes merged.
core, axes, factors
    The core's shape as it is coded, and the mode of each axis. For each mode, `w` is left whole, `p` has a plain
    factor, `c` one after a DCT-II, and a digit d cosines in blocks of 2^d.
residual
    The last stream holds multiples of this, which are added to the model.
first, top, axes, shifts, bands
    No model, but whole numbers from `first` to `first + top`, in words of 31 bits. Each word has a stream of weights
    and one of residuals, which `loops/prediction.c` defines.
lattice, packed, table, ordinals
    What those numbers stand for: multiples of a step from an origin, packed values, places in the table of the last
    stream, or the bits of floats.

A model's streams are the core, the differences of the columns' exponents after a leading 0, and each stored factor by
columns. A column is its whole numbers times 2^(-exponent/4). Complex numbers are pairs along the last axis in a model,
and along a new first axis otherwise. A part with neither `step` nor `top` is its bytes, little-endian and byte by byte
of all entries.

A part without `crc` is of format 2, and stays so when it is saved again. Its bytes may be deflated, and `gaps` counts
the deflated bits that follow them.
"""

import math
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hosvd._archive import FORMAT_VERSION
from hosvd._compress.budget import Errors, Target
from hosvd._compress.gaps import decode_gaps, encode_gaps, inflate_gaps
from hosvd._compress.modelling import Modelled, check_model, decode_model, encode_model
from hosvd._compress.rounding import Rounded, decode_rounded
from hosvd._compress.standard import Standard
from hosvd._compress.streams import Coded, decode_raw, encode_raw, split_streams
from hosvd._compress.values import Packing, ValueSet
from hosvd._model.indexing import taken
from hosvd._runtime.spool import ByteRange, Spool
from hosvd._runtime.typing import Array, DType, Shape

# Under a bound on sums alone, the estimate without a model runs low. That form is coded too if it promises this share.
WORTH_CODING = 0.96


class CodedPart(NamedTuple):
    """A part's streams, and the layout that this module's docstring describes."""

    layout: dict[str, Any]
    content: ByteRange

    def check(self, shape: Shape, dtype: DType) -> None:
        """Refuse what can be seen to be wrong without decoding."""
        _value_set(self.layout, dtype)
        if not all(stream and min(stream) > 0 for stream in self.layout["sizes"]):
            raise ValueError("a part has an empty stream")
        if "step" in self.layout:
            check_model(self._completed(shape), shape)

    def _completed(self, shape: Shape) -> dict[str, Any]:
        """The layout, with what format 2 left unsaid."""
        if _is_of_format_2(self.layout):
            return {"panels": [1] * len(shape), "centre": 0.0} | self.layout
        return self.layout

    def decoded(self, shape: Shape, dtype: DType, standard: Standard | None) -> "DecodedPart":
        try:
            with np.errstate(all="raise", under="ignore"):
                return self._decoded(shape, dtype, standard)
        except (ValueError, TypeError, LookupError, ArithmeticError, StopIteration) as error:
            raise ValueError(f"a part of the compressed array is damaged ({error!s})") from error

    def _decoded(self, shape: Shape, dtype: DType, standard: Standard | None) -> "DecodedPart":
        layout, content, gaps = self._completed(shape), self.content.read(), None
        if _is_of_format_2(layout):
            streams = split_streams(content, layout["sizes"], 2)
            gaps = inflate_gaps(content[-layout["gaps"] :], shape) if layout["gaps"] else None
        elif zlib.crc32(content) == layout["crc"]:
            streams = split_streams(content, layout["sizes"], FORMAT_VERSION)
            gaps = decode_gaps(layout["gaps"], streams, shape) if "gaps" in layout else None
        else:
            raise ValueError("its checksum is wrong")
        value_set = _value_set(layout, dtype)
        values: Modelled | Array
        if "step" in layout:
            values = decode_model(layout, streams, shape, dtype)
        elif "top" in layout:
            values = decode_rounded(layout, streams, shape, gaps, value_set, standard)
        else:
            values = decode_raw(next(streams), math.prod(shape), dtype).reshape(shape)
        return DecodedPart(values, gaps, value_set, standard)


def _is_of_format_2(layout: dict[str, Any]) -> bool:
    """Such a part stays as it is, even when it is saved again."""
    return "crc" not in layout


def stored_size(layout: dict[str, Any]) -> int:
    size: int = sum(map(sum, layout["sizes"])) + (layout["gaps"] if _is_of_format_2(layout) else 0)
    return size


def encode_part(target: Target, spool: Spool, *, may_model: bool = True) -> tuple[CodedPart, Errors | None]:
    """The smallest form of a part that is within its bounds, and its errors if it has any."""
    rounded = Rounded(target)
    best: tuple[Coded, Errors | None] | None = None
    if may_model and not rounded.may_need_less(1):
        best = encode_model(target, rounded.may_need_less)
    if best is None:
        best = rounded.encoded()
    elif rounded.may_need_less(8 * best[0].nbytes * (WORTH_CODING if target.reach == math.inf else 1)):
        best = min(rounded.encoded(), best, key=lambda form: form[0].nbytes)
    coded, errors = best
    if coded.nbytes >= target.values.nbytes:
        coded, errors = encode_raw(target.values), None
    layout, streams, value_set = dict(coded.layout), coded.streams, target.value_set
    if target.gaps is not None:
        layout["gaps"], own = encode_gaps(target.gaps)
        streams = own + streams
    content = b"".join(stream.content for stream in streams)
    layout |= {"sizes": [stream.sizes for stream in streams], "crc": zlib.crc32(content)}
    if errors is not None:
        layout["range"] = [value_set.low, value_set.high]
    if value_set.packing:
        layout["packing"] = list(value_set.packing)
    return CodedPart(layout, spool.append(content)), errors


def _value_set(layout: dict[str, Any], dtype: DType) -> ValueSet:
    widest = ValueSet.of_type(dtype)
    low, high = layout.get("range", (widest.low, widest.high))
    packing = Packing(*layout["packing"]) if "packing" in layout else None
    may_be_packed = packing is None or (dtype.kind == "f" and packing.scale)
    if not (widest.low <= low <= high <= widest.high and may_be_packed):
        raise ValueError("its range or its packing does not fit its type")
    return ValueSet(dtype, low, high, packing)


class DecodedPart(NamedTuple):
    """A part as a model, or as its values."""

    values: Modelled | Array
    gaps: Array | None
    value_set: ValueSet
    standard: Standard | None

    @property
    def nbytes(self) -> int:
        values = self.values.values if isinstance(self.values, Modelled) else self.values
        return values.nbytes + (0 if self.gaps is None else self.gaps.nbytes)

    def block(self, rows: Sequence[slice | Array]) -> Array:
        """The entries at these rows of each mode, as a new array."""
        if isinstance(self.values, Modelled):
            model = self.values.values
            block = model.block(rows) if len(rows) > 1 else model.block([slice(None), *rows])[0]
            block = self._restored(self.values.with_centre(block), self.standard and self.standard.part(rows))
        else:
            block = taken(self.values, rows).copy()
        if self.gaps is not None:
            np.copyto(block, np.nan, where=taken(self.gaps, rows))
        return block

    def at(self, points: Sequence[Array]) -> Array:
        """The entries at these coordinates, of which there is one flat array for each mode."""
        if isinstance(self.values, Modelled):
            found = self.values.values.at(points if len(points) > 1 else [0 * points[0], *points])
            standard = self.standard and self.standard.part(points)._replace(mode=0)
            found = self._restored(self.values.with_centre(found), standard)
        else:
            found = self.values[tuple(points)]
        if self.gaps is not None:
            found[self.gaps[tuple(points)]] = np.nan
        return found

    def _restored(self, block: Array, standard: Standard | None) -> Array:
        return self.value_set.nearest(standard.undone(block) if standard else block)
