"""Slices with nothing observed, of which a model knows no more than that they are typical."""

import numpy as np

from hosvd._arrays.regions import other_modes
from hosvd._runtime.typing import Array


def in_empty_slice(seen: Array) -> Array:
    empty = np.zeros(seen.shape, bool)
    for mode in range(seen.ndim):
        empty |= ~seen.any(other_modes(seen.ndim, mode), keepdims=True)
    return empty


def bridge_empty_slices(filled: Array, seen: Array) -> None:
    """Make each a blend of the mean slice and of the straight line between its neighbours.

    The line counts for as much as it predicts of the other slices: next to nothing in a mode without order, such as one
    of subjects. That trust fades with the distance to the nearest neighbour.
    """
    for mode in range(seen.ndim):
        occupied = seen.any(other_modes(seen.ndim, mode))
        known = np.flatnonzero(occupied)
        empty = np.flatnonzero(~occupied)
        slices = np.moveaxis(filled, mode, -1)
        if not len(empty):
            continue
        deviations = slices - (mean := slices[..., known].mean(-1, keepdims=True))
        lines = _lines(deviations, known[:-2], known[1:-1], known[2:])
        trust = np.clip(np.vdot(lines, deviations[..., known[1:-1]]) / (np.vdot(lines, lines) or 1), 0, 1)
        places = np.searchsorted(known, empty)
        left, right = known[np.maximum(places - 1, 0)], known[np.minimum(places, len(known) - 1)]
        distances = np.minimum(np.abs(empty - left), np.abs(right - empty))
        slices[..., empty] = mean + trust**distances * _lines(deviations, left, empty, right)


def _lines(slices: Array, left: Array, between: Array, right: Array) -> Array:
    """Beyond the last known slice, both neighbours are that one."""
    shares = (between - left) / np.maximum(right - left, 1)
    lines: Array = slices[..., left] + shares * (slices[..., right] - slices[..., left])
    return lines
