"""MTTKRP on a dense tensor, sharing one pass over it among the updates of several modes."""

import functools
import math
from collections.abc import Sequence

from hosvd._core import khatri_rao as kernel
from hosvd._core.tuning import INTERMEDIATE_COST, MULTIPLICATIONS_PER_READ, SMALL_CONTRACTION
from hosvd._linalg.products import khatri_rao, memory_order
from hosvd._linalg.unfolding import Unfolding
from hosvd._operands.cache import FactorCache
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, Shape


@functools.lru_cache(maxsize=1024)
def modes_to_contract(shape: Shape, mode: int, rank: int) -> frozenset[int]:
    """The consecutive modes to contract with their factors, so that the coming updates cost least on average.

    Updates go round the modes in order, from `mode` on. A contraction serves them until they reach one of its modes.
    """
    order, size = len(shape), math.prod(shape)

    def cost(run: range) -> float:
        summed = math.prod(shape[(mode + step) % order] for step in run)
        kept, served = size // summed, run.start
        formed = summed if len(run) > 1 else 0
        # The entries beyond the memory allowance.
        excess = max(0, (formed + kept) * rank - max(size // 8, SMALL_CONTRACTION))
        moved = rank * (formed + kept * (served + 1))
        return (
            size * (1 + rank / MULTIPLICATIONS_PER_READ) + INTERMEDIATE_COST * moved
        ) / served + 100 * excess

    runs = (range(start, stop) for start in range(1, order) for stop in range(start + 1, order + 1))
    return frozenset((mode + step) % order for step in min(runs, key=cost))


class DimensionTree:
    """Keeps the tensor's last contraction with some factors, which serves the MTTKRP of every other mode."""

    def __init__(self, array: Array, scale: float) -> None:
        self.array, self.scale = array, scale
        self.kept: list[int] = []  # the modes that the contraction left, in the order of its rows
        self._contraction: FactorCache[Array] = FactorCache()

    def mttkrp(self, factors: Sequence[Array], mode: int) -> Array:
        partial = self._contraction.lookup(factors) if mode in self.kept else None
        if partial is None:
            partial = self._contract(
                factors, modes_to_contract(self.array.shape, mode, factors[mode - 1].shape[1])
            )
        if len(self.kept) == 1:
            return partial
        place = self.kept.index(mode)
        before, after = (
            khatri_rao([factors[m] for m in modes]).conj() if modes else None
            for modes in (self.kept[:place], self.kept[place + 1 :])
        )
        return kernel.reduce(partial, before, after, thread_count())

    def _contract(self, factors: Sequence[Array], modes: frozenset[int]) -> Array:
        order = memory_order(self.array)
        summed = {mode: factors[mode] for mode in order if mode in modes}
        self.kept = [mode for mode in order if mode not in modes]
        return self._contraction.store(
            summed, lambda: self._times(self.kept, list(summed), khatri_rao(list(summed.values())).conj())
        )

    def _times(self, kept: list[int], summed: list[int], right: Array) -> Array:
        return Unfolding(self.array.transpose(kept + summed), len(kept), self.scale).times(right)
