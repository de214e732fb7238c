"""NumPy's `.npy`, and NumPy's and SciPy's `.npz`."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO
from zipfile import ZipFile

import numpy as np
from scipy.sparse import coo_array, issparse, load_npz

from hosvd._archive import HEADER
from hosvd._runtime.typing import Array, PathLike


@contextmanager
def damage_reported(path: PathLike, kind: str) -> Iterator[None]:
    """NumPy's and SciPy's readers raise errors of a dozen types on a damaged file."""
    try:
        yield
    except Exception as error:
        raise ValueError(
            f"cannot read {os.fspath(path)!r} as {kind}: it is cut off, damaged or holds no numbers ({error})"
        ) from error


def choose(
    path: PathLike, variable: str | None, names: Collection[str], likely: list[str], note: str = ""
) -> str:
    if variable is None and len(likely) == 1:
        return likely[0]
    if variable is not None and variable in names:
        return variable
    if not names:
        raise ValueError(f"{os.fspath(path)!r} holds no numeric array{note}")
    raise ValueError(
        f"variable must name one of the arrays in {os.fspath(path)!r} "
        f"({', '.join(map(repr, names))}), got {variable!r}{note}"
    )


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


def read_npz(path: PathLike, variable: str | None) -> Any:
    with open(path, "rb") as file:
        with damage_reported(path, "a .npz file"):
            members = np.lib.npyio.NpzFile(file)
            if {"format", "shape", "data"} <= set(members):
                if "coords" not in members:
                    return numeric(load_npz(path))
                # SciPy 1.15 has arrays of any order, but its `load_npz` reads only matrices.
                coords = tuple(members["coords"].astype(np.int64, casting="same_kind", copy=False))
                return numeric(coo_array((members["data"], coords), shape=members["shape"]))
        if HEADER in members and variable is None:
            raise ValueError(
                f"{os.fspath(path)!r} holds a saved model, not a tensor: open it with hosvd.load"
            )
        stored = ZipFile(file).namelist()
        names = [name.removesuffix(".npy") for name in stored if name.endswith(".npy")]
        name = choose(path, variable, names, names, "" if names else ": if it is a zipped file, unpack it")
        with damage_reported(path, "a .npz file"):
            return numeric(members[name])


def write_npz(file: BinaryIO, x: Array | coo_array) -> None:
    members: dict[str, Any] = {"x": x}
    if issparse(x):
        coo: coo_array = x
        indices = {"row": coo.row, "col": coo.col} if coo.ndim == 2 else {"coords": coo.coords}
        members = {**indices, "format": b"coo", "shape": coo.shape, "data": coo.data, "_is_array": True}
    np.savez_compressed(file, **members)
