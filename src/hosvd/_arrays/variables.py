"""What the stored numbers of an HDF5, netCDF or Zarr array stand for, whether we opened its file or the user did.

The attributes are those of netCDF and the CF conventions, which xarray also writes to Zarr.
"""

import base64
import numbers
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from hosvd._arrays.regions import Region
from hosvd._runtime.typing import Array, DType, Shape

FILL_ATTRIBUTES = "_FillValue", "missing_value"
PACKING_ATTRIBUTES = "scale_factor", "add_offset"
VALUE_ATTRIBUTES = *FILL_ATTRIBUTES, *PACKING_ATTRIBUTES, "_Unsigned"
# The arrays of these libraries give the stored numbers. Those of netCDF4 apply the attributes themselves.
LIBRARIES = {"h5py", "h5netcdf", "zarr"}
BASE64_DOUBLE = re.compile(r"[A-Za-z0-9+/]{11}=")


class Variable:
    """The array `stored`, with its fill values masked and the rest unpacked by `scale_factor` and `add_offset`.

    `unwritten` is what its library gives for an entry that was never written.
    """

    def __init__(self, stored: Any, attributes: Mapping[str, Any], unwritten: Any) -> None:
        self.stored = stored
        self.shape: Shape = tuple(stored.shape)
        self.chunks = getattr(stored, "chunks", None)
        self.compression = getattr(stored, "compression", "unknown")
        self.stored_dtype: DType = stored.dtype.newbyteorder("=")
        is_unsigned = self.stored_dtype.kind == "i" and "true" in str(attributes.get("_Unsigned")).lower()
        self.packed_dtype = np.dtype(f"u{self.stored_dtype.itemsize}") if is_unsigned else self.stored_dtype
        marks = [attributes[name] for name in FILL_ATTRIBUTES if name in attributes]
        if _marks_gaps(unwritten, attributes, self.stored_dtype):
            marks.append(unwritten)
        self.fill_values = fill_values(marks, self.stored_dtype, is_unsigned=is_unsigned)
        self.packing = {
            name: _one_number(name, attributes) for name in PACKING_ATTRIBUTES if name in attributes
        }
        self.dtype = self.packed_dtype
        if self.packing:
            self.dtype = np.result_type(self.dtype, np.float32, *self.packing.values())

    @property
    def breaks(self) -> list[int]:
        return getattr(self.stored, "breaks", [])

    def __getitem__(self, region: Region) -> Array:
        stored = np.asarray(self.stored[region], self.stored_dtype)
        values = stored.view(self.packed_dtype).astype(self.dtype, copy=False)
        if self.packing:
            with np.errstate(over="ignore"):  # a fill value may be near the largest number
                values = values * self.packing.get("scale_factor", 1) + self.packing.get("add_offset", 0)
        return masked(values, gaps_in(stored, self.fill_values))


def as_variable(x: Any) -> Any:
    """A `Variable` for an open array whose stored numbers are not all its values; otherwise `x`."""
    is_open_array = any(kind.__module__.partition(".")[0] in LIBRARIES for kind in type(x).__mro__)
    if not is_open_array or not getattr(x, "shape", None) or np.dtype(x.dtype).kind not in "iufc":
        return x
    variable = Variable(x, x.attrs, getattr(x, "fillvalue", getattr(x, "fill_value", None)))
    changes = len(variable.fill_values) or variable.packing or variable.dtype != variable.stored_dtype
    if not changes:
        return x
    # A vector is never read by blocks.
    return variable if len(variable.shape) > 1 else variable[(slice(None),)]


def _marks_gaps(unwritten: Any, attributes: Mapping[str, Any], dtype: DType) -> bool:
    if unwritten is None:
        return False
    if "_ARRAY_DIMENSIONS" in attributes:  # xarray's form of Zarr 2, which keeps `_FillValue` in this place
        return True
    # netCDF's default for bytes is an ordinary value.
    if "DIMENSION_LIST" in attributes and dtype.itemsize == 1:
        return False
    return unwritten not in (0, 1)  # which a writer gets who says nothing, or asks for `zeros` or `ones`


def _one_number(name: str, attributes: Mapping[str, Any]) -> Any:
    given = np.ravel(attributes[name])
    if given.size != 1 or given.dtype.kind not in "iuf":
        raise ValueError(f"the attribute {name} must be one number, got {attributes[name]!r}")
    return given[0]


def fill_values(marks: list[Any], dtype: DType, *, is_unsigned: bool = False) -> Array:
    """The distinct values of the stored type that these attributes name. A signed type may hold unsigned numbers."""
    named = [number for mark in marks for number in _numbers(mark, dtype)]
    if dtype.kind in "iu":
        least, most = np.iinfo(dtype).min, np.iinfo(f"u{dtype.itemsize}" if is_unsigned else dtype).max
        named = [np.array(int(n)).astype(dtype) for n in named if least <= n <= most and n == int(n)]
    # A mark in double precision matches float32 data only once it is rounded.
    with np.errstate(over="ignore"):
        return np.unique(np.array(named if dtype.kind != "b" else [], dtype))


def _numbers(mark: Any, dtype: DType) -> Iterator[Any]:
    """Those that an attribute holds. Text such as "none" holds none."""
    items = np.ravel(mark)
    if items.dtype.kind == "U" and all(BASE64_DOUBLE.fullmatch(item) for item in items):
        # This is xarray's form in Zarr 3. A complex number is a pair.
        items = np.frombuffer(b"".join(map(base64.b64decode, items)), "<c16" if len(items) == 2 else "<f8")
    for item, number in zip(items, items.tolist(), strict=True):
        if isinstance(number, str | bytes):
            with suppress(ValueError):
                yield float(number)
        elif isinstance(number, numbers.Complex if dtype.kind == "c" else numbers.Real):
            yield number
        if isinstance(item, np.float32):  # 1e20 in single precision also stands for that decimal in double
            yield float(str(item))


def gaps_in(stored: Array, fill_values: Array) -> Any:
    gaps: Any = np.ma.nomask
    for value in fill_values:
        gaps = np.ma.mask_or(gaps, np.isnan(stored) if np.isnan(value) else stored == value)
    return gaps


def masked(values: Array, gaps: Any) -> Array:
    """Floats also get NaN in the gaps, so that whoever drops the mask still does not take a fill value for a number."""
    if gaps is np.ma.nomask:
        return values
    return np.ma.array(np.where(gaps, np.nan, values) if values.dtype.kind in "fc" else values, mask=gaps)
