"""The operand for an array on disk with gaps or weights: the sum of the operands of its blocks."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hosvd._linalg.equations import NormalEquations
from hosvd._operands.base import ALL_ROWS
from hosvd._operands.blocked.operand import BlockedOperand
from hosvd._operands.blocked.regions import Region, extent, whole
from hosvd._operands.blocked.streamed import StreamedStore
from hosvd._operands.low_rank import LowRank, TuckerValues, rows_of
from hosvd._operands.observed.base import Reweighting, WeightedOperand
from hosvd._operands.observed.masked import MaskedOperand, sample_of_blocks
from hosvd._operands.observed.source import WeightedArray
from hosvd._runtime.typing import Array, Bases

READ_WORK = 200  # the multiplications that take as long as reading an entry and its weight


class StreamedMaskedOperand(WeightedOperand):
    def __init__(
        self, source: WeightedArray, scale: float, reweighting: tuple[LowRank, Reweighting] | None = None
    ) -> None:
        self.source, self.scale, self.reweighting = source, scale, reweighting
        self.shape, self.dtype = extent(source.tile.region), source.tile.dtype
        self.stored = math.prod(self.shape)
        self._samples: dict[int, WeightedOperand] = {}

    def block(self, region: Region) -> MaskedOperand:
        block = MaskedOperand(*self.source.read(region), self.scale)
        if self.reweighting is None:
            return block
        return block.reweighted(self.reweighting[0].part(region), self.reweighting[1])

    def _blocks(self, title: str, within: Region | None = None) -> Iterator[tuple[Region, MaskedOperand]]:
        return ((region, self.block(region)) for region in self.source.regions(title, within))

    @functools.cached_property
    def squared_norm(self) -> float:
        return sum(block.squared_norm for _, block in self._blocks("norm"))

    @functools.cached_property
    def observed(self) -> int:
        return self.source.census.observed if self.source.census else 0

    @functools.cached_property
    def _slice_weights(self) -> list[Array]:
        sums = [np.zeros(size) for size in self.shape]
        for region, block in self._blocks("counting"):
            for mode, cut in enumerate(region):
                sums[mode][cut] += block.slice_weights(mode)
        return sums

    def slice_weights(self, mode: int) -> Array:
        return self._slice_weights[mode]

    def sample(self, count: int) -> WeightedOperand:
        if 2 * count > self.observed:
            return self
        if count not in self._samples:
            self._samples[count] = sample_of_blocks(self, self._blocks("sampling"), count)
        return self._samples[count]

    def sweep_work(self, rank: int) -> float:
        return super().sweep_work(rank) + READ_WORK * self.stored * len(self.shape)

    def _summed(
        self, mode: int, rows: slice, rank: int, of_block: Callable[[Region, MaskedOperand], NormalEquations]
    ) -> NormalEquations:
        """Only the slab of these rows is read, and its blocks' equations add up."""
        start, stop, _ = rows.indices(self.shape[mode])
        slab = tuple(slice(start, stop) if m == mode else cut for m, cut in enumerate(whole(self.shape)))
        dtype, count = np.result_type(self.dtype, float), stop - start
        total = NormalEquations(
            np.zeros((count, rank, rank), dtype),
            np.zeros((count, rank), dtype),
            variance := np.zeros((count, rank)),
        )
        for region, block in self._blocks("normal equations", slab):
            part, place = (
                of_block(region, block),
                slice(region[mode].start - start, region[mode].stop - start),
            )
            total.grams[place] += part.grams
            total.rhs[place] += part.rhs
            variance[place] += 0 if part.variance is None else part.variance
        total.rhs = total.rhs.astype(part.rhs.dtype)  # The solver reads the sums' precision from this type.
        return total

    def normal_equations(
        self,
        factors: Sequence[Array],
        mode: int,
        rows: slice = ALL_ROWS,
        variances: Sequence[Array] | None = None,
    ) -> NormalEquations:
        def of_block(region: Region, block: MaskedOperand) -> NormalEquations:
            return block.normal_equations(
                rows_of(factors, region), mode, ALL_ROWS, variances and rows_of(variances, region)
            )

        return self._summed(mode, rows, factors[0].shape[1], of_block)

    def tucker_equations(
        self, core: Array, bases: Bases, mode: int, rows: slice = ALL_ROWS
    ) -> NormalEquations:
        def of_block(region: Region, block: MaskedOperand) -> NormalEquations:
            part = TuckerValues(core, bases).part(
                [ALL_ROWS if m == mode else cut for m, cut in enumerate(region)]
            )
            return block.tucker_equations(*part, mode)

        return self._summed(mode, rows, core.shape[mode], of_block)

    def residual(self, model: LowRank | None = None) -> BlockedOperand:
        return BlockedOperand(
            StreamedStore(replace(self.source.tile, data=_Residual(self, model)), is_computed=True), 1.0
        )

    def deviations(self, model: LowRank) -> Iterator[Array]:
        for region, block in self._blocks("error"):
            yield from block.deviations(model.part(region))

    def reweighted(self, model: LowRank, reweighting: Reweighting) -> "StreamedMaskedOperand":
        return StreamedMaskedOperand(self.source, self.scale, (model, reweighting))


@dataclass
class _Residual:
    """An array whose regions are computed as they are read."""

    operand: StreamedMaskedOperand
    model: LowRank | None

    @property
    def chunks(self) -> tuple[int, ...]:
        return self.operand.source.tile.chunks

    def __getitem__(self, region: Region) -> Array:
        residual = self.operand.block(region).residual(self.model and self.model.part(region))
        return residual.project([None] * len(region))
