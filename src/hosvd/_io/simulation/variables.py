"""One array of an HDF5 file or a Zarr store: which one is meant, and what its stored numbers stand for.

The attributes are those of netCDF and the CF conventions, which xarray also writes to Zarr.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hosvd._io.binary import damage_reported, no_such_array
from hosvd._io.simulation.array import FileArray
from hosvd._labels.labels import Labels
from hosvd._labels.modes import Modes
from hosvd._operands.blocked.regions import Region, extent
from hosvd._runtime.typing import Array, DType, PathLike, Shape


def chosen_name(path: PathLike, variable: str | None, shapes: Mapping[str, Shape]) -> str:
    """The array that is named, or else the only one with three or more modes, or else the only one with two."""
    if variable is not None:
        if variable.removeprefix("/") in shapes:
            return variable.removeprefix("/")
        raise no_such_array(path, variable, list(shapes))
    for least in 3, 2, 0:
        if names := [name for name, shape in shapes.items() if len(shape) >= least]:
            break
    if len(names) != 1:
        raise no_such_array(path, None, names)
    return names[0]


class Variable:
    """Reads regions by `read`, masks their fill values, and unpacks the rest by `scale_factor` and `add_offset`.

    `fill` is the value that the library gives for entries that were never written, if that marks a gap.
    """

    def __init__(
        self,
        path: PathLike,
        kind: str,
        read: Callable[[Region], Any],
        layout: Mapping[str, Any],
        attributes: Mapping[str, Any],
        fill: Any,
    ) -> None:
        self.path, self.kind, self.read = os.fspath(path), kind, read
        self.shape: Shape = tuple(layout["shape"])
        self.chunks, self.compression = layout["chunks"], layout["compression"]
        self.stored: DType = np.dtype(layout["dtype"]).newbyteorder("=")
        self.unsigned = self.stored.kind == "i" and attributes.get("_Unsigned") in (
            "true",
            b"true",
            "True",
            b"True",
        )
        self.dtype = np.dtype(f"u{self.stored.itemsize}") if self.unsigned else self.stored
        marks = [attributes.get("_FillValue", fill), attributes.get("missing_value")]
        self.marks = _as_stored([mark for mark in marks if mark is not None], self.dtype, self.stored)
        self.packing = {
            name: np.ravel(attributes[name])[0]
            for name in ("scale_factor", "add_offset")
            if name in attributes
        }
        if self.packing:
            self.dtype = np.result_type(self.dtype, np.float32, *self.packing.values())

    def __getitem__(self, region: Region) -> Array:
        with damage_reported(self.path, self.kind):
            values = np.asarray(self.read(region)).astype(self.stored, copy=False)
            if values.shape != extent(region):
                raise ValueError("its shape has changed")
        gaps: Any = np.ma.nomask
        for mark in self.marks:
            found = np.isnan(values) if np.isnan(mark) else values == mark
            gaps = np.ma.mask_or(gaps, found)
        values = (values.view(f"u{values.itemsize}") if self.unsigned else values).astype(
            self.dtype, copy=False
        )
        if self.packing:
            with np.errstate(over="ignore"):  # a fill value may be near the largest number
                values = values * self.packing.get("scale_factor", 1) + self.packing.get("add_offset", 0)
        if gaps is np.ma.nomask:
            return values
        # Whoever drops the mask must still not take a fill value for a number.
        return np.ma.array(np.where(gaps, np.nan, values) if self.dtype.kind in "fc" else values, mask=gaps)

    def as_array(self, dims: Sequence[str | None] | None) -> FileArray:
        is_named = dims and all(dims) and len(set(dims)) == len(dims) == len(self.shape)
        return FileArray(self, Modes(map(Labels.counting, dims or (), self.shape)) if is_named else None)


def _as_stored(marks: Sequence[Any], dtype: DType, stored: DType) -> Array:
    """The distinct marks in the stored type. One in double precision matches float32 data only once it is rounded."""
    numbers = [n for mark in marks for n in np.ravel(mark).tolist()]
    numbers = [float(n) if isinstance(n, str | bytes) else n for n in numbers]
    if stored.kind in "iu":
        least, most = np.iinfo(stored).min, np.iinfo(dtype).max
        return np.unique(
            [np.array(int(n)).astype(stored) for n in numbers if least <= n <= most and n == int(n)]
        )
    # A mark such as 1e20 in single precision also stands for that decimal in data of double precision.
    numbers += [float(str(n)) for mark in marks for n in np.ravel(mark) if isinstance(n, np.float32)]
    with np.errstate(over="ignore"):
        return np.unique(np.array(numbers if stored.kind != "b" else [], stored))
