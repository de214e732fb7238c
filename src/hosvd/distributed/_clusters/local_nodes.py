"""The state that each process keeps during a distributed CP fit, and the central unit's calls to it."""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from hosvd._runtime.convergence import asks_to_stop
from hosvd._runtime.typing import Array
from hosvd.distributed._clusters.cluster import Cluster
from hosvd.distributed._clusters.partition import Slab, can_interleave, node_distribution
from hosvd.distributed._comm.communicator import Task
from hosvd.distributed._comm.pool import WorkerPool
from hosvd.distributed._consensus.lossy_links import LossyLinks
from hosvd.distributed._consensus.network import Network
from hosvd.distributed._consensus.plan import CommunicationPlan
from hosvd.distributed._sharding.tensor import InputTensor
from hosvd.distributed._spread.local import local_operands
from hosvd.distributed._spread.operands import SpreadOperand, spread_operand

# What the nodes work on: their whole blocks of the "slabs", which overlap; only the slices of those that their cluster
# has "owned", so that each entry counts once; or the latter "zero-filled" in the gaps.
Coverage: TypeAlias = Literal["slabs", "owned", "zero-filled"]


class LocalNodes:
    """The nodes that this process runs, grouped into `clusters` by the cluster's index.

    The central unit calls the methods through `WorkerPool.map_reduce`, which concatenates the lists that they
    return.
    """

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
        comm = self.comm = tensor.comm
        pieces = tensor.loaded(tensor.pieces_in(node_distribution(slabs, tensor.shape, comm.size)))
        owned = self.blocks = local_operands(tensor, pieces)
        if any(slab.owned != slab.rows for slab in slabs):
            regions = node_distribution(slabs, tensor.shape, comm.size, owned=True).regions[comm.process]
            parts = [piece.part(region) for piece, region in zip(pieces, regions, strict=True)]
            owned = local_operands(tensor, parts, owned.scale)
        self.whole = spread_operand(owned)
        self.views: dict[Coverage, SpreadOperand] = {"owned": self.whole}
        self.view: Coverage | None = None
        self.mode, self.on_sweep = slabs[0].mode, on_sweep
        self.clusters, self._can_interleave = {}, can_interleave(slabs)
        for index, (slab, plan) in enumerate(zip(slabs, plans, strict=True)):
            if comm.process in slab.processes:
                losses = LossyLinks(drop, np.random.default_rng([seed, index]))
                self.clusters[index] = Cluster(slab, Network(slab.processes, plan, comm.process, losses))

    def turn_to(self, view: Coverage) -> list[None]:
        """Set the nodes to work on these blocks, which discards their factors."""
        self.view, parts = view, self.blocks if view == "slabs" else self.views[view].parts
        operands = (part.operand for part in parts.own)
        for cluster in self.clusters.values():
            cluster.prepare(list(itertools.islice(operands, len(cluster.network.nodes))), view != "slabs")
        return []

    def fill_gaps(self) -> list[None]:
        filled = self.whole.zero_filled()
        assert isinstance(filled, SpreadOperand)
        self.views["zero-filled"] = filled
        return []

    def call_whole(self, view: Coverage, method: str, *arguments: Any) -> list[Any]:
        """Call a collective method of the whole tensor, and return the root's result."""
        result = getattr(self.views[view], method)(*arguments)
        return [] if self.comm.process else [result]

    def run(
        self, task: Callable[..., Task[Any]], chosen: Collection[int] | None, *arguments: Any
    ) -> list[tuple[int, Any]]:
        """Run a method of `Cluster` in the `chosen` clusters, or in all if that is None.

        Return (cluster index, result) for each of them whose head is in this process.
        """
        clusters = {index: c for index, c in self.clusters.items() if chosen is None or index in chosen}
        tasks = [task(cluster, *arguments) for cluster in clusters.values()]
        # Clusters that cannot run at once take turns, in the same order on all processes.
        turns = [tasks] if self._can_interleave else [[each] for each in tasks]
        # Inexact averages may diverge, which the heads detect.
        with np.errstate(over="ignore", invalid="ignore"):
            results = [result for turn in turns for result in self.comm.interleave(turn)]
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
