"""`.npy`, `.npz` and raw binary files, and the errors that all binary readers share."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO
from zipfile import ZipFile

import numpy as np
from scipy.sparse import coo_array, issparse, load_npz

from hosvd._archive import HEADER, read_member
from hosvd._arrays.files import note_origin
from hosvd._runtime.memory import TooLargeError
from hosvd._runtime.typing import Array, DType, PathLike

LISTED_NAMES = 20


class FileError(ValueError):
    """The message names the file and the cause, so `damage_reported` passes it on."""


@contextmanager
def damage_reported(path: PathLike, kind: str) -> Iterator[None]:
    """Other libraries' readers raise errors of a dozen types on a damaged file."""
    try:
        yield
    except (TooLargeError, ImportError, FileError):
        raise
    except Exception as error:
        raise FileError(
            f"cannot read {os.fspath(path)!r} as {kind}: it is cut off, damaged or holds no numbers ({error})"
        ) from error


def no_such_array(path: PathLike, variable: str | None, names: Sequence[str], note: str = "") -> FileError:
    if not names:
        return FileError(f"{os.fspath(path)!r} holds no numeric array{note}")
    return FileError(
        f"variable must name one of the arrays in {os.fspath(path)!r} ({listed(names)}), got {variable!r}{note}"
    )


def nameless(path: PathLike, variable: str | None) -> FileError:
    return FileError(f"{os.fspath(path)!r} holds one array without a name, and no variable {variable!r}")


def listed(names: Sequence[str]) -> str:
    rest = f" and {len(names) - LISTED_NAMES} more" if len(names) > LISTED_NAMES else ""
    return ", ".join(map(repr, names[:LISTED_NAMES])) + rest


def numeric(x: Any) -> Any:
    """`x`, with a sparse matrix checked and turned into coordinates."""
    if x.dtype.kind not in "biufc":
        raise TypeError(f"its type is {x.dtype}")
    if hasattr(x, "check_format"):
        x.check_format(full_check=True)  # the conversion trusts the indices
    return coo_array(x) if issparse(x) else x


def read_npy(path: PathLike) -> Any:
    with damage_reported(path, "a .npy file"):
        return numeric(np.load(path, mmap_mode="r"))


def read_raw(path: PathLike, shape: Sequence[int], dtype: DType) -> Array:
    size, needed = os.path.getsize(path), math.prod(shape) * dtype.itemsize
    if size != needed or not needed:
        raise ValueError(
            f"{os.fspath(path)!r} has {size:,} bytes, but shape {tuple(shape)} of {dtype} takes {needed:,}: check "
            "both, and that the file has no header or record marks"
        )
    return np.memmap(path, dtype, "r", shape=tuple(shape))


def read_npz(path: PathLike, variable: str | None) -> Any:
    with damage_reported(path, "a .npz file"), ZipFile(path) as members:
        names = [name.removesuffix(".npy") for name in members.namelist() if name.endswith(".npy")]
        if {"format", "shape", "data"} <= set(names):
            return numeric(read_sparse(path, members))
        if HEADER in names and variable is None:
            raise FileError(f"{os.fspath(path)!r} holds a saved model, not a tensor: open it with hosvd.load")
        name = names[0] if variable is None and len(names) == 1 else variable
        if name not in names:
            raise no_such_array(path, variable, names, "" if names else ": if it is a zipped file, unpack it")
        x = numeric(read_member(members, f"{name}.npy"))
    if len(names) > 1:
        note_origin(x, path)
    return x


def read_sparse(path: PathLike, members: ZipFile) -> Any:
    if "coords.npy" not in members.namelist():
        if (damaged := members.testzip()) is not None:  # SciPy may stop reading short of a checksum
            raise ValueError(f"{damaged} fails its checksum")
        return load_npz(path)
    # SciPy 1.15 has arrays of any order, but its `load_npz` reads only matrices.
    coords, values, shape = (read_member(members, f"{name}.npy") for name in ("coords", "data", "shape"))
    return coo_array((values, tuple(coords.astype(np.int64, casting="same_kind", copy=False))), shape=shape)


def write_npz(file: BinaryIO, x: Array | coo_array) -> None:
    members: dict[str, Any] = {"x": x}
    if issparse(x):
        coo: coo_array = x
        indices = {"row": coo.row, "col": coo.col} if coo.ndim == 2 else {"coords": coo.coords}
        members = {**indices, "format": b"coo", "shape": coo.shape, "data": coo.data, "_is_array": True}
    np.savez_compressed(file, **members)
