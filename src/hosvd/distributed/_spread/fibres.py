"""One process's share of the fibres of a sparse tensor, whose Gram matrices add up to that of a mode's unfolding."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from hosvd._arrays.entries import Entries, renumber
from hosvd._arrays.regions import even_cuts
from hosvd._linalg.krylov import Rows, Value, leading_subspace, narrow_width
from hosvd._linalg.triangle import Subspace
from hosvd._operands.sparse.tensor import SparseTensor
from hosvd._operands.sparse.unfolding import SparseUnfolding
from hosvd._runtime.typing import Array
from hosvd.distributed._comm.communicator import Communicator
from hosvd.distributed._sharding.cutting import SAMPLE_PER_PROCESS
from hosvd.distributed._sharding.distribution import Distribution
from hosvd.distributed._spread.local import LocalOperands

BUCKET = 1 << 17  # the entries that a process merges at a time, which about fill its cache


@dataclass
class RowTotals:
    """For each occupied row of an unfolding, what `SparseUnfolding` keeps of it. Those of processes add up."""

    diagonal: Array
    is_coupled: Array
    first_coords: Array

    def __iadd__(self, other: Self) -> Self:
        self.diagonal += other.diagonal
        self.is_coupled |= other.is_coupled
        np.maximum(self.first_coords, other.first_coords, out=self.first_coords)
        return self


class SharedRows(Rows):
    """Each process has an equal run of the rows."""

    def __init__(self, comm: Communicator, size: int) -> None:
        self.comm, self.size = comm, size
        self.runs = even_cuts(size, comm.size)
        self.own = self.runs[comm.process]

    def summed(self, term: Array) -> Array:
        total: Array = self.comm.all_reduce(term.copy())
        return total

    def agreed(self, value: Value) -> Value:
        return self.comm.broadcast(value)

    def joined(self, part: Array) -> Array:
        return np.concatenate(self.comm.all_gather(part))


class Fibres:
    """The state of a process during a sparse HOSVD. Rows are numbered among the indices `occupied` on any process.

    The methods are collective, and their results are for `WorkerPool.map_reduce` to add up.
    """

    def __init__(self, parts: LocalOperands, distribution: Distribution) -> None:
        self.parts, self.distribution, self.comm = parts, distribution, parts.comm
        self.dtype = np.result_type(parts.dtype, float)
        own = [(region, part.tensor) for region, part in parts.own if part.squared_norm]
        self.tensors: list[SparseTensor] = [tensor for _, tensor in own]
        self.occupied: list[Array] = []
        self.rows: list[list[Array]] = []  # [mode][tensor]: the numbers of the rows that the tensor occupies
        for mode, size in enumerate(parts.shape):
            indices = [tensor.occupied[mode] + region[mode].start for region, tensor in own]
            union = functools.partial(_union, size)
            self.occupied.append(self.comm.all_reduce(union(*indices), union))
            self.rows.append([np.searchsorted(self.occupied[mode], each) for each in indices])
        self.unfoldings: list[tuple[Array, SparseUnfolding]] = []  # each with the numbers of its rows

    def unfold(self, mode: int) -> RowTotals:
        """Take up the fibres along a mode. If that mode is cut, entries move so that each fibre is on one process."""
        self.unfoldings, size = [], len(self.occupied[mode])
        totals = RowTotals(np.zeros(size), np.zeros(size, bool), np.zeros(size, np.int32))
        for rows, first_rows, tensor in zip(self.rows[mode], self.rows[0], self.tensors, strict=True):
            firsts = np.zeros(len(rows), np.int32)
            firsts[tensor.entries.coords[:, mode]] = tensor.entries.coords[:, 0]
            totals.first_coords[rows] = first_rows[firsts]
        if self.distribution.spans([mode]):
            pieces = [(rows, t.by_fibre(mode)) for rows, t in zip(self.rows[mode], self.tensors, strict=True)]
        else:
            pieces = [(np.arange(size), self._shared_fibres(mode, totals.diagonal))]
        for rows, entries in pieces:
            if len(entries.values):
                unfolding = SparseUnfolding(entries, mode)
                totals.diagonal[rows[unfolding.coupled]] += unfolding.diagonal[:, 0]
                totals.diagonal[rows[unfolding.lone]] += unfolding.lone_values**2
                totals.is_coupled[rows[unfolding.coupled]] = True
                self.unfoldings.append((rows, unfolding))
        return totals

    def _shared_fibres(self, mode: int, diagonal: Array) -> Entries:
        """The entries of this process's share of the fibres, fibre by fibre, from a sample sort.

        The fibres are cut into buckets, which go to the processes in turn. A part holds each bucket as a sorted run, so
        runs need only be merged. Buckets are small, since fresh pages for large temporaries would cost more than that.
        Most fibres have just one entry. Those are not kept, but added to the `diagonal`.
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

        def bucket(first: int, process: int) -> list[tuple[Array, Array]]:
            return [taken(place, slice(*own[first + process :][:2])) for place, own in enumerate(ends)]

        kept = [(np.empty((0, len(sizes)), np.int32), np.empty(0, self.dtype))]
        for first in range(0, count, comm.size):
            received = itertools.chain(kept[:1], *comm.all_to_all(functools.partial(bucket, first)))
            coords, values = map(np.concatenate, zip(*received, strict=True))
            if len(values):
                coords, values, _ = Entries(coords, values, sizes).sorted_by(others[len(keyed) :])
                order = np.argsort(keys := keys_of(coords), kind="stable")
                repeats = np.flatnonzero(np.diff(keys.take(order)) == 0)
                is_shared = np.zeros(len(order), bool)
                is_shared[repeats] = is_shared[repeats + 1] = True
                shared, squares = order[is_shared], (values * values.conj()).real
                squares[shared] = 0
                np.add.at(diagonal, coords[:, mode], squares)
                kept.append((coords.take(shared, 0), values.take(shared)))
        coords, values = map(np.concatenate, zip(*kept, strict=True))
        return Entries(coords, values, sizes)

    def restrict(self, is_coupled: Array) -> list[None]:
        """Prepare for products on the rows that are coupled on any process."""
        places = np.cumsum(is_coupled) - 1
        self._places = [places[rows[unfolding.coupled]] for rows, unfolding in self.unfoldings]
        return []

    def coupled_times(self, block: Array) -> Array:
        """This process's term of B B^H block, in the notation of `SparseUnfolding`."""
        if [len(places) for places in self._places] == [len(block)]:
            return self.unfoldings[0][1].coupled_times(block)
        image = np.zeros(block.shape, block.dtype)
        for places, (_, unfolding) in zip(self._places, self.unfoldings, strict=True):
            if len(places):
                image[places] += unfolding.coupled_times(block.take(places, 0))
        return image

    def ritz_pairs(self, diagonal: Array, rank: int, tolerance: float) -> list[Subspace]:
        """Block Lanczos, in which each process keeps and orthogonalises its own rows of the basis."""
        rows = SharedRows(self.comm, len(diagonal))

        def gram_times(own: Array) -> Array:
            image, terms = diagonal[rows.own] * own, self.coupled_times(rows.joined(own))
            for term in self.comm.all_to_all(lambda process: terms[rows.runs[process]]):
                image += term
            return image

        found = leading_subspace(gram_times, rows.size, rank, self.dtype, narrow_width(rank), tolerance, rows)
        return [] if self.comm.process else [found]


def _union(size: int, *indices: Array) -> Array:
    joined = np.concatenate([np.empty(0, np.intp), *indices])
    return renumber(joined, size, np.empty(len(joined), np.intp))
