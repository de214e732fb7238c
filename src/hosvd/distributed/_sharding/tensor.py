"""The input tensor, from which each process takes the regions that it will work on."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import coo_array, get_index_dtype

from hosvd._arrays.regions import Region, extent, intersection, volume, whole, within
from hosvd._arrays.tiles import Tile
from hosvd._labels.modes import Modes
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array, DType, Shape
from hosvd.distributed._comm.communicator import Communicator
from hosvd.distributed._sharding.cutting import Bisection, grid_regions, sampled
from hosvd.distributed._sharding.distribution import Distribution

Kind: TypeAlias = Literal["dense", "sparse", "Observed"]


class Piece(NamedTuple):
    """A `region` of the tensor. `data` holds the region `frame`, which contains it.

    Dense data can be sliced, as can its `mask` and `weights` if it has any. Otherwise `data` is a `coo_array`, `frame`
    is the region itself, and there is at most a weight for each entry.
    """

    data: Any
    frame: Region
    region: Region
    mask: Any = None
    weights: Any = None

    def tile(self, dtype: DType) -> Tile:
        return Tile(self.data, self.frame, self.region, dtype)

    def part(self, region: Region) -> "Piece":
        """The piece for a region within this one's. Dense data is not copied."""
        if not isinstance(self.data, coo_array) or region == self.region:
            return self._replace(region=region)
        inside = np.ones(len(self.data.data), bool)
        for indices, cut, size in zip(
            self.data.coords, within(region, self.frame), self.data.shape, strict=True
        ):
            if cut.stop - cut.start < size:
                inside &= (cut.start <= indices) & (indices < cut.stop)
        return self.chosen(region, np.flatnonzero(inside))

    def chosen(self, region: Region, places: Array) -> "Piece":
        """The piece of the entries at these `places` of a list, all of which lie in `region`."""
        cuts = zip(self.data.coords, within(region, self.frame), strict=True)
        points = tuple(indices[places] - cut.start for indices, cut in cuts)
        entries = coo_array((self.data.data[places], points), shape=extent(region))
        return Piece(entries, region, region, None, None if self.weights is None else self.weights[places])

    def loaded(self, dtype: DType) -> "Piece":
        """The piece in memory, and with nothing outside its region, as it can be sent."""
        if isinstance(self.data, coo_array):
            return self
        mask, weights = (
            None if array is None else np.ma.filled(array[within(self.region, self.frame)], 0)
            for array in (self.mask, self.weights)
        )
        return Piece(self.tile(dtype).read_masked(self.region), self.region, self.region, mask, weights)


def joined(region: Region, pieces: Sequence[Piece]) -> Piece:
    """One piece from several `loaded` ones, which cover the `region` or are lists of entries in it."""
    if len(pieces) == 1:
        return pieces[0]
    places = [within(piece.frame, region) for piece in pieces]
    if isinstance(pieces[0].data, coo_array):
        lists = [piece.data for piece in pieces]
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
                [np.ones(p.data.nnz) if p.weights is None else p.weights for p in pieces]
            )
        entries = coo_array((np.concatenate([each.data for each in lists]), points), shape=extent(region))
        return Piece(entries, region, region, None, weights)

    def filled(arrays: list[Any]) -> Any:
        """A piece without a mask or weights counts as having ones."""
        if not (dtypes := {array.dtype for array in arrays if array is not None}):
            return None
        total = np.ma.empty(extent(region), np.result_type(*dtypes))
        for place, array in zip(places, arrays, strict=True):
            total[place] = 1 if array is None else array
        return total

    data, _, _, masks, all_weights = map(list, zip(*pieces, strict=True))
    return Piece(filled(data), region, region, filled(masks), filled(all_weights))


