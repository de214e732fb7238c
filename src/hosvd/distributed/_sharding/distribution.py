"""Which process holds which regions of a tensor, and moving entries from one such distribution to another."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from hosvd._arrays.lazy import release
from hosvd._arrays.regions import Region, block_shape, cover, extent, volume, within
from hosvd._arrays.tiles import Tile
from hosvd._core.tuning import MESSAGE_BYTES
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array, DType, Shape
from hosvd.distributed._comm.communicator import Communicator


def own_ranges(ranges: Iterable[tuple[int, int]]) -> dict[tuple[int, int], slice]:
    """What counts of each range of indices, in order. If they are staggered, neighbours halve what they share."""
    ordered = sorted(set(ranges))
    pairs = list(itertools.pairwise(ordered))
    if not pairs or not all(a[0] < b[0] <= a[1] < b[1] for a, b in pairs):
        return {ends: slice(*ends) for ends in ordered}
    borders = [ordered[0][0], *((a[1] + b[0]) // 2 for a, b in pairs), ordered[-1][1]]
    return dict(zip(ordered, map(slice, borders, borders[1:]), strict=True))


def check_room(regions: Iterable[Region], dtype: DType) -> None:
    remedy = "use more processes, or let CPD or HOSVD stream it from a file"
    check_fits("one process's shard of x", [sum(map(volume, regions))], dtype, remedy)


class Distribution:
    """`regions[p]` lists the regions that process p holds of a tensor of this `shape`.

    `chunks` is the shape of the units in which the data is stored, and in which it is therefore best read.
    """

    def __init__(
        self, regions: Sequence[Sequence[Region]], shape: Shape, chunks: Shape | None = None
    ) -> None:
        self.regions, self.shape, self.chunks = regions, shape, chunks or (1,) * len(shape)
        self._places = [(process, index) for process, own in enumerate(regions) for index in range(len(own))]
        corners = [[(cut.start, cut.stop) for cut in region] for own in regions for region in own]
        self._starts, self._stops = np.array(corners, int).reshape(-1, len(shape), 2).transpose(2, 0, 1)

    def overlaps(self, region: Region) -> Iterator[tuple[int, int, Region]]:
        """Yield (process, index in its list, intersection) for each region that intersects `region`."""
        starts = np.maximum(self._starts, [cut.start for cut in region])
        stops = np.minimum(self._stops, [cut.stop for cut in region])
        for found in np.flatnonzero((starts < stops).all(1)):
            yield *self._places[found], tuple(map(slice, starts[found].tolist(), stops[found].tolist()))

    def without_overlaps(self) -> "Distribution":
        """The same regions, cut to their `own_ranges` in each mode."""
        ranges = [
            own_ranges(zip(*ends, strict=True))
            for ends in zip(self._starts.T.tolist(), self._stops.T.tolist(), strict=True)
        ]
        regions = [
            [
                tuple(own[cut.start, cut.stop] for own, cut in zip(ranges, region, strict=True))
                for region in held
            ]
            for held in self.regions
        ]
        return Distribution(regions, self.shape, self.chunks)

    def spans(self, modes: Sequence[int]) -> bool:
        """Whether every region covers the full length of these modes."""
        return bool(((self._stops - self._starts) == self.shape)[:, modes].all())

    def redistribute(
        self, comm: Communicator, held: Sequence[Tile], wanted: "Distribution", dtype: DType
    ) -> list[Tile]:
        """Return this process's tiles under `wanted`, given those that it has `held` under this distribution.

        All processes must call this together. A wanted region that lies within one of this process's own
        tiles is not copied.
        """
        # For each peer, a list of (index of the held region, index of the wanted region, their intersection).
        # Sender and receiver sort it alike, so a message needs no header to say which piece it is.
        sends, receives = defaultdict(list), defaultdict(list)
        for own, tile in enumerate(held):
            for process, other, part in wanted.overlaps(tile.region):
                sends[process].append((own, other, part))
        tiles = {}
        for own, region in enumerate(regions := wanted.regions[comm.process]):
            parts = list(self.overlaps(region))
            if len(parts) == 1 and parts[0][0] == comm.process:
                tiles[own] = held[parts[0][1]].part(region)
                continue
            for process, other, part in parts:
                receives[process].append((other, own, part))
        new = {own: region for own, region in enumerate(regions) if own not in tiles}
        check_room(new.values(), dtype)
        tiles |= {
            own: Tile(np.empty(extent(region), dtype), region, region, dtype) for own, region in new.items()
        }

        def pieces(parts: list[tuple[int, int, Region]]) -> Iterator[tuple[int, int, Region]]:
            for source, target, part in sorted(parts, key=lambda item: item[:2]):
                limit, order = MESSAGE_BYTES // dtype.itemsize, range(len(part))
                for piece in cover(part, block_shape(extent(part), (), limit, self.chunks, order)):
                    yield source, target, piece

        def get(source: int, piece: Region, order: Any = None) -> Array:
            values, gaps = held[source].read_masked(piece)  # A lazy array shows its gaps only now.
            values = np.asarray(values, order=order)
            return values if gaps is None else np.ma.array(values, mask=gaps)

        def put(target: int, piece: Region, values: Array) -> None:
            tile = tiles[target]
            data = np.ma.asarray(tile.data) if np.ma.isMaskedArray(values) else cast(Array, tile.data)
            data[within(piece, tile.frame)] = values
            tiles[target] = replace(tile, data=data)

        # A ring schedule: in step `shift`, each process sends to the one that far ahead of it. Its own pieces are
        # copied during the first step, since in a memory map they often lie in the same pages as those that it sends.
        kept = pieces(receives[comm.process])
        for shift in range(1, max(comm.size, 2)):
            to, origin = (comm.process + shift) % comm.size, (comm.process - shift) % comm.size
            traded = (pieces(sends[to]), pieces(receives[origin])) if comm.size > 1 else ((), ())
            for keep, send, receive in itertools.zip_longest(kept, *traded):
                if keep:
                    put(keep[1], keep[2], get(keep[0], keep[2]))
                outgoing = {to: get(send[0], send[2], "C")} if send else {}
                received = comm.exchange(outgoing, [origin] if receive else ())
                for source in {read[0] for read in (keep, send) if read}:
                    release(held[source].data)
                if receive:
                    put(receive[1], receive[2], received[origin])
        return [tiles[own] for own in range(len(regions))]
