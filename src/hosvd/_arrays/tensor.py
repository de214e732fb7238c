"""The door: any input as one of the four kinds of data that the rest of the package knows."""

from typing import Any, TypeAlias

from scipy.sparse import coo_array

from hosvd._arrays.coordinates import as_coordinates
from hosvd._arrays.dense import as_dense
from hosvd._arrays.lazy import Dense
from hosvd._arrays.observed import Observed

Data: TypeAlias = Dense | coo_array | Observed


def as_data(x: Any, name: str) -> Data:
    """A NumPy array, a lazy array, sparse coordinates, or observed entries."""
    if isinstance(x, Observed):
        return x
    entries = as_coordinates(x, name)
    return as_dense(x, name) if entries is None else entries
