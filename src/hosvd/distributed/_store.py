"""The store behind an operand whose blocks lie on several ranks."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from hosvd._operands.blocked.regions import Region, block_shape, cover, whole
from hosvd._operands.blocked.stores import Pass, Survey, read_blocks
from hosvd._operands.blocked.tiles import SMALLEST_BLOCK, Tile, block_limit
from hosvd._runtime.progress import track
from hosvd._runtime.typing import Array, DType
from hosvd.distributed._layout import Layout
from hosvd.distributed._world import Team, World


class Share:
    """One rank's tiles, in a layout that holds each entry of the tensor once."""

    in_memory = False  # whether all ranks' tiles are known to be

    def __init__(self, world: World, layout: Layout, tiles: Sequence[Tile], dtype: DType) -> None:
        self.world, self.layout, self.tiles, self.dtype = world, layout, tiles, dtype
        self.limit = block_limit(math.prod(layout.shape) // world.size, dtype)

    def compute(self, job: Pass | Survey) -> Any:
        if isinstance(job, Survey) or self.layout.spans(list(job.spanned)):
            return job(read_blocks(self.tiles, job, self.limit))
        return job(self._assembled_blocks(job))

    def _assembled_blocks(self, job: Pass) -> Iterator[tuple[Region, Array]]:
        """Blocks that reach across tiles. In each round, every rank collects one from those that hold it."""
        shape, ranks = self.layout.shape, self.world.size
        # Small blocks stay in the cache, though each must repay adding up its term. Disks prefer large ones.
        useful = max(SMALLEST_BLOCK // self.dtype.itemsize, 4 * math.prod(job.shape))
        limit = min(self.limit, useful if self.in_memory else self.limit, math.prod(shape) // (2 * ranks) + 1)
        regions = cover(
            whole(shape), block_shape(shape, job.spanned, limit, self.layout.chunks, range(len(shape)))
        )
        for first in track(range(0, len(regions), ranks), job.title, "block"):
            wanted = Layout([regions[index : index + 1] for index in range(first, first + ranks)], shape)
            for tile in self.layout.collect(self.world, self.tiles, wanted, self.dtype):
                yield tile.region, tile.read(tile.region)


class SharedStore:
    """All ranks' shares, as rank 0 sees them."""

    def __init__(self, team: Team[Any]) -> None:
        share: Share = team.state
        self.team, self.shape, self.dtype, self.limit = team, share.layout.shape, share.dtype, share.limit

    def total(self, job: Pass | Survey) -> Any:
        return self.team.call(Share.compute, job)

    def spans_freely(self, modes: Sequence[int]) -> bool:
        return bool(self.team.state.layout.spans(modes))
