"""The nodes that one process hosts, and the tensor as the central unit sees it through their heads."""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from hosvd._operands.blocked.stores import Survey
from hosvd._operands.blocked.tiles import Tile
from hosvd._runtime.typing import Array
from hosvd.distributed._clusters.cluster import Cluster
from hosvd.distributed._clusters.partition import Slab, node_distribution
from hosvd.distributed._comm.communicator import Task
from hosvd.distributed._comm.pool import WorkerPool
from hosvd.distributed._consensus.network import Network
from hosvd.distributed._consensus.plan import CommunicationPlan
from hosvd.distributed._sharding.shard import Shard
from hosvd.distributed._sharding.tensor import InputTensor


class LocalNodes(Shard):
    """Its tiles are the owned parts of its nodes' blocks. Lists that it returns hold (cluster, result)."""

    in_memory = True

    def __init__(
        self,
        tensor: InputTensor,
        slabs: Sequence[Slab],
        plans: Sequence[CommunicationPlan],
        on_sweep: Callable[[int, float], object] | None,
    ) -> None:
        comm, shape = tensor.comm, tensor.shape
        blocks, owned = (
            node_distribution(slabs, shape, comm.size),
            node_distribution(slabs, shape, comm.size, owned=True),
        )
        arrays = tensor.arrays(blocks)
        parts = zip(arrays, blocks.regions[comm.process], owned.regions[comm.process], strict=True)
        super().__init__(comm, owned, [Tile(*part, tensor.dtype) for part in parts], tensor.dtype)
        if (
            len(slabs) > 1 and comm.size > 1
        ):  # an operand checks only the owned slices, and these may be other copies
            Survey.norm(Survey("x")(zip(blocks.regions[comm.process], arrays, strict=True)))
        self.on_sweep = on_sweep
        self.clusters = {}
        remaining = iter(arrays)
        for index, (slab, plan) in enumerate(zip(slabs, plans, strict=True)):
            if comm.process in slab.processes:
                network = Network(slab.processes, plan, comm.process)
                self.clusters[index] = Cluster(
                    slab, network, list(itertools.islice(remaining, len(network.nodes)))
                )

    def prepare(self, scale: float, owned: bool) -> list[Any]:
        for cluster in self.clusters.values():
            cluster.prepare(scale, owned)
        return []

    def run(
        self, task: Callable[..., Task[Any]], chosen: Collection[int] | None, *arguments: Any
    ) -> list[tuple[int, Any]]:
        """A task of `Cluster`, in those chosen or in all. Only their heads answer."""
        clusters = {index: c for index, c in self.clusters.items() if chosen is None or index in chosen}
        with np.errstate(
            over="ignore", invalid="ignore"
        ):  # inexact averages may diverge, which the heads detect
            results = self.comm.interleave(task(cluster, *arguments) for cluster in clusters.values())
        pairs = zip(clusters, results, strict=True)
        return [(index, result) for index, result in pairs if clusters[index].network.has_head]

    def call_back(self, iteration: int, error: float) -> list[bool]:
        answer = self.on_sweep and self.on_sweep(iteration, error)
        return [isinstance(answer, bool | np.bool_) and bool(answer)]

    def traffic(self) -> list[tuple[int, Array]]:
        return [(index, cluster.network.traffic) for index, cluster in self.clusters.items()]


def ask_heads(
    pool: WorkerPool[LocalNodes],
    task: Callable[..., Task[Any]],
    *arguments: Any,
    of: Collection[int] | None = None,
) -> dict[int, Any]:
    """The answers of the heads of some clusters, or of all, in their order."""
    return dict(sorted(pool.map_reduce(LocalNodes.run, task, of, *arguments), key=lambda pair: pair[0]))
