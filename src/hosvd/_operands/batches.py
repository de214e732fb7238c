"""Some of an operand's entries, for whatever must look at them one by one: a block of an array, or part of a list."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from hosvd._arrays.entries import take_rows
from hosvd._arrays.regions import Region
from hosvd._core.slices import slice_moments
from hosvd._linalg.deferred import deferred, reduced
from hosvd._linalg.products import memory_order
from hosvd._operands.low_rank import LowRank
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array


class Flat(NamedTuple):
    """Data, a model and weights as the kernels take them: real, and in the order of the memory.

    The data is `scale` times `x`.
    """

    x: Array
    scale: float
    m: Array
    w: Array


@dataclass(frozen=True)
class Batch(ABC):
    """The `stored` values times `scale` are the operand's. The `weights` have their shape.

    A gap has a weight of 0, or false, and a value of 0. A `Change` saves a copy if it writes its values to `room(0)`
    or its weights to `room(1)`.
    """

    stored: Array
    weights: Array
    scale: float = field(default=1.0, kw_only=True)
    room: Callable[[int], Array] | None = field(default=None, kw_only=True)

    @functools.cached_property
    def values(self) -> Array:
        """On the operand's scale, and in double precision."""
        return self._in_double(self.stored, self.scale)

    @functools.cached_property
    def axes(self) -> list[int]:
        """In the order of the memory, from the slowest."""
        return memory_order(self.stored)

    @functools.cached_property
    def _back(self) -> list[int]:
        return [self.axes.index(axis) for axis in range(self.stored.ndim)]

    def _in_double(self, array: Array, scale: float = 1.0) -> Array:
        dtype = np.result_type(array, float)
        if scale == 1 and array.dtype == dtype and array.transpose(self.axes).flags.c_contiguous:
            return array
        formula = deferred(array.transpose(self.axes)).astype(dtype, copy=False) * scale
        return np.ascontiguousarray(formula).transpose(self._back)

    def flat(self, predicted: Array) -> Flat:
        """Complex entries give real ones that have the sizes of their model and of their residual."""
        x, scale = self.stored, self.scale
        if np.iscomplexobj(x):
            x, scale, predicted = np.abs(predicted) + np.abs(self.values - predicted), 1.0, np.abs(predicted)
        x, m, w = (each.transpose(self.axes) for each in (x, predicted, self.weights))
        return Flat(x, scale, m, w)

    def squared_error(self, predicted: Array | float) -> float:
        stored, weights = (each.transpose(self.axes) for each in (self.stored, self.weights))
        values = deferred(stored).astype(np.result_type(stored, float), copy=False) * self.scale
        gaps = abs(values - (predicted if isinstance(predicted, float) else predicted.transpose(self.axes)))
        return float(reduced((np.add, gaps * gaps * weights))[0])

    def add_slice_moments(
        self, sums: Mapping[int, Array], predicted: Array | None = None, floor: float = 0
    ) -> None:
        """Add to each slice's row of `sums`, for some modes, what `slice_moments` gives. The default model is all 1."""
        if predicted is None:
            flat = Flat(np.ones(()), 1.0, np.ones(()), self.weights.transpose(self.axes))
        else:
            flat = self.flat(predicted)
            if np.iscomplexobj(self.stored):
                flat.x[self.stored.transpose(self.axes) == 0] = 0
        rows = [self._slices(mode, each) for mode, each in sums.items()]
        found = slice_moments(*flat, floor, [(len(own), places) for own, places in rows], thread_count())
        for (own, _), moments in zip(rows, found, strict=True):
            own += moments

    @abstractmethod
    def _slices(self, mode: int, rows: Array) -> tuple[Array, Array | int]:
        """The `rows` of the slices that these entries may lie in, and how `slice_moments` finds each one's."""

    @property
    @abstractmethod
    def points(self) -> Sequence[Array]:
        """Each mode's indices, as arrays that broadcast to the shape of the values."""

    def per_entry(self, numbers: Array, mode: int) -> Array:
        """Each entry's own of the `numbers` for a mode's slices, in an array that broadcasts to the values."""
        indices = self.points[mode]
        return take_rows(numbers, indices.reshape(-1)).reshape(indices.shape)

    def predicted(self, model: LowRank) -> Array:
        """A model's values at these entries, in double precision."""
        return self._in_double(self.modelled(model))

    @abstractmethod
    def modelled(self, model: LowRank) -> Array:
        """The same in the model's own precision."""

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

    def modelled(self, model: LowRank) -> Array:
        return model.part(self.region).transposed(self.axes).dense().transpose(self._back)

    def _slices(self, mode: int, rows: Array) -> tuple[Array, int]:
        faster = self.axes[self.axes.index(mode) + 1 :]
        return rows[self.region[mode]], math.prod(self.stored.shape[axis] for axis in faster)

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

    def modelled(self, model: LowRank) -> Array:
        return model.at(self.indices) if len(self.stored) else self.values

    def _slices(self, mode: int, rows: Array) -> tuple[Array, Array]:
        return rows, self.indices[mode].astype(np.int32, copy=False)

    def slice_sums(self, terms: Array, mode: int, size: int) -> Array:
        return np.bincount(self.indices[mode], terms, size)

    def moved(self, frame: Region) -> Self:
        return replace(self, indices=[each + by.start for each, by in zip(self.indices, frame, strict=True)])


# Gives new `stored` values and weights for the entries of a batch. Either may be the batch's own, and is then not
# copied. It may be called for an entry any number of times.
Change: TypeAlias = Callable[[Batch], tuple[Array, Array]]


def moved_change(change: Change, frame: Region) -> Change:
    """A change to a tensor, as one to its region `frame`."""
    return lambda batch: change(batch.moved(frame))
