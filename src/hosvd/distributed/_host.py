"""The nodes that one rank hosts, and the tensor as the central unit sees it through their masters."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from hosvd._operands.blocked.operand import BlockedOperand
from hosvd._operands.blocked.stores import Survey
from hosvd._operands.blocked.tiles import Tile
from hosvd._operands.cache import FactorCache
from hosvd._runtime.typing import Array
from hosvd.distributed._cluster import Cluster
from hosvd.distributed._data import Source
from hosvd.distributed._network import Network
from hosvd.distributed._partition import Slab, layout_of
from hosvd.distributed._store import Share, SharedStore
from hosvd.distributed._wiring import Wiring
from hosvd.distributed._world import Task, Team


class Host(Share):
    """Its tiles are the owned parts of its nodes' blocks. Lists that it returns hold (cluster, result)."""

    in_memory = True

    def __init__(
        self,
        source: Source,
        slabs: Sequence[Slab],
        wirings: Sequence[Wiring],
        on_sweep: Callable[[int, float], object] | None,
    ) -> None:
        world, shape = source.world, source.shape
        blocks, owned = layout_of(slabs, shape, world.size), layout_of(slabs, shape, world.size, owned=True)
        arrays = source.arrays(blocks)
        parts = zip(arrays, blocks.regions[world.rank], owned.regions[world.rank], strict=True)
        super().__init__(world, owned, [Tile(*part, source.dtype) for part in parts], source.dtype)
        if (
            len(slabs) > 1 and world.size > 1
        ):  # an operand checks only the owned slices, and these may be other copies
            Survey.norm(Survey("x")(zip(blocks.regions[world.rank], arrays, strict=True)))
        self.on_sweep = on_sweep
        self.clusters = {}
        remaining = iter(arrays)
        for index, (slab, wiring) in enumerate(zip(slabs, wirings, strict=True)):
            if world.rank in slab.hosts:
                network = Network(slab, wiring, world.rank)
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
        """A task of `Cluster`, in those chosen or in all. Only their masters answer."""
        clusters = {index: c for index, c in self.clusters.items() if chosen is None or index in chosen}
        results = self.world.run(task(cluster, *arguments) for cluster in clusters.values())
        pairs = zip(clusters, results, strict=True)
        return [(index, result) for index, result in pairs if clusters[index].network.is_master]

    def call_back(self, iteration: int, error: float) -> list[bool]:
        answer = self.on_sweep and self.on_sweep(iteration, error)
        return [isinstance(answer, bool | np.bool_) and bool(answer)]

    def traffic(self) -> list[tuple[int, Array]]:
        return [(index, cluster.network.traffic) for index, cluster in self.clusters.items()]


def ask(
    team: Team[Host], task: Callable[..., Task[Any]], *arguments: Any, of: Collection[int] | None = None
) -> dict[int, Any]:
    """The answers of the masters of some clusters, or of all, in their order."""
    return dict(sorted(team.call(Host.run, task, of, *arguments), key=lambda pair: pair[0]))


class NetworkOperand(BlockedOperand):
    """Each master sums its nodes' terms over the slices that its cluster owns, so each slice counts once."""

    team: Team[Host]
    slabs: Sequence[Slab]
    stage: str

    @classmethod
    def over(cls, team: Team[Host], slabs: Sequence[Slab]) -> "NetworkOperand":
        operand = cls.scaled(SharedStore(team))
        operand.team, operand.slabs = team, slabs
        return operand

    def take_over(self, stage: str) -> None:
        """Turn the nodes to this operand's work, and count their messages towards `stage`."""
        self.team.call(Host.prepare, self.scale, True)
        self.stage = stage
        self._sent: FactorCache[bool] = FactorCache()

    def _changed(self, factors: Sequence[Array]) -> Mapping[int, Array]:
        changed = {
            mode: factor for mode, factor in enumerate(factors) if not self._sent.lookup(factors, mode)
        }
        for mode in changed:
            self._sent.derived(factors, mode, lambda _: True)
        return changed

    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        parts = list(ask(self.team, Cluster.psi, self._changed(factors), mode, self.stage).values())
        psi: Array = np.concatenate(parts) if mode == self.slabs[0].mode else np.sum(parts, axis=0)
        return psi.astype(self.dtype, copy=False)

    def cp_distance(self, weights: Array, factors: Sequence[Array]) -> float:
        changed = self._changed([*factors[:-1], factors[-1] * weights])
        return float(np.sum(list(ask(self.team, Cluster.distance, changed, self.stage).values())))
