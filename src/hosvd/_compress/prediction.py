"""Coding an array of whole numbers without loss, as residuals from a linear prediction out of earlier neighbours.

The weights are either differences along some axes, which suit flat regions with sharp edges, or fitted to a sample of
the array. `_core/loops/prediction.c` defines the prediction.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from hosvd._compress.streams import Coded, Stream
from hosvd._core import prediction, quantiser
from hosvd._linalg.deferred import computed, deferred, reduced
from hosvd._linalg.products import row_gram
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, Shape

# Part of the file format: the squared distance of the furthest neighbour, by the number of axes; the bits of the
# numbers that are predicted together; and the coder's memory for residuals and for weights.
SQUARED_RADIUS = {1: 9, 2: 13, 3: 9, 4: 5}
WORD_BITS = 31
RESIDUAL_MEMORY, WEIGHT_MEMORY = 1, 2

SHORT_ROW = 32  # the kernels work row by row, and are slow on rows with fewer entries
# Threads take bands of the first axis. Each starts without neighbours, so it must be this thick and this large.
BAND_SLICES, BAND_ENTRIES, MOST_BANDS = 48, 1 << 19, 16
# The sample is runs of entries along the last axis: one entry in SAMPLE_SHARE, but within these numbers of runs.
RUN, SAMPLE_SHARE, SAMPLE_RUNS = 16, 48, (96, 512)
GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples fall in step with no period of the data
UNSEEN_BITS = 8  # are added to a sample's, since it may just have missed a rare change
REWEIGHTINGS = 2
LEAST_SIZE = 0.3  # of a residual for its weight in the fit: about the rounding that it has anyway
SPARE_BITS = 7
PRIOR_PRECISION = 10  # a fitted weight is expected to have a variance of 0.1
WEIGHT_BITS = 12  # about what a fitted weight takes to store


class Predictor(NamedTuple):
    """A row of `weights` for each set of axes along which an entry can be the first, in units of 2^-`shift`."""

    weights: Array
    shift: int
    bits: float  # an estimate for the weights and the residuals


class Unrounded:
    """Stands for the levels `rounded(values)` until they are coded, since an estimate reads only a sample."""

    def __init__(self, values: Array, rounded: Callable[[Array], Array]) -> None:
        self.values, self.rounded = values, rounded
        self.shape, self.ndim, self.size = values.shape, values.ndim, values.size

    def take(self, places: Array) -> Array:
        return self.rounded(self.values.take(places)).astype(np.int32)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return computed(self.rounded(deferred(self.values)), np.empty(self.shape, np.int32))


class Integers:
    """An array of int32 or int64, which is overwritten, made ready for coding. Gaps must hold known values."""

    words: list[tuple[Any, int]]  # the levels, which may be `Unrounded`, and their top

    @classmethod
    def unrounded(cls, values: Array, rounded: Callable[[Array], Array], ends: Array) -> "Integers | None":
        """The numbers that a rising function gives for `values`, which have these `ends`; None if that needs a copy."""
        self, axes = cls.__new__(cls), _order_of_axes(values.shape)
        first, last = map(int, rounded(ends))
        self.axes, self.first, self.top, self.gaps = axes, first, last - first, None
        if not (values.transpose(axes).flags.c_contiguous and 0 < self.top < 2**WORD_BITS):
            return None
        self.words = [(Unrounded(_arranged(values, axes), lambda some: rounded(some) - first), self.top)]
        return self

    def __init__(self, numbers: Array, gaps: Array | None) -> None:
        self.axes = _order_of_axes(numbers.shape)
        self.first, last = map(int, reduced((np.minimum, deferred(numbers)), (np.maximum, deferred(numbers))))
        self.top = last - self.first
        self.gaps = None if gaps is None else _arranged(gaps, self.axes)
        numbers = _arranged(numbers, self.axes)
        # This may wrap round, and is then right as an unsigned number.
        np.subtract(deferred(numbers), self.first, out=numbers)
        self.words = []
        for shift, top in _words(self.top):
            levels = numbers
            if self.top >> WORD_BITS:
                levels = (numbers.view(f"u{numbers.itemsize}") >> shift) & (2 ** top.bit_length() - 1)
            levels = levels.astype(np.int32, copy=False)
            # The gaps get values like those that the final predictor will give them.
            if self.gaps is not None:
                self._residuals(levels, top, _difference_weights(levels.ndim, 2**levels.ndim - 1), 0)
            self.words.append((levels, top))

    def _residuals(self, levels: Array, top: int, weights: Array, shift: int) -> Array:
        """This also puts the predictions in the gaps of `levels`."""
        offsets, bands = _offsets(levels.ndim), _bands(levels.shape)
        return prediction.to_residuals(levels, self.gaps, offsets, weights, shift, top, bands, thread_count())

    @functools.cached_property
    def differences(self) -> list[Predictor]:
        """For each word, the best differences, which are quick to find."""
        return [
            _Sample(levels, self.gaps, top, corners_only=True).differences() for levels, top in self.words
        ]

    @functools.cached_property
    def predictors(self) -> list[Predictor]:
        """For each word, fitted weights if those are better still."""
        return [
            min(plain, _Sample(levels, self.gaps, top).fitted(plain), key=lambda predictor: predictor.bits)
            if plain.bits > 4 * _weight_bits(levels.ndim)
            else plain
            for (levels, top), plain in zip(self.words, self.differences, strict=True)
        ]

    def bits(self, *, fitted: bool) -> float:
        """An estimate with the best differences or, at several times the effort, with the best of all predictors."""
        return sum(predictor.bits for predictor in (self.predictors if fitted else self.differences))

    def encoded(self) -> Coded:
        streams, bands = [], 1
        for (levels, top), (weights, shift, _) in zip(self.words, self.predictors, strict=True):
            bands = _bands(levels.shape)
            residuals = self._residuals(np.asarray(levels), top, weights, shift)
            streams.append(Stream.of(weights.astype(float), WEIGHT_MEMORY))
            streams.append(Stream.of(residuals.view(np.uint32), RESIDUAL_MEMORY, self.gaps))
        shifts = [predictor.shift for predictor in self.predictors]
        layout = {"axes": self.axes, "first": self.first, "top": self.top, "shifts": shifts, "bands": bands}
        return Coded(layout, streams)


def decode_integers(
    layout: dict[str, Any], streams: Iterator[Stream], shape: Shape, gaps: Array | None
) -> Array:
    axes, first, top = layout["axes"], layout["first"], layout["top"]
    if sorted(axes) != list(range(len(shape))) or not -(2**63) <= first <= first + top < 2**63:
        raise ValueError("its whole numbers do not fit their layout")
    moved = tuple(shape[axis] for axis in axes)
    arranged, gaps = _arranged_shape(moved), None if gaps is None else _arranged(gaps, axes)
    offsets, is_short = _offsets(len(arranged)), max(-first, top, first + top) < 2**31
    numbers = None
    for (place, own_top), shift in zip(_words(top), layout["shifts"], strict=True):
        weights = next(streams).numbers((2 ** len(arranged), len(offsets)), float, WEIGHT_MEMORY)
        weights = weights.clip(-(2**31), 2**31 - 1).astype(np.int32)
        levels = next(streams).numbers(arranged, np.uint32, RESIDUAL_MEMORY, gaps).view(np.int32)
        prediction.to_levels(levels, offsets, weights, shift, own_top, layout["bands"], thread_count())
        word = levels if is_short else levels.astype(np.int64) << place
        numbers = word if numbers is None else numbers | word
    numbers = np.zeros(arranged, np.int32 if is_short else np.int64) if numbers is None else numbers
    numbers += first
    return np.ascontiguousarray(numbers.reshape(moved).transpose(np.argsort(axes)))


def _words(top: int) -> Iterator[tuple[int, int]]:
    """Numbers up to `top` are cut into words from their highest bit down. Each word's lowest bit, and its top."""
    for length in range(top.bit_length(), 0, -WORD_BITS):
        shift = max(length - WORD_BITS, 0)
        yield shift, top >> shift if length == top.bit_length() else 2 ** (length - shift) - 1


