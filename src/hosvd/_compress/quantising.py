"""Rounding a Tucker model to whole numbers, its levels, as coarsely as a given error allows.

The factors are orthonormal, so an error in the core is an error of the same size in the tensor. An error in a factor's
column is multiplied by the norm of the core's slice that goes with it. Bits are spent best when every number adds the
same error. So the core has one step, and each column has that step divided by its slice's norm.

References
----------
R. Ballester-Ripoll, P. Lindstrom and R. Pajarola, "TTHRESH: tensor compression for multidimensional visual data", IEEE
Transactions on Visualization and Computer Graphics 26 (2020).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.fft

from hosvd._core import quantiser
from hosvd._linalg.products import sum_of_squares
from hosvd._operands.low_rank import TuckerValues
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, Bases, Shape

# A value below this many steps becomes 0, which is the cheapest level to code. Plain rounding would have 0.5.
DEAD_ZONE = 0.65
# A mode's last slices are dropped unless their squared levels sum to this much for each entry of the factor's column.
# A weaker slice removes less error than the bits of its column would remove elsewhere.
WORTH_A_COLUMN = 0.6
EXPONENTS_PER_OCTAVE = 4  # of the columns' weights. This is part of the file format.
SHORT_ROW = 32  # the kernels work row by row, and are slow on rows with fewer entries
# The search for a step ends once it leaves no more than this fraction of the error unused.
STEP_TOLERANCE = 0.006
MOST_TRIALS = 16
LARGEST_STEP = 4  # the model's norm is at most about 1, so this step rounds everything to 0


class QuantisedFactor(NamedTuple):
    """Row r of `levels` is the factor's column r, or its cosine transform, times a weight from `exponents[r]`."""

    levels: Array
    exponents: Array
    cosine: bool

    def values(self) -> Array:
        columns = self.levels / _weights(self.exponents).astype(self.levels.real.dtype)[:, None]
        basis: Array = (scipy.fft.idct(columns, norm="ortho") if self.cosine else columns).T
        return basis


class Quantised(NamedTuple):
    """The core's axes are the tensor's modes in the order of `axes`. A mode that is left whole has no factor."""

    step: float
    core: Array
    axes: tuple[int, ...]
    factors: list[QuantisedFactor | None]

    @property
    def is_zero(self) -> bool:
        return not self.core.any()

    def values(self) -> TuckerValues:
        core = (self.core * self.step).transpose(np.argsort(self.axes))
        return TuckerValues(core, [factor and factor.values() for factor in self.factors])


