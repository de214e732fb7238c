"""The values that are tensors: arrays of numbers, the Tensor Toolbox's objects, and PLS_Toolbox's datasets."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array, issparse

from hosvd._cp.model import CP
from hosvd._io.matlab.values import NUMBERS, Value
from hosvd._io.toolbox import as_cp
from hosvd._runtime.typing import Array, Shape

# Nothing in a file bears out the number of rows of a sparse matrix. So a sparse field of a Toolbox object is made dense
# only if it has at most so many entries in all, or so many for each non-zero.
SMALL_FIELD, SPARSEST_FIELD = 1 << 20, 10_000


class UnreadTensor(NamedTuple):
    """A tensor not yet read. `shape` includes any slices that a dataset excludes."""

    shape: Shape
    read: Callable[[], Any]
    is_model: bool = False

    @property
    def order(self) -> int:
        """The number of modes that have more than one index, or 0 if the tensor is empty."""
        return sum(size > 1 for size in self.shape) if math.prod(self.shape) else 0


def as_unread_tensor(value: Value) -> UnreadTensor | None:
    if value.kind == NUMBERS:
        return UnreadTensor(value.shape, value.read)
    if value.kind not in ("tensor", "sptensor", "ktensor", "dataset"):
        return None
    parts = value.parts
    if value.kind == "tensor" and {".data", ".size"} <= parts.keys():
        shape = stated_shape(parts[".size"])  # MATLAB's arrays drop last modes of size 1; tensors keep them
        return UnreadTensor(shape, lambda: dense(parts[".data"]).reshape(shape, order="F"))
    if value.kind == "sptensor" and {".subs", ".vals", ".size"} <= parts.keys():
        shape = stated_shape(parts[".size"])
        return UnreadTensor(shape, partial(read_sptensor, parts[".subs"], parts[".vals"], shape))
    if value.kind == "ktensor" and {".lambda", ".u"} <= parts.keys():
        factors = list(parts[".u"].parts.values())
        shape = tuple(factor.shape[0] for factor in factors)
        return UnreadTensor(shape, partial(read_ktensor, parts[".lambda"], factors), is_model=True)
    if value.kind == "dataset" and ".data" in parts and parts[".data"].kind == NUMBERS:
        include = parts.get(".include") or parts.get(".includ")  # the second is its name in early releases
        return UnreadTensor(parts[".data"].shape, partial(read_dataset, parts[".data"], include))
    return None


def dense(value: Value) -> Array:
    x = value.read()
    if issparse(x) and math.prod(x.shape) > max(SMALL_FIELD, SPARSEST_FIELD * x.nnz):
        raise ValueError(
            f"a sparse field of shape {x.shape} with {x.nnz} non-zeros is too empty to make dense"
        )
    return np.asarray(x.toarray() if issparse(x) else x)


def whole_numbers(value: Value, what: str, least: int) -> Array:
    """Sizes and indices, which MATLAB keeps as doubles."""
    x = dense(value)
    with np.errstate(invalid="ignore"):
        integers = x.real.astype(np.int64)
    if (integers != x).any() or (integers < least).any():
        raise ValueError(f"{what} must be whole numbers from {least} up")
    return integers


def stated_shape(size: Value) -> Shape:
    return tuple(whole_numbers(size, "a tensor's sizes", 0).ravel().tolist()) or (0, 0)


def read_sptensor(subs: Value, vals: Value, shape: Shape) -> coo_array:
    values = dense(vals).ravel()
    indices = whole_numbers(subs, "an sptensor's subscripts", 1)
    if values.size and indices.shape != (values.size, len(shape)):
        raise ValueError(f"subscripts of shape {indices.shape} do not fit {values.size} values in {shape}")
    indices -= 1
    return coo_array((values, tuple(indices.reshape(values.size, len(shape)).T)), shape=shape)


def read_ktensor(weights: Value, factors: list[Value]) -> CP:
    return as_cp(dense(weights).ravel(), list(map(dense, factors)), "the ktensor")


def read_dataset(data: Value, include: Value | None) -> Any:
    """The slices that the dataset includes, which are those that PLS_Toolbox's own analyses use."""
    x = data.read()
    # The first column of this cell array has a row for each mode, with the indices that are included.
    for mode, cell in enumerate(list(include.parts.values())[: x.ndim] if include else []):
        if cell.kind == NUMBERS:
            kept = np.unique(whole_numbers(cell, "a dataset's included indices", 1)) - 1
            if kept.size and not np.array_equal(kept, np.arange(x.shape[mode])):
                index = (slice(None),) * mode + (kept,)
                x = x.tocsr()[index].tocoo() if issparse(x) else x[index]
    return x
