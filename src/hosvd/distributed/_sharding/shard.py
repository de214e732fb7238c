"""Sums over the blocks of a tensor that is spread over processes, as `BlockedOperand` needs them."""

import itertools
import math
from collections.abc import Iterator, Sequence

from hosvd._arrays.regions import Region, block_shape, cover, whole
from hosvd._arrays.tiles import Tile, block_limit
from hosvd._operands.blocked.stores import Pass
from hosvd._runtime.progress import track
from hosvd._runtime.typing import Array, DType
from hosvd.distributed._comm.communicator import Communicator
from hosvd.distributed._comm.pool import WorkerPool
from hosvd.distributed._sharding.distribution import Distribution


class ShardedStore:
    """The `Store` of a tensor whose entries the `tiles` of all processes hold exactly once.

    The root asks for sums, within `pool.run_on_root`.
    """

    def __init__(
        self, comm: Communicator, distribution: Distribution, tiles: Sequence[Tile], dtype: DType
    ) -> None:
        self.comm, self.distribution, self.tiles, self.dtype = comm, distribution, tiles, dtype
        self.shape = distribution.shape
        self.limit = block_limit(math.prod(self.shape) // comm.size, dtype)

    @property
    def pool(self) -> "WorkerPool[ShardedStore]":
        return WorkerPool(self.comm, self)

    def total(self, job: Pass) -> Array:
        return self.pool.map_reduce(ShardedStore._term, job)

    def spans_freely(self, modes: Sequence[int]) -> bool:
        return self.distribution.spans(modes)

    def _term(self, job: Pass) -> Array:
        """This process's term of the sum that `job` describes. All processes must call this together."""
        if not self.distribution.spans(list(job.spanned)):
            return job(self._assembled_blocks(job))
        plans = [(tile, tile.plan(job.spanned, self.limit, job.summed)) for tile in self.tiles]
        return job(itertools.chain(*(tile.blocks(regions, job.title, tile.read) for tile, regions in plans)))

    def _assembled_blocks(self, job: Pass) -> Iterator[tuple[Region, Array]]:
        """Blocks for a job that needs whole fibres of a mode that is cut between tiles.

        The tensor is cut anew into such blocks. In each round, every process assembles one of them from the
        processes that hold its parts.
        """
        shape, chunks, size = self.shape, self.distribution.chunks, self.comm.size
        limit = min(self.limit, math.prod(shape) // (2 * size) + 1)  # so that every process gets a block
        regions = cover(whole(shape), block_shape(shape, job.spanned, limit, chunks, range(len(shape))))
        for first in track(range(0, len(regions), size), job.title, "block"):
            wanted = Distribution([regions[index : index + 1] for index in range(first, first + size)], shape)
            for tile in self.distribution.redistribute(self.comm, self.tiles, wanted, self.dtype):
                yield tile.region, tile.read(tile.region)
