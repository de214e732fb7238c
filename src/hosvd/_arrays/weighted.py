"""A dense array, in memory or on disk, together with its mask and weights."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hosvd._arrays.lazy import LazyArray
from hosvd._arrays.regions import Region
from hosvd._arrays.scaling import NotFiniteError, finite_norm
from hosvd._arrays.tiles import Tile
from hosvd._runtime.progress import track
from hosvd._runtime.typing import Array, DType, Shape


class Census(NamedTuple):
    """What one pass over the data finds.

    `weight_unit` is the mean weight of the observed entries, and `uniform` says that all of them have it. `norm` is
    the data's weighted norm once the weights are divided by that mean.
    """

    observed: int
    weight_unit: float
    uniform: bool
    norm: float


@dataclass(frozen=True)
class WeightedArray:
    """`mask` and `weights` have the data's shape, or are None. `limit` is about the most entries to read at once."""

    tile: Tile
    mask: Any
    weights: Any
    limit: int
    census: Census | None = None

    def read(self, region: Region) -> tuple[Array, Array]:
        """A region's values, with zeros in the gaps, and its weights, which are boolean if all are alike."""
        values = self.tile.read_masked(region)
        seen = ~np.ma.getmaskarray(values)
        if self.mask is not None:
            seen &= check_flags(self._part(self.mask, region))
        weights = seen
        if self.weights is not None:
            given = check_weights(self._part(self.weights, region), seen)
            seen &= given > 0
            if self.census is None:
                weights = np.where(seen, given, 0.0)
            elif not self.census.uniform:
                weights = np.where(seen, given / self.census.weight_unit, 0).astype(values.real.dtype)
        values = np.where(seen, np.asarray(values), 0)
        self.tile.release()
        return values, weights

    def _part(self, array: Any, region: Region) -> Array:
        part = np.array(np.ma.filled(array[region], 0))
        replace(self.tile, data=array).release()
        return part

    def regions(self, title: str, within: Region | None = None) -> Iterable[Region]:
        """Blocks that cover the array, or a region of it."""
        return track(self.tile.part(within or self.tile.region).plan((), self.limit), title, "block")

    def counted(self) -> "WeightedArray":
        """The same with its census, from a pass that also refuses observed values that are not finite."""
        count, total, least, most, norms = 0, 0.0, math.inf, 0.0, []
        for region in self.regions("checking"):
            values, weights = self.read(region)
            count += int(np.count_nonzero(weights))
            if self.weights is not None:
                # The weights are summed as fractions of the largest so far, so that the sum cannot overflow.
                before, most = most, max(most, weights.max())
                total = total * (before / most) + (weights / most).sum() if most else 0
                least, values = weights.min(where=weights > 0, initial=least), values * np.sqrt(weights)
            try:
                norms.append(finite_norm(values, self.tile.name))
            except NotFiniteError as error:
                raise error.offset_by([cut.start for cut in region]) from None
        unit = float(total / count * most) if total else 1.0
        census = Census(int(count), unit, bool(least >= most), math.hypot(*norms) / unit**0.5)
        return replace(self, census=census)


def entries_of_blocks(
    blocks: Iterable[tuple[Region, Array, Array]], choose: Callable[[Array, Array], tuple[Array, ...]]
) -> tuple[tuple[Array, ...], Array, Array | None]:
    """The coordinates, values and any weights at the places that `choose(values, weights)` picks in each block."""
    parts = []
    for region, values, weights in blocks:
        places = choose(values, weights)
        points = [(indices + cut.start).astype(np.int32) for indices, cut in zip(places, region, strict=True)]
        parts.append((*points, values[places], weights[places]))
    *points, values, weights = map(np.concatenate, zip(*parts, strict=True))
    return tuple(points), values, None if weights.dtype == bool else weights


def ComputedArray(shape: Shape, dtype: DType, chunks: Shape, read: Callable[[Region], Array]) -> LazyArray:
    return LazyArray(shape, dtype, read, chunks)


def check_flags(mask: Array) -> Array:
    if mask.dtype != bool and (mask.dtype.kind not in "iuf" or not np.all((mask == 0) | (mask == 1))):
        raise ValueError(
            "mask must hold only True (or 1) where observed and False (or 0) where missing: for other numbers, "
            "use entry_weights"
        )
    return mask.astype(bool, copy=False)


def check_weights(weights: Array, seen: Array | bool = True) -> Array:
    """The weights in double precision. Those of entries that are hidden anyway may be anything."""
    if weights.dtype.kind not in "biuf":
        raise TypeError(f"entry_weights must be real numbers, got dtype {weights.dtype}")
    bad = ~((weights >= 0) & np.isfinite(weights)) & seen
    if bad.any():
        raise ValueError(
            f"entry_weights must be finite and not negative, got {weights[bad][0]}: use 0 for a gap"
        )
    return weights.astype(float, copy=False)
