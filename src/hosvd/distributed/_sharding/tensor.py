"""The input tensor, from which each process takes the regions that it will work on."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from scipy.sparse import coo_array, get_index_dtype

from hosvd._arrays.listed import EntryList
from hosvd._arrays.regions import Region, extent, intersection, volume, whole, within
from hosvd._arrays.summary import Summary
from hosvd._arrays.tensor import Tensor
from hosvd._arrays.tiles import Tile
from hosvd._labels.modes import Modes
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import DType, Shape
from hosvd.distributed._comm.communicator import Communicator
from hosvd.distributed._sharding.cutting import even_boxes, grid_regions
from hosvd.distributed._sharding.distribution import Distribution


def _assembled(region: Region, pieces: Sequence[Any]) -> Any:
    """One piece from several that are loaded: tiles that cover the `region`, or lists of entries in it."""
    first = pieces[0]
    places = [within(piece.region, region) for piece in pieces]
    if len(pieces) == 1:
        return first
    if isinstance(first, EntryList):
        lists = [piece.entries for piece in pieces]
        points = tuple(
            np.concatenate(
                [
                    np.add(each.coords[mode], place[mode].start, dtype=get_index_dtype(maxval=size))
                    for each, place in zip(lists, places, strict=True)
                ]
            )
            for mode, size in enumerate(extent(region))
        )
        weights = None
        if any(piece.weights is not None for piece in pieces):
            weights = np.concatenate(
                [np.ones(p.entries.nnz) if p.weights is None else p.weights for p in pieces]
            )
        entries = coo_array((np.concatenate([each.data for each in lists]), points), shape=extent(region))
        return replace(first, entries=entries, region=region, weights=weights)

    def filled(name: str) -> Any:
        """A piece without a mask or weights counts as having ones."""
        arrays = [getattr(piece, name) for piece in pieces]
        if not (dtypes := {array.dtype for array in arrays if array is not None}):
            return None
        total = np.ma.empty(extent(region), np.result_type(*dtypes))
        for place, array in zip(places, arrays, strict=True):
            total[place] = 1 if array is None else array
        return total

    return Tile(filled("data"), region, region, first.dtype, mask=filled("mask"), weights=filled("weights"))


@dataclass(frozen=True)
class InputTensor:
    """The tensor as the user passed it, seen from one process.

    `pieces` are what this process can read. `distribution` says which process has which part, and is None if every
    process can read the whole tensor. `LocalBlock`s may overlap: `held` and `blocks` are the same for them as they were
    given. `gaps` names the argument by which any process gave gaps or weights.
    """

    comm: Communicator
    shape: Shape
    dtype: DType
    chunks: Shape
    pieces: Sequence[Tensor]
    distribution: Distribution | None
    held: Sequence[Tensor]
    blocks: Distribution | None
    modes: Modes | None
    kind: str
    gaps: str | None

    def loaded(self, pieces: Sequence[Tensor]) -> list[Tensor]:
        if self.kind == "dense":
            self._check_memory(
                tile.region for tile in cast(Sequence[Tile], pieces) if not tile.is_addressable
            )
        return [piece.loaded() for piece in pieces]

    def summary(self, pieces: Sequence[Tensor]) -> Summary:
        """That of the pieces of all processes, which must call this together."""
        return Summary.pooled(self.comm.all_reduce([piece.summary() for piece in pieces]))

    def _check_memory(self, regions: Iterable[Region]) -> None:
        remedy = "use more processes, or let CPD or HOSVD stream it from a file"
        check_fits("one process's shard of x", [sum(map(volume, regions))], self.dtype, remedy)

    def own_pieces(self) -> Sequence[Tensor]:
        """This process's share of a cover of the tensor. Entries move only if one process was given all of them."""
        comm = self.comm
        if self.blocks or comm.size == 1:
            return self.pieces
        if self.kind == "dense":
            return self.pieces_in(Distribution(grid_regions(self.shape, comm.size), self.shape))
        # Only the first process that has the whole list offers a sample of it.
        holder = 0 if self.distribution is None else list(map(bool, self.distribution.regions)).index(True)
        points = cast(EntryList, self.pieces[0]).entries.coords if comm.process == holder else None
        return self.pieces_in(Distribution(even_boxes(comm, points, self.shape).regions(), self.shape))

    def pieces_in(self, wanted: Distribution) -> Sequence[Tensor]:
        """This process's regions of `wanted`, with their masks and weights. All processes must call this together."""
        own = wanted.regions[self.comm.process]
        if self.distribution is None:
            return [self.pieces[0].part(region) for region in own]
        if self.blocks and list(map(sorted, self.blocks.regions)) == list(map(sorted, wanted.regions)):
            return [next(piece for piece in self.held if piece.region == region) for region in own]
        if self.kind == "dense" and not self.gaps:
            tiles = cast(Sequence[Tile], self.pieces)
            self._check_memory(r for r in own if not any(intersection(r, tile.region) == r for tile in tiles))
            return self.distribution.redistribute(self.comm, tiles, wanted, self.dtype)
        overlaps = [(piece, *overlap) for piece in self.pieces for overlap in wanted.overlaps(piece.region)]

        def share_of(process: int) -> list[tuple[int, Tensor]]:
            return [
                (index, piece.part(part).loaded()) for piece, to, index, part in overlaps if to == process
            ]

        received: list[list[Tensor]] = [[] for _ in own]
        for index, piece in itertools.chain(*self.comm.all_to_all(share_of)):
            received[index].append(piece)
        return list(map(_assembled, own, received))


def regrouped(comm: Communicator, entries: coo_array) -> EntryList | None:
    """This process's box of a sparse tensor, of which each process has passed some `entries` from anywhere."""
    boxes = even_boxes(comm, entries.coords, entries.shape)
    shares = {process: (box, places) for process, box, places in boxes.split(entries.coords)}
    piece = EntryList(entries, "sparse", whole(entries.shape), entries.dtype)
    parts = comm.all_to_all(lambda process: piece.chosen(*shares[process]) if process in shares else None)
    if comm.process not in shares:
        return None
    box: EntryList = _assembled(shares[comm.process][0], [part for part in parts if part is not None])
    return box
