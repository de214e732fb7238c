"""Rounding a Tucker model to whole numbers, its levels, and coding those.

The factors are orthonormal, so an error in the core is an error of the same size in the tensor. An error in a factor's
column is multiplied by the norm of the core's slice that goes with it. Bits are spent best when every number adds the
same error. So the core has one step, and each column has that step divided by its slice's norm.

References
----------
R. Ballester-Ripoll, P. Lindstrom and R. Pajarola, "TTHRESH: tensor compression for multidimensional visual data", IEEE
Transactions on Visualization and Computer Graphics 26 (2020).
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy

from hosvd._compress.cosine import LONGEST_PANEL, Cosines, FoldedValues
from hosvd._compress.prediction import SHORT_ROW
from hosvd._compress.streams import Coded, Stream
from hosvd._compress.values import as_reals
from hosvd._core import quantiser
from hosvd._linalg.products import sum_of_squares
from hosvd._operands.low_rank import TuckerValues
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, DType, Shape

# A value below this many steps becomes 0, which is the cheapest level to code. Plain rounding would have 0.5.
DEAD_ZONE = 0.65
# A mode's last slices are dropped unless their squared levels sum to this much for each entry of the factor's column.
# A weaker slice removes less error than the bits of its column would remove elsewhere.
WORTH_A_COLUMN = 0.6
# With a cosine basis, they are dropped unless the sum is this much for each entry of the slice: a level that stands
# alone among so many zeros is not worth the bits for its place.
WORTH_A_SLICE = 1 / 1000
SAMPLE_ENTRIES, SAMPLE_ROWS = 1 << 18, 2048  # an estimate looks at no fewer, if the core has them
MEMORY = 3  # of the coder. This is part of the file format.
EXPONENTS_PER_OCTAVE = 4  # of the columns' weights. This is part of the file format.
# In a layout, a mode is left whole, or has a stored factor, plain or after a cosine transform. A digit d stands for
# cosines in blocks of 2^d.
NO_FACTOR, PLAIN, TRANSFORMED, BLOCK_DIGITS = "w", "p", "c", "12345678"


class QuantisedFactor(NamedTuple):
    """Row r of `levels` is the factor's column r, or its cosine transform, times a weight from `exponents[r]`."""

    levels: Array
    exponents: Array
    is_transformed: bool

    def basis(self, dtype: DType) -> Array:
        columns = self.levels / _weights(self.exponents).astype(np.finfo(dtype).dtype)[:, None]
        basis: Array = (scipy.fft.idct(columns, norm="ortho") if self.is_transformed else columns).T
        return basis


Basis: TypeAlias = Array | Cosines | None  # fitted, fixed, or none for a mode that is left whole


class Quantised(NamedTuple):
    """The core's axes are the tensor's modes in the order of `axes`."""

    step: float
    core: Array
    axes: tuple[int, ...]
    factors: list[QuantisedFactor | Cosines | None]

    def astype(self, dtype: DType) -> "Quantised":
        """The same levels, to be rebuilt in another precision."""
        factors = [
            each._replace(levels=each.levels.astype(dtype, copy=False))
            if isinstance(each, QuantisedFactor)
            else each
            for each in self.factors
        ]
        return self._replace(core=self.core.astype(dtype, copy=False), factors=factors)

    def values(self, shape: Shape, panels: Sequence[int]) -> FoldedValues:
        """The model of an array of this shape, which was folded into these panels."""
        core = (self.core * self.step).transpose(np.argsort(self.axes))
        pairs = zip(self.factors, core.shape, strict=True)
        model = TuckerValues(core, [factor and factor.basis(core.dtype)[:, :rank] for factor, rank in pairs])
        cosines = {mode: factor for mode, factor in enumerate(self.factors) if isinstance(factor, Cosines)}
        return FoldedValues(model, shape, panels, cosines)

    def encoded(self) -> Coded:
        """The streams are the core, the differences between the exponents of all columns, and each stored factor."""
        stored = [factor for factor in self.factors if isinstance(factor, QuantisedFactor)]
        exponents = np.concatenate([[0.0], *(factor.exponents for factor in stored)])
        arrays = [self.core, np.diff(exponents, prepend=0), *(factor.levels for factor in stored)]
        layout = {
            "step": self.step,
            "bits": np.finfo(self.core.dtype).bits,
            "core": list(self.core.shape),
            "axes": list(self.axes),
            "factors": "".join(map(_letter, self.factors)),
        }
        return Coded(layout, [Stream.of(array, MEMORY) for array in arrays])

    @classmethod
    def decoded(
        cls, layout: dict[str, Any], streams: Iterator[Stream], shape: Shape, dtype: DType
    ) -> "Quantised":
        letters = layout["factors"]
        core = next(streams).numbers(layout["core"], dtype, MEMORY)
        ranks = [core.shape[axis] for axis in np.argsort(layout["axes"])]
        stored = sum(
            rank for rank, letter in zip(ranks, letters, strict=True) if letter in (PLAIN, TRANSFORMED)
        )
        exponents = np.cumsum(next(streams).numbers((1 + stored,), float, MEMORY))[1:]
        factors: list[QuantisedFactor | Cosines | None] = []
        for size, rank, letter in zip(shape, ranks, letters, strict=True):
            if letter in (PLAIN, TRANSFORMED):
                own, exponents = np.split(exponents, [rank])
                levels = next(streams).numbers((rank, size), dtype, MEMORY)
                factors.append(QuantisedFactor(levels, own, letter == TRANSFORMED))
            else:
                factors.append(None if letter == NO_FACTOR else Cosines(size, 2 ** int(letter)))
        return cls(layout["step"], core, tuple(layout["axes"]), factors)


