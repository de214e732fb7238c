"""The state that each process keeps during a distributed CP fit, and the central unit's calls to it."""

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
from hosvd.distributed._comm.session import asks_to_stop
from hosvd.distributed._consensus.losses import Losses
from hosvd.distributed._consensus.network import Network
from hosvd.distributed._consensus.plan import CommunicationPlan
from hosvd.distributed._sharding.shard import Shard
from hosvd.distributed._sharding.tensor import InputTensor


class LocalNodes(Shard):
    """The nodes that this process runs, grouped into `clusters` by the cluster's index.

    It is also a `Shard`, so that the central unit can compute sums over the whole tensor. Slabs overlap, so
    each node adds to that shard only the slices that its cluster owns.

    The central unit calls the methods through `WorkerPool.map_reduce`, which concatenates the lists that they
    return.
    """

    in_memory = True

    def __init__(
        self,
        tensor: InputTensor,
        slabs: Sequence[Slab],
        plans: Sequence[CommunicationPlan],
        on_sweep: Callable[[int, float], object] | None,
        drop: float,
        seed: int,
    ) -> None:
        """Messages are lost with the probability `drop`. All processes must give the same `seed` for that."""
        comm, shape = tensor.comm, tensor.shape
        blocks = node_distribution(slabs, shape, comm.size)
        owned = node_distribution(slabs, shape, comm.size, owned=True)
        arrays = tensor.loaded(tensor.tiles(blocks))
        parts = zip(arrays, blocks.regions[comm.process], owned.regions[comm.process], strict=True)
        super().__init__(comm, owned, [Tile(*part, tensor.dtype) for part in parts], tensor.dtype)
        # The operand checks only the owned slices for NaN and infinity. The other slices of a slab may have
        # come from this process's own copy of the tensor, so they are checked here.
        if len(slabs) > 1 and comm.size > 1:
            Survey.norm(Survey("x")(zip(blocks.regions[comm.process], arrays, strict=True)))
        self.on_sweep = on_sweep
        self.clusters = {}
        remaining = iter(arrays)
        for index, (slab, plan) in enumerate(zip(slabs, plans, strict=True)):
            if comm.process in slab.processes:
                losses = Losses(drop, np.random.default_rng([seed, index]))
                network = Network(slab.processes, plan, comm.process, losses)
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
        """Run a method of `Cluster` in the `chosen` clusters, or in all if that is None.

        Return (cluster index, result) for each of them whose head is in this process.
        """
        clusters = {index: c for index, c in self.clusters.items() if chosen is None or index in chosen}
        # Inexact averages may diverge, which the heads detect.
        with np.errstate(over="ignore", invalid="ignore"):
            results = self.comm.interleave(task(cluster, *arguments) for cluster in clusters.values())
        pairs = zip(clusters, results, strict=True)
        return [(index, result) for index, result in pairs if clusters[index].network.has_head]

    def run_and_add(self, task: Callable[..., Task[Any]], *arguments: Any) -> Any:
        """Run a method of `Cluster` in all clusters, and add up the results of the heads in this process."""
        return sum(result for _, result in self.run(task, None, *arguments))

    def call_back(self, iteration: int, error: float) -> list[bool]:
        """Call this process's callback, and return whether it asked to stop."""
        return [asks_to_stop(self.on_sweep, iteration, error)]

    def traffic(self) -> list[tuple[int, Array]]:
        return [(index, cluster.network.traffic) for index, cluster in self.clusters.items()]


def ask_heads(
    pool: WorkerPool[LocalNodes],
    task: Callable[..., Task[Any]],
    *arguments: Any,
    of: Collection[int] | None = None,
) -> dict[int, Any]:
    """Run a method of `Cluster` in the clusters `of`, or in all. Return their heads' results by cluster index."""
    return dict(sorted(pool.map_reduce(LocalNodes.run, task, of, *arguments), key=lambda pair: pair[0]))


def sum_heads(pool: WorkerPool[LocalNodes], task: Callable[..., Task[Any]], *arguments: Any) -> Array:
    """The sum of all heads' results. They are added on their way, so the root receives two however many there are."""
    return np.asarray(pool.map_reduce(LocalNodes.run_and_add, task, *arguments))
