"""One process's share of the fibres of a sparse tensor, whose Gram matrices add up to that of a mode's unfolding."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hosvd._operands.sparse.entries import Entries, renumber
from hosvd._operands.sparse.tensor import SparseTensor
from hosvd._operands.sparse.unfolding import SparseUnfolding
from hosvd._runtime.typing import Array
from hosvd.distributed._sharding.cutting import SAMPLE_PER_PROCESS
from hosvd.distributed._sharding.distribution import Distribution
from hosvd.distributed._spread.parts import Parts

BUCKET = 1 << 17  # the entries that a process merges at a time, which about fill its cache


@dataclass
class RowCensus:
    """For each occupied row of an unfolding, what `SparseUnfolding` keeps of it. Those of processes add up."""

    diagonal: Array
    is_coupled: Array
    first_coords: Array

    def __iadd__(self, other: Self) -> Self:
        self.diagonal += other.diagonal
        self.is_coupled |= other.is_coupled
        np.maximum(self.first_coords, other.first_coords, out=self.first_coords)
        return self


class Fibres:
    """The state of a process during a sparse HOSVD. Rows are numbered among the indices `occupied` on any process.

    The methods are collective, and their results are for `WorkerPool.map_reduce` to add up.
    """

    def __init__(self, parts: Parts, distribution: Distribution) -> None:
        self.parts, self.distribution, self.comm = parts, distribution, parts.comm
        self.dtype = np.result_type(parts.dtype, float)
        own = [
            (region, part.tensor) for region, part in list[tuple[Any, Any]](parts.own) if part.squared_norm
        ]
        self.tensors: list[SparseTensor] = [tensor for _, tensor in own]
        self.occupied: list[Array] = []
        self.rows: list[list[Array]] = []  # [mode][tensor]: the numbers of the rows that the tensor occupies
        for mode, size in enumerate(parts.shape):
            indices = [tensor.occupied[mode] + region[mode].start for region, tensor in own]
            union = functools.partial(_union, size)
            self.occupied.append(self.comm.all_reduce(union(*indices), union))
            self.rows.append([np.searchsorted(self.occupied[mode], each) for each in indices])
        self.unfoldings: list[tuple[Array, SparseUnfolding]] = []  # each with the numbers of its rows

    def unfold(self, mode: int) -> RowCensus:
        """Take up the fibres along a mode. If that mode is cut, entries move so that each fibre is on one process."""
        self.unfoldings, size = [], len(self.occupied[mode])
        census = RowCensus(np.zeros(size), np.zeros(size, bool), np.zeros(size, np.int32))
        if self.distribution.spans([mode]):
            pieces = zip(self.rows[mode], self.rows[0], (t.by_fibre(mode) for t in self.tensors), strict=True)
        else:
            pieces = zip(
                [np.arange(size)], [np.arange(len(self.occupied[0]))], [self._whole_fibres(mode)], strict=True
            )
        for rows, first_rows, entries in pieces:
            if len(entries.values):
                unfolding = SparseUnfolding(entries, mode)
                census.diagonal[rows[unfolding.coupled]] += unfolding.diagonal[:, 0]
                census.diagonal[rows[unfolding.lone]] += unfolding.lone_values**2
                census.is_coupled[rows[unfolding.coupled]] = True
                firsts = np.zeros(len(rows), np.int32)
                firsts[entries.coords[:, mode]] = entries.coords[:, 0]
                census.first_coords[rows] = first_rows[firsts]
                self.unfoldings.append((rows, unfolding))
        return census

    def _whole_fibres(self, mode: int) -> Entries:
        """The entries of this process's share of the fibres, fibre by fibre, from a sample sort.

        The fibres are cut into buckets, which go to the processes in turn. A part holds each bucket as a sorted run, so
        runs need only be merged. Buckets are small, since fresh pages for large temporaries would cost more than that.
        """
        comm, sizes = self.comm, tuple(map(len, self.occupied))
        others = [*range(mode + 1, len(sizes)), *range(mode)]
        # The key of a fibre joins as many of its coordinates as fit in 63 bits, which are at least two.
        keyed = [
            m for count, m in enumerate(others, 1) if math.prod(sizes[m] for m in others[:count]) < 2**63
        ]
        runs = [tensor.by_fibre(others[0]).sorted_by(others[:1]) for tensor in self.tensors]
        numbers = [[rows[place].astype(np.int32) for rows in self.rows] for place in range(len(runs))]

        def taken(place: int, cut: slice) -> tuple[Array, Array]:
            """Some of a run, with the numbers of its rows for coordinates, which keeps their order."""
            coords = runs[place].coords[cut].copy()
            for each, rows in enumerate(numbers[place]):
                if len(rows) < sizes[each]:
                    coords[:, each] = rows.take(coords[:, each])
            return coords, runs[place].values[cut]

        def keys_of(coords: Array) -> Array:
            keys: Array = np.ravel_multi_index([coords[:, m] for m in keyed], [sizes[m] for m in keyed])
            return keys

        total = comm.all_reduce(sum(len(run.values) for run in runs))
        rounds = 1 + total // (comm.size * BUCKET)
        count, step = rounds * comm.size, 1 + total // (SAMPLE_PER_PROCESS * comm.size * rounds)
        samples = [keys_of(taken(place, slice(None, None, step))[0]) for place in range(len(runs))]
        sample = np.sort(np.concatenate([np.zeros(1, np.intp), *comm.all_reduce(samples.copy())]))
        splitters = sample[len(sample) * np.arange(1, count) // count]

        def ends_of(place: int) -> list[int]:
            """Where the buckets begin and end in a run. Each splitter lies between two sampled entries."""
            starts = step * np.maximum(np.searchsorted(samples[place], splitters) - 1, 0)
            inner = [
                start + int(np.searchsorted(keys_of(taken(place, slice(start, start + step))[0]), splitter))
                for start, splitter in zip(starts.tolist(), splitters, strict=True)
            ]
            return [0, *inner, len(runs[place].values)]

        ends = np.array([ends_of(place) for place in range(len(runs))], int).reshape(len(runs), count + 1)
        lengths = comm.all_reduce(np.diff(ends).sum(0))[comm.process :: comm.size]
        fibres = Entries(
            np.empty((lengths.sum(), len(sizes)), np.int32), np.empty(lengths.sum(), self.dtype), sizes
        )

        def bucket(first: int, process: int) -> list[tuple[Array, Array]]:
            return [taken(place, slice(*own[first + process :][:2])) for place, own in enumerate(ends)]

        for turn, (length, stop) in enumerate(zip(lengths, lengths.cumsum(), strict=True)):
            received = comm.all_to_all(functools.partial(bucket, turn * comm.size))
            if length:
                coords, values = map(np.concatenate, zip(*itertools.chain(*received), strict=True))
                coords, values, _ = Entries(coords, values, sizes).sorted_by(others[len(keyed) :])
                order = np.argsort(keys_of(coords), kind="stable")
                fibres.coords[stop - length : stop] = coords.take(order, 0)
                fibres.values[stop - length : stop] = values.take(order)
        return fibres

    def restrict(self, is_coupled: Array) -> list[None]:
        """Prepare for products on the rows that are coupled on any process."""
        places = np.cumsum(is_coupled) - 1
        self._places = [places[rows[unfolding.coupled]] for rows, unfolding in self.unfoldings]
        # A row that is coupled only elsewhere still has a diagonal entry here, which this process's products leave out.
        diagonal = np.zeros(len(is_coupled))
        for rows, unfolding in self.unfoldings:
            diagonal[rows[unfolding.lone]] += unfolding.lone_values**2
        self._diagonal = diagonal[is_coupled, None]
        return []

    def gram_times(self, block: Array) -> Array:
        image: Array = self._diagonal * block
        for places, (_, unfolding) in zip(self._places, self.unfoldings, strict=True):
            if len(places) == len(block):
                image += unfolding.gram_times(block)
            elif len(places):
                image[places] += unfolding.gram_times(block.take(places, 0))
        return image


def _union(size: int, *indices: Array) -> Array:
    joined = np.concatenate([np.empty(0, np.intp), *indices])
    return renumber(joined, size, np.empty(len(joined), np.intp))
