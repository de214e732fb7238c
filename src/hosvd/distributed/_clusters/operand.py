"""The operands through which the central unit runs ordinary CP code on the nodes' blocks."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from hosvd._linalg.equations import NormalEquations
from hosvd._linalg.subspace import Accuracy
from hosvd._linalg.triangle import Subspace
from hosvd._operands.base import ALL_ROWS, CompleteOperand, Factors, Operand
from hosvd._operands.cache import FactorCache
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.observed.base import WeightedOperand
from hosvd._runtime.typing import Array, Bases
from hosvd.distributed._clusters.blocks import row_equations
from hosvd.distributed._clusters.cluster import Cluster
from hosvd.distributed._clusters.local_nodes import Coverage, LocalNodes, ask_heads, sum_heads
from hosvd.distributed._comm.communicator import Task
from hosvd.distributed._comm.pool import WorkerPool


def network_operand(pool: WorkerPool[LocalNodes]) -> "NetworkOperand":
    return (NetworkWeighted if pool.state.whole.has_gaps_or_weights else NetworkComplete)(pool, "owned")


class NetworkOperand(Operand):
    """The whole tensor. The nodes compute its equations, cores and distances, and add them up along their links.

    Slabs overlap, so here each cluster uses only the slices that it owns, and every slice counts once. Messages are
    counted under `stage`.
    """

    is_spread, has_batches = True, False

    def __init__(self, pool: WorkerPool[LocalNodes], view: Coverage) -> None:
        self.pool, self.view, self.stage = pool, view, "start"
        whole = self._whole = pool.state.views[view]
        self.shape, self.dtype, self.scale, self.stored = whole.shape, whole.dtype, whole.scale, whole.stored
        self.has_unlisted_zeros = whole.has_unlisted_zeros
        self._sent: FactorCache[Array] = FactorCache()

    @property
    def squared_norm(self) -> float:
        return self._whole.squared_norm

    @property
    def observed(self) -> int:
        return self._whole.observed

    def _by_processes(self, method: str, *arguments: Any) -> Any:
        """Call a method of the `SpreadOperand` on all processes, whose messages do not follow the nodes' links."""
        return self.pool.map_reduce(LocalNodes.call_whole, self.view, method, *arguments)[0]

    def _changed(self, arrays: Sequence[Array]) -> Mapping[int, Array]:
        """Turn the nodes to this operand. Return the arrays that they lack, by place, and record those as sent."""
        if self.pool.state.view != self.view:
            self.pool.map_reduce(LocalNodes.turn_to, self.view)
            self._sent = FactorCache()
        changed: dict[int, Array] = {}
        for place in range(len(arrays)):
            self._sent.derived(arrays, place, functools.partial(changed.setdefault, place))
        return changed

    def _rows(self, task: Callable[..., Task[Any]], mode: int, *arguments: Any) -> Array:
        """Clusters hold different rows of the slab mode, and terms of the same rows of any other mode."""
        if mode == self.pool.state.mode:
            return np.concatenate(list(ask_heads(self.pool, task, mode, *arguments, self.stage).values()))
        return sum_heads(self.pool, task, mode, *arguments, self.stage)

    def sweep_work(self, rank: int) -> float:
        return float(self._by_processes("sweep_work", rank))

    def cp_distance(self, weights: Array, factors: Sequence[Array]) -> float:
        changed = self._changed([*factors[:-1], factors[-1] * weights])
        return float(sum_heads(self.pool, Cluster.distance, changed, self.stage)[0])


class NetworkComplete(NetworkOperand, CompleteOperand):
    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        return self._rows(Cluster.mttkrp, mode, self._changed(factors)).astype(self.dtype, copy=False)

    def project(self, factors: Bases) -> Array:
        bases = [
            np.eye(size, dtype=self.dtype) if f is None else f
            for size, f in zip(self.shape, factors, strict=True)
        ]
        return sum_heads(self.pool, Cluster.project, self._changed(bases), self.stage).astype(self.dtype)

    def projected(self, factors: Bases) -> DenseOperand:
        return DenseOperand(self.project(factors))

    def subspace(
        self, mode: int, rank: int, tail: float | None = None, accuracy: Accuracy = "all"
    ) -> Subspace:
        """The exact one, which only `init="svd"` asks for. Entries move between processes if the mode is cut."""
        found: Subspace = self._by_processes("subspace", mode, rank, tail, accuracy)
        return found


class NetworkWeighted(NetworkOperand, WeightedOperand):
    def row_blocks(self, mode: int, rank: int) -> list[slice]:
        """One message carries all of a node's rows."""
        return [ALL_ROWS]

    def normal_equations(
        self, factors: Factors, mode: int, rows: slice = ALL_ROWS, variances: Factors | None = None
    ) -> NormalEquations:
        changed = self._changed([*factors, *(variances or ())])
        return row_equations(self._rows(Cluster.row_terms, mode, changed, bool(variances))[rows], self.dtype)

    def slice_weights(self, mode: int) -> Array:
        assert isinstance(self._whole, WeightedOperand)
        return self._whole.slice_weights(mode)

    def zero_filled(self) -> NetworkComplete:
        self.pool.map_reduce(LocalNodes.fill_gaps)
        return NetworkComplete(self.pool, "zero-filled")

    def _for_other_fits(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError("a network fits only CP models, by least squares")

    residual = batches = changed = _for_other_fits