class Quantiser:
    """Rounds one model, whose norm is near 1, for as many different errors as it is asked."""

    def __init__(self, core: Array, bases: Bases) -> None:
        last = core.ndim - 1 if core.shape[-1] >= SHORT_ROW else int(np.argmax(core.shape))
        self.axes = (*(mode for mode in range(core.ndim) if mode != last), last)
        self.core = np.ascontiguousarray(core.transpose(self.axes))
        self.columns = [None if basis is None else np.ascontiguousarray(basis.T) for basis in bases]
        self.cosine: list[bool] = []
        self.step = 0.0

    def within(self, allowance: float) -> Quantised:
        """The coarsest levels whose squared error is predicted to be at most `allowance`."""
        if not self.step:
            # The factors add to the core's error, so the step for the core alone is a little too large.
            self.step = self._step_for_core(allowance)
            self._choose_transforms()
        last_within: Quantised | None = None

        def error_at(step: float) -> float:
            nonlocal last_within
            quantised, error = self._at(step)
            last_within = quantised if error <= allowance else last_within
            return error

        self.step = _largest_step(error_at, allowance, self.step, STEP_TOLERANCE)
        return last_within or self._at(self.step)[0]

    def _step_for_core(self, allowance: float) -> float:
        values = as_reals(self.core)
        return 0.9 * _largest_step(
            lambda step: quantiser.squared_error(values, step, DEAD_ZONE, thread_count()),
            allowance,
            math.sqrt(12 * allowance / values.size),
            0.2,
        )

    def _choose_transforms(self) -> None:
        """A factor whose columns are smooth has smaller levels after a cosine transform, which is orthogonal."""
        squares = _rounded(self.core, self.step)[2]
        for mode, columns in enumerate(self.columns):
            self.cosine.append(False)
            if columns is not None:
                weights = np.sqrt(squares[self.axes.index(mode)]).astype(columns.real.dtype)[:, None]
                transformed = scipy.fft.dct(columns, norm="ortho")
                plain, cosine = (np.log1p(np.abs(c * weights) ** 2).sum() for c in (columns, transformed))
                if cosine < plain:
                    self.columns[mode], self.cosine[mode] = transformed, True

    def _at(self, step: float) -> tuple[Quantised, float]:
        """The levels for a step, and their squared error if the errors of the core and the factors are unrelated."""
        levels, error, squares = _rounded(self.core, step)
        if (shape := self._worthwhile_shape(squares)) != levels.shape:
            corner = np.ascontiguousarray(self.core[tuple(map(slice, shape))])
            levels, error, squares = _rounded(corner, step)
            error += _squares_outside(self.core, shape)
        factors: list[QuantisedFactor | None] = []
        for mode, columns in enumerate(self.columns):
            if columns is None:
                factors.append(None)
                continue
            own = squares[self.axes.index(mode)]
            exponents = np.rint(np.log2(np.maximum(own, 1)) * (EXPONENTS_PER_OCTAVE / 2))
            weights = _weights(exponents)
            weighted = columns[: len(own)] * weights.astype(columns.real.dtype)[:, None]
            rounded, errors, _, _ = quantiser.quantise(as_reals(weighted), 1.0, DEAD_ZONE, thread_count())
            factors.append(QuantisedFactor(rounded.view(columns.dtype), exponents, self.cosine[mode]))
            error += step**2 * float(errors @ (own / weights**2))
        return Quantised(step, levels, self.axes, factors), error

    def _worthwhile_shape(self, squares: list[Array]) -> Shape:
        shape = []
        for mode, own in zip(self.axes, squares, strict=True):
            if (columns := self.columns[mode]) is None:
                shape.append(len(own))
            else:
                kept = np.flatnonzero(own > WORTH_A_COLUMN * columns.shape[1])
                shape.append(int(kept.max(initial=0)) + 1)
        return tuple(shape)


def as_reals(array: Array) -> Array:
    """A C-ordered array, with any complex entry as two real ones along the last axis."""
    return array.view(array.real.dtype)


def _weights(exponents: Array) -> Array:
    weights: Array = np.exp2(exponents / EXPONENTS_PER_OCTAVE)
    return weights


def _rounded(core: Array, step: float) -> tuple[Array, float, list[Array]]:
    """The levels, their squared error, and for each axis the sum of the squared levels in each slice."""
    matrix = as_reals(core.reshape(-1, core.shape[-1]))
    levels, errors, by_row, by_column = quantiser.quantise(matrix, step, DEAD_ZONE, thread_count())
    by_row, leading = by_row.reshape(core.shape[:-1]), range(core.ndim - 1)
    squares = [by_row.sum(tuple(other for other in leading if other != axis)) for axis in leading]
    squares.append(by_column.reshape(core.shape[-1], -1).sum(1))
    return levels.view(core.dtype).reshape(core.shape), float(errors.sum()), squares


def _squares_outside(core: Array, shape: Shape) -> float:
    """The sum of squares outside a leading corner. A difference of two sums would lose it in rounding."""
    slabs = (core[(*map(slice, shape[:axis]), slice(size, None))] for axis, size in enumerate(shape))
    return sum(sum_of_squares(slab) for slab in slabs if slab.size)


def _largest_step(
    error_at: Callable[[float], float], allowance: float, step: float, tolerance: float
) -> float:
    """Nearly the largest step whose error is within the allowance, by the secant method on logarithms.

    The error grows at most about as the square of the step, but in jumps, so the search keeps to a bracket.
    """
    low, high, slope, previous = 0.0, math.inf, 1.5, None
    for _ in range(MOST_TRIALS):
        ratio = max(error_at(step) / allowance, 1e-6)
        low, high = (step, high) if ratio <= 1 else (low, step)
        if 1 - tolerance <= ratio <= 1 or high < low * (1 + tolerance) or low > LARGEST_STEP:
            break
        if previous:
            slope = min(max(math.log(ratio / previous[1]) / math.log(step / previous[0]), 0.25), 8)
        previous = step, ratio
        step *= min(max(((1 - tolerance / 2) / ratio) ** (1 / slope), 1 / 8), 8)
        if not low < step < high:
            step = math.sqrt(low * high)
    return low or step
