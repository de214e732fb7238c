"""The error that an array may have, its division among the parts, and the search for a step that uses it up."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hosvd._arrays.regions import Region, other_modes
from hosvd._compress.source import SourceBlock, Totals
from hosvd._compress.standard import known_counts
from hosvd._compress.values import SAFETY, Packing, ValueSet
from hosvd._core.tuning import CODING_BLOCK
from hosvd._linalg.blocks import blocks
from hosvd._linalg.deferred import deferred, is_deferrable, reduced
from hosvd._runtime.options import check_number
from hosvd._runtime.typing import Array, DType

# This fraction of the allowed squared error is left unused, since other processors round the reconstruction
# differently.
MARGIN = 1e-3
MOST_TRIALS = 16
DEFERRED_BLOCK = 1 << 21


class Bounds(NamedTuple):
    """The bounds that were asked for. One that was not is infinite."""

    relative: float = math.inf
    rms: float = math.inf
    largest: float = math.inf

    @classmethod
    def checked(
        cls, max_error: float | None, max_rms_error: float | None, max_abs_error: float | None
    ) -> "Bounds":
        if max_error is None and max_rms_error is None and max_abs_error is None:
            raise TypeError("give a bound on the error: max_abs_error, max_rms_error or max_error")
        return cls(
            math.inf if max_error is None else check_number("max_error", max_error, below=1),
            math.inf if max_rms_error is None else check_number("max_rms_error", max_rms_error),
            math.inf if max_abs_error is None else check_number("max_abs_error", max_abs_error),
        )


LOSSLESS = Bounds(largest=0)


class Errors(NamedTuple):
    """Each slice's squared error in units of its deviation, and the largest error of one entry."""

    squares: Array
    largest: float


class ErrorBudget:
    """The bounds on sums of the slices' squared errors, and what the parts so far have spent.

    There are three sums: `max_error` bounds the error of the standardised data and that of the data itself, and
    `max_rms_error` bounds the latter again. Without `standardize`, the whole array counts as one slice whose deviation
    is its root mean square.

    Each part may use as much of the remaining error as its share of the remaining entries. That gives all parts about
    the same step, and passes on whatever one of them leaves.
    """

    def __init__(self, totals: Totals, bounds: Bounds) -> None:
        self.bounds = bounds
        self.standard = totals.moments.standard() if totals.moments else None
        self.unit = totals.norm / math.sqrt(max(totals.known, 1)) or 1.0
        if totals.moments and self.standard:
            self.counts, deviations = totals.moments.counts, self.standard.deviations / self.unit
            sizes = np.hypot(deviations, np.abs(self.standard.means) / self.unit)
        else:
            self.counts = np.array([float(totals.known)])
            deviations = sizes = np.array([float(totals.norm > 0)])
        # For each sum and slice: the weight of its squared error, and that of its entries in the squared norm.
        self.weights = np.array([deviations > 0, deviations**2, deviations**2])
        self.sizes = np.array([deviations > 0, sizes**2, np.ones(len(sizes))])
        self.norms_left = self.sizes @ self.counts
        limits = np.array([bounds.relative, bounds.relative, bounds.rms / self.unit])
        self.applies = limits < 1e100
        self.errors_left = np.where(self.applies, limits, 0) ** 2 * (1 - MARGIN) * self.norms_left
        self.spent, self.largest = np.zeros(len(self.counts)), 0.0

    def rows(self, block: SourceBlock) -> slice:
        return block.region[self.standard.mode] if self.standard else slice(None)

    def norms(self, block: SourceBlock) -> Array:
        counts = np.array([block.known])
        if self.standard:
            counts = known_counts(block.values, block.gaps, self.standard.mode)
        norms: Array = self.sizes[:, self.rows(block)] @ counts
        return norms

    def allowed(self, block: SourceBlock) -> Array:
        """A part's share of each sum."""
        norms = self.norms(block)
        shares = np.divide(norms, np.maximum(self.norms_left, norms), out=np.zeros(3), where=norms > 0)
        return np.where(self.applies, np.maximum(self.errors_left, 0) * shares, math.inf)

    def spend(self, block: SourceBlock, errors: Errors | None) -> None:
        self.norms_left = self.norms_left - self.norms(block)
        if errors is not None:
            self.errors_left = self.errors_left - self.weights[:, self.rows(block)] @ errors.squares
            self.spent[self.rows(block)] += errors.squares
            self.largest = max(self.largest, errors.largest)

    @property
    def relative_error(self) -> float:
        norm = self.sizes[0] @ self.counts
        return math.sqrt(self.weights[0] @ self.spent / norm) if norm else 0.0

    @property
    def rms_error(self) -> float:
        return self.unit * math.sqrt(self.weights[2] @ self.spent / max(self.counts.sum(), 1))

    @property
    def slice_errors(self) -> Array:
        errors: Array = np.sqrt(self.spent / np.maximum(self.counts, 1))
        return errors


