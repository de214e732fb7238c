"""Which of a file's stored numbers are gaps, and what the others stand for, by the attributes of the CF conventions.

One rule serves every library, since they differ: h5py and zarr apply no attribute, xarray ignores valid ranges and
netCDF's default fill, and netCDF4 takes a byte of 255 for a gap.
"""

import functools
import numbers
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hosvd._arrays.lazy import LazyArray
from hosvd._arrays.regions import Region
from hosvd._runtime.typing import Array, DType

FILL_ATTRIBUTES = "_FillValue", "missing_value"
PACKING_ATTRIBUTES = "scale_factor", "add_offset", "_Unsigned"
RANGE_ATTRIBUTES = "valid_range", "valid_min", "valid_max"
# What netCDF gives for an entry that was never written. Bytes have too few values to spare one.
NETCDF_FILLS = {
    "i2": -(2**15) + 1,
    "u2": 2**16 - 1,
    "i4": -(2**31) + 1,
    "u4": 2**32 - 1,
    "i8": -(2**63) + 2,
    "u8": 2**64 - 2,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}
# What xarray raises for times in units that it does not know, such as months. Those stay numbers.
UNKNOWN_TIMES = ValueError, OverflowError, TypeError, ImportError
COMPLEX_FIELDS = ("r", "i"), ("re", "im"), ("real", "imag")


def netcdf_fill(dtype: DType) -> Any:
    return NETCDF_FILLS.get(dtype.str[1:])


def _complex_fields(dtype: DType) -> list[str]:
    """The names of the real and the imaginary part, if the type is such a pair."""
    names = {name.lower(): name for name in dtype.names or () if dtype[name].kind in "iuf"}
    pairs = [pair for pair in COMPLEX_FIELDS if set(pair) == set(names) and len(dtype.names or ()) == 2]
    return [names[part] for part in pairs[0]] if pairs else []


