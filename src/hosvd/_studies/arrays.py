"""Any tensor with gaps as an array in memory, in which they are NaN, and the way back to its labels."""

from typing import Any

import numpy as np

from hosvd._arrays.listed import EntryList
from hosvd._arrays.tensor import as_tensor
from hosvd._labels.modes import Modes
from hosvd._labels.strip import strip_labels
from hosvd._runtime.memory import check_fits
from hosvd._runtime.typing import Array


def with_nan_gaps(x: Any, mask: Any = None) -> tuple[Array, Modes | None]:
    """A floating copy of `x`, and its modes. Repeated observations of an entry give their mean."""
    data, mask, _, modes = strip_labels(x, mask)
    tensor = as_tensor(data, mask)
    if tensor.kind == "sparse":
        raise TypeError(
            "x must be dense: if the entries that it leaves out are unknown, pass hosvd.Observed(x)"
        )
    if not tensor.shape or 0 in tensor.shape:
        raise ValueError(f"x must have at least one mode and one entry, got shape {tensor.shape}")
    check_fits("x with its gaps", tensor.shape, float, "fit a model to it, such as CPD(8)", copies=3)
    if isinstance(tensor, EntryList):
        counts, sums = np.zeros(tensor.shape), np.zeros(tensor.shape, np.result_type(tensor.dtype, float))
        np.add.at(counts, tensor.entries.coords, 1)
        np.add.at(sums, tensor.entries.coords, tensor.entries.data)
        values = np.divide(sums, counts, np.full_like(sums, np.nan), where=counts > 0).astype(tensor.dtype)
    else:
        stored, gaps = tensor.read_masked(tensor.region)
        values = np.array(stored, order="C")
        if gaps is not None:
            values[gaps] = np.nan
    if (infinite := np.isinf(values)).any():
        index = tuple(map(int, np.unravel_index(infinite.argmax(), values.shape)))
        raise ValueError(f"x has {values[index]} at index {index}: make it NaN, or hide it with mask")
    return values, modes


def mean_of_seen(values: Array, axes: tuple[int, ...], empty: float) -> Array:
    """The mean over these modes, which keep length 1, in double precision. It is `empty` where all are NaN."""
    double, seen = np.result_type(values, float), ~np.isnan(values)
    if seen.all():
        return np.asarray(values.mean(axes, double, keepdims=True))
    sums, counts = np.sum(values, axes, double, keepdims=True, where=seen), seen.sum(axes, keepdims=True)
    means: Array = np.divide(sums, counts, np.full_like(sums, empty), where=counts > 0)
    return means
