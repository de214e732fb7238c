"""Reading a tensor from a file of any supported kind, which its content tells."""

import functools
import os
import stat
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from hosvd._arrays.files import note_origin
from hosvd._io import binary, toolbox
from hosvd._io.entries import MAX_SIZE, read_frostt
from hosvd._io.matlab.reading import read_mat
from hosvd._io.parts import own_box, read_part, read_share
from hosvd._io.simulation.hdf5 import has_user_block, holds_netcdf, read_hdf5
from hosvd._io.simulation.netcdf import read_netcdf
from hosvd._io.simulation.steps import BY_POSITION, as_step, stack
from hosvd._io.simulation.zarr import is_zarr, read_zarr
from hosvd._io.text import TextFile
from hosvd._labels.labels import Labels
from hosvd._runtime.options import check_count
from hosvd._runtime.typing import DType, PathLike, Shape
from hosvd.distributed._comm.communicator import Communicator
from hosvd.distributed._comm.session import check_communicator, open_communicator

# How a file of each kind begins.
SIGNATURES: dict[str, bytes | tuple[bytes, ...]] = {
    "npy": np.lib.format.MAGIC_PREFIX,
    "npz": b"PK",
    "hdf5": b"\x89HDF",
    "netcdf": (b"CDF\x01", b"CDF\x02", b"CDF\x05"),
    "matlab": b"MATLAB",
    "octave": b"# Created by Octave",
    "gzip": b"\x1f\x8b",
}


