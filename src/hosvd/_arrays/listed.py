"""Data that is a list of entries: the non-zeros of a sparse tensor, or observations."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from hosvd._arrays.dense import working_dtype
from hosvd._arrays.entries import Entries, canonical_entries
from hosvd._arrays.regions import Region, extent, volume, within
from hosvd._arrays.summary import Summary
from hosvd._runtime.typing import Array, DType, Shape


@dataclass(frozen=True, eq=False)
class EntryList:
    """The `entries` of a `region` of a tensor, counted from its corner, and perhaps a weight for each.

    Those that are not listed are zeros if the `kind` is "sparse", and unknown if it is "Observed".
    """

    entries: "scipy.sparse.coo_array"
    kind: str
    region: Region
    dtype: DType
    name: str = "x"
    weights: Array | None = None

    is_streamed = False

    @property
    def shape(self) -> Shape:
        return extent(self.region)

    @property
    def chunks(self) -> Shape:
        return (1,) * len(self.region)

    def placed(self, region: Region, dtype: DType) -> Self:
        """A whole list as this region of a larger tensor."""
        return replace(self, region=region, dtype=dtype)

    def part(self, region: Region) -> Self:
        if region == self.region:
            return replace(self)
        inside = np.ones(len(self.entries.data), bool)
        for indices, cut, size in zip(
            self.entries.coords, within(region, self.region), self.shape, strict=True
        ):
            if cut.stop - cut.start < size:
                inside &= (cut.start <= indices) & (indices < cut.stop)
        return self.chosen(region, np.flatnonzero(inside))

    def chosen(self, region: Region, places: Array) -> Self:
        """The entries at these `places` of the list, all of which lie in `region`."""
        cuts = zip(self.entries.coords, within(region, self.region), strict=True)
        points = tuple(indices[places] - cut.start for indices, cut in cuts)
        entries = scipy.sparse.coo_array((self.entries.data[places], points), shape=extent(region))
        weights = None if self.weights is None else self.weights[places]
        return replace(self, entries=entries, region=region, weights=weights)

    def loaded(self) -> Self:
        """A list is always in memory. This one has not kept `non_zeros` or `observations`, so they last as it does."""
        return replace(self)

    @functools.cached_property
    def non_zeros(self) -> tuple[Entries, list[Array]]:
        """Of a sparse tensor: its entries with repeats summed, and each mode's occupied indices, which they count."""
        x = self.entries
        return canonical_entries(x.coords, x.data, x.shape, self.dtype.kind == "c", self.name)

    @functools.cached_property
    def observations(self) -> tuple[Sequence[Array], Array, Array | None]:
        """The coordinates, values and weights of the entries whose weight is not 0."""
        points, values, weights = self.entries.coords, self.entries.data, self.weights
        if weights is not None and not (kept := weights > 0).all():
            points, values, weights = [indices[kept] for indices in points], values[kept], weights[kept]
        return points, np.require(values, working_dtype(values.dtype, self.name), "A"), weights

    def summary(self) -> Summary:
        size = volume(self.region)
        if self.kind == "sparse":
            summary = Summary.of(self.region, self.non_zeros[0].values, None, self.name, self._locate)
            return summary._replace(size=size, observed=size)
        return Summary.of(self.region, *self.observations[1:], self.name, self._locate)._replace(size=size)

    def _locate(self, place: tuple[int, ...]) -> tuple[int, ...]:
        if self.kind == "sparse":
            entries, occupied = self.non_zeros
            return tuple(rows[k] for rows, k in zip(occupied, entries.coords[place], strict=True))
        return tuple(indices[place] for indices in self.observations[0])