@dataclass(frozen=True)
class InputTensor:
    """The tensor as the user passed it, seen from one process.

    `pieces` are what this process can read. `distribution` says which process has which part, and is None if every
    process can read the whole tensor. `gaps` names the argument by which any process gave gaps or weights.
    """

    comm: Communicator
    shape: Shape
    dtype: DType
    chunks: Shape
    pieces: Sequence[Piece]
    distribution: Distribution | None
    from_local_blocks: bool
    modes: Modes | None
    kind: Kind
    gaps: str | None

    def tiles(self, wanted: Distribution) -> list[Tile]:
        """This process's regions of `wanted`. Those that other processes hold are received into memory."""
        own = wanted.regions[self.comm.process]
        held = [piece.tile(self.dtype) for piece in self.pieces]
        if self.distribution is None:
            return [held[0].part(region) for region in own]
        self.check_room(
            region for region in own if not any(intersection(region, tile.region) == region for tile in held)
        )
        return self.distribution.redistribute(self.comm, held, wanted, self.dtype)

    def loaded(self, tiles: Sequence[Tile]) -> list[Array]:
        """Each of the tiles as one array."""
        self.check_room(tile.region for tile in tiles if not tile.is_addressable)
        return [tile.load() for tile in tiles]

    def check_room(self, regions: Iterable[Region], copies: int = 1) -> None:
        remedy = "use more processes, or let CPD or HOSVD stream it from a file"
        check_fits("one process's shard of x", [sum(map(volume, regions))], self.dtype, remedy, copies=copies)

    def own_pieces(self) -> Sequence[Piece]:
        """This process's share of a cover of the tensor. Entries move only if one process was given all of them."""
        comm = self.comm
        if self.from_local_blocks or comm.size == 1:
            return self.pieces
        if self.kind == "dense":
            return self.pieces_in(Distribution(grid_regions(self.shape, comm.size), self.shape))
        # The first process that has the whole list places the cuts.
        holder = 0 if self.distribution is None else list(map(bool, self.distribution.regions)).index(True)
        boxes = None
        if comm.process == holder:
            entries = self.pieces[0].data
            boxes = Bisection.of(sampled(entries.coords, entries.nnz, comm.size), self.shape, comm.size)
        boxes = comm.all_gather(boxes)[holder]
        assert boxes is not None
        return self.pieces_in(Distribution(boxes.regions(), self.shape))

    def pieces_in(self, wanted: Distribution) -> list[Piece]:
        """This process's regions of `wanted`, with their masks and weights. All processes must call this together."""
        own = wanted.regions[self.comm.process]
        if self.distribution is None:
            return [self.pieces[0].part(region) for region in own]
        if self.kind == "dense" and not self.gaps:
            return [Piece(tile.data, tile.frame, tile.region) for tile in self.tiles(wanted)]
        overlaps = [(piece, *overlap) for piece in self.pieces for overlap in wanted.overlaps(piece.region)]

        def share_of(process: int) -> list[tuple[int, Piece]]:
            return [
                (index, piece.part(part).loaded(self.dtype))
                for piece, to, index, part in overlaps
                if to == process
            ]

        received: list[list[Piece]] = [[] for _ in own]
        for index, piece in itertools.chain(*self.comm.all_to_all(share_of)):
            received[index].append(piece)
        return list(map(joined, own, received))


def regrouped(comm: Communicator, entries: coo_array) -> Piece | None:
    """This process's box of a sparse tensor, of which each process has passed some `entries` from anywhere."""
    total = comm.all_reduce(len(entries.data))
    sample = comm.reduce([sampled(entries.coords, total, comm.size)])
    boxes = comm.broadcast(
        None if comm.process else Bisection.of(np.vstack(sample), entries.shape, comm.size)
    )
    shares = {process: (box, places) for process, box, places in boxes.split(entries.coords)}
    piece = Piece(entries, whole(entries.shape), whole(entries.shape))
    parts = comm.all_to_all(lambda process: piece.chosen(*shares[process]) if process in shares else None)
    if comm.process not in shares:
        return None
    return joined(shares[comm.process][0], [part for part in parts if part is not None])
