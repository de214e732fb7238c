"""One chunk of a Zarr array as bytes: a header, the chunk as one part, and the values that must be exact as another.

Zarr decodes and encodes a whole chunk whenever a write meets it. So that errors do not pile up while an array grows, a
chunk that is filled in several writes has no model: its values are rounded to multiples of a fixed step, which changes
them only the first time. The write that completes it is told from that of a whole chunk by those multiples.
"""

import json
import math
import zlib
from typing import Any

import numpy as np

from hosvd._archive import FORMAT_VERSION
from hosvd._arrays.regions import whole
from hosvd._compress.budget import LOSSLESS, Bounds, ErrorBudget, Target
from hosvd._compress.grid import GridContents
from hosvd._compress.part import encode_part
from hosvd._compress.source import SourceBlock, Totals
from hosvd._compress.values import ValueSet, as_reals
from hosvd._core.tuning import LARGEST_PART
from hosvd._runtime.spool import ByteRange, Spool
from hosvd._runtime.threads import thread_scope
from hosvd._runtime.typing import Array, DType, Shape

LONGEST_HEADER = 1 << 20
# The least or greatest value is taken for a fill value if no other is within this many times the bound.
APART = 4
ROUNDING_SHARE = 2**-7  # of the bound, which a growing chunk leaves for the rounding to its type
# A write leaves at most this many numbers that are not multiples of its step: the two ends of the range to which it
# clipped, and the two extremes that it kept exactly.
UNROUNDED = 4
FEW_MULTIPLES = 16  # so many entries may be multiples of the step by chance, and are cheap to keep exactly


def encode_chunk(values: Array, fill: Any, bounds: Bounds) -> bytes:
    """Zarr works on several chunks at once, so each gets one thread."""
    if values.size > LARGEST_PART:
        raise ValueError(
            f"a chunk may have up to {LARGEST_PART:,} entries, got {values.shape}: choose smaller chunks"
        )
    values = np.atleast_1d(values)
    entry_bound = min(bounds.largest, bounds.rms)
    with thread_scope(1), np.errstate(over="ignore", invalid="ignore"):
        is_fill = np.isnan(values) if np.isnan(fill) else values == fill
        unwritten = _blank_slices(is_fill)
        # Zarr's default fill value is 0, so a zero marks a gap only where nothing has been written.
        exact = ~np.isfinite(values) | (is_fill if fill else unwritten)
        exact |= _far_extremes(values, ~exact, APART * entry_bound)
        target = _target(values, exact, Bounds(largest=entry_bound))
        reach = _fixed_reach(target)
        is_growing = unwritten.any() or not reach
        if not is_growing:
            earlier = _possibly_rounded(target, exact, 2 * reach)
            # Flat data is often 0 or at an end of its range, so those values are no sign of an earlier write.
            is_flat = (
                exact | (values == 0) | (values == target.value_set.low) | (values == target.value_set.high)
            )
            is_growing = earlier.all() or np.count_nonzero(earlier & ~is_flat) > FEW_MULTIPLES
        if is_growing:
            target.reach = reach
        else:
            exact |= earlier
            target = _target(values, exact, bounds)
        parts = [encode_part(target, Spool(), may_model=not is_growing)[0]]
        if exact.any():
            parts.append(encode_part(_target(values[exact], None, None), Spool())[0])
    header = json.dumps({"version": FORMAT_VERSION, "parts": [part.layout for part in parts]})
    return b"".join([zlib.compress(header.encode()), *(part.content.read() for part in parts)])


def decode_chunk(content: bytes, shape: Shape, dtype: DType) -> Array:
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
    with thread_scope(1):
        decoded = parts[0].decoded(shape or (1,), dtype, None)
        values = decoded._replace(gaps=None).block(whole(shape or (1,)))
        if decoded.gaps is not None:
            exact = parts[-1].decoded((int(decoded.gaps.sum()),), dtype, None)
            values[decoded.gaps] = exact.block([slice(None)])
    return values.reshape(shape)


def _target(values: Array, gaps: Array | None, bounds: Bounds | None) -> Target:
    block = SourceBlock.of(whole(values.shape), values, gaps)
    # No bound is relative, so the norm only sets the unit in which errors are summed.
    peak = float(np.abs(block.values.astype(np.result_type(values, np.float32))).max()) if bounds else 0.0
    budget = ErrorBudget(Totals(min(peak, 1e290), block.known, None), bounds or LOSSLESS)
    return Target(block, budget, values.dtype, None)


def _blank_slices(flags: Array) -> Array:
    """The slices in which all flags are set: any of the first mode, and those at the end of the others."""
    found = np.zeros(flags.shape, bool)
    found[flags.all(tuple(range(1, flags.ndim)))] = True
    for mode in range(1, flags.ndim):
        slices = np.moveaxis(flags, mode, 0)
        if slices[-1].all():
            others = np.flatnonzero(~slices.all(tuple(range(1, slices.ndim))))
            np.moveaxis(found, mode, 0)[others.max(initial=-1) + 1 :] = True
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


def _fixed_reach(target: Target) -> float:
    """Half the step for a growing chunk.

    The target's own reach falls as larger floats arrive, which round more coarsely. This one at most halves, so the
    values that were rounded before are still multiples of the step.
    """
    dtype = target.values.dtype
    if dtype.kind not in "fc":
        return target.reach
    reach = (1 - ROUNDING_SHARE) * target.largest / math.sqrt(2 if dtype.kind == "c" else 1)
    return reach if reach <= target.reach else reach / 2


def _possibly_rounded(target: Target, exact: Array, step: float) -> Array:
    """The first slices of any mode, and the last of the first mode, that an earlier write could have left so."""
    arrays = target.values, ~exact, (found := np.zeros(exact.shape, bool))
    for mode, direction in [(0, -1), *((mode, 1) for mode in range(exact.ndim))]:
        slices, known, marks = (np.moveaxis(array, mode, 0)[::direction] for array in arrays)
        count = 1  # The first slice of new data usually shows that it is new.
        while (end := _rounded_count(slices[:count], known[:count], target.value_set, step)) == count:
            count *= 4
        marks[:end] = True
    return found


def _rounded_count(slices: Array, known: Array, value_set: ValueSet, step: float) -> int:
    """How many of the first slices hold only multiples of `step`, but for UNROUNDED other numbers."""
    given = np.ascontiguousarray(slices)[..., None]
    rounded = value_set.nearest(np.rint(given.astype(np.result_type(given, float)) / step) * step)
    is_other = (as_reals(rounded) != as_reals(given)) & known[..., None]
    others, places = as_reals(given)[is_other], np.flatnonzero(is_other)
    for _ in range(UNROUNDED):
        is_new = others != others[:1]
        others, places = others[is_new], places[is_new]
    return int(places[0]) // is_other[0].size if len(places) else len(slices)
