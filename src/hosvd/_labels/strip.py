"""Taking labels off: a tensor, its mask and its weights become plain arrays that agree by position."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from hosvd._arrays.dense import as_dense, ragged_hint
from hosvd._arrays.lazy import LazyArray, in_memory
from hosvd._arrays.observed import Observed
from hosvd._arrays.tensor import as_data
from hosvd._arrays.weights import as_mask, as_weights
from hosvd._labels.entry_weights import for_entries, is_for_entries
from hosvd._labels.labelled import split_labels
from hosvd._labels.labels import UNKNOWN, Labels, LabelWarning
from hosvd._labels.matching import match_axes, match_rows, refuse_labels, some
from hosvd._labels.modes import Modes
from hosvd._runtime.convergence import warn_caller
from hosvd._runtime.memory import check_fits
from hosvd._runtime.optional import is_instance
from hosvd._runtime.typing import Array


class Stripped(NamedTuple):
    """The arguments for `as_operand`, and the modes that they stand for, or None if there are no labels."""

    x: Any
    mask: Any
    weights: Any
    modes: Modes | None


def strip_labels(
    x: Any,
    mask: Any = None,
    weights: Any = None,
    *,
    like: Modes | None = None,
    free: int | None = None,
    name: str = "x",
) -> Stripped:
    """Take the labels off a tensor, and align its mask and weights with it. The data comes back classified.

    With the modes of a model as `like`, all three are then brought into the model's order, and a plain `x` is taken
    to be in that order already. The mode `free` keeps its own labels, as the mode that gains new slices does.
    """
    data, modes = _split(x)
    data = as_data(data, name)
    if modes is None or like is None:
        if modes is not None:
            modes = modes.named()
        elif like is not None and free is not None and len(data.shape) == len(like):
            modes = like.replaced(free, Labels.counting(like[free].name, data.shape[free]))
        else:
            modes = like
        return Stripped(data, *_companions(x, mask, weights, modes, name), modes)
    axes = match_axes(like, modes, name, "the model")
    if None in axes:
        raise ValueError(f"{name} has the modes {modes.dims}, but the model has {like.dims}")
    order = [axis for axis in axes if axis is not None]
    modes = Modes(labels.renamed(like[order.index(axis)].name) for axis, labels in enumerate(modes))
    return _like_model(
        Stripped(data, *_companions(x, mask, weights, modes, name), modes), order, like, free, name
    )


def modes_of_data(x: Any) -> Modes | None:
    """The modes that `x` has, among which some may lack a name."""
    first = x[0] if isinstance(x, list | tuple) and x else None
    if first is None:
        return split_labels(x)[1]
    modes = modes_of_data(first)
    return modes and Modes((Labels.counting(None, len(x)), *modes))


def _split(x: Any) -> tuple[Any, Modes | None]:
    """As `split_labels`. A list of labelled slices is also taken, and each is aligned with the first."""
    if not isinstance(x, list | tuple) or (modes := modes_of_data(x)) is None:
        return split_labels(x)
    first, parts = Modes(modes[1:]), []
    for place, item in enumerate(x):
        data, own = _split(item)
        what = f"item {place} of the list"
        if own is not None and sorted(own.shape) != sorted(first.shape):
            hint = ragged_hint(own.shape, first.shape)
            raise ValueError(f"{what} has shape {own.shape}, but the first has {first.shape}{hint}")
        parts.append(data if own is None else _aligned(data, own, first, what, "the first"))
    return parts, modes


def _companions(x: Any, mask: Any, weights: Any, modes: Modes | None, name: str) -> tuple[Any, Any]:
    """The mask and the weights as plain arrays in the layout of `x`. Labelled ones may lack some of its modes."""
    found = []
    for what, given in ("mask", mask), ("entry_weights", weights):
        data, own = _split(given)
        if what == "entry_weights" and is_for_entries(x, given, modes):
            data = for_entries(x, given)
        elif own is not None:
            if modes is None:
                raise refuse_labels(what, name)
            data = _aligned(as_dense(data, what), own, modes, what, name)
            if what == "mask" and len(own) < len(modes):
                data = np.broadcast_to(np.ma.filled(data, False), modes.shape)
        found.append(data)
    return found[0], found[1]


def _aligned(data: Any, own: Modes, wanted: Modes, what: str, other: str) -> Any:
    """Dense data in the order of the `wanted` modes and labels, with length 1 in any mode that it lacks."""
    axes = match_axes(wanted, own, what, other)
    shared = [(labels, axis) for labels, axis in zip(wanted, axes, strict=True) if axis is not None]
    rows = [match_rows(labels, own[axis], what, other) for labels, axis in shared]
    data = _rearranged(data, [axis for _, axis in shared], rows, what)
    if None in axes:
        return np.expand_dims(_loaded(data, what), [mode for mode, axis in enumerate(axes) if axis is None])
    return data


def _like_model(given: Stripped, axes: list[int], like: Modes, free: int | None, name: str) -> Stripped:
    """The three inputs in the model's order of modes, and of labels in each mode but `free`."""
    x, mask, weights, own = given
    assert own is not None
    entries = x.entries if isinstance(x, Observed) else x if is_instance(x, "scipy", "coo_array") else None
    rows: list[Array | None] = []
    for mode, (labels, axis) in enumerate(zip(like, axes, strict=True)):
        # A label that sparse or observed data lacks is just a slice without entries.
        partly = entries is not None
        rows.append(None if mode == free else match_rows(labels, own[axis], name, "the model", partly=partly))
        if (found := rows[-1]) is not None and len(extra := np.setdiff1d(np.arange(len(own[axis])), found)):
            warn_caller(
                f"left out {len(extra)} labels of {labels.name!r} that {name} has and the model does not, "
                f"such as {some(own[axis].values[extra])}",
                LabelWarning,
            )
    modes = like if free is None else like.replaced(free, own[axes[free]])
    if entries is None:
        x = _rearranged(x, axes, rows, name)
    else:
        moved, kept = _renumbered(entries, axes, rows, modes)
        x = Observed(moved) if isinstance(x, Observed) else moved
        if weights is not None and np.shape(weights) == kept.shape:
            return Stripped(x, mask, np.asarray(weights)[kept], modes)
    mask, weights = (
        _rearranged_companion(array, own, axes, rows, what)
        for array, what in ((mask, "mask"), (weights, "entry_weights"))
    )
    return Stripped(x, mask, weights, modes)


