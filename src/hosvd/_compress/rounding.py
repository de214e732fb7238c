"""A part without a model: its values, rounded to multiples of a step or kept exactly, as predicted whole numbers."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from hosvd._compress import numbering
from hosvd._compress.budget import Errors, Target, largest_step
from hosvd._compress.prediction import Integers, decode_integers
from hosvd._compress.standard import Standard
from hosvd._compress.streams import Coded, Stream
from hosvd._compress.values import Packing, ValueSet
from hosvd._core.tuning import CODING_BLOCK
from hosvd._linalg.blocks import blocks
from hosvd._linalg.deferred import computed
from hosvd._runtime.typing import Array, Shape

FINEST_STEP = 2**-40  # of the largest value. Well below that, rounding in double precision would matter.
SMALLEST_STEP = 1e-290  # whose inverse is far from overflow
# The search for a step ends once it leaves no more than this fraction of the squared error, or after these trials.
TOLERANCE, TRIALS = 0.03, 4
BEST_FIT = 0.6  # fitted weights rarely need less than this share of the bits of differences


class Rounded:
    """The whole numbers for a part, and estimates of their bits. Nothing is coded until `encoded` is called."""

    def __init__(self, target: Target) -> None:
        self.target, self.reals = target, numbering.split_complex(target.values)
        self.gaps = None if target.gaps is None else np.broadcast_to(target.gaps, self.reals.shape)
        self.sample = numbering.scattered_sample(self.reals)
        self.table = numbering.few_values(self.reals, self.sample)
        packing = target.value_set.packing
        self.origin = packing.offset if packing and not target.standard else 0.0
        # Rounding errs by a twelfth of the squared step, but not in gaps or at values of 0. The aim is a little lower.
        inexact = max(int(np.count_nonzero(self.sample)), 1) / len(self.sample) * max(target.known, 1)
        inexact *= self.reals.size / target.values.size
        self.widest = min(2 * target.reach, 4 * self._working_peak)
        self.step = min(target.error * math.sqrt(12 * (1 - TOLERANCE / 2) / inexact), self.widest)
        self._number(self.step if self._is_worth_rounding(self.step) else 0.0)

    def may_need_less(self, bits: float) -> bool:
        """Whether the estimate is below `bits`. Weights are fitted only if differences alone come close."""
        bits -= 8 * self.numbering.nbytes
        plain = self.integers.bits(fitted=False)
        return plain < bits or (BEST_FIT * plain < bits and self.integers.bits(fitted=True) < bits)

    def encoded(self) -> tuple[Coded, Errors | None]:
        """The coded part, and its errors if it has any."""
        found: dict[float, Errors] = {}
        target, origin = self.target, self.origin

        def used_at(step: float) -> float:
            if not self._is_worth_rounding(step):
                return 1.0
            found[step] = target.errors(
                lambda cut: multiples(target.working(cut), origin, step) * step + origin
            )
            return target.used(found[step])

        if self.step:
            step = largest_step(used_at, self.step, self.widest, TOLERANCE, TRIALS)
            if step != self.step:
                self._number(step if step in found else 0.0)
        layout, streams = self.integers.encoded()
        return Coded(layout | self.numbering.layout, streams + self.numbering.streams), found.get(self.step)

    def _number(self, step: float) -> None:
        """Round to multiples of `step` or, if that is 0, keep every bit."""
        self.step, target = step, self.target
        if step:
            self.integers = self._on_lattice(step)
            self.numbering = Coded({"lattice": [step, self.origin]}, [])
            return
        if self.table is not None:
            numbers, self.numbering = numbering.places_in_table(self.reals, self.table)
        elif packing := target.value_set.packing or self._whole_numbers():
            numbers = np.rint((target.values - np.float64(packing.offset)) / packing.scale).astype(np.int64)
            self.numbering = Coded({"packed": True, "packing": list(packing)}, [])
        else:
            numbers, self.numbering = numbering.ordinals(self.reals)
        self.integers = Integers(numbers, self.gaps)

    def _whole_numbers(self) -> Packing | None:
        """Floats that hold whole numbers are closer together as those than as bits. -0.0 would lose its sign."""
        values = self.target.values
        fits = Packing().fits(self.sample) and self.target.value_set.peak < 2**50 and Packing().fits(values)
        return Packing() if fits and not np.signbit(values[values == 0]).any() else None

    @functools.cached_property
    def _working_peak(self) -> float:
        """A bound on the magnitudes in working units, about the origin."""
        if self.target.standard:
            return max(float(np.abs(self.target.working(cut)).max()) for cut in self.target.cuts)
        return self.target.value_set.peak + abs(self.origin)

    def _is_worth_rounding(self, step: float) -> bool:
        """Whether rounding gives different values the same number. If not, it would only add errors."""
        value_set, standard = self.target.value_set, self.target.standard
        if not step > max(FINEST_STEP * self._working_peak, SMALLEST_STEP) or value_set.low == value_set.high:
            return False
        if standard:
            step *= float(standard.deviations.max())
        elif self.table is not None:
            return len(np.unique(np.rint((self.table.astype(float) - self.origin) / step))) < len(self.table)
        if value_set.grid:
            return step > abs(value_set.grid.scale)
        return step > (1.0 if Packing().fits(self.sample) else numbering.typical_spacing(self.sample))

    def _on_lattice(self, step: float) -> Integers:
        target, origin = self.target, self.origin
        if target.is_deferred and self.gaps is None:
            ends = np.array([target.value_set.low, target.value_set.high])
            if found := Integers.unrounded(
                target.values, lambda x: multiples(x.astype(float), origin, step), ends
            ):
                return found
        numbers = np.empty(self.reals.shape, np.int32 if self._working_peak < 2**29 * step else np.int64)
        for cut in target.cuts:
            place = (slice(None),) * (numbers.ndim - len(cut)) + cut
            computed(numbering.split_complex(multiples(target.working(cut), origin, step)), numbers[place])
        return Integers(numbers, self.gaps)


def multiples(values: Array, origin: float, step: float) -> Array:
    """The nearest multiples of `step`, in place of the `values`."""
    if origin:
        values -= origin
    values *= 1 / step
    return np.rint(values, out=values)


def decode_rounded(
    layout: dict[str, Any],
    streams: Iterator[Stream],
    shape: Shape,
    gaps: Array | None,
    value_set: ValueSet,
    standard: Standard | None,
) -> Array:
    dtype, is_complex = value_set.dtype, value_set.dtype.kind == "c"
    real_shape = (2, *shape) if is_complex else shape
    real_gaps = None if gaps is None else np.broadcast_to(gaps, real_shape)
    numbers = decode_integers(layout, streams, real_shape, real_gaps)
    if "lattice" not in layout and "packed" not in layout:
        real_dtype = np.finfo(dtype).dtype if is_complex else dtype
        reals = numbering.exact_values(numbers, layout, streams, real_dtype)
        return numbering.joined_complex(reals) if is_complex else reals
    step, origin = layout.get("lattice") or layout["packing"]
    values = np.empty(shape, dtype)
    for cut in blocks(shape, CODING_BLOCK):
        block = numbers[(slice(None),) * is_complex + cut] * float(step)
        block = numbering.joined_complex(block) if is_complex else block
        if origin:
            block += origin
        if standard and "lattice" in layout:
            block = standard.part(cut).undone(block)
        values[cut] = value_set.nearest(block)
    return values
