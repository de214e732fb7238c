"""One chunk of a Zarr array as bytes: a header, the chunk as one part, and the values that must be exact as another.

Zarr decodes and encodes a whole chunk whenever a write meets it. So that errors do not pile up while an array grows, a
chunk that is filled in several writes has no model: its values are rounded to multiples of a fixed step, which changes
them only the first time.
"""

import json
import math
import zlib
from typing import Any

import numpy as np

from hosvd._archive import FORMAT_VERSION
from hosvd._arrays.regions import other_modes, whole
from hosvd._compress.budget import EXACT, Bounds, ErrorBudget, Target
from hosvd._compress.grid import GridContents
from hosvd._compress.part import encode_part
from hosvd._compress.source import SourceBlock, Totals
from hosvd._core.tuning import LARGEST_PART
from hosvd._runtime.spool import ByteRange, Spool
from hosvd._runtime.threads import thread_scope
from hosvd._runtime.typing import Array, DType, Shape

LONGEST_HEADER = 1 << 20
# The least or greatest value is taken for a fill value if no other is within this many times the bound.
APART = 4
ROUNDING_SHARE = 2**-7  # of the bound, which a growing chunk leaves for the rounding to its type
FEW_VALUES = 4  # in a slice, all of which may be its least or greatest by chance
MOSTLY = 0.9  # a slice has been rounded before if this share of its values are multiples of the step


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
        unwritten = _last_slices(is_fill)
        # Zarr's default fill value is 0, so a zero marks a gap only where nothing has been written.
        exact = ~np.isfinite(values) | (is_fill if fill else unwritten)
        exact |= _far_extremes(values, ~exact, APART * entry_bound)
        target = _target(values, exact, Bounds(largest=entry_bound))
        reach = _fixed_reach(target)
        # These cannot show whether they were rounded before: 0 is a multiple of any step, and the ends of the range
        # are not multiples once they have been clipped.
        is_end = (values == target.value_set.low) | (values == target.value_set.high)
        is_ambiguous = exact | is_end | (values == 0)
        is_growing = unwritten.any() or _has_rounded_slice(target, ~is_ambiguous, 2 * reach)
        if is_growing:
            target.reach = reach
        else:
            # So first slices that hold nothing else may be from an earlier write, and must not be changed again.
            exact |= np.flip(_last_slices(np.flip(is_ambiguous)))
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
    budget = ErrorBudget(Totals(min(peak, 1e290), block.known, None), bounds or EXACT)
    return Target(block, budget, values.dtype, None)


def _last_slices(flags: Array) -> Array:
    """The slices at the end of any mode in which all flags are set."""
    found = np.zeros(flags.shape, bool)
    for mode in range(flags.ndim):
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


def _has_rounded_slice(target: Target, shows: Array, step: float) -> bool:
    """Whether, along some mode, the first slice with entries that `shows` marks seems to be from an earlier write."""
    if not step or not shows.any():  # Nothing tells, but a model would not help such values either.
        return True
    for mode in range(shows.ndim):
        place = [shows.any(other_modes(shows.ndim, mode)).argmax()]
        first = target.values.take(place, mode)[shows.take(place, mode)]
        rounded = target.value_set.nearest(np.rint(first.astype(np.result_type(first, float)) / step) * step)
        is_rounded = rounded == first
        if first.size > FEW_VALUES:  # The ends of the range at the time of that write were clipped too.
            is_rounded |= (first == first.min()) | (first == first.max())
        if np.mean(is_rounded) > MOSTLY:
            return True
    return False