def _rearranged_companion(
    array: Any, own: Modes, axes: Sequence[int], rows: Sequence[Array | None], what: str
) -> Any:
    """A mask or weights in the layout of `own`, moved as the data is. Weights may have to be broadcast to it."""
    if array is None or _moves_nothing(axes, rows):
        return array
    array = as_dense(array, what)
    (as_mask if what == "mask" else as_weights)(array, own.shape)  # These refuse a shape that does not fit.
    if array.shape != own.shape:
        array = np.expand_dims(_loaded(array, what), tuple(range(len(own) - len(array.shape))))
        rows = [taken if array.shape[axis] > 1 else None for axis, taken in zip(axes, rows, strict=True)]
    return _rearranged(array, axes, rows, what)


def _moves_nothing(axes: Sequence[int], rows: Sequence[Array | None]) -> bool:
    return list(axes) == sorted(axes) and all(taken is None for taken in rows)


def _rearranged(data: Any, axes: Sequence[int], rows: Sequence[Array | None], what: str) -> Any:
    """Dense data with its modes in the order of `axes`, and the given `rows` of each. It is a view if it can be."""
    if _moves_nothing(axes, rows):
        return data
    if isinstance(data := as_dense(data, what), LazyArray):
        return data.rearranged(axes, rows)
    array = data.transpose(axes)
    for mode, taken in enumerate(rows):
        if taken is None:
            continue
        if np.array_equal(taken, np.arange(array.shape[mode])[::-1]):
            array = np.flip(array, mode)
        else:
            check_fits(
                f"a reordered copy of {what}", array.shape, array.dtype, "put its labels in order first"
            )
            array = array[(slice(None),) * mode + (taken,)]
    return array


def _loaded(data: Any, what: str) -> Array:
    return in_memory(as_dense(data, what), what, "give it the same modes and labels, in the same order")


def _renumbered(
    entries: "scipy.sparse.coo_array", axes: Sequence[int], rows: Sequence[Array | None], modes: Modes
) -> "tuple[scipy.sparse.coo_array, Array]":
    """The entries at their new coordinates, and which of the old ones have such coordinates."""
    coords = []
    for axis, taken in zip(axes, rows, strict=True):
        coords.append(entries.coords[axis])
        if taken is not None:
            new_position = np.full(entries.shape[axis], UNKNOWN)
            new_position[taken[taken != UNKNOWN]] = np.flatnonzero(taken != UNKNOWN)
            coords[-1] = new_position[coords[-1]]
    kept = np.logical_and.reduce([positions != UNKNOWN for positions in coords])
    moved = scipy.sparse.coo_array(
        (entries.data[kept], tuple(positions[kept] for positions in coords)), shape=modes.shape
    )
    return moved, kept