def read_tensor(
    path: PathLike | Sequence[PathLike],
    *,
    index_base: int | Sequence[int] | None = None,
    shape: Sequence[int] | None = None,
    variable: str | Sequence[str] | None = None,
    dtype: DTypeLike | None = None,
    comm: Any = None,
) -> Any:
    """Read a tensor from NumPy's, MATLAB's, HDF5, netCDF, Zarr or raw files, or from FROSTT or Tensor Toolbox text.

    The content tells the format, not the name. No code in the file is run.

    Parameters
    ----------
    path : str, path-like, or a list of them
        The file, or the folder of a Zarr store. The dense arrays of several, in the order given, are the steps of a new
        first mode. They are aligned by their coordinates.
    index_base : {0, 1} or sequence of them, optional
        Whether the indices of sparse text count from 0 or 1, for all modes or for each. By default they
        count from 1 unless the file shows otherwise: in a FROSTT file a mode that holds a 0 counts from 0,
        and in a Toolbox file one 0 makes every mode count from 0.
    shape : sequence of int, optional
        The shape of a FROSTT tensor, by default its largest indices; or that of each raw file, in C order. Other
        formats hold their shape, which must then equal this one.
    variable : str or list of str, optional
        The array to take from a file that holds several, such as `"run/u"`. In a `.mat` file it may be a path as MATLAB
        writes it, such as `"study.X"` or `"runs{2}"`. Except in a `.npz` file, it is not needed where just one array
        has three or more modes. A list gives a new mode, called "variable", which follows that of any steps.
    dtype : data type, optional
        Says that the file is raw binary, with `shape` entries of this type, such as `"float32"` or big-endian `">f8"`.
    comm : mpi4py.MPI.Intracomm, optional
        Processes that all make this call, to pass its result to a distributed solver. Each reads only a part of
        an uncompressed FROSTT file, and gets a `LocalBlock` with about equally many non-zeros, or None if there
        are too few. Each opens a file that stays on disk. Any other is read by process 0, and the others get None.

    Returns
    -------
    numpy.ndarray, FileArray, scipy.sparse.coo_array or CP
        An array for a dense tensor (a read-only memory map for `.npy` and raw binary), a `coo_array` for a sparse one,
        and a model for a Toolbox `ktensor`. HDF5, netCDF, Zarr and lists give a `FileArray`, which is read on demand
        and masks its gaps. Text gives float64, or complex128 where a value is complex.

    Raises
    ------
    ValueError
        The file is damaged or cut off, is of no known format, or holds several tensors and `variable` names
        none. For text, the message names the line.
    OSError
        The file cannot be opened.
    ImportError
        The format needs a library that is not installed. The message names the extra that brings it.

    Warns
    -----
    UserWarning
        A PLS_Toolbox dataset excludes some of its slices, which are therefore left out.

    See Also
    --------
    write_tensor : Write a tensor.
    load : Open a model that `save` wrote.

    Notes
    -----
    Without `variable`, an HDF5, netCDF or Zarr file gives its only array of three or more modes, or else its only one
    of two. The NaNs of a `DataArray` are gaps if its `encoding` has a fill value.

    Text is UTF-8 or ASCII. Windows line ends, a byte-order mark, tabs, blank lines, comments after `#` or `//`, and
    indices written as floats change nothing. Complex values are written like `1.5-2j`. Repeated coordinates add up,
    and `nan` and `inf` are read as such. A bad line, an index outside its mode, or a count that differs from the
    header's is an error. So are `#N/A`, `#REF!` and `1.#INF`, which are not taken for comments, and `(4)`, which is a
    spreadsheet's −4.

    A FROSTT line's last number is always its value, so a bare list of indices needs a column of ones. Where that
    column looks blank (whole numbers before a closing tab, or before a closing space with repeated coordinates), the
    file is refused unless `shape` is given.

    An `sptensor` counts from 0 if its first line says `indices-start-at-zero`; or if that says nothing, an index is
    0, and none equals its mode's size. A `ktensor` is brought to the normal form of `CP`.

    MATLAB's `export_data` writes a `matrix` column by column, while pyttb and GenTen write it row by row. MATLAB's
    file is known by the space after its sizes, together with one value to a line. If an editor has removed that
    space, change the first word to `tensor`, which always runs column by column.

    In a `.mat` file, the first of these kinds that occurs is taken, and if several arrays are of that kind, one must
    be named: a variable with three or more modes; such an array inside a struct or a cell array; a `ktensor` of three
    or more modes; a matrix; any array. Modes of size 1 do not count. The last two kinds are not taken beside an
    object that is not searched, or beside an array named "subs", where a matrix may only describe the tensor. If
    `variable` names a struct or a cell array, the same rule holds within it.

    Examples
    --------
    >>> import hosvd, pathlib
    >>> _ = pathlib.Path("counts.tns").write_text("1 1 1 2.0\\n3 2 4 0.5\\n")
    >>> x = hosvd.read_tensor("counts.tns")
    >>> x.shape, x.nnz
    ((3, 2, 4), 2)
    """
    bases = None if index_base is None else check_index_base(index_base)
    sizes = None if shape is None else check_sizes(shape)
    raw = None if dtype is None else check_raw_dtype(dtype, sizes)
    read = functools.partial(_Reader(bases, sizes, raw, {}).files, path, variable)
    if comm is None:
        return read()
    check_communicator(comm)
    text: Any = path if isinstance(path, str | os.PathLike) and raw is None else None
    with open_communicator(comm) as own:
        return read_share(own, read, text, lambda: own_box(own, read_part(own, text, bases, sizes)))


