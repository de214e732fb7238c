"""From whatever a user passes as data to an operand."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from hosvd._arrays.coordinates import as_coordinates, check_coordinates
from hosvd._arrays.dense import as_dense, check_shape, in_working_type, is_ready, working_dtype
from hosvd._arrays.lazy import in_memory, is_stored
from hosvd._arrays.observed import Observed
from hosvd._arrays.regions import whole
from hosvd._arrays.scaling import NotFiniteError, finite_norm, unit_scale
from hosvd._arrays.tiles import MaskedValuesError, Tile, block_limit
from hosvd._arrays.weighted import WeightedArray, check_weights, entries_of_blocks
from hosvd._core import tuning
from hosvd._core.tuning import CACHED_ENTRIES
from hosvd._operands.base import CompleteOperand, Operand
from hosvd._operands.blocked.frugal import FrugalOperand, Reading
from hosvd._operands.blocked.operand import BlockedOperand
from hosvd._operands.blocked.streamed import StreamedStore
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.observed.listed import ListedOperand
from hosvd._operands.observed.masked import LISTED_FRACTION, MaskedOperand
from hosvd._operands.observed.streamed import StreamedMaskedOperand
from hosvd._operands.sparse.operand import SparseOperand
from hosvd._runtime.memory import check_fits, memory_limit
from hosvd._runtime.typing import Array, DType, Shape


def as_operand(
    x: Any,
    mask: Any = None,
    name: str = "x",
    *,
    like: DType | None = None,
    weights: Any = None,
    keep_dense: bool = False,
    reading: Reading | None = None,
) -> Operand:
    """The operand for `x`. If `like` is complex or more precise than `x`, the operand is so too.

    An array of which little is observed becomes a list of those entries, unless `keep_dense`.
    """
    like, plain = like or np.dtype(np.float32), mask is None and weights is None
    if plain and is_ready(x) and np.can_cast(like, x.dtype):
        check_shape(x.shape, name)
        return DenseOperand.scaled(x, name)
    if isinstance(x, Observed):
        if mask is not None:
            raise ValueError(
                f"mask cannot be used with Observed {name}: leave those entries out, or give entry_weights"
            )
        check_shape(x.shape, name)
        return _from_observed(x, weights, np.result_type(working_dtype(x.dtype, name), like), name)
    if (entries := as_coordinates(x, name)) is not None:
        check_shape(entries.shape, name)
        if not plain:
            refused = "mask" if mask is not None else "entry_weights"
            raise ValueError(
                f"{refused} is not supported for sparse {name}, whose absent entries are zeros: pass a dense "
                f"array or, if they are unknown, hosvd.Observed({name})"
            )
        dtype = np.result_type(working_dtype(getattr(x, "dtype", entries.dtype), name), like)
        return SparseOperand.scaled(entries, dtype, name)
    x = as_dense(x, name)
    streams = is_stored(x) and math.prod(x.shape) * x.dtype.itemsize > tuning.LOADED_BYTES
    x = x if streams else in_working_type(x, name)
    check_shape(x.shape, name)
    tile = Tile(x, whole(x.shape), whole(x.shape), np.result_type(working_dtype(x.dtype, name), like), name)
    if plain:
        with suppress(MaskedValuesError):  # a lazy array shows its mask only once it is read
            return _complete(tile, streams, reading)
    limit = block_limit(math.prod(x.shape), tile.dtype) // 4 if streams else CACHED_ENTRIES
    source = WeightedArray(tile, as_mask(mask, x.shape), as_weights(weights, x.shape), limit)
    return _from_array(source.counted(), streams, keep_dense)


def as_complete_operand(x: Any, name: str = "x", *, reading: Reading | None = None) -> CompleteOperand:
    """A HOSVD says how it will be `reading` the data, which saves passes over an array on disk."""
    operand = as_operand(x, name=name, reading=reading)
    if not isinstance(operand, CompleteOperand):
        gaps = "is Observed, with gaps" if isinstance(x, Observed) else "has masked values"
        raise ValueError(f"{name} {gaps}, which HOSVD cannot leave out: use HOOI, or fill them in")
    return operand


def as_mask(mask: Any, shape: Shape) -> Any:
    """The mask as something that can be sliced. Its values are checked as they are read."""
    if mask is None:
        return None
    mask = as_dense(mask, "mask")
    if mask.shape != shape:
        raise ValueError(
            f"mask has shape {mask.shape}, but the data has shape {shape}: give one flag for each entry, "
            "with numpy.broadcast_to if need be"
        )
    return mask


def as_weights(weights: Any, shape: Shape) -> Any:
    if weights is None or (
        is_stored(weights := as_dense(weights, "entry_weights")) and weights.shape == shape
    ):
        return weights
    weights = np.asarray(np.ma.filled(in_memory(weights, "entry_weights"), 0))
    try:
        return np.broadcast_to(weights, shape)
    except ValueError:
        raise ValueError(
            f"entry_weights has shape {weights.shape}, which does not broadcast to the data's {shape}"
        ) from None


def _complete(tile: Tile, streams: bool, reading: Reading | None = None) -> CompleteOperand:
    if streams and reading:
        return FrugalOperand.checked(StreamedStore(tile), reading, tile.name)
    if streams:
        return BlockedOperand.scaled(StreamedStore(tile), tile.name)
    return DenseOperand.scaled(tile.read(tile.region), tile.name)


def _from_array(source: WeightedArray, streams: bool, keep_dense: bool) -> Operand:
    assert source.census is not None
    tile, (observed, _, uniform, norm) = source.tile, source.census
    shape, scale = tile.data.shape, unit_scale(norm, tile.dtype, tile.name)
    if uniform and observed == math.prod(shape):
        return _complete(tile, streams)
    listed_bytes = observed * (len(shape) + 2) * (4 * len(shape) + 16)
    few = observed < LISTED_FRACTION * math.prod(shape) and (not streams or 4 * listed_bytes < memory_limit())
    if few and not keep_dense:
        check_fits(
            f"the list of observed entries of {tile.name}", [listed_bytes], np.uint8, "fit a part of it"
        )
        blocks = ((cut, *source.read(cut)) for cut in source.regions("listing"))
        entries = entries_of_blocks(blocks, lambda _, weights: weights.nonzero())
        return ListedOperand.of(*entries, shape, tile.dtype, scale)
    if streams:
        return StreamedMaskedOperand(source, scale)
    # The data, its copy with zeros, the weights, and up to three arrays that a residual takes.
    remedy = "pass it as a memory map or another array on disk"
    check_fits(f"a fit of {tile.name} with gaps", shape, tile.dtype, remedy, copies=6)
    return MaskedOperand(*source.read(tile.region), scale)


def weights_of_entries(x: Observed, weights: Any, name: str) -> Array:
    """One checked weight for each entry, from weights that are listed so or laid out like the tensor."""
    if np.ndim(weights) == 1 and len(weights) not in (x.nnz, x.shape[-1], 1):
        raise ValueError(
            f"entry_weights has {len(weights)} values, but {name} has {x.nnz} entries: give one for each"
        )
    if np.shape(weights) != (x.nnz,):
        weights = np.asarray(as_weights(weights, x.shape))[x.entries.coords]
    return check_weights(np.asarray(np.ma.filled(weights, 0)))


def _from_observed(x: Observed, weights: Any, dtype: DType, name: str) -> ListedOperand:
    points, values = x.entries.coords, x.entries.data
    check_coordinates(points, x.shape, name)
    if weights is not None:
        weights = weights_of_entries(x, weights, name)
        if not (kept := weights > 0).all():
            points, values, weights = tuple(p[kept] for p in points), values[kept], weights[kept]
        weights = weights / weights.max(initial=0)  # first, so that the sum cannot overflow
        weights /= weights.mean() if len(weights) else 1
    values = np.require(values, working_dtype(values.dtype, name), "A")
    try:
        norm = (
            finite_norm(values if weights is None else values * np.sqrt(weights), name) if values.size else 0
        )
    except NotFiniteError as error:
        raise NotFiniteError(name, error.value, tuple(int(p[error.index]) for p in points)) from None
    return ListedOperand.of(points, values, weights, x.shape, dtype, unit_scale(norm, dtype, name))


def check_observed(operand: Operand) -> None:
    if not operand.observed:
        raise ValueError(
            "nothing is observed: the mask hides all of x, or every weight is 0. A mask is true where a value is known"
        )
