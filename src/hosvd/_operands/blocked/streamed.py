"""The store for an array on disk that this process reads alone."""

import math
from collections.abc import Collection, Generator, Sequence
from contextlib import closing, suppress

from hosvd._arrays.lazy import LazyArray
from hosvd._arrays.regions import Region
from hosvd._arrays.tiles import Tile
from hosvd._operands.blocked.scratch import NoRoomError, in_scratch_file
from hosvd._operands.blocked.stores import Pass
from hosvd._runtime.typing import Array


class StreamedStore:
    """Blocks hold whole chunks. Where a pass cannot have that, the array is first decoded into a temporary file."""

    def __init__(self, tile: Tile) -> None:
        self.tile, self.shape, self.dtype, self.limit = tile, tile.shape, tile.dtype, tile.limit
        self.passes = 0
        self._may_copy = not (isinstance(tile.data, LazyArray) and tile.data.is_computed)

    def total(self, job: Pass) -> Array:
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
        return self.is_chunked and isinstance(self.tile.data, LazyArray) and self.tile.data.is_compressed

    def blocks(
        self, title: str, spanned: Collection[int] = (), summed: Collection[int] = ()
    ) -> Generator[tuple[Region, Array]]:
        """One pass, in blocks that hold the `spanned` modes whole. Close it, so that no read outlasts an error."""
        if self.is_chunked and not self.spans_freely(list(spanned)):
            self.decode_once()
        self.passes += 1
        yield from self.tile.blocks(
            self.tile.plan(spanned, self.limit, summed), title, self.tile.read, ahead=True
        )

    def decode_once(self) -> None:
        """Go on with a plain copy in a temporary file, if there is room for one."""
        if self._may_copy:
            self._may_copy = False
            with suppress(NoRoomError), closing(self.blocks("copying")) as blocks:
                self.tile = Tile.of(in_scratch_file(self.shape, self.dtype, blocks), name=self.tile.name)
