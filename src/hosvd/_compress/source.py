"""The array that is to be compressed: its parts, the type in which it comes back, and the totals of its values."""

import math
import operator
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import numpy as np

from hosvd._arrays.dense import as_dense, check_shape, working_dtype
from hosvd._arrays.lazy import is_stored
from hosvd._arrays.regions import Region, cover, shifted
from hosvd._arrays.scaling import NotFiniteError
from hosvd._arrays.summary import Summary
from hosvd._arrays.tiles import Tile
from hosvd._arrays.weights import as_mask
from hosvd._compress.standard import Moments
from hosvd._core.tuning import LARGEST_PART, LARGEST_STORED_PART, LONG_READ, SCAN_BLOCK
from hosvd._linalg.blocks import blocks
from hosvd._runtime.typing import Array, DType, Shape

# Larger parts compress a low rank far better, and fit in memory if there is no bound on each entry.
GROWTH_WITHOUT_RESIDUAL = 4


class SourceBlock(NamedTuple):
    """A region's values in the data's own type, with zeros in the gaps; and the gaps, if it has any."""

    region: Region
    values: Array
    gaps: Array | None

    @classmethod
    def of(cls, region: Region, values: Array, gaps: Array | None) -> "SourceBlock":
        if gaps is None or not gaps.any():
            return cls(region, values, None)
        return cls(region, np.where(gaps, values.dtype.type(0), values), gaps)

    @property
    def known(self) -> int:
        return self.values.size - (0 if self.gaps is None else int(np.count_nonzero(self.gaps)))


class Totals(NamedTuple):
    """The norm and the number of the known entries, and the moments of a mode's slices if they were asked for."""

    norm: float
    known: int
    moments: Moments | None
    has_long_integers: bool = False  # which double precision rounds


class GapError(NotFiniteError):
    """NaN or infinity in an array that is to be compressed."""

    def __str__(self) -> str:
        what = "NaN" if np.isnan(self.value) else "infinity"
        return (
            f"x has {what} at index {self.index}: replace it or, if it marks a gap, pass mask=np.isfinite(x)"
        )


class LongIntegersError(ValueError):
    """Integers beyond 2**53 would have to be floats, and so lose more than they may."""


class Source:
    def __init__(self, x: Any, mask: Any, *, nan_is_gap: bool = False, entry_bound: float = 0) -> None:
        x = as_dense(x, "x")
        self.nan_is_gap = nan_is_gap
        self.shape: Shape = x.shape
        check_shape(self.shape if len(self.shape) != 1 else (1, *self.shape), "x")
        working = working_dtype(x.dtype, "x")
        if working.kind == "c" and len(self.shape) == 64:
            raise ValueError("x is complex, which takes up one of NumPy's 64 modes: squeeze it")
        # Long double has no portable form in a file.
        dtype = working if x.dtype.char in "gG" else x.dtype.newbyteorder("=")
        self.tile = Tile.of(x, dtype, mask=as_mask(mask, self.shape))
        stored_part = LARGEST_STORED_PART * (1 if entry_bound < math.inf else GROWTH_WITHOUT_RESIDUAL)
        self.part_shape = _part_shape(self.tile, stored_part if is_stored(x) else LARGEST_PART)
        self.regions = cover(self.tile.region, self.part_shape)
        self._only: SourceBlock | None = None

    @contextmanager
    def blocks(self, title: str) -> Iterator[Iterable[SourceBlock]]:
        """Each part in turn. An array of one part is read only once."""
        if len(self.regions) == 1:
            self._only = self._only or self._read(self.regions[0])
            yield [self._only]
        else:
            with closing(self.tile.blocks(self.regions, title, self._read, ahead=True)) as blocks:
                yield map(operator.itemgetter(1), blocks)

    def _read(self, region: Region) -> SourceBlock:
        values, gaps = self.tile.read_masked(region)
        if self.nan_is_gap and values.dtype.kind in "fc" and (nan := np.isnan(values)).any():
            gaps = nan if gaps is None else gaps | nan
        return SourceBlock.of(region, values, gaps)

    def totals(self, mode: int | None) -> Totals:
        """A pass that also refuses known values that are not finite."""
        working = working_dtype(self.tile.dtype, "x")
        moments = None if mode is None else Moments(mode, self.shape[mode], working)
        summaries, known, are_long = [], 0, False
        with self.blocks("checking") as parts:
            for block in parts:
                known += block.known
                is_ready = block.values.dtype == working and not moments  # Then no piece is copied.
                for cut in blocks(block.values.shape, block.values.size if is_ready else SCAN_BLOCK):
                    values, region = block.values[cut], shifted(cut, block.region)
                    summaries.append(Summary.of(region, values.astype(working, copy=False), None, "x"))
                    if error := summaries[-1].error:
                        raise GapError(*error.args)
                    if values.dtype.kind in "iu" and values.itemsize == 8:
                        are_long |= max(int(values.max()), -int(values.min())) > 2**53
                    if moments:
                        gaps = None if block.gaps is None else block.gaps[cut]
                        moments.add(region[moments.mode], values, gaps)
        if (norm := Summary.pooled(summaries).norm) > np.finfo(float).max / 4:
            raise ValueError("the norm of x overflows float64, and so would its model: scale it down")
        return Totals(norm, known, moments, are_long)

    def returned_dtype(self, totals: Totals) -> DType:
        """The data's own type, or for integers with gaps one that can hold NaN."""
        if totals.known == math.prod(self.shape) or self.tile.dtype.kind in "fc":
            return self.tile.dtype
        return np.result_type(self.tile.dtype, np.float32)


def _part_shape(tile: Tile, limit: int) -> Shape:
    """At most `limit` entries. A cube compresses best, but whole chunks and long reads come first."""
    shape = [cut.stop for cut in tile.region]
    units = list(tile.chunks)
    if is_stored(tile.data) and math.prod(units) == 1:
        units[tile.order[-1]] = LONG_READ // tile.dtype.itemsize
    steps = list(shape)
    while math.prod(steps) > limit:
        cuttable = [mode for mode, step in enumerate(steps) if step > units[mode]]
        mode = max(cuttable or range(len(steps)), key=steps.__getitem__)
        unit = units[mode] if cuttable else 1
        # The next smaller whole number of units that cuts the mode evenly.
        count, fewer = -(-shape[mode] // unit), -(-steps[mode] // unit) - 1
        steps[mode] = unit * -(-count // -(-count // fewer))
    return tuple(steps)
