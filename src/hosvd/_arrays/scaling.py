"""Checking that values are finite, and finding the power of two that brings their norm near 1."""

import math

import numpy as np

from hosvd._core.tuning import SCAN_BLOCK
from hosvd._linalg.blocks import blocks
from hosvd._linalg.products import sum_of_squares
from hosvd._runtime.typing import Array, DType


class NotFiniteError(ValueError):
    """NaN or infinity in the input, at `index`."""

    def __init__(self, name: str, value: complex, index: tuple[int, ...]) -> None:
        super().__init__(name, value, index)
        self.name, self.value, self.index = name, value, index

    def __str__(self) -> str:
        remedy = "replace it"
        if self.name == "x":
            remedy += " or, if it is a missing value of a dense array, give HOOI or CPD mask=np.isfinite(x)"
        elif self.name.startswith("block "):
            remedy += " or, if it is a missing value, pass np.ma.masked_invalid(block), or a list of masks"
        found = "NaN" if np.isnan(self.value) else "infinity"
        return f"{self.name} has {found} at index {self.index}: {remedy}"


def largest_part(array: Array, name: str) -> float:
    """The largest magnitude among real and imaginary parts. Raises at the first that is not finite."""
    largest = 0.0
    for block in blocks(array.shape, SCAN_BLOCK):
        values = array[block]
        finite = np.isfinite(values)
        if not finite.all():
            within = np.unravel_index(finite.argmin(), values.shape)
            index = tuple(int(cut.start + offset) for cut, offset in zip(block, within, strict=True))
            raise NotFiniteError(name, values[within], index)
        largest = max(largest, float(np.abs(values.real).max()))
        if values.dtype.kind == "c":
            largest = max(largest, float(np.abs(values.imag).max()))
    return largest


def finite_norm(array: Array, name: str) -> float:
    """The Frobenius norm, without overflow or underflow on the way. Refuses NaN and infinity."""
    squares = sum_of_squares(array)
    if 1e-250 < squares < 1e250:
        return math.sqrt(squares)
    scale = _inverse_power_of_two(largest_part(array, name), 1000)
    return math.sqrt(sum_of_squares(array, scale)) / scale


def is_ordinary(norm: float, dtype: DType) -> bool:
    """Whether data of this norm can go through a product with itself unscaled, with no overflow or underflow."""
    limit = 1e12 if np.finfo(dtype).bits == 32 else 1e100
    return 1 / limit < norm < limit


def unit_scale(norm: float, dtype: DType, name: str) -> float:
    """The scale for data of this norm. It leaves room to multiply a factor without overflow."""
    limits = np.finfo(dtype)
    if norm > float(limits.max):
        raise ValueError(f"the norm of {name} overflows {dtype}, and so would its model: scale it down")
    return _inverse_power_of_two(norm, limits.maxexp - 24)


def scaled_squared_norm(norm: float, scale: float) -> float | None:
    """The squared norm after scaling, or None for a norm so small that it has itself lost digits."""
    return (norm * scale) ** 2 if norm > 1e-290 else None


def _inverse_power_of_two(size: float, largest_exponent: int) -> float:
    return math.ldexp(1, max(-largest_exponent, min(largest_exponent, -math.frexp(size)[1])))
