"""The entries of a model or a compressed array at any NumPy index: in memory, or written out block by block."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from hosvd._arrays.conventions import FILL_ATTRIBUTES, RANGE_ATTRIBUTES, Decoder
from hosvd._arrays.files import check_not_input
from hosvd._arrays.lazy import Dense, LazyArray, release
from hosvd._arrays.libraries import chunk_shape
from hosvd._arrays.regions import Region, block_shape, cover, whole
from hosvd._arrays.tiles import block_limit
from hosvd._core.tuning import BLOCK_PER_ENTRY, FEW_VALUES_WORK
from hosvd._linalg.products import matmul, memory_order
from hosvd._model.indexing import Index, picks_of, select
from hosvd._model.outputs import new_array
from hosvd._operands.low_rank import CPValues, LowRank
from hosvd._runtime.memory import check_fits
from hosvd._runtime.progress import track
from hosvd._runtime.signals import stopping_point, writing_scope
from hosvd._runtime.threads import thread_scope
from hosvd._runtime.typing import Array, DType, Shape

# The attributes that change what a dataset's numbers stand for, each with the value that changes nothing.
UNPACKED = {"scale_factor": 1, "add_offset": 0}


class Values(Protocol):
    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...

    def block(self, rows: Sequence[slice | Array]) -> Array:
        """The entries at these rows of each mode, none of which is empty."""

    def at(self, points: Sequence[Array]) -> Array:
        """The entries at these coordinates, of which there is one flat array for each mode."""


class ModelValues(NamedTuple):
    model: LowRank
    shape: Shape
    dtype: DType
    inverse_link: Callable[[Array], Array] | None = None

    def block(self, rows: Sequence[slice | Array]) -> Array:
        return self._as_data(self.model.part(rows).dense())

    def at(self, points: Sequence[Array]) -> Array:
        is_few = len(points[0]) * self.model.entry_work <= FEW_VALUES_WORK
        return self._as_data(self.model.at_few(points) if is_few else self.model.at(points))

    def along_last_axis(self, points: Sequence[Array]) -> Array | None:
        """A CP model's entries as one product, if each mode's coordinates vary only along that axis or not along it.

        So it is for whole fibres. None is the answer otherwise, or if the rows to multiply would dwarf the result.
        """
        model, shape = self.model, points[0].shape
        if not isinstance(model, CPValues):
            return None
        rank = len(model.weights)
        if len(shape) < 2 or BLOCK_PER_ENTRY * min(shape[-1], math.prod(shape[:-1])) < rank:
            return None
        left = np.tile(model.weights.astype(self.dtype), (math.prod(shape[:-1]), 1))
        right = np.ones((shape[-1], rank), self.dtype)
        for factor, positions in zip(model.factors, points, strict=True):
            if not positions.strides[-1]:
                left *= factor[positions[..., 0].ravel()]
            elif not any(positions.strides[:-1]):
                right *= factor[positions.flat[: shape[-1]]]
            else:
                return None
        return self._as_data(matmul(left, right.T))

    def entry(self, index: Sequence[int]) -> Any:
        """One entry, as a NumPy scalar. It starts no threads."""
        value = self.model.at_few(index)
        return value if self.inverse_link is None else self._as_data(np.array([value]))[0]

    def _as_data(self, values: Array) -> Array:
        return values if self.inverse_link is None else np.asarray(self.inverse_link(values), self.dtype)


def dense_values(
    values: Values,
    index: Any,
    out: Any,
    threads: int | None,
    *,
    units: Shape | None = None,
    has_gaps: bool = False,
) -> Any:
    """What `to_dense` returns. Blocks are written in whole `units`, if the values are cheapest to make so."""
    with thread_scope(threads):
        if out is None:
            return _selected(values, index)
        selection = _selection(values, index, units)
        if isinstance(out, str | os.PathLike):
            check_not_input(out, values)  # A model's arrays may be memory maps.
            with new_array(out, selection.shape, values.dtype, has_gaps=has_gaps) as array:
                _write(selection, array)
        else:
            _check_out(out, selection.shape, values.dtype)
            with writing_scope():
                _write(selection, out)
    return out


def _selected(values: Values, index: Any) -> Array:
    checked = Index.of(index, values.shape)
    if points := checked.scattered():
        found = values.along_last_axis(points) if isinstance(values, ModelValues) else None
        found = values.at([positions.ravel() for positions in points]) if found is None else found
        return found.reshape(points[0].shape)
    rows, rest = checked.block()
    sizes = list(map(len, picks_of(values.shape, rows)))
    remedy = "ask for a slice, as in to_dense(np.s_[0]), or write it to a file with to_dense(out=...)"
    check_fits("the dense tensor", sizes, values.dtype, remedy)
    result: Array = (values.block(rows) if all(sizes) else np.zeros(sizes, values.dtype))[rest]
    return result


def _selection(values: Values, index: Any, units: Shape | None) -> Dense:
    """The result of an index. One of integers and slices is made as its blocks are read, and any other at once."""
    rows, rest = select(index, values.shape)
    if not all(isinstance(item, slice | np.integer) or item is Ellipsis for item in rest):
        return _selected(values, index)
    picks = picks_of(values.shape, rows)
    kept = {mode: pick for mode, pick in enumerate(picks) if isinstance(pick, range)}

    def read(region: Region) -> Array:
        items: list[Any] = [pick if mode in kept else int(pick[0]) for mode, pick in enumerate(picks)]
        for (mode, pick), cut in zip(kept.items(), region, strict=True):
            run = pick[cut]
            # A range that runs down to 0 stops at -1, which a slice would read as the last index.
            items[mode] = slice(run.start, None if run.stop < 0 else run.stop, run.step)
        return _selected(values, tuple(items))

    chunks = units and tuple(max(1, units[mode] // abs(pick.step)) for mode, pick in kept.items())
    return LazyArray(tuple(map(len, kept.values())), values.dtype, read, chunks)


def _write(selection: Dense, out: Any) -> None:
    """Blocks are the selection's own chunks if it has any, and otherwise suit `out`."""
    if not math.prod(shape := selection.shape):
        return
    chunks = chunk_shape(out) or (1,) * len(shape)
    order = memory_order(out) if isinstance(out, np.ndarray) else range(len(shape))
    limit = block_limit(math.prod(shape), selection.dtype)
    steps = chunk_shape(selection) or block_shape(shape, (), limit, chunks, order)
    for region in track(cover(whole(shape), steps), "writing", "block"):
        stopping_point()
        out[region] = _as_stored(selection[region], out)
        release(out)


