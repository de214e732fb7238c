"""A NumPy index, taken apart into the rows of each mode that it needs, or into the coordinates of its entries."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hosvd._arrays.entries import renumber
from hosvd._core.tuning import BLOCK_PER_ENTRY
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array, Shape


class Index(NamedTuple):
    """An index that has been checked against a shape.

    The `items` account for every mode, with slices for those that were left out, so an Ellipsis stands for none. It
    stays because NumPy heeds it all the same. Integers have become arrays, and all positions count from 0.
    """

    items: list[Any]
    shape: Shape

    @classmethod
    def of(cls, index: Any, shape: Shape) -> "Index":
        given = [_as_item(item) for item in (index if isinstance(index, tuple) else (index,))]
        spare = len(shape) - sum(map(_modes_taken, given))
        if spare < 0 or sum(item is Ellipsis for item in given) > 1:
            raise IndexError(f"index {index!r} does not fit a tensor of shape {shape}")
        items, mode = [], 0
        for item in given:
            items.append(_within(item, shape, mode) if isinstance(item, np.ndarray) else item)
            mode += _modes_taken(item)
            if item is Ellipsis:
                items += [slice(None)] * spare
                mode += spare
        return cls(items + [slice(None)] * (len(shape) - mode), shape)

    def block(self) -> tuple[list[slice | Array], tuple[Any, ...]]:
        """The `rows` and the `rest` for which x[index] is x[np.ix_(*rows)][rest]."""
        rows: list[slice | Array] = []
        rest: list[Any] = []
        for item in self.items:
            if item is None or item is Ellipsis:
                rest.append(item)
            elif isinstance(item, slice):
                rows.append(item)
                rest.append(slice(None))
            elif item.dtype == bool:
                axes = range(item.ndim)
                rows += [np.flatnonzero(item.any(tuple(set(axes) - {axis}))) for axis in axes]
                rest.append(taken(item, rows[-item.ndim :]))
            else:
                flat, places = item.ravel(), np.zeros(item.size, np.intp)
                rows.append(flat if len(flat) == 1 else renumber(flat, self.shape[len(rows)], places))
                rest.append(places.reshape(item.shape)[()])
        return rows, tuple(rest)

    def scattered(self) -> list[Array] | None:
        """Each mode's coordinates, in the shape of x[index]; or None if the `block` is the cheaper way to them."""
        arrays = [item for item in self.items if isinstance(item, np.ndarray) and item.ndim]
        if sum(map(_modes_taken, arrays)) < 2:
            return None
        if len(arrays) == 1 and BLOCK_PER_ENTRY * np.count_nonzero(arrays[0]) >= arrays[0].size:
            return None  # a mask shows that without being listed
        points = self._points()
        try:
            shape = np.broadcast_shapes(*{positions.shape for positions in points})
        except ValueError:
            raise IndexError(f"index arrays of shapes {[a.shape for a in arrays]} do not broadcast") from None
        check_fits("the selection", (*shape, len(points) + 1), np.intp, "ask for fewer entries")
        if not 0 < BLOCK_PER_ENTRY * math.prod(shape) < math.prod(map(_count_rows, points, self.shape)):
            return None
        return [each if each.shape == shape else np.broadcast_to(each, shape) for each in points]

    def _points(self) -> list[Array]:
        """Each mode's coordinates, on the axes of x[index] along which they vary."""
        points: list[Array] = []
        axes: list[int | None] = []  # for each axis that a slice gives, its mode; None for a new axis
        places = []  # for each array, its place among the items and the number of axes before it
        for place, item in enumerate(self.items):
            if isinstance(item, np.ndarray):
                places.append((place, len(axes)))
                points += item.nonzero() if item.dtype == bool else [item]
            elif isinstance(item, slice):
                axes.append(len(points))
                points.append(np.arange(*item.indices(self.shape[len(points)])))
            elif item is None:
                axes.append(None)
        if not axes:
            return points
        # The arrays share their axes. NumPy leaves those in place if the arrays are neighbours, else puts them first.
        before = places[0][1] if places[-1][0] - places[0][0] < len(places) else 0
        shared = max(each.ndim for mode, each in enumerate(points) if mode not in axes)
        for mode, each in enumerate(points):
            end = axes.index(mode) + 1 if mode in axes else before
            end += shared if mode not in axes or end > before else 0
            points[mode] = each.reshape(
                (1,) * (end - each.ndim) + each.shape + (1,) * (len(axes) + shared - end)
            )
        return points


def select(index: Any, shape: Shape) -> tuple[list[slice | Array], tuple[Any, ...]]:
    return Index.of(index, shape).block()


def picks_of(shape: Shape, rows: Sequence[slice | Array]) -> list[range | Array]:
    return [range(n)[row] if isinstance(row, slice) else row for n, row in zip(shape, rows, strict=True)]


def is_one_entry(index: Any, shape: Shape) -> bool:
    """Whether the index is an integer within bounds for each mode."""
    if type(index) is not tuple or len(index) != len(shape):
        return False
    for item, size in zip(index, shape, strict=True):
        if not (type(item) is int or isinstance(item, np.integer)) or not -size <= item < size:
            return False
    return True


def taken(array: Array, rows: Sequence[slice | Array]) -> Array:
    """The block at these rows of each mode. Slices go first, since they copy nothing."""
    array = array[tuple(row if isinstance(row, slice) else slice(None) for row in rows)]
    for mode, row in enumerate(rows):
        if not isinstance(row, slice):
            array = array.take(row, mode)
    return array


def _count_rows(positions: Array, size: int) -> int:
    """How many different ones there are; or, where counting would take a sort, how many there could be."""
    if size > 8 * positions.size:
        return positions.size
    is_used = np.zeros(size, bool)
    is_used[positions.ravel()[: 16 * size]] = True  # which is usually enough to meet them all
    if not is_used.all():
        is_used[positions] = True
    return int(np.count_nonzero(is_used))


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


def _within(item: Array, shape: Shape, mode: int) -> Array:
    """A mask that fits the modes from `mode` on, or positions in that mode that count from 0."""
    if item.dtype == bool:
        if item.shape != (sizes := shape[mode : mode + item.ndim]):
            raise IndexError(f"a boolean index of shape {item.shape} does not fit sizes {sizes}")
        return item
    size, positions = shape[mode], item.astype(np.intp, copy=False)
    # Negative numbers are huge if read as unsigned, so one pass shows that all is well.
    if 0 <= int(positions.view(np.uintp).max(initial=0) if item.ndim else item) < size:
        return positions
    outside = (item < -size) | (item >= size)
    if outside.any():
        raise IndexError(f"index {item[outside][0]} is out of bounds for mode {mode} of size {size}")
    return np.asarray(positions % size)
