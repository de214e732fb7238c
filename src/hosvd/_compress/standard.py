"""The centre and the scale of each slice of a mode, which are taken out before compression and put back on reading."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hosvd._arrays.regions import other_modes
from hosvd._runtime.typing import Array, DType


class Standard(NamedTuple):
    """Each slice's mean, standard deviation and range, in double precision. A constant slice has a deviation of 0."""

    mode: int
    means: Array
    deviations: Array
    lows: Array
    highs: Array

    def part(self, rows: Sequence[slice | Array]) -> "Standard":
        return Standard(self.mode, *(values[rows[self.mode]] for values in self[1:]))

    @property
    def units(self) -> Array:
        """What each slice is divided by."""
        return np.where(self.deviations > 0, self.deviations, 1)

    def along(self, values: Array, order: int) -> Array:
        """One value for each slice, shaped to broadcast against a tensor."""
        return values.reshape(-1, *[1] * (order - self.mode - 1))

    def applied(self, block: Array) -> Array:
        result: Array = block - self.along(self.means, block.ndim)
        result /= self.along(self.units, block.ndim)
        return result

    def undone(self, block: Array) -> Array:
        result: Array = block * self.along(self.deviations, block.ndim)
        result += self.along(self.means, block.ndim)
        if result.dtype.kind == "f":
            result.clip(self.along(self.lows, block.ndim), self.along(self.highs, block.ndim), out=result)
        return result


class Moments:
    """Each slice's number of known entries, their range, their mean, and the norm of their differences from it.

    References
    ----------
    T. Chan, G. Golub and R. LeVeque, "Algorithms for computing the sample variance", The American Statistician 37
    (1983).
    """

    def __init__(self, mode: int, size: int, dtype: DType) -> None:
        self.mode, self.counts, self.norms = mode, np.zeros(size), np.zeros(size)
        self.means = np.zeros(size, np.result_type(dtype, float))
        self.lows, self.highs = np.full(size, np.inf), np.full(size, -np.inf)

    def add(self, rows: slice, block: Array, gaps: Array | None) -> None:
        """Count a block that holds these `rows` of the mode."""
        values = np.moveaxis(block, self.mode, 0).astype(self.means.dtype, "C")
        values = values.reshape(len(values), -1)
        known = True if gaps is None else ~np.moveaxis(gaps, self.mode, 0).reshape(values.shape)
        counts = known_counts(block, gaps, self.mode)
        self.lows[rows] = np.minimum(self.lows[rows], values.real.min(1, initial=np.inf, where=known))
        self.highs[rows] = np.maximum(self.highs[rows], values.real.max(1, initial=-np.inf, where=known))
        # Measuring from one of a slice's own values makes the mean of a constant slice exact.
        first = values[np.arange(len(values)), 0 if gaps is None else np.argmax(known, 1)]
        np.subtract(values, first[:, None], out=values, where=known)
        shift = values.sum(1) / np.maximum(counts, 1)
        np.subtract(values, shift[:, None], out=values, where=known)
        share = counts / np.maximum(self.counts[rows] + counts, 1)
        change = first + shift - self.means[rows]
        between = np.abs(change) * np.sqrt(self.counts[rows] * share)
        self.norms[rows] = np.hypot(np.hypot(self.norms[rows], _row_norms(values)), between)
        self.means[rows] += change * share
        self.counts[rows] += counts

    def standard(self) -> Standard:
        ends = (np.where(self.counts, values, 0) for values in (self.lows, self.highs))
        return Standard(self.mode, self.means, self.norms / np.sqrt(np.maximum(self.counts, 1)), *ends)


def known_counts(block: Array, gaps: Array | None, mode: int) -> Array:
    """The number of known entries in each slice of a mode."""
    counts = np.full(block.shape[mode], block.size // block.shape[mode], float)
    return counts if gaps is None else counts - gaps.sum(other_modes(block.ndim, mode))


def _row_norms(matrix: Array) -> Array:
    """Without overflow or underflow in the squares."""
    magnitudes = np.abs(matrix)
    largest = magnitudes.max(1)
    magnitudes /= np.where(largest > 0, largest, 1)[:, None]
    norms: Array = largest * np.sqrt(np.einsum("ij,ij->i", magnitudes, magnitudes))
    return norms
