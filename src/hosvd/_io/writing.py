"""Writing a tensor to a file, in the format that its name or the caller asks for."""

import gzip
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
from scipy.sparse import coo_array

from hosvd._arrays.coordinates import as_coordinates
from hosvd._arrays.dense import as_array, as_dense, check_shape, working_dtype
from hosvd._arrays.files import check_not_input
from hosvd._arrays.lazy import in_memory
from hosvd._arrays.observed import Observed
from hosvd._cp.model import CP
from hosvd._io import binary, entries, toolbox
from hosvd._labels.strip import strip_labels
from hosvd._model.fitted import Fitted
from hosvd._runtime.files import atomic_write
from hosvd._runtime.options import check_choice
from hosvd._runtime.typing import PathLike

TEXT_FORMATS = ("toolbox", "frostt")
FORMAT_OF_SUFFIX = {".tns": "toolbox", ".txt": "toolbox", ".npy": "npy", ".npz": "npz"}


def write_tensor(path: PathLike, x: Any, *, format: str | None = None) -> None:
    """Write a tensor so that `read_tensor` gives back its shape and its exact values.

    Parameters
    ----------
    path : str or path-like
        The file, named exactly so. Text is gzipped if the name ends in `.gz`. A file that exists is replaced
        only once the new one is complete.
    x : array_like, sparse array, Observed or CP
        A tensor of two or more modes, real or complex; or a model, which becomes a Toolbox `ktensor`.
        An `Observed` is written entry by entry, with its zeros and repeats; wrap it again after reading.
        None of these formats holds labels.
    format : {"toolbox", "frostt", "npy", "npz"}, optional
        By default the name tells it. "toolbox" is the text of the Tensor Toolbox, pyttb and GenTen, and the
        default for `.tns` and `.txt`.

    Raises
    ------
    ValueError
        The name tells no format, the format cannot hold `x`, or `x` is read from that very file.
    TypeError
        `x` is not a tensor of numbers.
    OSError
        The file is read-only, or cannot be written whole, as on a full disk. An old file is left as it was.

    See Also
    --------
    read_tensor : Read a tensor.

    Notes
    -----
    Binary formats keep the type, except that float16 becomes float32; text gives the same numbers in double
    precision. A `CP` model keeps its tensor to rounding, but not its error or history. Except in an `Observed`,
    repeated coordinates are added up. No format holds a mask, so an array with masked entries is refused.

    FROSTT has no header, so a tensor that ends in empty slices gets a zero in its last corner. Such an `Observed` is
    refused, since that zero would pass for an observation.

    An `sptensor` file begins `sptensor indices-start-at-one`, whose second word is for GenTen; MATLAB and pyttb
    ignore it. None of the three has a notation for complex values. GenTen also refuses `nan` and `inf` in a `tensor`,
    and an `sptensor` without entries.

    Until a new file is complete, only its owner can read it. Ctrl-C, SIGTERM or SIGHUP leaves the old file and
    nothing else. Only SIGKILL, or SIGTERM while a thread other than the main one writes, can leave a hidden
    `.partial` file. Not even the superuser replaces a read-only file. The check that `x` is not read from `path`
    covers what `read_tensor` leaves on disk or picks from among other arrays, memory maps, and the arrays of h5py,
    netCDF4, zarr, xarray and dask.

    Examples
    --------
    >>> import hosvd
    >>> hosvd.write_tensor("small.tns", [[1, 0], [0, 2.5]], format="frostt")
    >>> hosvd.read_tensor("small.tns").toarray().tolist()
    [[1.0, 0.0], [0.0, 2.5]]
    """
    zipped = Path(path).suffix.lower() == ".gz"
    format = choose_format(path, format, zipped=zipped)
    check_not_input(path, x)
    if isinstance(x, Fitted):
        if not isinstance(x, CP) or format != "toolbox":
            raise TypeError(f"format {format!r} cannot hold a {type(x).__name__} model: use model.save(path)")
        with output(path, zipped=zipped) as file:
            toolbox.write_ktensor(file, x.weights, x.factors)
        return
    x = strip_labels(x).x
    tensor = x.entries if isinstance(x, Observed) else as_coordinates(x, "x")
    if tensor is None:
        dense = in_memory(as_dense(x, "x"), "x")
        are_integers = dense.dtype.kind in "biu" and not np.ma.is_masked(dense)
        tensor = np.asarray(dense) if are_integers and format not in TEXT_FORMATS else as_array(dense, "x")
    elif format == "npy":
        raise ValueError("x is sparse, and a .npy file is dense: write .npz or .tns, or pass a dense array")
    check_shape(tensor.shape, "x")
    if isinstance(x, Observed) and format == "frostt" and entries.ends_in_empty_slices(tensor):
        raise ValueError(
            "a FROSTT file could keep the shape of x only by a zero that would pass for an observation: "
            'use format="toolbox" or .npz'
        )
    with output(path, zipped=zipped) as file:
        if format == "npy":
            np.save(file, tensor)
        elif format == "npz":
            binary.write_npz(file, tensor)
        elif format == "frostt":
            entries.write_frostt(file, _entries_for_text(coo_array(tensor), isinstance(x, Observed)))
        elif isinstance(tensor, np.ndarray):
            toolbox.write_dense(file, tensor)
        else:
            toolbox.write_sptensor(file, _entries_for_text(tensor, isinstance(x, Observed)))


def choose_format(path: PathLike, format: str | None, *, zipped: bool) -> str:
    name = os.fspath(path)
    if format is None:
        format = FORMAT_OF_SUFFIX.get(Path(name.lower().removesuffix(".gz")).suffix)
    if format is None:
        suffixes = ", ".join(FORMAT_OF_SUFFIX)
        raise ValueError(f"cannot tell the format of {name!r}: end it in one of {suffixes}, or pass format")
    check_choice("format", format, (*TEXT_FORMATS, "npy", "npz"))
    if zipped and format not in TEXT_FORMATS:
        raise ValueError(f"only text formats are gzipped, got {name!r}: use .npz, which is compressed")
    return format


def _entries_for_text(x: coo_array, are_observations: bool) -> coo_array:
    """Other programs' readers keep only one of two entries at the same place. But each observation counts by itself."""
    floats = coo_array((x.data.astype(working_dtype(x.dtype, "x")), x.coords), shape=x.shape)
    if not (are_observations or x.has_canonical_format):
        floats.sum_duplicates()
    return floats


@contextmanager
def output(path: PathLike, *, zipped: bool) -> Iterator[BinaryIO]:
    with atomic_write(path) as file:
        if zipped:  # with no name and no time in the header, so that one tensor always gives the same bytes
            with gzip.GzipFile("", "wb", compresslevel=4, fileobj=file, mtime=0) as packed:
                yield cast(BinaryIO, packed)
        else:
            yield file