def _order_of_axes(shape: Shape) -> list[int]:
    """The array's own order, unless its rows are short or its first axis is too short for bands."""
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    if axes and shape[axes[-1]] < SHORT_ROW:
        axes.append(axes.pop(axes.index(max(reversed(axes), key=shape.__getitem__))))
    if len(axes) > 2 and shape[axes[0]] < 2 * BAND_SLICES and math.prod(shape) >= 2 * BAND_ENTRIES:
        axes.insert(0, axes.pop(axes.index(max(axes[:-1], key=shape.__getitem__))))
    return [axis for axis, size in enumerate(shape) if size == 1] + axes


def _arranged_shape(shape: Shape) -> Shape:
    """Without the axes of length 1, and with the first axes merged if the kernel cannot take so many."""
    sizes = [size for size in shape if size > 1] or [1]
    merged = max(1, len(sizes) - prediction.MAX_AXES + 1)
    return math.prod(sizes[:merged]), *sizes[merged:]


def _arranged(array: Array, axes: list[int]) -> Array:
    moved = np.ascontiguousarray(array.transpose(axes))
    return moved.reshape(_arranged_shape(moved.shape))


def _bands(shape: Shape) -> int:
    most = max(1, min(shape[0] // BAND_SLICES, math.prod(shape) // BAND_ENTRIES, MOST_BANDS))
    return 1 << most.bit_length() - 1


@functools.cache
def _offsets(order: int) -> Array:
    """Where the neighbours lie, in C order. So the last is the entry just before."""
    cube = itertools.product(range(-prediction.REACH, prediction.REACH + 1), repeat=order)
    near = [step for step in cube if step < (0,) * order and np.dot(step, step) <= SQUARED_RADIUS[order]]
    return np.array(near, np.int8)


@functools.cache
def _axis_sets(order: int) -> Array:
    """Row s says which axes are in the set whose bits are those of s."""
    return (np.arange(2**order)[:, None] >> np.arange(order) & 1).astype(bool)


@functools.cache
def _differences(order: int) -> Array:
    """Row s has the weights whose residual is the difference along each axis of the set s."""
    offsets, sets = _offsets(order), _axis_sets(order)
    is_corner = ((offsets == 0) | (offsets == -1) & sets[:, None]).all(2)
    return np.where(is_corner, np.where(offsets.sum(1) % 2, 1, -1), 0).astype(np.int32)


def _difference_weights(order: int, axis_set: int) -> Array:
    """At a border, the difference is along those axes of the set that still allow it."""
    return _differences(order).take(axis_set & ~np.arange(2**order), 0)


def _weight_bits(order: int) -> int:
    return WEIGHT_BITS * int(_usable(order).sum())


class _Sample:
    """Runs of entries, spread evenly over the rows. A first slice may be much of an array, or all that is new in it.

    `changes` has a row for each neighbour and a last one for the entries themselves, all less the entry just before.
    """

    def __init__(self, levels: Array, gaps: Array | None, top: int, *, corners_only: bool = False) -> None:
        self.order, self.top, reach = levels.ndim, top, prediction.REACH
        self.taps = _differences(self.order).any(0) | (not corners_only)
        offsets = np.vstack([_offsets(self.order)[self.taps], np.zeros(self.order, int)])
        runs = min(max(levels.size // (SAMPLE_SHARE * RUN), SAMPLE_RUNS[0]), SAMPLE_RUNS[1])
        width = levels.shape[-1]
        slots = *levels.shape[:-1], -(-width // RUN)
        starts = (np.arange(runs) + np.arange(runs) ** 2 * GOLDEN % 1) * (math.prod(slots) / runs)
        *rows, firsts = np.unravel_index(starts.astype(np.intp), slots)
        columns = RUN * firsts[:, None] + np.arange(-reach, RUN + reach)
        # For each entry, the set of axes along which it is the first.
        indices = *(row[:, None] for row in rows), columns[:, reach:-reach]
        self.borders = np.ravel(sum((index == 0) << axis for axis, index in enumerate(indices)))
        # Neighbours in one row share a window, which is read once.
        is_new_row = np.append(True, np.diff(offsets[:, :-1], axis=0).any(1))
        bases = np.zeros((np.count_nonzero(is_new_row), runs), np.intp)
        for axis, row in enumerate(rows):
            moved = (row + offsets[is_new_row, axis, None]).clip(0, levels.shape[axis] - 1)
            bases = (bases + moved) * levels.shape[axis + 1]
        places = bases[:, :, None] + columns.clip(0, width - 1)
        windows = np.lib.stride_tricks.sliding_window_view(levels.take(places), RUN, 2)
        values = windows[np.cumsum(is_new_row) - 1, :, offsets[:, -1] + reach].reshape(len(offsets), -1)
        self.counts = columns[:, reach:-reach].ravel() < width
        self.scale = levels.size / np.count_nonzero(self.counts)
        if gaps is not None:
            self.counts &= ~gaps.take(places[-1, :, reach:-reach].ravel())
        dtype = np.float32 if top < 2**20 else np.float64
        self.reference = values[-2].astype(dtype)
        self.changes = np.subtract(values, self.reference, dtype=dtype)

    def residuals(self, weights: Array) -> Array:
        guesses = weights[..., self.taps].astype(self.changes.dtype) @ self.changes[:-1]
        guesses = guesses.clip(-self.reference, self.top - self.reference)
        residuals: Array = (self.changes[-1] - guesses) * self.counts
        return residuals

    def bits(self, residuals: Array, choices: Array) -> Array:
        """For each row of `choices`, which says for each entry which row of the `residuals` it takes."""
        chosen = np.take_along_axis(residuals, choices, 0).compress(self.counts, 1)  # Gaps take no bits.
        bits: Array = (quantiser.estimate(chosen, 1.0, 0.5, 1)[0] + UNSEEN_BITS) * self.scale
        return bits

    def differences(self) -> Predictor:
        """Along the best set of axes."""
        sets = np.arange(1, 2**self.order)[:, None]
        bits = self.bits(self.residuals(_differences(self.order)), sets & ~self.borders)
        return Predictor(_difference_weights(self.order, int(bits.argmin()) + 1), 0, float(bits.min()))

    def fitted(self, start: Predictor) -> Predictor:
        """By reweighted least squares: the bits of a residual grow as its logarithm, so it counts in its own units."""
        residuals, is_inner = self.residuals(start.weights[0]), self.counts & (self.borders == 0)
        for _ in range(REWEIGHTINGS):
            sizes = np.abs(residuals).reshape(-1, RUN)
            usual = sizes.mean(1, keepdims=True) + LEAST_SIZE
            units = np.sqrt(usual * (sizes + LEAST_SIZE * usual)).ravel()
            gram = row_gram(self.changes * (is_inner / units))
            residuals = self.residuals(_least_squares(gram, self.order, 0))
        # A weight needs some more bits than the prediction gains, but most sums must stay within 31 bits.
        gain = np.abs(self.changes[:, ::RUN]).mean() / (np.abs(residuals).mean() + LEAST_SIZE)
        spread = np.sort(np.abs(self.changes[-1]))[-len(residuals) // 100] + 1
        shift = max(0, min(SPARE_BITS + int(gain).bit_length(), WORD_BITS - 1 - int(spread).bit_length()))
        fitted = np.array([_least_squares(gram, self.order, borders) for borders in range(2**self.order)])
        weights = np.rint(fitted * 2**shift).clip(-(2**30), 2**30).astype(np.int32)
        bits = float(self.bits(self.residuals(weights / 2**shift), self.borders[None])[0])
        return Predictor(weights, shift, bits + _weight_bits(self.order))


@functools.cache
def _usable(order: int) -> Array:
    """Row s says which neighbours an entry has, if it is the first along each axis of the set s."""
    usable: Array = ~((_offsets(order) != 0) & _axis_sets(order)[:, None]).any(2)
    return usable


def _least_squares(gram: Array, order: int, borders: int) -> Array:
    """The weights for one set of borders, from the Gram matrix of the neighbours and the entry itself."""
    taps, weights = np.flatnonzero(_usable(order)[borders]), np.zeros(len(gram) - 1)
    if len(taps):
        taps, reference = taps[:-1], taps[-1]
        about = gram - gram[reference] - gram[:, reference, None] + gram[reference, reference]
        matrix = about[np.ix_(taps, taps)]
        ridge = PRIOR_PRECISION + 1e-13 * np.trace(matrix)
        weights[taps] = np.linalg.solve(matrix + ridge * np.eye(len(taps)), about[taps, -1])
    return weights
