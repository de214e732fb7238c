"""A NumPy index, taken apart into the rows of each mode that it needs."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hosvd._runtime.typing import Array, Shape


class Selection(NamedTuple):
    """x[index] is x[np.ix_(*rows)][rest]. `points` holds the index arrays if every mode has one."""

    rows: list[slice | Array]
    rest: tuple[Any, ...]
    points: tuple[Array, ...] | None


def select(index: Any, shape: Shape) -> Selection:
    items = [_as_item(item) for item in (index if isinstance(index, tuple) else (index,))]
    spare = len(shape) - sum(map(_modes_taken, items))
    ellipses = sum(item is Ellipsis for item in items)
    if spare < 0 or ellipses > 1:
        raise IndexError(f"index {index!r} does not fit a tensor of shape {shape}")
    rows: list[slice | Array] = []
    rest: list[Any] = []
    points: list[Array] = []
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
            for positions in _positions(item, shape[len(rows) :], len(rows)):
                needed, places = np.unique(positions, return_inverse=True)
                rows.append(needed)
                rest.append(places.reshape(positions.shape)[()])
                points.append(positions)
    scattered = len(points) == len(shape) == len(rest) and any(positions.ndim for positions in points)
    return Selection(rows, tuple(rest), tuple(points) if scattered else None)


def taken(array: Array, rows: Sequence[slice | Array]) -> Array:
    """The block at these rows of each mode. Slices go first, since they copy nothing."""
    array = array[tuple(row if isinstance(row, slice) else slice(None) for row in rows)]
    for mode, row in enumerate(rows):
        if not isinstance(row, slice):
            array = array.take(row, mode)
    return array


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


def _positions(item: Array, sizes: Shape, mode: int) -> tuple[Array, ...]:
    if item.dtype == bool:
        if item.shape != sizes[: item.ndim]:
            raise IndexError(f"a boolean index of shape {item.shape} does not fit sizes {sizes[: item.ndim]}")
        return item.nonzero()
    outside = (item < -sizes[0]) | (item >= sizes[0])
    if outside.any():
        raise IndexError(f"index {item[outside][0]} is out of bounds for mode {mode} of size {sizes[0]}")
    return (np.asarray(item.astype(np.intp) % sizes[0]),)
