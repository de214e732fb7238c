"""The input tensor, from which each process takes the regions that it will work on."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy.sparse import coo_array, get_index_dtype

from hosvd._arrays.listed import EntryList
from hosvd._arrays.regions import Region, extent, whole
from hosvd._arrays.summary import Summary
from hosvd._arrays.tensor import Tensor
from hosvd._arrays.tiles import Tile
from hosvd._arrays.weights import check_weights
from hosvd._labels.modes import Modes
from hosvd._runtime.typing import DType, Shape
from hosvd.distributed._comm.communicator import Communicator
from hosvd.distributed._sharding.cutting import even_boxes, grid_regions
from hosvd.distributed._sharding.distribution import Distribution, check_room


def _joined(region: Region, lists: Sequence[EntryList]) -> EntryList:
    """One list of the entries of several that lie in the `region`. Those without weights count as having ones."""
    if len(lists) == 1:
        return lists[0]
    points = []
    for mode, cut in enumerate(region):
        dtype = get_index_dtype(maxval=cut.stop - cut.start)
        moved = [
            np.add(each.entries.coords[mode], each.region[mode].start - cut.start, dtype=dtype)
            for each in lists
        ]
        points.append(np.concatenate(moved))
    weights = None
    if any(each.weights is not None for each in lists):
        weights = np.concatenate(
            [np.ones(each.entries.nnz) if each.weights is None else each.weights for each in lists]
        )
    values = np.concatenate([each.entries.data for each in lists])
    return replace(
        lists[0],
        entries=coo_array((values, tuple(points)), shape=extent(region)),
        region=region,
        weights=weights,
    )


@dataclass(frozen=True)
class InputTensor:
    """The tensor as the user passed it, seen from one process.

    `pieces` are what this process can read. `distribution` says which process has which part, and is None if every
    process can read the whole tensor. `LocalBlock`s may overlap: `held` and `blocks` are the same for them as they were
    given. `gaps` names the ways in which any process gave gaps or weights.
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
    gaps: Sequence[str]

    def loaded(self, pieces: Sequence[Tensor]) -> list[Tensor]:
        if self.kind == "dense":
            tiles = cast(Sequence[Tile], pieces)
            check_room([tile.region for tile in tiles if not tile.is_addressable], self.dtype)
        return [piece.loaded() for piece in pieces]

    def summary(self, pieces: Sequence[Tensor]) -> Summary:
        """That of the pieces of all processes, which must call this together."""
        return Summary.pooled(self.comm.all_reduce([piece.summary() for piece in pieces]))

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
            held = {
                repr(piece.region): piece for piece in self.held
            }  # Slices have no hash before Python 3.12.
            return [held[repr(region)] for region in own]
        if self.kind == "dense":
            return self._tiles_in(self.distribution, wanted)
        lists = cast(Sequence[EntryList], self.pieces)
        overlaps = [(piece, *overlap) for piece in lists for overlap in wanted.overlaps(piece.region)]

        def share_of(process: int) -> list[tuple[int, EntryList]]:
            return [(index, piece.part(part)) for piece, to, index, part in overlaps if to == process]

        received: list[list[EntryList]] = [[] for _ in own]
        for index, piece in itertools.chain(*self.comm.all_to_all(share_of)):
            received[index].append(piece)
        return list(map(_joined, own, received))

    def _tiles_in(self, present: Distribution, wanted: Distribution) -> list[Tile]:
        """A mask travels as the gaps of the data, and weights as a tensor of their own."""
        held = cast(Sequence[Tile], self.pieces)
        tiles = present.redistribute(self.comm, held, wanted, self.dtype)
        if "entry_weights" not in self.gaps:
            return tiles
        double, weights = np.dtype(float), []
        for tile in held:
            array = np.broadcast_to(1.0, extent(tile.frame)) if tile.weights is None else tile.weights
            check_weights(np.empty(0, array.dtype))  # Their type is lost on the way.
            weights.append(Tile(array, tile.frame, tile.region, double))
        pairs = zip(tiles, present.redistribute(self.comm, weights, wanted, double), strict=True)
        return [replace(tile, weights=moved.data) for tile, moved in pairs]


def regrouped(comm: Communicator, entries: coo_array) -> EntryList | None:
    """This process's box of a sparse tensor, of which each process has passed some `entries` from anywhere."""
    boxes = even_boxes(comm, entries.coords, entries.shape)
    shares = {process: (box, places) for process, box, places in boxes.split(entries.coords)}
    piece = EntryList(entries, "sparse", whole(entries.shape), entries.dtype)
    parts = comm.all_to_all(lambda process: piece.chosen(*shares[process]) if process in shares else None)
    return _joined(shares[comm.process][0], list(filter(None, parts))) if comm.process in shares else None
