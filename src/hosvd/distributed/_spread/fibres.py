"""One process's share of the fibres of a sparse tensor, whose Gram matrices add up to that of a mode's unfolding."""

import functools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hosvd._operands.sparse.entries import Entries, renumber
from hosvd._operands.sparse.tensor import SparseTensor
from hosvd._operands.sparse.unfolding import SparseUnfolding
from hosvd._runtime.typing import Array
from hosvd.distributed._sharding.distribution import Distribution
from hosvd.distributed._spread.parts import Parts

# 2³² over the golden ratio. Multiplying by it mixes an integer's bits into the high ones (Knuth's multiplicative hash).
GOLDEN = np.uint32(0x9E3779B1)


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
        """The entries of the fibres that a hash of their coordinates gives to this process, fibre by fibre."""
        sizes, count = tuple(map(len, self.occupied)), self.comm.size
        others = [other for other in range(len(sizes)) if other != mode]
        shares: list[list[tuple[Array, Array]]] = [[] for _ in range(count)]
        for place, tensor in enumerate(self.tensors):
            local, values, _ = tensor.entries
            coords, keys = np.empty_like(local), np.zeros(len(local), np.uint32)
            for each, rows in enumerate(self.rows):
                coords[:, each] = column = rows[place].astype(np.int32).take(local[:, each])
                if each != mode:
                    keys ^= column.view(np.uint32)
                    keys *= GOLDEN
            owners = (keys >> 8) % count
            order = np.argsort(owners.astype(np.min_scalar_type(count)), kind="stable")
            for share, chosen in zip(
                shares, np.split(order, np.bincount(owners, minlength=count).cumsum()[:-1]), strict=True
            ):
                share.append((coords.take(chosen, 0), values.take(chosen)))
            del coords, keys, column, owners, order, chosen
        received = [piece for share in self.comm.all_to_all(shares.__getitem__) for piece in share]
        del shares
        received.append((np.empty((0, len(sizes)), np.int32), np.empty(0, self.dtype)))
        entries = Entries(
            np.concatenate([c for c, _ in received]), np.concatenate([v for _, v in received]), sizes
        )
        del received
        return entries.sorted_by(others)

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
                image[places] += unfolding.gram_times(block[places])
        return image


def _union(size: int, *indices: Array) -> Array:
    joined = np.concatenate([np.empty(0, np.intp), *indices])
    return renumber(joined, size, np.empty(len(joined), np.intp))
