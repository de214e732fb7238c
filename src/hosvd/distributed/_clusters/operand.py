"""The operand through which the central unit runs ordinary CP code on the nodes' blocks."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from hosvd._operands.blocked.operand import BlockedOperand
from hosvd._operands.cache import FactorCache
from hosvd._runtime.typing import Array
from hosvd.distributed._clusters.cluster import Cluster
from hosvd.distributed._clusters.local_nodes import LocalNodes, ask_heads
from hosvd.distributed._clusters.partition import Slab
from hosvd.distributed._comm.pool import WorkerPool
from hosvd.distributed._sharding.shard import ShardedStore


class NetworkOperand(BlockedOperand):
    """The whole tensor, with its MTTKRPs and distances computed by the nodes and summed by the cluster heads.

    Slabs overlap, so here each cluster uses only the slices that it owns, and every slice counts once. Other
    operations, such as compression, are those of `BlockedOperand`: they pass between processes directly, and
    are not counted as traffic of the network.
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
        parts = list(ask_heads(self.pool, Cluster.mttkrp, self._changed(factors), mode, self.stage).values())
        # Clusters hold different rows of the slab mode, and terms of the same rows of any other mode.
        total: Array = np.concatenate(parts) if mode == self.slabs[0].mode else np.sum(parts, axis=0)
        return total.astype(self.dtype, copy=False)

    def cp_distance(self, weights: Array, factors: Sequence[Array]) -> float:
        changed = self._changed([*factors[:-1], factors[-1] * weights])
        return float(np.sum(list(ask_heads(self.pool, Cluster.distance, changed, self.stage).values())))
