"""The whole tensor for a network's start and polish: a spread operand that also counts the nodes' messages."""

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from hosvd._linalg.equations import NormalEquations
from hosvd._operands.base import ALL_ROWS, Factors
from hosvd._operands.cache import FactorCache
from hosvd._operands.low_rank import CPValues, LowRank
from hosvd._runtime.typing import Array, Bases
from hosvd.distributed._clusters.cluster import Cluster
from hosvd.distributed._consensus.network import NUMBER_BYTES
from hosvd.distributed._spread.local import LocalOperands
from hosvd.distributed._spread.operands import SpreadComplete, SpreadOperand, SpreadWeighted


@dataclass
class Tally:
    """Counts, under `stage`, what the central unit sends to the nodes of these `clusters`, and the sums that return."""

    clusters: Collection[Cluster]
    stage: str = "start"

    def rows(self, mode: int, row_bytes: int) -> None:
        """Each link carries the mode's rows of the nodes below it. In the slab mode, those are the owned slices."""
        for cluster in self.clusters:
            owned = cluster.slab.owned
            rows = owned.stop - owned.start if mode == cluster.slab.mode else cluster.subtree_sizes[mode]
            cluster.network.count_with_central_unit(self.stage, rows * row_bytes)

    def total(self, size: int) -> None:
        """Each link carries a sum of so many bytes."""
        for cluster in self.clusters:
            cluster.network.count_with_central_unit(self.stage, size)


class NetworkOperand(SpreadOperand):
    """The central unit sees only sums over the nodes' blocks, which are in double precision.

    Slabs overlap, so the `parts` must be the slices that each cluster owns.
    """

    has_batches = False

    def __init__(self, parts: LocalOperands, tally: Tally) -> None:
        super().__init__(parts)
        self.tally = tally
        self._number_bytes = np.result_type(self.dtype, float).itemsize
        self._sent: FactorCache[None] = FactorCache()

    def _count_new(self, arrays: Sequence[Array]) -> None:
        """Count those that the nodes lack, of the factors and then of any variances."""

        def count(place: int, array: Array) -> None:
            self.tally.rows(place % len(self.shape), array[0].nbytes)

        for place in range(len(arrays)):
            self._sent.derived(arrays, place, functools.partial(count, place))

    def cp_distance(self, weights: Array, factors: Sequence[Array]) -> float:
        self._count_new([*factors[:-1], factors[-1] * weights])
        self.tally.total(NUMBER_BYTES)
        return super().cp_distance(weights, factors)


class NetworkComplete(NetworkOperand, SpreadComplete):
    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        self._count_new(factors)
        self.tally.rows(mode, factors[0].shape[1] * self._number_bytes)
        return super().mttkrp(factors, mode)

    def project(self, factors: Bases) -> Array:
        core = super().project(factors)
        for mode, basis in enumerate(factors):
            if basis is not None:
                self.tally.rows(mode, basis[0].nbytes)
        self.tally.total(math.prod(core.shape) * self._number_bytes)
        return core


class NetworkWeighted(NetworkOperand, SpreadWeighted):
    def normal_equations(
        self, factors: Factors, mode: int, rows: slice = ALL_ROWS, variances: Factors | None = None
    ) -> NormalEquations:
        rank = factors[0].shape[1]
        if rows == self.row_blocks(mode, rank)[0]:  # One message carries all of a node's rows.
            self._count_new([*factors, *(variances or ())])
            self.tally.rows(mode, rank * (rank + 1 + bool(variances)) * self._number_bytes)
        return super().normal_equations(factors, mode, rows, variances)

    def residual(self, model: LowRank | None = None) -> NetworkComplete:
        self._count_new(model[1] if isinstance(model, CPValues) else [])
        return NetworkComplete(super().residual(model).parts, self.tally)

    def _drawn(self, count: int) -> None:
        return None
