"""The input tensor, from which each process takes the regions that it will work on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import coo_array

from hosvd._labels.modes import Modes
from hosvd._operands.blocked.regions import Region, extent, intersection, volume, within
from hosvd._operands.blocked.tiles import Tile, evaluated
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


def entries_in(entries: coo_array, region: Region, chosen: Array) -> coo_array:
    """The `chosen` entries, all of which lie in `region`, with coordinates that count from its corner."""
    points = tuple(indices[chosen] - cut.start for indices, cut in zip(entries.coords, region, strict=True))
    return coo_array((entries.data[chosen], points), shape=extent(region))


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

    def check_complete(self, kinds: Sequence[Kind], remedy: str) -> None:
        """Refuse data with gaps or weights, and data that is not of one of these `kinds`."""
        if self.gaps or self.kind not in kinds:
            what = f"is {self.kind}" if self.kind not in kinds else ""
            what += (" and " if what and self.gaps else "") + (f"has {self.gaps}" if self.gaps else "")
            raise ValueError(f"x {what}, {remedy}")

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
        if self.kind != "dense":
            return self._own_entries()
        regions = grid_regions(self.shape, comm.size)
        if self.distribution is None:
            return [self.pieces[0]._replace(region=region) for region in regions[comm.process]]
        if not self.gaps:
            tiles = self.tiles(Distribution(regions, self.shape))
            return [Piece(tile.data, tile.frame, tile.region) for tile in tiles]
        return self._dealt([self._read(region) for region in own] for own in regions)

    def _read(self, region: Region) -> Piece:
        whole = self.pieces[0]
        mask, weights = (
            None if array is None else np.ma.filled(evaluated(array[within(region, whole.frame)]), 0)
            for array in (whole.mask, whole.weights)
        )
        return Piece(whole.tile(self.dtype).read_masked(region), region, region, mask, weights)

    def _own_entries(self) -> list[Piece]:
        comm, sample = self.comm, None
        if comm.process == self._holder:
            sample = sampled(self.pieces[0].data.coords, len(self.pieces[0].data.data), comm.size)
        boxes = None if sample is None else Bisection.of(sample, self.shape, comm.size)
        boxes = comm.all_gather(boxes)[self._holder]
        assert boxes is not None

        def pieces_of(process: int) -> list[Piece]:
            entries, _, _, _, weights = self.pieces[0]
            return [
                Piece(
                    entries_in(entries, box, chosen),
                    box,
                    box,
                    None,
                    None if weights is None else weights[chosen],
                )
                for _, box, chosen in boxes.split(entries.coords, [process])
            ]

        return (
            pieces_of(comm.process)
            if self.distribution is None
            else self._dealt(map(pieces_of, range(comm.size)))
        )

    @property
    def _holder(self) -> int:
        """The first process that has the whole tensor."""
        if self.distribution is None:
            return 0
        return next(process for process, regions in enumerate(self.distribution.regions) if regions)

    def _dealt(self, shares: Iterator[list[Piece]]) -> list[Piece]:
        """This process's share. Only the holder runs through the `shares`, and makes one at a time."""
        comm, own = self.comm, []
        if comm.process != self._holder:
            return list(comm.exchange({}, [self._holder])[self._holder])
        for process, share in enumerate(shares):
            if process == comm.process:
                own = share
            else:
                comm.exchange({process: share}, ())
        return own


def regrouped(comm: Communicator, entries: coo_array) -> list[Piece]:
    """This process's box of a sparse tensor, of which each process has passed some `entries` from anywhere."""
    total = comm.all_reduce(len(entries.data))
    sample = comm.reduce([sampled(entries.coords, total, comm.size)])
    boxes = comm.broadcast(
        None if comm.process else Bisection.of(np.vstack(sample), entries.shape, comm.size)
    )
    shares = {
        process: (box, chosen) for process, box, chosen in boxes.split(entries.coords, range(comm.size))
    }
    parts = comm.all_to_all(
        lambda process: entries_in(entries, *shares[process]) if process in shares else None
    )
    if comm.process not in shares:
        return []
    box, received = shares[comm.process][0], [part for part in parts if part is not None]
    points = tuple(map(np.concatenate, zip(*(part.coords for part in received), strict=True)))
    return [
        Piece(
            coo_array((np.concatenate([part.data for part in received]), points), shape=extent(box)), box, box
        )
    ]
