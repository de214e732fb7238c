"""Reading a tensor from a file of any supported kind, which its content tells."""

import os
import stat
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from hosvd._io import binary, toolbox
from hosvd._io.entries import MAX_SIZE, read_frostt
from hosvd._io.matlab.reading import read_mat
from hosvd._io.text import TextFile
from hosvd._runtime.options import check_count
from hosvd._runtime.typing import PathLike, Shape


def read_tensor(
    path: PathLike,
    *,
    index_base: int | Sequence[int] | None = None,
    shape: Sequence[int] | None = None,
    variable: str | None = None,
) -> Any:
    """Read a tensor from FROSTT or Tensor Toolbox text (gzipped or not), `.npy`, `.npz` or MATLAB's `.mat`.

    The content tells the format, not the name. No code in the file is run.

    Parameters
    ----------
    path : str or path-like
        The file.
    index_base : {0, 1} or sequence of them, optional
        Whether the indices of sparse text count from 0 or 1, for all modes or for each. By default they
        count from 1 unless the file shows otherwise: in a FROSTT file a mode that holds a 0 counts from 0,
        and in a Toolbox file one 0 makes every mode count from 0.
    shape : sequence of int, optional
        The shape of a FROSTT tensor, by default its largest indices. Other formats hold their shape, which
        must then equal this one.
    variable : str, optional
        The array to take from a `.mat` or `.npz` file that holds several. In a `.mat` file it may be a path
        as MATLAB writes it, such as `"study.X"` or `"runs{2}"`. It is not needed where just one array of a
        `.mat` file has three or more modes.

    Returns
    -------
    numpy.ndarray, scipy.sparse.coo_array or CP
        An array for a dense tensor (a read-only memory map for `.npy`), a `coo_array` for a sparse one, and
        a model for a Toolbox `ktensor`. Text gives float64, or complex128 where a value is complex.

    Raises
    ------
    ValueError
        The file is damaged or cut off, is of no known format, or holds several tensors and `variable` names
        none. For text, the message names the line.
    OSError
        The file cannot be opened.
    ImportError
        The file is a MATLAB 7.3 file, and h5py is not installed.

    Warns
    -----
    UserWarning
        A PLS_Toolbox dataset excludes some of its slices, which are therefore left out.

    See Also
    --------
    write_tensor : Write a tensor.
    load : Open a model that `save` wrote.

    Examples
    --------
    >>> import hosvd, pathlib
    >>> _ = pathlib.Path("counts.tns").write_text("1 1 1 2.0\\n3 2 4 0.5\\n")
    >>> x = hosvd.read_tensor("counts.tns")
    >>> x.shape, x.nnz
    ((3, 2, 4), 2)
    """
    bases = None if index_base is None else check_index_base(index_base)
    sizes = None if shape is None else check_shape(shape)
    name = repr(os.fspath(path))
    if stat.S_ISFIFO(os.stat(path).st_mode):
        raise ValueError(f"{name} is a pipe, which cannot be read twice: save the tensor to a file first")
    with open(path, "rb") as file:
        start = file.read(32)
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        x = binary.read_npy(path)
    elif start.startswith(b"PK"):
        x = binary.read_npz(path, variable)
    elif start.startswith(b"\x89HDF"):
        raise ValueError(f"{name} is an HDF5 file: open it with h5py and pass the dataset to a solver")
    elif start.startswith(b"# Created by Octave"):
        raise ValueError(f"{name} is in Octave's own text format: save it with -v7")
    elif start.startswith(b"MATLAB") or Path(path).suffix.lower() == ".mat":  # version 4 has no signature
        x = read_mat(path, variable)
    else:
        with closing(TextFile(path, zipped=start.startswith(b"\x1f\x8b"))) as text:
            x = read_text(text, bases, sizes)
    if sizes is not None and x.shape != sizes:
        raise ValueError(f"shape={sizes}, but {name} holds a tensor of shape {x.shape}: leave shape out")
    return x


def check_index_base(index_base: Any) -> int | list[int]:
    if np.ndim(index_base) == 0:
        return check_count("index_base", index_base, minimum=0, maximum=1)
    return [check_count("index_base", base, minimum=0, maximum=1) for base in index_base]


def check_shape(shape: Any) -> Shape:
    if np.ndim(shape) != 1:
        raise TypeError(f"shape must be a sequence with a size for each mode, got {shape!r}")
    return tuple(check_count("each size in shape", size, maximum=MAX_SIZE) for size in shape)


def read_text(text: TextFile, index_base: int | Sequence[int] | None, shape: Shape | None) -> Any:
    first = text.next_fields("its first entry")
    if first[0].lower() in toolbox.KINDS:
        return toolbox.read_toolbox(text, first, index_base)
    return read_frostt(text, first, index_base, shape)
