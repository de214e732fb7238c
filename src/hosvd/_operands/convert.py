"""From a classified tensor to the operand that suits it."""

from typing import Any

import numpy as np

from hosvd._arrays.dense import check_shape, in_working_type
from hosvd._arrays.listed import EntryList
from hosvd._arrays.observed import Observed
from hosvd._arrays.regions import volume, whole
from hosvd._arrays.summary import Summary
from hosvd._arrays.tensor import Tensor, as_data, as_tensor
from hosvd._arrays.tiles import Tile, entries_of_blocks
from hosvd._operands.base import CompleteOperand, Operand
from hosvd._operands.blocked.operand import BlockedOperand
from hosvd._operands.blocked.streamed import StreamedStore
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.observed.listed import ListedOperand
from hosvd._operands.observed.masked import LISTED_FRACTION, MaskedOperand
from hosvd._operands.observed.streamed import StreamedMaskedOperand
from hosvd._operands.sparse.operand import SparseOperand
from hosvd._operands.sparse.tensor import SparseTensor
from hosvd._runtime.memory import check_fits, memory_limit
from hosvd._runtime.typing import DType


def as_operand(
    x: Any,
    mask: Any = None,
    name: str = "x",
    *,
    like: DType | None = None,
    weights: Any = None,
    keep_dense: bool = False,
) -> Operand:
    """The operand for `x`. If `like` is complex or more precise than `x`, the operand is so too.

    An array of which little is observed becomes a list of those entries, unless `keep_dense`.
    """
    x = as_data(x, name)
    # This gives the same operand as the lines below, but sooner, which a tiny fit notices.
    if type(x) is np.ndarray and mask is None and weights is None and (like is None or like == x.dtype):
        check_shape(x.shape, name)
        return DenseOperand.scaled(in_working_type(x, name), name)
    tensor = as_tensor(x, mask, weights, name, like)
    check_shape(tensor.shape, name)
    tensor = tensor if tensor.is_streamed else tensor.loaded()
    summary = tensor.summary()
    return operand_of(tensor, summary, summary.scale(tensor.dtype, name), keep_dense=keep_dense)


def as_complete_operand(x: Any, name: str = "x") -> CompleteOperand:
    operand = as_operand(x, name=name)
    if not isinstance(operand, CompleteOperand):
        gaps = "is Observed, with gaps" if isinstance(x, Observed) else "has masked values"
        raise ValueError(f"{name} {gaps}, which HOSVD cannot leave out: use HOOI, or fill them in")
    return operand


def operand_of(tensor: Tensor, summary: Summary, scale: float, *, keep_dense: bool = False) -> Operand:
    """The operand for a tensor that is loaded or streamed, or for a piece of one. `summary` is that of the whole.

    So all the pieces of a tensor get operands of one class, with one scale and one unit of weight.
    """
    if isinstance(tensor, EntryList):
        return _of_entries(tensor, summary, scale)
    tile = tensor.normalised(summary)
    is_whole = summary.size == volume(tile.region)
    if summary.is_complete:
        known = summary.squared_norm(scale) if is_whole else None
        if tile.is_streamed:
            return BlockedOperand(StreamedStore(tile), scale, squared_norm=known)
        return DenseOperand(tile.read(tile.region), scale, known)
    if is_mostly_gaps(summary) and not keep_dense and (listed := _listed(tile, summary, scale)):
        return listed
    if tile.is_streamed:
        return StreamedMaskedOperand(tile, scale, summary.observed)
    # The data, its copy with zeros, the weights, and up to three arrays that a residual takes.
    remedy = "pass it as a memory map or another array on disk"
    check_fits(f"a fit of {tile.name} with gaps", tile.shape, tile.dtype, remedy, copies=6)
    return MaskedOperand(*tile.read_weighted(tile.region), scale, summary.observed if is_whole else None)


def is_mostly_gaps(summary: Summary) -> bool:
    return summary.observed < LISTED_FRACTION * summary.size


def _listed(tile: Tile, summary: Summary, scale: float) -> ListedOperand | None:
    """The observed entries of an array, unless it is on disk and they would take much of the memory."""
    order = len(tile.shape)
    size = summary.observed / summary.size * volume(tile.region) * (order + 2) * (4 * order + 16)
    if tile.is_streamed and 4 * size >= memory_limit():
        return None
    check_fits(f"the list of observed entries of {tile.name}", [int(size)], np.uint8, "fit a part of it")
    blocks = tile.placed(whole(tile.shape), tile.dtype).weighted_blocks("listing")
    entries = entries_of_blocks(blocks, np.flatnonzero)
    return ListedOperand.of(*entries, tile.shape, tile.dtype, scale)


def _of_entries(tensor: EntryList, summary: Summary, scale: float) -> Operand:
    if tensor.kind == "sparse":
        entries, occupied = tensor.non_zeros
        entries.values[:] *= scale
        return SparseOperand(SparseTensor(entries, occupied, tensor.shape), tensor.dtype, scale)
    points, values, weights = tensor.observations
    if summary.has_equal_weights:
        weights = None
    else:  # Other pieces of the tensor may have weights where this one has none.
        weights = (np.ones(len(values)) if weights is None else weights) / summary.mean_weight
    return ListedOperand.of(points, values, weights, tensor.shape, tensor.dtype, scale)


def check_observed(operand: Operand) -> None:
    if not operand.observed:
        raise ValueError(
            "nothing is observed: the mask hides all of x, or every weight is 0. A mask is true where a value is known"
        )
