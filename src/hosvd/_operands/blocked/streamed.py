"""The store for an array on disk that this process reads alone."""

import itertools
import math
from collections.abc import Collection, Generator, Sequence
from contextlib import closing, suppress
from typing import Any

import numpy as np

from hosvd._arrays.ahead import read_ahead
from hosvd._arrays.regions import Region, extent, volume, whole
from hosvd._arrays.tiles import Tile, block_limit
from hosvd._operands.blocked.scratch import NoRoomError, Scratch
from hosvd._operands.blocked.stores import Pass, Survey
from hosvd._runtime.progress import track
from hosvd._runtime.typing import Array


class StreamedStore:
    """Blocks hold whole chunks. Where a pass cannot have that, the array is first decoded into a temporary file."""

    def __init__(self, tile: Tile, *, is_computed: bool = False) -> None:
        """Blocks that are computed, rather than read, are made on this thread and are never copied to a file."""
        self.tile, self.shape, self.dtype = tile, extent(tile.region), tile.dtype
        # The library decodes a whole chunk anyway, and a block may be twice the limit.
        chunk = math.prod(map(min, self.shape, tile.chunks))
        self.limit = max(block_limit(volume(tile.region), tile.dtype), -(-chunk // 2))
        self.passes, self._may_copy = 0, not is_computed
        self._reads_ahead = not is_computed

    def total(self, job: Pass | Survey) -> Any:
        with closing(self.blocks(job.title, job.spanned, job.summed)) as blocks:
            return job(blocks)

    def spans_freely(self, modes: Sequence[int]) -> bool:
        sizes = enumerate(zip(self.shape, self.tile.chunks, strict=True))
        return (
            math.prod(size if mode in modes else min(size, chunk) for mode, (size, chunk) in sizes)
            <= 2 * self.limit
        )

    @property
    def is_chunked(self) -> bool:
        return math.prod(self.tile.chunks) > 1

    @property
    def is_costly(self) -> bool:
        """Whether reading means decoding."""
        return self.is_chunked and self.tile.data.is_compressed

    def blocks(
        self, title: str, spanned: Collection[int] = (), summed: Collection[int] = ()
    ) -> Generator[tuple[Region, Array]]:
        """One pass, in blocks that hold the `spanned` modes whole. Close it, so that no read outlasts an error."""
        if self.is_chunked and not self.spans_freely(list(spanned)):
            self.decode_once()
        self.passes += 1
        tile, regions = self.tile, track(self._plan(spanned, summed), title, "block")
        # The system reads a memory map ahead by itself.
        if isinstance(tile.data, np.ndarray) or not self._reads_ahead:
            for region in regions:
                yield region, tile.read(region)
                tile.release()
        else:
            yield from read_ahead(lambda region: (region, tile.read(region)), regions)

    def _plan(self, spanned: Collection[int], summed: Collection[int]) -> list[Region]:
        """A block across a break in the file would have to be copied. It is cut there, unless that makes many more."""
        regions, breaks = self.tile.plan(spanned, self.limit, summed), getattr(self.tile.data, "breaks", ())
        if (
            0 in spanned
            or len(breaks) > len(regions)
            or any(extent(region)[1:] != self.shape[1:] for region in regions)
        ):
            return regions
        bounds = sorted({*breaks, *(region[0].start for region in regions), self.shape[0]})
        return [(slice(*pair), *regions[0][1:]) for pair in itertools.pairwise(bounds)]

    def decode_once(self) -> None:
        """Go on with a plain copy in a temporary file, if there is room for one."""
        if self._may_copy:
            self._may_copy = False
            with suppress(NoRoomError), closing(self.blocks("copying")) as blocks:
                copy = Scratch(self.shape, self.dtype, blocks)
                self.tile = Tile(
                    copy.array(), whole(self.shape), whole(self.shape), self.dtype, self.tile.name
                )
