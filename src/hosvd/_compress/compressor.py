"""The public function that compresses an array."""

from typing import Any

from hosvd._arrays.dense import read_only
from hosvd._arrays.files import check_not_input
from hosvd._compress.array import Compressed, PartValues
from hosvd._compress.budget import Budget
from hosvd._compress.fitting import compress_part
from hosvd._compress.source import Source
from hosvd._labels.modes import Mode, position_of
from hosvd._labels.strip import strip_labels
from hosvd._runtime.files import check_writable
from hosvd._runtime.options import check_flag, check_number
from hosvd._runtime.progress import progress_scope
from hosvd._runtime.threads import thread_scope
from hosvd._runtime.typing import PathLike


def compress(
    x: Any,
    path: PathLike | None = None,
    *,
    max_error: float,
    standardize: Mode | None = None,
    mask: Any = None,
    threads: int | None = None,
    progress: bool = False,
) -> Compressed:
    """Compress an array to as few bytes as a relative error allows.

    The core and factors of its HOSVD are rounded and entropy-coded. The result is then rebuilt and compared with `x`,
    so the error is a measured one. Data for which that gains nothing is stored exactly.

    Parameters
    ----------
    x : array_like of shape (I_1, ..., I_d)
        A dense array of any numeric type, with d >= 2. One on disk is read twice, a part at a time. The names and
        labels of a `DataArray` or a `Labelled` are kept.
    path : str or path-like, optional
        The file to write, named exactly so. One that exists is replaced only once the new one is complete.
    max_error : float
        A bound on ‖X − X̂‖ / ‖X‖, from 0 up to but not including 1. With 0, nothing is lost.
    standardize : int or name, optional
        A mode whose slices are variables of different sizes or units. Each is centred and scaled to a standard
        deviation of 1, which reading undoes. `max_error` then bounds the error of the standardised data too.
    mask : array_like of bool, of shape (I_1, ..., I_d), optional
        True where `x` is known. A `numpy.ma` mask and a file's fill values are gaps too. Gaps do not count in the
        error, and read back as NaN.
    threads : int, optional
        The number of threads; by default, all that this process may use.
    progress : bool
        Show progress bars.

    Returns
    -------
    Compressed
        A lazy array of the shape and type of `x`, the same as `load` gives for the file.

    Raises
    ------
    ValueError
        If a known value is NaN or infinite, in which case the message gives its index; if an option is out of range;
        or if `x` is read from `path`.
    TypeError
        If `x` is sparse, or does not hold numbers.
    OSError
        If the file cannot be written. An older file is then kept.

    See Also
    --------
    Compressed : Reading the data back.
    HOSVD : The model itself, with its factors in full precision.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> i = np.arange(1, 101)
    >>> x = 1 / (i[:, None, None] + i[:, None] + i)
    >>> field = hosvd.compress(x, "field.npz", max_error=1e-4)
    >>> field.relative_error <= 1e-4 and field.compressed_bytes < x.nbytes / 1000
    True
    >>> hosvd.load("field.npz")[3, :, 10:20].shape
    (100, 10)
    """
    max_error = check_number("max_error", max_error, below=1)
    if path is not None:
        check_writable(path)
        check_not_input(path, x, mask)
    x, mask, _, modes = strip_labels(x, mask)
    with thread_scope(threads), progress_scope(check_flag("progress", progress)):
        source = Source(x, mask)
        mode = (
            None if standardize is None else position_of("standardize", standardize, modes, len(source.shape))
        )
        census = source.census(mode)
        budget, dtype = Budget(census, max_error), source.returned_dtype(census)
        with source.blocks("compressing") as blocks:
            parts = [compress_part(block, budget, dtype) for block in blocks]
    values = PartValues(parts, source.shape, source.part_shape, dtype, budget.standard)
    slice_errors = None if mode is None else read_only(budget.slice_errors)
    field = Compressed(values, budget.relative_error, budget.largest, slice_errors, modes)
    if path is not None:
        field.save(path)
    return field