def _letter(factor: QuantisedFactor | Cosines | None) -> str:
    if isinstance(factor, Cosines):
        return str(factor.block.bit_length() - 1)
    return NO_FACTOR if factor is None else TRANSFORMED if factor.is_transformed else PLAIN


def fits_shape(layout: dict[str, Any], shape: Shape) -> bool:
    """Whether a file's layout can be that of the levels for an array of this shape."""

    def fits(mode: int, rank: int) -> bool:
        size, letter = shape[mode], layout["factors"][mode]
        if letter in (PLAIN, TRANSFORMED):
            return 0 < rank <= min(size, math.prod(shape) // size)
        return (
            rank == size
            if letter == NO_FACTOR
            else letter in BLOCK_DIGITS and 0 < rank <= size <= LONGEST_PANEL
        )

    return (
        sorted(layout["axes"]) == list(range(len(shape)))
        and len(layout["factors"]) == len(layout["core"]) == len(shape)
        and 0 < layout["step"] < math.inf
        and all(map(fits, layout["axes"], layout["core"]))
    )


class Quantiser:
    """Rounds one model, whose norm is near 1, with as many different steps as it is asked."""

    def __init__(self, core: Array, bases: Sequence[Basis], left_out: float) -> None:
        self.left_out = left_out  # the squared error of the model before any rounding
        last = core.ndim - 1 if core.shape[-1] >= SHORT_ROW else int(np.argmax(core.shape))
        self.axes = (*(mode for mode in range(core.ndim) if mode != last), last)
        self.core, self.bases = np.ascontiguousarray(core.transpose(self.axes)), bases
        self._columns: dict[int, tuple[Array, bool]] = {}

    def estimate(self, step: float) -> tuple[float, float]:
        """About how many bits the core would take, and its squared error."""
        rows, scale = self._some_rows
        bits, error = estimate_rows(rows, step).sum(1) * scale
        return float(bits), float(error) + self.left_out

    @functools.cached_property
    def _some_rows(self) -> tuple[Array, float]:
        """A sample of a large core's rows, and for how many each one stands."""
        rows = self.core.reshape(-1, self.core.shape[-1])
        if (every := min(rows.size // SAMPLE_ENTRIES, len(rows) // SAMPLE_ROWS)) < 2:
            return rows, 1.0
        chosen = np.arange(0, len(rows) - every + 1, every)
        chosen += np.random.default_rng(0).integers(every, size=len(chosen))
        return rows[chosen], len(rows) / len(chosen)

    def at(self, step: float) -> tuple[Quantised, float]:
        """The levels for a step, and their squared error if the errors of the core and the factors are unrelated."""
        levels, error, squares = _rounded(self.core, step)
        if (shape := self._worthwhile_shape(squares)) != levels.shape:
            corner = np.ascontiguousarray(self.core[tuple(map(slice, shape))])
            levels, error, squares = _rounded(corner, step)
            error += _squares_outside(self.core, shape)
        factors: list[QuantisedFactor | Cosines | None] = []
        for mode, basis in enumerate(self.bases):
            if not isinstance(basis, np.ndarray):
                factors.append(basis)
                continue
            own = squares[self.axes.index(mode)]
            exponents = np.rint(np.log2(np.maximum(own, 1)) * (EXPONENTS_PER_OCTAVE / 2))
            weights = _weights(exponents)
            if mode not in self._columns:
                self._columns[mode] = cheaper_columns(basis, weights)[:2]
            columns, is_transformed = self._columns[mode]
            weighted = columns[: len(own)] * weights.astype(columns.real.dtype)[:, None]
            rounded, errors, _, _ = quantiser.quantise(as_reals(weighted), 1.0, DEAD_ZONE, thread_count())
            factors.append(QuantisedFactor(rounded.view(columns.dtype), exponents, is_transformed))
            error += step**2 * float(errors @ (own / weights**2))
        return Quantised(step, levels, self.axes, factors), error + self.left_out

    def _worthwhile_shape(self, squares: list[Array]) -> Shape:
        shape = []
        for mode, own in zip(self.axes, squares, strict=True):
            basis = self.bases[mode]
            least = WORTH_A_SLICE * self.core.size / len(own)
            if isinstance(basis, np.ndarray):
                least = WORTH_A_COLUMN * len(basis)
            shape.append(len(own) if basis is None else int(np.flatnonzero(own > least).max(initial=0)) + 1)
        return tuple(shape)


def estimate_rows(matrix: Array, step: float) -> Array:
    """Two rows: about how many bits each row of the matrix would take, and its squared error."""
    return quantiser.estimate(as_reals(matrix), step, DEAD_ZONE, thread_count())


def cheaper_columns(basis: Array, weights: Array) -> tuple[Array, bool, Array]:
    """A factor's columns as rows, whether they have had a cosine transform, and their bits and squared error.

    The transform is orthogonal, and makes the levels of smooth columns smaller. Only columns with `weights` count.
    """
    plain = np.ascontiguousarray(basis.T)
    both, scales = (plain, scipy.fft.dct(plain, norm="ortho")), weights.astype(basis.real.dtype)[:, None]
    costs = [estimate_rows(columns[: len(weights)] * scales, 1.0).sum(1) for columns in both]
    is_transformed = bool(costs[1][0] < costs[0][0])
    return both[is_transformed], is_transformed, costs[is_transformed]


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