class Target:
    """One part's values, and how near to them it must come back.

    The part is coded in working units: the data's own or, with `standardize`, each slice's deviation. In those, `error`
    is about the norm that its errors may have, and `reach` is the most that a real number may be off before it is
    rounded to the `value_set`. Either may be infinite.
    """

    def __init__(
        self, block: SourceBlock, budget: ErrorBudget, dtype: DType, packing: Packing | None
    ) -> None:
        self.gaps, self.known, self.unit = block.gaps, block.known, budget.unit
        self.values = block.values.astype(dtype, copy=False)
        if self.gaps is not None:
            # Any known value will do, since it changes neither the range nor the set of values.
            self.values = np.where(self.gaps, self.values.item(self.gaps.argmin()), self.values)
        pieces = list(blocks(self.values.shape, CODING_BLOCK))
        if dtype.kind != "f":
            packing = None
        elif block.values.dtype.kind in "biu":
            packing = Packing()
        if packing and self.known and not all(packing.fits(self.values[cut]) for cut in pieces):
            packing = None
        self.value_set = ValueSet.of(self.values, packing)
        self.standard = budget.standard and budget.standard.part(block.region)
        # Pieces keep temporary arrays small. Deferred arithmetic makes few, and needs more for its threads.
        self.is_deferred = dtype.kind == "f" and is_deferrable(self.values) and not (self.standard or packing)
        self.cuts = list(blocks(self.values.shape, DEFERRED_BLOCK)) if self.is_deferred else pieces
        self.allowed, self.weights = budget.allowed(block), budget.weights[:, budget.rows(block)]
        self.largest, self.error, self.reach = budget.bounds.largest, 0.0, 0.0
        if math.isfinite(self.value_set.peak) and self.largest:
            squares = np.min(self.allowed / np.maximum(self.weights.mean(1), 1e-30))
            self.error, self.reach = math.sqrt(squares), self.value_set.reach(self.largest)
            if self.standard:
                self.reach *= (1 - SAFETY) / float(self.standard.units.max())
            else:
                self.error *= self.unit

    def working(self, cut: Region) -> Array:
        """Some of the values in working units and double precision, as a new array or a deferred one."""
        values = deferred(self.values[cut])
        if not self.standard:
            return values.astype(np.result_type(values, float))
        standardised = self.standard.part(cut).applied(values)
        if self.gaps is not None:
            standardised[self.gaps[cut]] = 0
        return standardised

    def errors(self, rebuilt: Callable[[Region], Array]) -> Errors:
        """Compare the part with what a reader would get. `rebuilt` gives each cut as `working` does."""
        squares, largest = np.zeros(self.weights.shape[1]), 0.0
        for cut in self.cuts:
            own = self.standard and self.standard.part(cut)
            with np.errstate(over="ignore", invalid="ignore"):
                restored = self.value_set.nearest(own.undone(rebuilt(cut)) if own else rebuilt(cut))
                difference = distances(restored, self.values[cut])
                if self.gaps is not None:
                    difference *= ~deferred(self.gaps[cut])
                # Single precision is four times as quick, and in these units an error that counts is within its range.
                scaled = difference.astype(
                    difference.dtype if self.is_deferred and self.unit > 1e-30 else float
                )
                scaled /= own.along(own.units, scaled.ndim) if own else self.unit
                scaled *= scaled
                most, total = reduced((np.maximum, difference), (np.add, scaled))
            largest = max(largest, float(most))
            if own:
                squares[cut[own.mode]] += scaled.sum(other_modes(scaled.ndim, own.mode))
            else:
                squares += total
        return Errors(squares, largest)

    def used(self, errors: Errors) -> float:
        """The largest fraction of any allowance that these errors take; infinity if an entry is too far off."""
        if errors.largest > self.largest or not np.isfinite(errors.squares).all():
            return math.inf
        pairs = zip((self.weights @ errors.squares).tolist(), self.allowed.tolist(), strict=True)
        return max(0.0 if not used else used / most if most else math.inf for used, most in pairs)


def largest_step(
    used_at: Callable[[float], float], step: float, most: float, tolerance: float, trials: int = MOST_TRIALS
) -> float:
    """Nearly the largest step up to `most` that uses at most the whole allowance, or 0 if none was found.

    This is the secant method on logarithms. The error grows about as the square of the step or more slowly, but in
    jumps, so the search keeps to a bracket. After so many `trials`, any step that is allowed will do.
    """
    low, high, slope, previous, step = 0.0, math.inf, 1.5, None, min(step, most)
    for trial in range(1, MOST_TRIALS + 1):
        used = min(max(used_at(step), 1e-6), 1e6)
        low, high = (step, high) if used <= 1 else (low, step)
        is_near = 1 - tolerance <= used <= 1 or high < low * (1 + tolerance / 2)
        if is_near or low == most or (low and trial >= trials):
            break
        if previous:
            slope = min(max(math.log(used / previous[1]) / math.log(step / previous[0]), 0.25), 8)
        previous = step, used
        step = min(step * min(max(((1 - tolerance / 2) / used) ** (1 / slope), 1 / 8), 8), most)
        if not low < step < high:
            step = math.sqrt(low) * math.sqrt(high)
        if not step:
            break
    return low


def distances(first: Array, second: Array) -> Array:
    """Absolute differences, which lose no digits even between large integers."""
    if first.dtype.kind in "iu" and first.itemsize == 8:
        return (np.maximum(first, second) - np.minimum(first, second)).view(np.uint64).astype(float)
    result: Array = np.abs(first.astype(np.result_type(first, second, np.float32), copy=False) - second)
    return result
