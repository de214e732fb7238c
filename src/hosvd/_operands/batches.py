"""Some of an operand's entries, for whatever must look at them one by one: a block of an array, or part of a list."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from hosvd._arrays.regions import Region
from hosvd._linalg.products import in_double
from hosvd._operands.low_rank import LowRank
from hosvd._runtime.typing import Array


@dataclass(frozen=True)
class Batch(ABC):
    """The `values` are on the operand's scale, and in double precision. The `weights` have their shape.

    A gap has a weight of 0, or false, and a value of 0.
    """

    values: Array
    weights: Array

    @property
    @abstractmethod
    def points(self) -> Sequence[Array]:
        """Each mode's indices, as arrays that broadcast to the shape of the values."""

    @abstractmethod
    def predicted(self, model: LowRank) -> Array:
        """A model's values at these entries, in double precision."""

    @abstractmethod
    def slice_sums(self, terms: Array, mode: int, size: int) -> Array:
        """The sum of one term for each entry, over each of the `size` slices along a mode."""

    @abstractmethod
    def moved(self, frame: Region) -> Self:
        """The same entries, in a larger tensor of which theirs is the region `frame`."""

    def chosen(self, flags: Array) -> "ListedBatch":
        points = [np.broadcast_to(indices, flags.shape)[flags] for indices in self.points]
        return ListedBatch(self.values[flags], self.weights[flags], points)


@dataclass(frozen=True)
class BlockBatch(Batch):
    region: Region

    @property
    def points(self) -> Sequence[Array]:
        return np.ix_(*(np.arange(cut.start, cut.stop, dtype=np.int32) for cut in self.region))

    def predicted(self, model: LowRank) -> Array:
        return in_double(model.part(self.region).dense())

    def slice_sums(self, terms: Array, mode: int, size: int) -> Array:
        sums = np.zeros(size)
        sums[self.region[mode]] = terms.sum(tuple(m for m in range(terms.ndim) if m != mode), float)
        return sums

    def moved(self, frame: Region) -> Self:
        cuts = zip(self.region, frame, strict=True)
        return replace(
            self, region=tuple(slice(cut.start + by.start, cut.stop + by.start) for cut, by in cuts)
        )


@dataclass(frozen=True)
class ListedBatch(Batch):
    indices: Sequence[Array]

    @property
    def points(self) -> Sequence[Array]:
        return self.indices

    def predicted(self, model: LowRank) -> Array:
        return in_double(model.at(self.indices)) if len(self.values) else self.values

    def slice_sums(self, terms: Array, mode: int, size: int) -> Array:
        return np.bincount(self.indices[mode], terms, size)

    def moved(self, frame: Region) -> Self:
        return replace(self, indices=[each + by.start for each, by in zip(self.indices, frame, strict=True)])


# Gives new values and weights for the entries of a batch. It may be called for an entry any number of times.
Change: TypeAlias = Callable[[Batch], tuple[Array, Array]]


def moved_change(change: Change, frame: Region) -> Change:
    """A change to a tensor, as one to its region `frame`."""
    return lambda batch: change(batch.moved(frame))
