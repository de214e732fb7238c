"""The public function that compresses an array."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from hosvd._archive import check_file_object, is_name
from hosvd._arrays.files import check_not_input
from hosvd._compress.array import Compressed
from hosvd._compress.budget import Bounds
from hosvd._compress.dataset import CompressedDataset
from hosvd._compress.description import check_attributes, storage_of
from hosvd._compress.grid import PartGrid
from hosvd._compress.source import Source
from hosvd._compress.variables import describe_array, describe_groups
from hosvd._labels.modes import Mode, position_of
from hosvd._labels.strip import strip_labels
from hosvd._runtime.files import check_writable
from hosvd._runtime.optional import is_instance
from hosvd._runtime.options import check_flag
from hosvd._runtime.progress import progress_scope
from hosvd._runtime.spool import Spool
from hosvd._runtime.threads import thread_scope
from hosvd._runtime.typing import File

Bound: TypeAlias = float | Mapping[Hashable, float] | None


def compress(
    x: Any,
    path: File | None = None,
    *,
    max_abs_error: Bound = None,
    max_rms_error: Bound = None,
    max_error: Bound = None,
    standardize: Mode | None = None,
    mask: Any = None,
    threads: int | None = None,
    progress: bool = False,
) -> Any:
    """Compress an array or a dataset to as few bytes as the bounds on its error allow.

    Give at least one bound. All that are given hold, since the result is rebuilt and compared with `x`, and no value
    comes back outside the data's range. With a bound of 0, nothing is lost.

    Parameters
    ----------
    x : array_like of shape (I_1, ..., I_d), xarray.Dataset or xarray.DataTree
        A dense array of any numeric type. One on disk is read twice, a part at a time. Names, coordinates and
        attributes are kept. In a `Dataset` the bounds hold for each variable, and each may be a dict by the variables'
        names, or paths such as `"ocean/salt"`. Coordinates, and variables that are small, are not numbers or have no
        bound, are kept exactly.
    path : str, path-like or file object, optional
        The file to write, named exactly so. One that exists is replaced only once the new one is complete.
    max_abs_error : float or dict, optional
        A bound on the error of every entry, in the data's units and type.
    max_rms_error : float or dict, optional
        A bound on the root-mean-square error, in the data's units.
    max_error : float or dict, optional
        A bound on ‖X − X̂‖ / ‖X‖, below 1. The norm includes any offset, such as that of temperatures in kelvin.
    standardize : int or name, optional
        A mode whose slices are variables of different sizes or units. Each is centred and scaled to a standard
        deviation of 1, which reading undoes. `max_error`, which it needs, then bounds the standardised error too.
    mask : array_like of bool, of shape (I_1, ..., I_d), optional
        True where an array is known. A `numpy.ma` mask, a file's fill values and NaN in xarray's objects are gaps too.
        Gaps do not count in the error, and read back as NaN.
    threads : int, optional
        The number of threads; by default, all that this process may use.
    progress : bool
        Show progress bars.

    Returns
    -------
    Compressed or CompressedDataset
        A lazy array of the shape and type of `x`, or a dataset of them; the same as `load` gives for the file.

    Raises
    ------
    ValueError
        If a known value of an array is NaN or infinite, in which case the message gives its index; if an option is out
        of range; or if `x` is read from `path`.
    TypeError
        If there is no bound, or `x` is sparse or does not hold numbers.
    OSError
        If the file cannot be written. An older file is then kept.

    See Also
    --------
    Compressed, CompressedDataset : Reading the data back.
    hosvd.zarr.TuckerCodec : The same compression for the chunks of a Zarr array.

    Notes
    -----
    The error counts the rounding to the type of `x`. Integers with gaps come back as floats, so beyond 2⁵³ they are
    refused, or kept exactly by the command. For complex numbers, a bound is on the modulus, and the range is that of
    both parts together.

    A part has at most 2²⁷ entries, or 2²⁵ if the array is on disk (2²³ with `max_abs_error`), and holds whole chunks.
    Coded bytes beyond 64 MB wait in a temporary file, beside the output if there is one.

    The names and attributes of an array that h5py, netCDF4 or zarr has opened are not kept: open it with xarray or
    `read_tensor`.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> i = np.arange(1, 101)
    >>> x = 1 / (i[:, None, None] + i[:, None] + i)
    >>> field = hosvd.compress(x, "field.npz", max_abs_error=1e-5)
    >>> field.largest_error <= 1e-5 and field.compressed_bytes < x.nbytes / 1000
    True
    >>> hosvd.load("field.npz")[3, :, 10:20].shape
    (100, 10)
    """
    given = {"max_error": max_error, "max_rms_error": max_rms_error, "max_abs_error": max_abs_error}
    if standardize is not None and max_error is None:
        raise TypeError("standardize says what max_error is relative to: give max_error too, or leave it out")
    groups = {"": x} if is_instance(x, "xarray", "Dataset") else {}
    if is_instance(x, "xarray", "DataTree"):
        groups = {
            "" if node is x else node.relative_to(x): node.to_dataset(inherit=node is x) for node in x.subtree
        }
    spool = spool_for(path, *(groups.values() or [x, mask]))
    result: Compressed | CompressedDataset
    with thread_scope(threads), progress_scope(check_flag("progress", progress)):
        if not groups:
            result = _compress_array(x, Bounds.checked(**given), standardize, mask, spool)  # type: ignore[arg-type]
        elif mask is None:
            result = CompressedDataset(describe_groups(groups, given, standardize, spool))
        else:
            raise TypeError("mask is for one array: in a Dataset, make the gaps NaN with x.where(mask)")
    if path is not None:
        result.save(path)
    return result


def spool_for(path: Any, *inputs: Any) -> Spool:
    """Refuse before the work what could not be saved after it. Many coded bytes then wait beside the file."""
    for x in inputs if path is not None else ():
        check_attributes(x)
    if not is_name(path):
        if path is not None:
            check_file_object(path, "write")
        return Spool()
    check_writable(path)
    check_not_input(path, *inputs)
    return Spool(None if Path(path).exists() and not Path(path).is_file() else Path(path).resolve().parent)


def _compress_array(x: Any, bounds: Bounds, standardize: Mode | None, mask: Any, spool: Spool) -> Compressed:
    data, mask, _, modes = strip_labels(x, mask)
    is_xarray = is_instance(x, "xarray", "DataArray", "Variable")
    source = Source(data, mask, nan_is_gap=is_xarray, entry_bound=bounds.largest)
    packing, itemsize = storage_of(x)
    mode = None if standardize is None else position_of("standardize", standardize, modes, len(source.shape))
    grid = PartGrid.encoded(source, bounds, spool, standardize=mode, packing=packing, itemsize=itemsize)
    if not is_xarray and not (is_instance(x, "hosvd", "FileArray") and (modes or x.name or x.attrs)):
        return Compressed(grid, modes)
    description = describe_array(x, modes, grid, spool)
    return Compressed(description.grids[0], modes, description)
