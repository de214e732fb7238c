"""The variables of a `.mat` file, through SciPy or, where that cannot read them, mat-io. They are read on demand."""

import io
import os
import warnings
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, Literal

import numpy as np
import scipy

from hosvd._io.matlab.values import NUMBERS, Value, as_class, as_value
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import PathLike, Shape

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMBER_CLASSES = ("double", "single", "logical", *INTEGERS)
# In the header of versions 5 to 7: where the file says that its classdef objects lie, and its order of bytes.
OBJECTS_AT, BYTE_ORDER = slice(116, 124), slice(126, 128)


class BoundedFile(io.BufferedReader):
    """For SciPy's readers, which ask for as many bytes as a header claims. Python would allocate them all."""

    def __init__(self, path: PathLike) -> None:
        super().__init__(io.FileIO(path))
        self.size = os.fstat(self.fileno()).st_size

    def read(self, count: int | None = -1, /) -> bytes:
        return super().read(count and min(count, self.size))


class SciPy:
    def __init__(self, path: PathLike) -> None:
        self.path = path

    def listing(self) -> dict[str, tuple[Shape, str]]:
        """Each variable's shape and class, from the headers alone."""
        with BoundedFile(self.path) as file:
            return {name: (shape, kind) for name, shape, kind in scipy.io.whosmat(file)}

    def load(self, names: Sequence[str], **options: Any) -> dict[str, Any]:
        with BoundedFile(self.path) as file:
            return dict(scipy.io.loadmat(file, variable_names=names, spmatrix=False, **options))

    def classed(self, name: str, loaded: Any) -> Any:
        """A variable that was `loaded`, with its real arrays in the types of their classes."""
        # This option also drops imaginary parts, so it cannot serve for the first reading.
        with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):
            return self.load([name], mat_dtype=True)[name]


class MatIO:
    def __init__(self, path: PathLike, need: str, other_way: str) -> None:
        try:
            import pandas as pd

            # Its import sets an option of pandas for the whole program, and pandas 3 warns of that.
            with warnings.catch_warnings(action="ignore"), pd.option_context("future.infer_string", True):
                import matio
        except ImportError as error:
            raise ModuleNotFoundError(
                f"{os.fspath(path)!r} {need}, which needs mat-io: pip install mat-io, install hosvd with its "
                f"extra [matlab], or {other_way}"
            ) from error
        self.path, self.matio = path, matio

    def listing(self) -> dict[str, tuple[Shape, str]]:
        found = self.matio.whosmat(self.path).items()
        return {name: (shape, kind.removeprefix("complex ")) for name, (shape, kind) in found}

    def load(self, names: Sequence[str]) -> dict[str, Any]:
        # It warns of what it does not know in objects, most of which have nothing to do with the tensor.
        with warnings.catch_warnings(action="ignore", category=self.matio.utils.matclass.MatReadWarning):
            options = {"variable_names": list(names), "raw_data": True, "spmatrix": False}
            return dict(self.matio.load_from_mat(self.path, **options))

    def classed(self, name: str, loaded: Any) -> Any:
        return loaded


def library_for(path: PathLike) -> SciPy | MatIO:
    with open(path, "rb") as file:
        version, header = scipy.io.matlab.matfile_version(file)[0], file.read(128)
    if version == 2:
        return MatIO(path, "is a MATLAB 7.3 file", "save the file with -v7")
    order: Literal["little", "big"] = "little" if header[BYTE_ORDER] == b"IM" else "big"
    if version == 1 and 0 < int.from_bytes(header[OBJECTS_AT], order) < os.path.getsize(path):
        return MatIO(path, "holds an object such as a string, table or dataset", "save the array alone")
    return SciPy(path)


def read_variables(library: SciPy | MatIO, path: PathLike, only: str | None = None) -> dict[str, Value]:
    """All variables, or `only` one. An array is read alone, and all that may hold arrays are read at one go."""
    listing = {name: entry for name, entry in library.listing().items() if only in (None, name)}
    plain = (*NUMBER_CLASSES, "sparse", "char")
    holders = cache(partial(library.load, [name for name, (_, kind) in listing.items() if kind not in plain]))

    def numbers(name: str, shape: Shape, kind: str) -> Any:
        # SciPy lists a sparse logical matrix as logical, so such a shape may stand for few entries.
        if kind not in ("sparse", "logical"):
            remedy = (
                "if it is of version 7.3, open it with h5py and pass the dataset, whose modes are reversed"
            )
            check_fits(f"{name!r} in {os.fspath(path)!r}", shape, kind, remedy)
        x = library.load([name])[name]
        if x.shape != shape:
            raise ValueError(f"{name!r} should have the shape {shape}, got {x.shape}")
        # These are row indices, under the class of a dense array.
        if kind == "logical" and x.dtype == np.int32:
            raise ValueError(f"{name!r} is one of Octave's sparse logical matrices: save double({name})")
        return as_class(x, "double" if kind == "sparse" else kind)

    def holder(name: str) -> Value:
        return as_value(holders()[name], cache(lambda: library.classed(name, holders()[name])))

    def variable(name: str, shape: Shape, kind: str) -> Value:
        if kind in (*NUMBER_CLASSES, "sparse"):
            return Value(NUMBERS, shape, partial(numbers, name, shape, kind))
        if kind in ("object", "function"):  # The listing does not give their classes.
            return holder(name)
        return Value(kind) if kind == "char" else Value(kind, find_parts=lambda: holder(name).parts)

    return {name: variable(name, tuple(map(int, shape)), kind) for name, (shape, kind) in listing.items()}
