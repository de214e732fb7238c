"""The operand for an array on disk with gaps or weights: the sum of the operands of its blocks."""

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from hosvd._arrays.lazy import LazyArray
from hosvd._arrays.regions import Region, whole
from hosvd._arrays.tiles import Tile
from hosvd._linalg.equations import NormalEquations
from hosvd._operands.base import ALL_ROWS, Factors
from hosvd._operands.batches import Batch, Change, moved_change
from hosvd._operands.blocked.operand import BlockedOperand
from hosvd._operands.blocked.streamed import StreamedStore
from hosvd._operands.low_rank import LowRank, TuckerValues, rows_of
from hosvd._operands.observed.base import WeightedOperand
from hosvd._operands.observed.masked import MaskedOperand, sample_of_blocks
from hosvd._runtime.typing import Array, Bases

READ_WORK = 200  # the multiplications that take as long as reading an entry and its weight


class StreamedMaskedOperand(WeightedOperand):
    def __init__(self, tile: Tile, scale: float, observed: int, changes: tuple[Change, ...] = ()) -> None:
        """Each block undergoes the `changes` as it is read."""
        self.tile, self.scale, self._changes = tile, scale, changes
        self.shape, self.dtype = tile.shape, tile.dtype
        self._observed = observed
        self.stored = math.prod(self.shape)

    def block(self, region: Region) -> MaskedOperand:
        block = MaskedOperand(*self.tile.read_weighted(region), self.scale)
        for change in self._changes:
            block = block.changed(moved_change(change, region))
        return block

    def _blocks(self, title: str, within: Region | None = None) -> Iterator[tuple[Region, MaskedOperand]]:
        return self.tile.blocks(self.tile.part(within or self.tile.region).weighted_plan(), title, self.block)

    @functools.cached_property
    def squared_norm(self) -> float:
        return sum(block.squared_norm for _, block in self._blocks("norm"))

    @property
    def observed(self) -> int:
        return self._observed

    def _drawn(self, count: int) -> WeightedOperand:
        return sample_of_blocks(self, self._blocks("sampling"), count)

    def sweep_work(self, rank: int) -> float:
        return super().sweep_work(rank) + READ_WORK * self.stored * len(self.shape)

    def _summed(
        self, mode: int, rows: slice, rank: int, of_block: Callable[[Region, MaskedOperand], NormalEquations]
    ) -> NormalEquations:
        """Only the slab of these rows is read, and its blocks' equations add up."""
        start, stop, _ = rows.indices(self.shape[mode])
        slab = tuple(slice(start, stop) if m == mode else cut for m, cut in enumerate(whole(self.shape)))
        dtype, count = np.result_type(self.dtype, float), stop - start
        grams, rhs = np.zeros((count, rank, rank), dtype), np.zeros((count, rank), dtype)
        variance = np.zeros((count, rank))
        for region, block in self._blocks("normal equations", slab):
            part, place = (
                of_block(region, block),
                slice(region[mode].start - start, region[mode].stop - start),
            )
            grams[place] += part.grams
            rhs[place] += part.rhs
            variance[place] += 0 if part.variance is None else part.variance
        # The solver reads the precision of the sums from the type of the right-hand side.
        return NormalEquations(grams, rhs.astype(part.rhs.dtype), variance)

    def normal_equations(
        self, factors: Factors, mode: int, rows: slice = ALL_ROWS, variances: Factors | None = None
    ) -> NormalEquations:
        def of_block(region: Region, block: MaskedOperand) -> NormalEquations:
            uncertain = variances and rows_of(variances, region)
            return block.normal_equations(rows_of(factors, region), mode, ALL_ROWS, uncertain)

        return self._summed(mode, rows, factors[0].shape[1], of_block)

    def tucker_equations(
        self, core: Array, bases: Bases, mode: int, rows: slice = ALL_ROWS
    ) -> NormalEquations:
        def of_block(region: Region, block: MaskedOperand) -> NormalEquations:
            others = [ALL_ROWS if m == mode else cut for m, cut in enumerate(region)]
            return block.tucker_equations(*TuckerValues(core, bases).part(others), mode)

        return self._summed(mode, rows, core.shape[mode], of_block)

    def residual(self, model: LowRank | None = None) -> BlockedOperand:
        def read(region: Region) -> Array:
            return self.block(region).residual(model and model.part(region)).project([None] * len(region))

        array = LazyArray(self.shape, self.dtype, read, self.tile.chunks, is_computed=True)
        return BlockedOperand(StreamedStore(Tile.of(array)), 1.0)

    def weight_sums(self, factors: Factors, mode: int) -> Array:
        sums = np.zeros(factors[mode].shape)
        for region, block in self._blocks("weights"):
            sums[region[mode]] += block.weight_sums(rows_of(factors, region), mode)
        return sums

    def batches(self) -> Iterator[Batch]:
        return (batch.moved(region) for region, block in self._blocks("entries") for batch in block.batches())

    def changed(self, change: Change) -> "StreamedMaskedOperand":
        return StreamedMaskedOperand(self.tile, self.scale, self.observed, (*self._changes, change))
