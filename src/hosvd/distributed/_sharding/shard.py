"""The store behind an operand whose blocks lie on several processes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from hosvd._operands.blocked.regions import Region, block_shape, cover, whole
from hosvd._operands.blocked.stores import Pass, Survey, read_blocks
from hosvd._operands.blocked.tiles import SMALLEST_BLOCK, Tile, block_limit
from hosvd._runtime.progress import track
from hosvd._runtime.typing import Array, DType
from hosvd.distributed._comm.communicator import Communicator
from hosvd.distributed._comm.pool import WorkerPool
from hosvd.distributed._sharding.distribution import Distribution


class Shard:
    """One process's tiles, in a distribution that holds each entry of the tensor once."""

    in_memory = False  # whether all processes' tiles are known to be

    def __init__(
        self, comm: Communicator, distribution: Distribution, tiles: Sequence[Tile], dtype: DType
    ) -> None:
        self.comm, self.distribution, self.tiles, self.dtype = comm, distribution, tiles, dtype
        self.limit = block_limit(math.prod(distribution.shape) // comm.size, dtype)

    def compute(self, job: Pass | Survey) -> Any:
        if isinstance(job, Survey) or self.distribution.spans(list(job.spanned)):
            return job(read_blocks(self.tiles, job, self.limit))
        return job(self._assembled_blocks(job))

    def _assembled_blocks(self, job: Pass) -> Iterator[tuple[Region, Array]]:
        """Blocks that reach across tiles. In each round, every process collects one from those that hold it."""
        shape, process_count = self.distribution.shape, self.comm.size
        # Small blocks stay in the cache, though each must repay adding up its term. Disks prefer large ones.
        useful = max(SMALLEST_BLOCK // self.dtype.itemsize, 4 * math.prod(job.shape))
        limit = min(
            self.limit, useful if self.in_memory else self.limit, math.prod(shape) // (2 * process_count) + 1
        )
        regions = cover(
            whole(shape), block_shape(shape, job.spanned, limit, self.distribution.chunks, range(len(shape)))
        )
        for first in track(range(0, len(regions), process_count), job.title, "block"):
            wanted = Distribution(
                [regions[index : index + 1] for index in range(first, first + process_count)], shape
            )
            for tile in self.distribution.redistribute(self.comm, self.tiles, wanted, self.dtype):
                yield tile.region, tile.read(tile.region)


class ShardedStore:
    """All processes' shares, as process 0 sees them."""

    def __init__(self, pool: WorkerPool[Any]) -> None:
        shard: Shard = pool.state
        self.pool, self.shape, self.dtype, self.limit = (
            pool,
            shard.distribution.shape,
            shard.dtype,
            shard.limit,
        )

    def total(self, job: Pass | Survey) -> Any:
        return self.pool.map_reduce(Shard.compute, job)

    def spans_freely(self, modes: Sequence[int]) -> bool:
        return bool(self.pool.state.distribution.spans(modes))
