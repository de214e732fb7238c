"""From an operand to its subsets."""

import numpy as np

from hosvd._arrays.tiles import Tile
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
    return ArraySubsets(operand, _tile_of(operand.weighted()))


def _tile_of(operand: Operand) -> Tile:
    if isinstance(operand, StreamedMaskedOperand):
        return operand.tile
    assert isinstance(operand, MaskedOperand)
    mask, weights = (operand.weights, None) if operand.weights.dtype == bool else (None, operand.weights)
    return Tile.of(np.asarray(operand.values), mask=mask, weights=weights)