def holds_numbers(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and (dtype.kind in "biufc" or bool(_complex_fields(dtype)))


@dataclass(frozen=True)
class Decoder:
    """Turns stored numbers into values of type `dtype`, which are masked in the gaps."""

    dtype: DType
    packed_dtype: DType  # that of the stored numbers, once their byte order and `_Unsigned` are applied
    fills: Array
    limits: tuple[Any, ...] = (None, None)  # the least and the greatest valid number
    limits_are_packed: bool = True
    scale: Any = None
    offset: Any = None

    @classmethod
    def of(cls, stored: DType, attributes: Mapping[str, Any], default_fill: Any = None) -> "Decoder":
        """`default_fill` marks gaps unless the attributes have a `_FillValue`."""
        packed = stored.newbyteorder("=")
        if fields := _complex_fields(stored):
            packed = np.result_type(np.complex64, *(stored[name] for name in fields))
        if packed.kind == "b":
            return cls(packed, packed, np.empty(0, packed))
        if is_unsigned := packed.kind == "i" and "true" in str(attributes.get("_Unsigned")).lower():
            packed = np.dtype(f"u{packed.itemsize}")
        scale, offset = (_one_number(name, attributes) for name in ("scale_factor", "add_offset"))
        packing = [number for number in (scale, offset) if number is not None]
        dtype = np.result_type(packed, np.float32, *packing) if packing else packed

        def given(mark: Any) -> list[Any]:
            """Classic netCDF has only signed types, also for the attributes of unsigned data."""
            wraps = 256**packed.itemsize if is_unsigned else 0
            return [n + wraps if isinstance(n, int) and n < 0 else n for n in _numbers(mark, packed)]

        marks: Any = attributes.get("_FillValue", default_fill), attributes.get("missing_value")
        # A mark such as 1e20 in single precision also stands for that decimal in double precision.
        decimals = [float(str(n)) for mark in marks for n in np.ravel(mark) if isinstance(n, np.float32)]
        fills = _representable([*given(marks[0]), *given(marks[1]), *decimals], packed)
        limits = given(attributes.get("valid_range"))
        if len(limits) != 2:
            limits = [next(iter(given(attributes.get(name))), None) for name in ("valid_min", "valid_max")]
        # Limits should have the stored type. Some files give floats for packed integers, in the data's units.
        are_packed = not (packing and packed.kind in "iu" and any(isinstance(n, float) for n in limits))
        if packed.kind == "c" or (None not in limits and not limits[0] < limits[1]):
            limits = [None, None]
        return cls(dtype, packed, fills, (limits[0], limits[1]), are_packed, scale, offset)

    def after_unpacking(self, dtype: DType, nan_is_gap: bool) -> "Decoder":
        """The decoder for values that xarray has already unpacked to this type."""
        unpack, limits = replace(self, dtype=dtype)._unpacked, self.limits
        if self.limits_are_packed and (self.scale is not None or self.offset is not None):
            limits = tuple(None if n is None else unpack(np.array([n]))[0] for n in limits)
            limits = limits[::-1] if (self.scale or 1) < 0 else limits
        fills = np.append(unpack(self.fills), np.full(int(nan_is_gap), np.nan).astype(dtype))
        return Decoder(dtype, dtype, fills, limits)

    def _unpacked(self, packed: Array) -> Array:
        values = packed.astype(self.dtype, copy=self.scale is not None or self.offset is not None)
        with np.errstate(over="ignore"):  # a fill value may be near the largest number
            if self.scale is not None:
                values *= self.scale
            if self.offset is not None:
                values += self.offset
        return values

    def __call__(self, stored: Any) -> Array:
        packed = np.asarray(stored)
        if fields := _complex_fields(packed.dtype):
            pair, packed = packed, np.empty(packed.shape, self.packed_dtype)
            packed.real, packed.imag = (pair[name] for name in fields)
        packed = packed.astype(self.packed_dtype, copy=False)
        values, gaps = self._unpacked(packed), np.ma.getmask(stored)
        for fill in self.fills:
            gaps = np.ma.mask_or(gaps, np.isnan(packed) if np.isnan(fill) else packed == fill)
        for limit, is_beyond in zip(self.limits, (np.less, np.greater), strict=True):
            if limit is not None:
                with np.errstate(over="ignore"):  # the limit is rounded to the type of the numbers
                    gaps = np.ma.mask_or(gaps, is_beyond(packed if self.limits_are_packed else values, limit))
        if not gaps.any():
            return values
        # Floats also get NaN in the gaps, so that whoever drops the mask does not take a fill value for a number.
        return np.ma.array(np.where(gaps, np.nan, values) if values.dtype.kind in "fc" else values, mask=gaps)

    def applied(self, stored: LazyArray) -> LazyArray:
        return replace(stored, dtype=self.dtype, read=functools.partial(self._read, stored.read))

    def _read(self, read: Callable[[Region], Any], region: Region) -> Array:
        return self(read(region))


def _one_number(name: str, attributes: Mapping[str, Any]) -> Any:
    if name not in attributes:
        return None
    given = np.ravel(attributes[name])
    if given.size != 1 or given.dtype.kind not in "iuf":
        raise ValueError(f"the attribute {name} must be one number, got {attributes[name]!r}")
    return given[0]


def _numbers(mark: Any, dtype: DType) -> Iterator[Any]:
    """Those that an attribute holds. Text such as "none" holds none."""
    for item in np.ravel(mark).tolist():
        if isinstance(item, str | bytes):
            with suppress(ValueError):
                yield float(item)
        elif isinstance(item, numbers.Complex if dtype.kind == "c" else numbers.Real):
            yield item


def _representable(marks: list[Any], dtype: DType) -> Array:
    """The distinct numbers of this type that the marks name. One in double precision is rounded to match float32."""
    if dtype.kind in "iu":
        marks = [int(n) for n in marks if np.iinfo(dtype).min <= n <= np.iinfo(dtype).max and n == int(n)]
    with np.errstate(over="ignore"):
        return np.unique(np.array(marks, dtype))
