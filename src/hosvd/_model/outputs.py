"""New `.npy`, HDF5 and Zarr arrays, which are filled block by block and appear only once they are complete."""

import errno
import math
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from hosvd._labels.optional import require
from hosvd._operands.blocked.regions import whole
from hosvd._runtime.files import atomic_write, check_writable, partial_name
from hosvd._runtime.typing import Array, DType, PathLike, Shape

DATASET = "x"  # the array's name in an HDF5 file
ZARR_ENTRY = re.compile(r"zarr\.json|\.zarray|\.zattrs|[c\d][.\d]*")  # an array's description and its chunks


@contextmanager
def new_array(path: PathLike, shape: Shape, dtype: DType, *, has_gaps: bool) -> Iterator[Any]:
    """An array in the format that the name gives. If it `has_gaps`, NaN is declared as its fill value."""
    writers = {".npy": _npy, ".h5": _hdf5, ".hdf5": _hdf5, ".zarr": _zarr}
    if (suffix := Path(path).suffix.lower()) not in writers:
        raise ValueError(
            f"cannot tell the format of {os.fspath(path)!r}: end it in one of {', '.join(writers)}"
        )
    with writers[suffix](path, shape, dtype, dtype.type(np.nan) if has_gaps else None) as array:
        yield array


class _NpyArray:
    """The values of a `.npy` file. They go through `write`, since a full disk would crash a write to a memory map."""

    def __init__(self, file: BinaryIO, shape: Shape, dtype: DType) -> None:
        header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        self.file, self.shape, self.dtype, self.place = file, shape, dtype, 0

    def __setitem__(self, region: tuple[slice, ...], block: Array) -> None:
        region, block = region or whole(self.shape), np.asarray(block, self.dtype, order="C")
        # The block is contiguous in the file from the last mode that it cuts.
        cut = max((mode for mode, size in enumerate(self.shape) if block.shape[mode] < size), default=0)
        strides = [math.prod(self.shape[mode + 1 :]) * self.dtype.itemsize for mode in range(len(self.shape))]
        first = sum(rows.start * stride for rows, stride in zip(region, strides, strict=True))
        for index in np.ndindex(block.shape[:cut]):
            place = first + sum(row * stride for row, stride in zip(index, strides, strict=False))
            if place != self.place:
                self.file.seek(place - self.place, os.SEEK_CUR)
            self.place = place + self.file.write(block[(*index, ...)].reshape(-1).view(np.uint8).data)


@contextmanager
def _npy(path: PathLike, shape: Shape, dtype: DType, fill: Any) -> Iterator[Any]:
    with atomic_write(path) as file:
        yield _NpyArray(file, shape, dtype)


@contextmanager
def _hdf5(path: PathLike, shape: Shape, dtype: DType, fill: Any) -> Iterator[Any]:
    h5py = require("h5py", "an HDF5 file", "hdf5")
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as old:
            items = old.items()
            if old.attrs or any(n != DATASET or not isinstance(x, h5py.Dataset) or x.attrs for n, x in items):
                raise _would_lose(path, "it holds other data, which")
    with _replacing(path, shape, dtype) as partial:
        with h5py.File(partial, "x") as file:
            yield file.create_dataset(DATASET, shape, dtype, fillvalue=fill)
        with open(partial, "r+b") as written:
            os.fsync(written.fileno())


@contextmanager
def _zarr(path: PathLike, shape: Shape, dtype: DType, fill: Any) -> Iterator[Any]:
    zarr = require("zarr", "a Zarr store", "zarr")
    if Path(path).exists():
        try:
            old = zarr.open_array(os.fspath(path), mode="r")
        except Exception as error:  # zarr raises errors of several types
            raise _would_lose(path, "it exists and is not a single Zarr array, so its contents") from error
        if len(old.attrs) or not all(ZARR_ENTRY.fullmatch(entry.name) for entry in Path(path).iterdir()):
            raise _would_lose(path, "it holds attributes or other files, which")
    with _replacing(path, (), dtype) as partial:
        yield zarr.create_array(os.fspath(partial), shape=shape, dtype=dtype, fill_value=fill)


def _would_lose(path: PathLike, what: str) -> ValueError:
    return ValueError(f"cannot write {os.fspath(path)!r}: {what} would be lost; choose another name")


@contextmanager
def _replacing(path: PathLike, shape: Shape, dtype: DType) -> Iterator[Path]:
    """A name for a library to write a file or a folder to, which takes the place of `path` if all goes well."""
    check_writable(path)
    target = Path(path).resolve()
    # HDF5 does not recover from a failed write, so an array of this shape must fit from the start.
    if shutil.disk_usage(target.parent).free < math.prod(shape) * dtype.itemsize:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), os.fspath(path))
    partial, old = partial_name(target), partial_name(target)
    try:
        yield partial
        if target.exists():
            shutil.copymode(target, partial)
        if target.is_dir() and partial.is_dir():  # a rename cannot replace a folder
            target.rename(old)
        os.replace(partial, target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        for leftover in partial, old:
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink(missing_ok=True)
