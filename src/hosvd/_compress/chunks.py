"""One chunk of a Zarr array as bytes.

Zarr decodes and encodes a whole chunk whenever a write meets it, and errors must not pile up meanwhile. So the bytes of
the write that made a chunk, its *base*, stay as they are while any entry keeps the value that they give. All other
entries form a *patch*, in which each is rounded to a fixed lattice, whatever the others are. Rounding them again
changes nothing.

A base or a patch is a header and up to two parts: the chunk's values, and a vector of those in its gaps, which are
exact. The gaps of that vector are the entries of the base, whose bytes follow.
"""

import json
import math
import zlib
from typing import Any, NamedTuple

import numpy as np

from hosvd._archive import FORMAT_VERSION
from hosvd._arrays.dense import read_only
from hosvd._arrays.regions import other_modes, whole
from hosvd._compress.budget import LOSSLESS, Bounds, ErrorBudget, Target, distances
from hosvd._compress.grid import GridContents
from hosvd._compress.part import encode_part
from hosvd._compress.rounding import multiples
from hosvd._compress.source import SourceBlock, Totals
from hosvd._compress.values import ValueSet
from hosvd._core.tuning import LARGEST_PART
from hosvd._runtime.spool import ByteRange, Spool
from hosvd._runtime.threads import thread_scope
from hosvd._runtime.typing import Array, DType, Shape

LONGEST_HEADER = 1 << 20
# The least or greatest value is taken for a fill value if no other is within this many times the bound.
APART = 4
ROUNDING_SHARE = 2**-7  # of the bound, which the lattice leaves for the rounding to the chunk's type


class Base(NamedTuple):
    """The bytes of a chunk's base, its values, and which of those were rounded. A later write must know these."""

    content: bytes
    values: Array
    is_rounded: Array


NO_BASE = Base(b"", np.array(np.nan), np.array(False))  # of a chunk that is all patch. No entry equals NaN.


def encode_chunk(values: Array, base: Base | None, fill: Any, bounds: Bounds) -> bytes:
    """There is no `base` for a new chunk. Zarr works on several chunks at once, so each gets one thread."""
    if values.size > LARGEST_PART:
        raise ValueError(
            f"a chunk may have up to {LARGEST_PART:,} entries, got {values.shape}: choose smaller chunks"
        )
    values = np.atleast_1d(values)
    entry_bound, is_new, base = min(bounds.largest, bounds.rms), base is None, base or NO_BASE
    with thread_scope(1), np.errstate(over="ignore", invalid="ignore"):
        is_fill = np.isnan(values) if np.isnan(fill) else values == fill
        unwritten = _blank_slices(is_fill)
        # Zarr's default fill value is 0, so a zero marks a gap only where nothing has been written.
        exact = ~np.isfinite(values) | (is_fill if fill else unwritten)
        exact |= _far_extremes(values, ~exact, APART * entry_bound)
        kept = values == base.values
        # A base for less than half of a chunk would gain less than the patch loses without those neighbours.
        is_patch = not is_new or 2 * int(np.count_nonzero(unwritten)) > values.size
        if is_patch:
            # The entries that are left of the base may hold all the squared error that it was allowed.
            if bounds.rms < math.inf and kept.any():
                exact |= base.is_rounded
            share = 1 - ROUNDING_SHARE if values.dtype.kind in "fc" else 1
            reach = ValueSet(values.dtype, 0, 0).reach(share * entry_bound)  # whatever the values are
            exact |= kept | ~(_lattice_errors(values, 2 * reach) <= entry_bound)
            target = _target(values, exact, Bounds(largest=entry_bound))
            target.reach = reach
        else:
            target = _target(values, exact, bounds)
        parts = [encode_part(target, Spool(), may_model=not is_patch)[0]]
        if exact.any():
            parts.append(encode_part(_target(values[exact], kept[exact], None), Spool())[0])
    fields = {"version": FORMAT_VERSION, "parts": [part.layout for part in parts]}
    header = json.dumps(fields | {"is_patch": True} if is_patch else fields)
    rest = base.content if kept.any() else b""
    return b"".join([zlib.compress(header.encode()), *(part.content.read() for part in parts), rest])


def decode_chunk(content: bytes, shape: Shape, dtype: DType) -> tuple[Array, Base]:
    inflater = zlib.decompressobj()
    try:
        header = json.loads(inflater.decompress(content, LONGEST_HEADER))
        is_known = header["version"] <= FORMAT_VERSION
        contents = GridContents([ByteRange.of(inflater.unused_data)])
        parts = list(map(contents.take_part, header["parts"])) if is_known else []
    except (zlib.error, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"a chunk was not written by TuckerCodec, or is damaged ({error})") from error
    if not is_known:
        raise ValueError(f"a chunk has format version {header['version']}: upgrade hosvd")
    base = NO_BASE
    with thread_scope(1):
        decoded = parts[0].decoded(shape, dtype, None)
        values, gaps = decoded._replace(gaps=None).block(whole(shape)), decoded.gaps
        if gaps is not None:
            exact = parts[-1].decoded((int(gaps.sum()),), dtype, None)
            own = exact._replace(gaps=None).block([slice(None)])
            if exact.gaps is not None:
                rest = inflater.unused_data[sum(part.content.size for part in parts) :]
                beneath, base = decode_chunk(rest, shape, dtype)
                np.copyto(own, beneath[gaps], where=exact.gaps)
            values[gaps] = own
    if not header.get("is_patch"):
        base = Base(content, values, np.array(True) if gaps is None else ~gaps)
    return read_only(values), base


def _target(values: Array, gaps: Array, bounds: Bounds | None) -> Target:
    block = SourceBlock.of(whole(values.shape), values, gaps)
    # No bound is relative, so the norm only sets the unit in which errors are summed.
    peak = float(np.abs(block.values.astype(np.result_type(values, np.float32))).max()) if bounds else 0.0
    budget = ErrorBudget(Totals(min(peak, 1e290), block.known, None), bounds or LOSSLESS)
    return Target(block, budget, values.dtype, None)


def _blank_slices(flags: Array) -> Array:
    """The slices in which all flags are set: any of the first mode, and those at either end of the others."""
    found = np.zeros(flags.shape, bool)
    for mode in range(flags.ndim):
        blank = flags.all(other_modes(flags.ndim, mode), keepdims=True)
        if mode and len(written := np.flatnonzero(~blank)):
            blank.flat[written[0] : written[-1]] = False
        found |= blank
    return found


def _far_extremes(values: Array, known: Array, distance: float) -> Array:
    """xarray writes a mark such as -999 for each gap, and says so only in attributes, which a codec cannot see."""
    found, kept = np.zeros(values.shape, bool), values[known] if not known.all() else values
    if values.dtype.kind in "iuf" and kept.size and distance:
        for extreme in kept.min(), kept.max():
            low, high = np.float64(extreme) - distance, np.float64(extreme) + distance
            if np.count_nonzero((kept >= low) & (kept <= high)) == np.count_nonzero(kept == extreme):
                found |= values == extreme
    return found


def _lattice_errors(values: Array, step: float) -> Array:
    """They pass the bound only where the type's own spacing comes near it."""
    if not step:
        return np.zeros(values.shape)
    rounded = multiples(values.astype(np.result_type(values, float)), 0, step) * step
    return distances(ValueSet.of_type(values.dtype).nearest(rounded), values)
