"""From an operand to its subsets."""

import numpy as np

from hosvd._arrays.regions import whole
from hosvd._arrays.tiles import Tile
from hosvd._arrays.weighted import WeightedArray
from hosvd._core.tuning import CACHED_ENTRIES
from hosvd._operands.base import Operand
from hosvd._operands.observed.listed import ListedOperand
from hosvd._operands.observed.masked import MaskedOperand
from hosvd._operands.observed.streamed import StreamedMaskedOperand
from hosvd._operands.sparse.operand import SparseOperand
from hosvd._operands.subsets.arrays import ArraySubsets
from hosvd._operands.subsets.base import Subsets
from hosvd._operands.subsets.entries import ListedSubsets, SparseSubsets


def subsets_of(operand: Operand) -> Subsets:
    if isinstance(operand, SparseOperand | ListedOperand):
        batches = list(operand.batches())
        *points, values, weights = map(
            np.concatenate, zip(*((*b.points, b.values, b.weights) for b in batches), strict=True)
        )
        kind = SparseSubsets if operand.has_unlisted_zeros else ListedSubsets
        return kind(operand, points, values, weights.astype(float))
    return ArraySubsets(operand, _source_of(operand.weighted()))


def _source_of(operand: Operand) -> WeightedArray:
    if isinstance(operand, StreamedMaskedOperand):
        return operand.source
    assert isinstance(operand, MaskedOperand)
    mask, weights = (operand.weights, None) if operand.weights.dtype == bool else (None, operand.weights)
    tile = Tile(np.asarray(operand.values), whole(operand.shape), whole(operand.shape), operand.dtype)
    return WeightedArray(tile, mask, weights, CACHED_ENTRIES)
