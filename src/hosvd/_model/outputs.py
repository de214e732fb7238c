"""New `.npy`, HDF5 and Zarr arrays, which are filled block by block and appear only once they are complete."""

import base64
import errno
import io
import math
import os
import re
import shutil
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from hosvd._runtime.files import atomic_write, replacing
from hosvd._runtime.optional import require
from hosvd._runtime.typing import Array, DType, PathLike, Shape

DATASET = "x"  # the array's name in an HDF5 file
ZARR_ENTRY = re.compile(r"zarr\.json|\.zarray|\.zattrs|[c\d][.\d]*")  # an array's description and its chunks
GAP_MARK = "_FillValue"  # the only attribute that these arrays get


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
        block = np.asarray(block, self.dtype, order="C")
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


class WriteFailures:
    """Keeps the errors of the disk from a library that cannot recover from one, and raises the first afterwards.

    HDF5 cannot close a file after a failed write, and Zarr goes on writing other chunks in the background.
    """

    def __init__(self) -> None:
        self.first: OSError | None = None
        _in_use[id(self)] = self

    def __reduce__(self) -> tuple[Any, ...]:
        """dask pickles a store and unpickles it, and failures that went to a copy would be lost."""
        return _failures_in_use, (id(self),)

    @contextmanager
    def kept(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.first = self.first or error

    @contextmanager
    def raised(self) -> Iterator[None]:
        """A failure is also the cause of whatever the library has raised since."""
        try:
            yield
        except Exception:
            if self.first is None:
                raise
        if self.first is not None:
            raise self.first


_in_use: weakref.WeakValueDictionary[int, WriteFailures] = weakref.WeakValueDictionary()


def _failures_in_use(key: int) -> WriteFailures:
    return _in_use[key]


class _CheckedArray:
    """A library's array, whose writing ends with the first block that failed."""

    def __init__(self, array: Any, failures: WriteFailures) -> None:
        self.array, self.failures, self.chunks = array, failures, array.chunks

    def __setitem__(self, region: tuple[slice, ...], block: Array) -> None:
        with self.failures.raised():
            self.array[region] = block


class _Hdf5File(io.FileIO):
    """What h5py writes to, in place of a file that it opens itself."""

    def __init__(self, path: Path, failures: WriteFailures) -> None:
        super().__init__(path, "r+b")
        self.failures = failures

    def write(self, content: Any) -> int:
        rest = memoryview(content)
        with self.failures.kept():
            while rest:
                rest = rest[super().write(rest) :]
        return len(content)

    def truncate(self, size: int | None = None) -> int:
        with self.failures.kept():
            super().truncate(size)
        return size or 0


def zarr_store(folder: Path, failures: WriteFailures) -> Any:
    """A store in this folder, whose failed writes are kept in `failures`."""
    local_store: Any = require("zarr", "a Zarr store", "zarr").storage.LocalStore

    class ReportingStore(local_store):  # type: ignore[misc]
        async def set(self, key: str, value: Any) -> None:
            with failures.kept():
                await super().set(key, value)

        async def set_if_not_exists(self, key: str, value: Any) -> None:
            with failures.kept():
                await super().set_if_not_exists(key, value)

    return ReportingStore(folder)


@contextmanager
def _hdf5(path: PathLike, shape: Shape, dtype: DType, fill: Any) -> Iterator[Any]:
    h5py = require("h5py", "an HDF5 file", "hdf5")
    if Path(path).exists() and not Path(path).is_file():
        raise ValueError(f"cannot write {os.fspath(path)!r}: HDF5 needs a file, not a folder, pipe or device")
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as old:
            only = old.get(DATASET)
            is_ours = isinstance(only, h5py.Dataset) and set(only.attrs) <= {GAP_MARK}
            if old.attrs or len(old) > is_ours:
                raise would_lose(path, "it holds other data, which")
    failures = WriteFailures()
    with replacing(path) as partial, failures.raised():
        check_room(partial, math.prod(shape) * dtype.itemsize)
        with _Hdf5File(partial, failures) as raw, h5py.File(raw, "w") as file:
            dataset = file.create_dataset(DATASET, shape, dtype, fillvalue=fill)
            if fill is not None:
                dataset.attrs[GAP_MARK] = fill
            yield _CheckedArray(dataset, failures)


@contextmanager
def _zarr(path: PathLike, shape: Shape, dtype: DType, fill: Any) -> Iterator[Any]:
    zarr = require("zarr", "a Zarr store", "zarr")
    if Path(path).exists():
        try:
            old = zarr.open_array(os.fspath(path), mode="r")
        except Exception as error:  # zarr raises errors of several types
            raise would_lose(path, "it exists and is not a single Zarr array, so its contents") from error
        entries = Path(path).iterdir()
        if set(old.attrs) - {GAP_MARK} or not all(ZARR_ENTRY.fullmatch(entry.name) for entry in entries):
            raise would_lose(path, "it holds attributes or other files, which")
    failures = WriteFailures()
    with replacing(path, folder=True) as partial, failures.raised():
        marks = {} if fill is None else {GAP_MARK: _as_xarray_writes(fill)}
        store = zarr_store(partial, failures)
        array = zarr.create_array(store, shape=shape, dtype=dtype, fill_value=fill, attributes=marks)
        yield _CheckedArray(array, failures)


def _as_xarray_writes(number: Any) -> str | list[str]:
    """JSON has no NaN, so a fill value is a double in Base64, or a pair of them."""
    real, imag = (base64.b64encode(np.array(n, "<f8").tobytes()).decode() for n in (number.real, number.imag))
    return [real, imag] if np.iscomplexobj(number) else real


def would_lose(path: PathLike, what: str) -> ValueError:
    return ValueError(f"cannot write {os.fspath(path)!r}: {what} would be lost; choose another name")


def check_room(file: Path, size: int) -> None:
    """Refuse at once what would fill the disk and then fail."""
    if shutil.disk_usage(file.parent).free < size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
