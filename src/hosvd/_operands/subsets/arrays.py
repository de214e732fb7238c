"""The subsets of a dense array, in memory or on disk, which is read a block at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hosvd._arrays.lazy import LazyArray, is_stored
from hosvd._arrays.regions import Region, whole
from hosvd._arrays.tiles import Tile
from hosvd._operands.base import Operand
from hosvd._operands.convert import as_operand
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.low_rank import CPValues
from hosvd._operands.subsets.base import Pairs, Subsets
from hosvd._operands.subsets.cells import Cells
from hosvd._operands.subsets.training import DenseCellsOperand
from hosvd._runtime.progress import track
from hosvd._runtime.typing import Array, Shape


@dataclass
class ArraySubsets(Subsets):
    tile: Tile

    def slices(self, mode: int, indices: Array) -> Operand:
        def read(region: Region) -> tuple[Array, Array]:
            # Slices that lie far apart are read in several runs, so that no read is much larger than the region.
            wanted, pieces = indices[region[mode]], []
            runs = (wanted - wanted[0]) // (2 * len(wanted))
            for run in np.split(wanted, np.flatnonzero(np.diff(runs)) + 1):
                span = (*region[:mode], slice(int(run[0]), int(run[-1]) + 1), *region[mode + 1 :])
                pieces.append([part.take(run - run[0], mode) for part in self.tile.read_weighted(span)])
            values, weights = (np.concatenate(each, mode) for each in zip(*pieces, strict=True))
            return values, weights

        shape = self.operand.shape
        return self._operand_of((*shape[:mode], len(indices), *shape[mode + 1 :]), read)

    def only(self, cells: Cells) -> Operand:
        if isinstance(self.operand, DenseOperand):
            return DenseCellsOperand(self.operand, cells)

        def read(region: Region) -> tuple[Array, Array]:
            values, weights = self.tile.read_weighted(region)
            return values, weights * cells.within(region)

        return self._operand_of(self.operand.shape, read)

    def _operand_of(self, shape: Shape, read: Callable[[Region], tuple[Array, Array]]) -> Operand:
        """The operand for the values and weights that `read` gives. Data on disk stays there."""

        def masked(region: Region) -> Array:
            values, weights = read(region)
            return np.ma.array(values, mask=weights == 0)

        tile, has_weights = self.tile, self.tile.weights is not None
        x: Any = LazyArray(shape, tile.dtype, masked, tile.chunks, is_computed=True)
        weights: Any = LazyArray(
            shape, np.dtype(float), lambda region: read(region)[1], tile.chunks, is_computed=True
        )
        if not is_stored(tile.data):
            x, weights = x[whole(shape)], weights[whole(shape)] if has_weights else None
        return as_operand(x, weights=weights if has_weights else None)

    def _blocks(self, title: str, overlap: int = 0) -> Iterator[tuple[Region, Array, Array]]:
        """Each block's region, scaled values and weights. It reaches `overlap` indices into the next ones."""
        for block in track(self.tile.weighted_plan(), title, "block"):
            cuts = zip(block, self.operand.shape, strict=True)
            region = tuple(slice(cut.start, min(cut.stop + overlap, size)) for cut, size in cuts)
            values, weights = self.tile.read_weighted(region)
            yield (
                region,
                np.multiply(values, self.operand.scale, dtype=np.result_type(values, float)),
                weights,
            )

    def neighbours(self, model: CPValues) -> list[Pairs]:
        sums = [Pairs()] * len(self.operand.shape)
        for region, values, weights in self._blocks("residuals", overlap=1):
            residuals = np.ravel((values - model.part(region).dense()) * np.sqrt(weights, dtype=float))
            seen = np.ravel(weights > 0)
            for mode, pairs in enumerate(sums):
                # In C order an entry's neighbour lies one step further on, unless the entry ends its fibre.
                step, has_next = math.prod(values.shape[mode + 1 :]), seen.reshape(values.shape).copy()
                has_next[(slice(None),) * mode + (-1,)] = False
                both = (has_next.ravel()[:-step] & seen[step:]).astype(float)
                sums[mode] = pairs.plus(residuals[:-step] * both, residuals[step:] * both)
        return sums

    def occupancy(self) -> tuple[int, list[int]]:
        shape, fibres = self.operand.shape, []
        for mode, size in enumerate(shape):
            if size == 1:  # Each cell is a fibre, and flags for them all might not fit in memory.
                fibres.append(self.operand.observed)
                continue
            occupied = np.zeros(shape[:mode] + shape[mode + 1 :], bool)
            for region, _, weights in self._blocks("gaps"):
                occupied[region[:mode] + region[mode + 1 :]] |= weights.any(mode)
            fibres.append(int(np.count_nonzero(occupied)))
        return self.operand.observed, fibres