def _attributes(out: Any) -> Mapping[str, Any]:
    """Those that the writer must heed. A netCDF4 variable packs what it is given, unless that was turned off."""
    if hasattr(type(out), "set_auto_scale"):
        return {key: value for key, value in vars(out).items() if not (out.scale and key in UNPACKED)}
    return getattr(out, "attrs", {})


def _as_stored(block: Array, out: Any) -> Array:
    """The block in the floats of `out`, with its gaps marked as `out` declares them."""
    dtype = np.dtype(getattr(out, "dtype", block.dtype))
    if dtype.kind not in "fc":
        _check_no_new_gaps(block, dtype, out)
        return block
    try:
        with np.errstate(over="raise"):  # HDF5 would store infinities without a word
            block = np.asarray(block, dtype)
    except FloatingPointError:
        raise ValueError(f"out has type {dtype}, for which the values are too large") from None
    _check_no_new_gaps(block, dtype, out)
    if hasattr(type(out), "set_auto_mask"):
        return np.ma.masked_where(np.isnan(block), block, copy=False)
    marks = (np.ravel(_attributes(out).get(name, [])) for name in FILL_ATTRIBUTES)
    mark = next((mark[0] for mark in marks if mark.size and mark.dtype.kind in "iufc"), None)
    return block if mark is None else np.where(np.isnan(block), dtype.type(mark), block)


def _check_no_new_gaps(block: Array, dtype: DType, out: Any) -> None:
    attributes = _attributes(out)
    marks = {name: attributes[name] for name in (*FILL_ATTRIBUTES, *RANGE_ATTRIBUTES) if name in attributes}
    packs_itself = hasattr(type(out), "set_auto_scale") and vars(out).keys() & UNPACKED
    if marks and not packs_itself:
        lost = np.ma.getmask(Decoder.of(dtype, marks)(block)) & ~np.isnan(block)
        if lost.any():
            raise ValueError(
                f"the readers of out would take the value {block[lost].flat[0]} for a gap, by its "
                f"{' or '.join(marks)}. Write to an array without such attributes"
            )


def _check_out(out: Any, shape: Shape, dtype: DType) -> None:
    if not all(hasattr(out, name) for name in ("shape", "dtype", "__setitem__")):
        raise TypeError(f"out must be an array or the name of a file, got {type(out).__name__}")
    if tuple(out.shape) != shape:
        raise ValueError(f"out has shape {tuple(out.shape)}, but the values have shape {shape}")
    attributes = _attributes(out)
    packing = [name for name, plain in UNPACKED.items() if np.any(attributes.get(name, plain) != plain)]
    if "true" in str(attributes.get("_Unsigned")).lower() and np.dtype(out.dtype).kind == "i":
        packing.append("_Unsigned")
    if packing:
        raise ValueError(
            f"out is packed: its readers would apply {' and '.join(packing)} to the values, and get others. "
            "Write to an array without such attributes"
        )
    # Floats may be rounded to fewer digits, but integers would wrap round.
    if not np.can_cast(dtype, out.dtype, "same_kind" if np.dtype(out.dtype).kind in "fc" else "safe"):
        raise TypeError(f"out has type {out.dtype}, which cannot hold values of type {dtype}")
    if np.dtype(out.dtype).char == "e" and not np.can_cast(dtype, out.dtype):
        raise TypeError(f"out has type float16, in which values of type {dtype} may overflow: use float32")
