"""The error that an array may have, its division among the parts, and what a part's model uses of it."""

import math
from typing import NamedTuple

import numpy as np

from hosvd._compress.part import restored
from hosvd._compress.source import Block, Census
from hosvd._compress.standard import known_counts, other_modes
from hosvd._linalg.products import sum_of_squares
from hosvd._runtime.typing import Array, DType

# This fraction of the allowed squared error is left unused, since other processors round the reconstruction
# differently.
MARGIN = 1e-3


class Errors(NamedTuple):
    """Each slice's squared error in units of its deviation, and the largest error of one entry."""

    squares: Array
    largest: float


class Budget:
    """The bounds that `max_error` sets on sums of the slices' squared errors.

    With `standardize` there are two: on the error of the standardised data, and on that of the data itself. Without it,
    the whole array counts as one slice whose deviation is its root mean square, and the two coincide.

    Each part may use as much of the remaining error as its share of the remaining entries. That gives all parts about
    the same step, and passes on whatever one of them leaves.
    """

    def __init__(self, census: Census, max_error: float) -> None:
        self.standard = census.moments.standard() if census.moments else None
        self.unit = census.norm / math.sqrt(max(census.known, 1)) or 1.0
        if census.moments and self.standard:
            self.counts, deviations = census.moments.counts, self.standard.deviations / self.unit
            sizes = np.hypot(deviations, np.abs(self.standard.means) / self.unit)
        else:
            self.counts = np.array([float(census.known)])
            deviations = sizes = np.array([float(census.norm > 0)])
        # For each bound and slice: the weight of its squared error, and that of its entries in the squared norm.
        self.weights = np.array([deviations > 0, deviations**2])
        self.sizes = np.array([deviations > 0, sizes**2])
        self.norms_left = self.sizes @ self.counts
        self.errors_left = max_error**2 * (1 - MARGIN) * self.norms_left
        self.spent, self.largest = np.zeros(len(self.counts)), 0.0

    def rows(self, block: Block) -> slice:
        return block.region[self.standard.mode] if self.standard else slice(None)

    def _norms(self, block: Block) -> Array:
        counts = known_counts(block.values, block.gaps, self.standard.mode if self.standard else 0)
        norms: Array = self.sizes[:, self.rows(block)] @ (counts if self.standard else [counts.sum()])
        return norms

    def allowed(self, block: Block) -> Array:
        """A part's allowance under each bound. The first is a squared error of the standardised values."""
        norms = self._norms(block)
        shares = np.divide(norms, np.maximum(self.norms_left, norms), out=np.zeros(2), where=norms > 0)
        allowed: Array = np.maximum(self.errors_left, 0) * shares
        return allowed

    def used(self, block: Block, errors: Errors, allowed: Array) -> float:
        """The largest fraction of either allowance that these errors take."""
        sums = self.weights[:, self.rows(block)] @ errors.squares
        pairs = zip(sums.tolist(), allowed.tolist(), strict=True)
        return max(
            0.0 if not used else used / most if most and used < math.inf else math.inf for used, most in pairs
        )

    def spend(self, block: Block, errors: Errors | None) -> None:
        self.norms_left = self.norms_left - self._norms(block)
        if errors is not None:
            self.errors_left = self.errors_left - self.weights[:, self.rows(block)] @ errors.squares
            self.spent[self.rows(block)] += errors.squares
            self.largest = max(self.largest, errors.largest)

    def measure(self, block: Block, rebuilt: Array, dtype: DType) -> Errors:
        """Compare a part with what a reader would get from `rebuilt`, the values of its model."""
        standard = self.standard and self.standard.part(block.region)
        squares, largest = np.zeros(len(standard.means) if standard else 1), 0.0
        for cut, values, gaps in block.pieces():
            own = standard and standard.part(cut)
            difference = _difference(restored(rebuilt[cut], own, dtype), values)
            if gaps is not None:
                difference[gaps] = 0
            largest = max(largest, float(difference.max()), -float(difference.min()))
            if own:
                scaled = difference / own.along(own.units, values.ndim)
                squares[cut[own.mode]] += np.square(scaled, out=scaled).sum(
                    other_modes(own.mode, values.ndim)
                )
            else:
                squares += _squared_norm(difference, self.unit)
        return Errors(squares, largest)

    @property
    def relative_error(self) -> float:
        norm = self.sizes[0] @ self.counts
        return math.sqrt(self.weights[0] @ self.spent / norm) if norm else 0.0

    @property
    def slice_errors(self) -> Array:
        errors: Array = np.sqrt(self.spent / np.maximum(self.counts, 1))
        return errors


def _difference(first: Array, second: Array) -> Array:
    """A real array with the magnitudes of the differences, which lose no digits even between large integers."""
    if first.dtype.kind in "iu" and first.itemsize == 8:
        return (np.maximum(first, second) - np.minimum(first, second)).view(np.uint64).astype(float)
    difference: Array = np.subtract(first, second, dtype=np.result_type(first, second, np.float32))
    return np.abs(difference) if difference.dtype.kind == "c" else difference


def _squared_norm(array: Array, unit: float) -> float:
    """That of `array / unit`."""
    return (
        sum_of_squares(array) / unit**2
        if 1e-100 < unit < 1e100
        else sum_of_squares(array.astype(float) / unit)
    )
