"""From an operand to its parts."""

import numpy as np

from hosvd._arrays.regions import whole
from hosvd._arrays.tiles import Tile
from hosvd._arrays.weighted import WeightedArray
from hosvd._core.tuning import CACHED_ENTRIES
from hosvd._operands.base import Operand
from hosvd._operands.blocked.operand import BlockedOperand
from hosvd._operands.blocked.streamed import StreamedStore
from hosvd._operands.convert import Storage
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.observed.listed import ListedOperand
from hosvd._operands.observed.masked import MaskedOperand
from hosvd._operands.observed.streamed import StreamedMaskedOperand
from hosvd._operands.parts.arrays import ArrayParts
from hosvd._operands.parts.base import Parts
from hosvd._operands.parts.entries import ListedParts, SparseParts
from hosvd._operands.sparse.operand import SparseOperand
from hosvd._runtime.typing import Array


def parts_of(operand: Operand, storage: Storage) -> Parts:
    """`operand` is one that `as_operand` gave for this `storage`."""
    if isinstance(operand, SparseOperand):
        return SparseParts(operand, storage, *operand.points_and_weights())
    if isinstance(operand, ListedOperand):
        points, weighted, weights = operand.points_and_weights()
        return ListedParts(operand, storage, points, weighted / weights, weights)
    return ArrayParts(operand, storage, _source_of(operand))


def _source_of(operand: Operand) -> WeightedArray:
    def tile(array: Array) -> Tile:
        return Tile(np.asarray(array), whole(operand.shape), whole(operand.shape), operand.dtype)

    if isinstance(operand, DenseOperand):
        return WeightedArray(tile(operand.array), None, None, CACHED_ENTRIES)
    if isinstance(operand, MaskedOperand):
        mask, weights = (operand.weights, None) if operand.weights.dtype == bool else (None, operand.weights)
        return WeightedArray(tile(operand.values), mask, weights, CACHED_ENTRIES)
    if isinstance(operand, StreamedMaskedOperand):
        return operand.source
    assert isinstance(operand, BlockedOperand)
    assert isinstance(operand.store, StreamedStore)
    return WeightedArray(operand.store.tile, None, None, operand.store.limit // 4)
