"""A NumPy index, taken apart into the rows of each mode that it needs."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hosvd._arrays.entries import renumber
from hosvd._runtime.typing import Array, Shape


class Selection(NamedTuple):
    """x[index] is x[np.ix_(*rows)][rest]."""

    rows: list[slice | Array]
    rest: tuple[Any, ...]


def select(index: Any, shape: Shape) -> Selection:
    items = _items(index)
    spare = len(shape) - sum(map(_modes_taken, items))
    ellipses = sum(item is Ellipsis for item in items)
    if spare < 0 or ellipses > 1:
        raise IndexError(f"index {index!r} does not fit a tensor of shape {shape}")
    rows: list[slice | Array] = []
    rest: list[Any] = []
    for item in items if ellipses else [*items, Ellipsis]:
        if item is None:
            rest.append(item)
        elif item is Ellipsis:
            rows += [slice(None)] * spare
            rest += [item] * ellipses
        elif isinstance(item, slice):
            rows.append(item)
            rest.append(slice(None))
        else:
            for positions in _positions(item, shape, len(rows)):
                places = np.zeros(positions.size, np.intp)
                flat, size = positions.ravel(), shape[len(rows)]
                rows.append(flat if len(flat) == 1 else renumber(flat, size, places))
                rest.append(places.reshape(positions.shape)[()])
    return Selection(rows, tuple(rest))


def is_one_entry(index: Any, shape: Shape) -> bool:
    """Whether the index is an integer within bounds for each mode."""
    if type(index) is not tuple or len(index) != len(shape):
        return False
    for item, size in zip(index, shape, strict=True):
        if not (type(item) is int or isinstance(item, np.integer)) or not -size <= item < size:
            return False
    return True


def as_points(index: Any, shape: Shape) -> list[Array] | None:
    """The coordinates in each mode, if the index gives arrays or integers for them all."""
    if index is Ellipsis or (isinstance(index, tuple) and slice in map(type, index)):
        return None
    items = _items(index)
    if not all(isinstance(item, np.ndarray) for item in items) or sum(map(_modes_taken, items)) != len(shape):
        return None
    points: list[Array] = []
    for item in items:
        points += _positions(item, shape, len(points))
    return points


def count_rows(positions: Array, size: int) -> int:
    """How many different ones there are; or, where counting would take a sort, how many there could be."""
    if size > 8 * positions.size:
        return positions.size
    is_used = np.zeros(size, bool)
    is_used[positions.ravel()[: 16 * size]] = True  # which is usually enough to meet them all
    if not is_used.all():
        is_used[positions] = True
    return int(np.count_nonzero(is_used))


def taken(array: Array, rows: Sequence[slice | Array]) -> Array:
    """The block at these rows of each mode. Slices go first, since they copy nothing."""
    array = array[tuple(row if isinstance(row, slice) else slice(None) for row in rows)]
    for mode, row in enumerate(rows):
        if not isinstance(row, slice):
            array = array.take(row, mode)
    return array


def _items(index: Any) -> list[Any]:
    return [_as_item(item) for item in (index if isinstance(index, tuple) else (index,))]


def _as_item(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    array = np.asarray(operator.index(item) if isinstance(item, np.integer) else item)
    if array.size == 0 and array.dtype != bool:
        return array.astype(np.intp)
    if array.dtype.kind not in ("biu" if array.ndim else "iu"):
        raise IndexError(
            f"an index holds integers, slices, '...', None and integer or boolean arrays, got {item!r}"
        )
    return array


def _modes_taken(item: Any) -> int:
    if isinstance(item, np.ndarray) and item.dtype == bool:
        return int(item.ndim)
    return 0 if item is None or item is Ellipsis else 1


def _positions(item: Array, shape: Shape, mode: int) -> tuple[Array, ...]:
    """Counted from 0, for each mode that the item takes from `mode` on."""
    if item.dtype == bool:
        if item.shape != (sizes := shape[mode : mode + item.ndim]):
            raise IndexError(f"a boolean index of shape {item.shape} does not fit sizes {sizes}")
        return item.nonzero()
    size, positions = shape[mode], item.astype(np.intp, copy=False)
    # Negative numbers are huge if read as unsigned, so one pass shows that all is well.
    if 0 <= int(positions.view(np.uintp).max(initial=0) if item.ndim else item) < size:
        return (positions,)
    outside = (item < -size) | (item >= size)
    if outside.any():
        raise IndexError(f"index {item[outside][0]} is out of bounds for mode {mode} of size {size}")
    return (np.asarray(positions % size),)
