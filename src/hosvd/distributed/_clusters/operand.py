"""The operand through which the central unit runs ordinary CP code on the nodes' blocks."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from hosvd._operands.blocked.operand import BlockedOperand
from hosvd._operands.cache import FactorCache
from hosvd._runtime.typing import Array, Bases
from hosvd.distributed._clusters.cluster import Cluster
from hosvd.distributed._clusters.local_nodes import LocalNodes, ask_heads, sum_heads
from hosvd.distributed._clusters.partition import Slab
from hosvd.distributed._comm.pool import WorkerPool
from hosvd.distributed._sharding.shard import ShardedStore


class NetworkOperand(BlockedOperand):
    """The whole tensor, with its MTTKRPs, cores and distances computed by the nodes and summed by the cluster heads.

    Slabs overlap, so here each cluster uses only the slices that it owns, and every slice counts once. Exact
    singular vectors, which only `init="svd"` asks for, are those of `BlockedOperand`, and move blocks between
    processes.
    """

    pool: WorkerPool[LocalNodes]
    slabs: Sequence[Slab]
    stage: str

    @classmethod
    def over(cls, pool: WorkerPool[LocalNodes], slabs: Sequence[Slab]) -> "NetworkOperand":
        """The operand for the blocks that the processes of `pool` hold. Call `activate` before an MTTKRP."""
        operand = cls.scaled(ShardedStore(pool))
        operand.pool, operand.slabs = pool, slabs
        return operand

    def activate(self, stage: str) -> None:
        """Restrict the nodes to their owned slices, and count their messages under `stage` from now on.

        This discards the factors that the nodes hold, so all are sent again.
        """
        self.pool.map_reduce(LocalNodes.prepare, self.scale, True)
        self.stage = stage
        self._sent: FactorCache[Array] = FactorCache()

    def _changed(self, factors: Sequence[Array]) -> Mapping[int, Array]:
        """The factors, by mode, that the nodes do not have yet. They are recorded as sent."""
        changed: dict[int, Array] = {}
        for mode in range(len(factors)):
            self._sent.derived(factors, mode, functools.partial(changed.setdefault, mode))
        return changed

    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        arguments = self._changed(factors), mode, self.stage
        # Clusters hold different rows of the slab mode, and terms of the same rows of any other mode.
        if mode == self.slabs[0].mode:
            total = np.concatenate(list(ask_heads(self.pool, Cluster.mttkrp, *arguments).values()))
        else:
            total = sum_heads(self.pool, Cluster.mttkrp, *arguments)
        return total.astype(self.dtype, copy=False)

    def project(self, factors: Bases) -> Array:
        bases = [
            np.eye(size, dtype=self.dtype) if f is None else f
            for size, f in zip(self.shape, factors, strict=True)
        ]
        return sum_heads(self.pool, Cluster.project, self._changed(bases), self.stage).astype(self.dtype)

    def cp_distance(self, weights: Array, factors: Sequence[Array]) -> float:
        changed = self._changed([*factors[:-1], factors[-1] * weights])
        return float(sum_heads(self.pool, Cluster.distance, changed, self.stage)[0])
