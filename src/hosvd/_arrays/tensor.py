"""Whatever a user passes as data, with its mask and weights, becomes a `Tile` or an `EntryList`."""

from typing import Any, TypeAlias

import numpy as np
import scipy

from hosvd._arrays.coordinates import as_coordinates, check_coordinates
from hosvd._arrays.dense import as_dense, working_dtype
from hosvd._arrays.lazy import Dense, LazyArray
from hosvd._arrays.listed import EntryList
from hosvd._arrays.observed import Observed
from hosvd._arrays.regions import whole
from hosvd._arrays.tiles import Tile
from hosvd._arrays.weights import as_mask, as_weights, weights_of_entries
from hosvd._runtime.optional import is_instance
from hosvd._runtime.typing import DType

Data: TypeAlias = "Dense | scipy.sparse.coo_array | Observed"
Tensor: TypeAlias = Tile | EntryList  # a whole tensor, or a piece of one


def as_data(x: Any, name: str) -> Data:
    """One of the four types that the rest of the package knows. No value is read yet."""
    if (
        (type(x) is np.ndarray and x.dtype.kind in "biufc")
        or isinstance(x, LazyArray | Observed)
        or is_instance(x, "scipy", "coo_array")
    ):
        return x
    entries = as_coordinates(x, name)
    return as_dense(x, name) if entries is None else entries


def as_tensor(
    x: Any, mask: Any = None, weights: Any = None, name: str = "x", like: DType | None = None
) -> Tensor:
    """To be read in a floating type, which is also complex or more precise if `like` is."""
    data = as_data(x, name)
    dtype = np.result_type(working_dtype(data.dtype, name), like or np.float32)
    if isinstance(data, np.ndarray | LazyArray):
        return Tile.of(
            data, dtype, name=name, mask=as_mask(mask, data.shape), weights=as_weights(weights, data.shape)
        )
    if isinstance(data, Observed):
        if mask is not None:
            raise ValueError(
                f"mask cannot be used with Observed {name}: leave those entries out, or give entry_weights"
            )
        check_coordinates(data.entries.coords, data.shape, name)
        listed = None if weights is None else weights_of_entries(data, weights, name)
        return EntryList(data.entries, "Observed", whole(data.shape), dtype, name, listed)
    if mask is not None or weights is not None:
        raise ValueError(
            f"{'entry_weights' if mask is None else 'mask'} is not supported for sparse {name}, whose absent entries "
            f"are zeros: pass a dense array or, if they are unknown, hosvd.Observed({name})"
        )
    check_coordinates(data.coords, data.shape, name)
    return EntryList(data, "sparse", whole(data.shape), dtype, name)