class _Reader(NamedTuple):
    """The options that hold for every file."""

    index_base: int | list[int] | None
    shape: Shape | None
    raw: DType | None
    units: dict[str | None, tuple[str, str]]  # each variable's, with the first step that named them
    needs_names: bool = False  # otherwise a file with one nameless array gives it for any `variable`

    def files(self, path: PathLike | Sequence[PathLike], variable: str | Sequence[str] | None) -> Any:
        if isinstance(path, str | bytes | os.PathLike):
            return self.variables(os.fsdecode(path), variable)
        if not (paths := list(map(os.fsdecode, path))):
            raise ValueError("path is an empty list: name at least one file")
        steps = ((repr(each), self.variables(each, variable, is_step=True)) for each in paths)
        return stack(steps, Labels.counting("step", len(paths)))

    def variables(
        self, path: PathLike, variable: str | Sequence[str] | None, *, is_step: bool = False
    ) -> Any:
        if variable is None or isinstance(variable, str):
            x = self.array(path, variable)
            if not is_step:
                return x
            if units := str(getattr(x, "attrs", {}).get("units", "")).strip():
                first, other = self.units.setdefault(variable, (units, os.fspath(path)))
                if units != first:
                    raise ValueError(
                        f"{os.fspath(path)!r} is in {units!r}, but {other!r} is in {first!r}. {BY_POSITION}"
                    )
            return as_step(path, functools.partial(self.array, os.path.abspath(path), variable), x)
        if not 0 < len(set(variable)) == len(variable):
            raise ValueError(f"variable must name each array once, got {variable!r}")
        parts = [self._replace(needs_names=True).variables(path, name, is_step=is_step) for name in variable]
        labels = Labels.from_json({"name": "variable", "dtype": "object", "values": list(variable)})
        titles = [f"{name!r} in {os.fspath(path)!r}" for name in variable]
        return stack(zip(titles, parts, strict=True), labels)

    def array(self, path: PathLike, variable: str | None) -> Any:
        name = repr(os.fspath(path))
        if stat.S_ISFIFO(os.stat(path).st_mode):
            raise ValueError(f"{name} is a pipe, which cannot be read twice: save the tensor to a file first")
        kind = kind_of(path) if self.raw is None or is_zarr(path) else "raw"
        x = self._of_kind(kind, path, variable)
        if self.shape is not None and x.shape != self.shape:
            raise ValueError(
                f"shape={self.shape}, but {name} holds a tensor of shape {x.shape}: leave shape out"
            )
        return x

    def _of_kind(self, kind: str, path: PathLike, variable: str | None) -> Any:
        match kind:
            case "zarr":
                return read_zarr(path, variable, self.needs_names)
            case "npz":
                return binary.read_npz(path, variable)
            case "hdf5":
                return read_hdf5(path, variable)
            case "netcdf":
                return read_netcdf(path, variable)
            case "matlab":
                note_origin(x := read_mat(path, variable), path)
                return x
            case "octave":
                raise ValueError(f"{os.fspath(path)!r} is in Octave's own text format: save it with -v7")
        if self.needs_names:
            raise binary.nameless(path, variable)
        if self.raw is not None:
            return binary.read_raw(path, self.shape or (), self.raw)
        if kind == "npy":
            return binary.read_npy(path)
        with closing(TextFile(path, zipped=kind == "gzip")) as text:
            first = text.next_fields("its first entry")
            if first[0].lower() in toolbox.KINDS:
                return toolbox.read_toolbox(text, first, self.index_base)
            return read_frostt(Communicator(), text, first, text, self.index_base, self.shape)


def kind_of(path: PathLike) -> str:
    if is_zarr(path):
        return "zarr"
    with open(path, "rb") as file:
        start = file.read(32)
    kind = next((kind for kind, signature in SIGNATURES.items() if start.startswith(signature)), None)
    if kind == "hdf5" or (kind is None and has_user_block(path)):
        return "netcdf" if holds_netcdf(path) else "hdf5"
    if kind is not None:
        return kind
    return "matlab" if Path(path).suffix.lower() == ".mat" else "text"  # Its version 4 has no signature.


def check_raw_dtype(dtype: DTypeLike, shape: Shape | None) -> DType:
    try:
        checked = np.dtype(dtype)
    except TypeError:
        checked = np.dtype(object)
    if checked.kind not in "biufc":
        raise TypeError(f"dtype must be a type of numbers, such as 'float32' or '>f8', got {dtype!r}")
    if shape is None:
        raise ValueError("dtype is for raw binary, which needs a shape too")
    return checked


def check_index_base(index_base: Any) -> int | list[int]:
    if np.ndim(index_base) == 0:
        return check_count("index_base", index_base, minimum=0, maximum=1)
    return [check_count("index_base", base, minimum=0, maximum=1) for base in index_base]


def check_sizes(shape: Any) -> Shape:
    if np.ndim(shape) != 1:
        raise TypeError(f"shape must be a sequence with a size for each mode, got {shape!r}")
    return tuple(check_count("each size in shape", size, maximum=MAX_SIZE) for size in shape)
