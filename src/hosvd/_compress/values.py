"""The values that an array's entries can take, and rounding to the nearest of them."""

import math
from typing import Any, NamedTuple

import numpy as np

from hosvd._linalg.deferred import deferred, reduced
from hosvd._runtime.typing import Array, DType

# Bounds are tightened by this fraction, so that the rounding of a division or a subtraction cannot break them.
SAFETY = 2**-10


class Packing(NamedTuple):
    """Floats that stand for integers, as netCDF's `scale_factor` and `add_offset` make them."""

    scale: float = 1.0
    offset: float = 0.0

    def nearest(self, values: Array, dtype: DType) -> Array:
        """The arithmetic is that of netCDF's readers, so it gives their very bits."""
        result: Array = np.rint(np.subtract(values, self.offset, dtype=float) / self.scale).astype(dtype)
        result *= self.scale
        result += self.offset
        return result

    def fits(self, values: Array) -> bool:
        with np.errstate(all="ignore"):
            return values.dtype.kind == "f" and np.array_equal(self.nearest(values, values.dtype), values)


class ValueSet(NamedTuple):
    """Numbers of a type from `low` to `high`, perhaps packed. The range of complex numbers is that of both parts."""

    dtype: DType
    low: Any
    high: Any
    packing: Packing | None = None

    @classmethod
    def of_type(cls, dtype: DType) -> "ValueSet":
        if dtype.kind in "fc":
            return cls(dtype, float(np.finfo(dtype).min), float(np.finfo(dtype).max))
        return cls(dtype, 0, 1) if dtype.kind == "b" else cls(dtype, np.iinfo(dtype).min, np.iinfo(dtype).max)

    @classmethod
    def of(cls, values: Array, packing: Packing | None) -> "ValueSet":
        number = float if values.dtype.kind in "fc" else int
        parts = [values.real, values.imag] if values.dtype.kind == "c" else [values]
        ends = [reduced((np.minimum, part), (np.maximum, part)) for part in map(deferred, parts)]
        low, high = np.min(ends), np.max(ends)
        return cls(values.dtype, number(low), number(high), packing)

    @property
    def peak(self) -> float:
        return float(max(-self.low, self.high))

    @property
    def grid(self) -> Packing | None:
        """The even spacing that the values have, if any. Double precision cannot follow that of huge integers."""
        return Packing() if self.dtype.kind in "biu" and self.peak < 2**50 else self.packing

    def reach(self, bound: float) -> float:
        """How far a real number may be from a value, if the value nearest to it is to be within `bound` of that."""
        if bound == math.inf:
            return bound
        bound /= math.sqrt(2) if self.dtype.kind == "c" else 1
        rounding = 0.0 if self.grid and not self.packing else 4 * math.ulp(self.peak)
        if self.dtype.kind in "fc":
            size = self.peak + (abs(self.packing.offset) if self.packing else 0)
            rounding += math.ldexp(float(np.finfo(self.dtype).eps), math.frexp(size)[1] - 1)
        if self.grid:
            spacing = abs(self.grid.scale)
            rounding *= 0 if self.grid == Packing() and self.peak < 2**24 else 4
            return (math.floor(min(max(bound - rounding, 0) / spacing, 2**60)) + 0.5) * spacing
        # The true value is one of the candidates, so rounding at most doubles the distance from it.
        return max(bound * (1 - SAFETY) - rounding, bound * (0.5 - SAFETY))

    def nearest(self, block: Array) -> Array:
        """The values nearest to a floating `block`, which is overwritten."""
        if self.dtype.kind == "c":
            real = self._replace(dtype=np.finfo(self.dtype).dtype)
            return real.nearest(as_reals(np.ascontiguousarray(block))).view(self.dtype)
        if self.packing:
            block = self.packing.nearest(block, self.dtype)
        most = float(np.finfo(block.dtype).max)
        block = block.astype(np.result_type(block, self.dtype), copy=False)
        if self.dtype.kind == "f":
            block = block.clip(max(self.low, -most), min(self.high, most), out=block)
            return block.astype(self.dtype, copy=False)
        # As floats, the ends of a range of 64-bit integers may lie outside it, and even outside the type.
        most = float(np.iinfo(self.dtype).max) * (1 - 2**-53) if self.dtype.itemsize == 8 else math.inf
        block.clip(min(float(self.low), most), min(float(self.high), most), out=block)
        result = np.rint(block, out=block).astype(self.dtype)
        return result.clip(self.low, self.high, out=result) if self.peak > 2**53 else result


def as_reals(array: Array) -> Array:
    """A C-ordered array, with any complex entry as two real ones along the last axis."""
    return array.view(array.real.dtype)
