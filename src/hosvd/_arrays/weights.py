"""Masks and the weights of entries. Their shapes are checked at once, and their values as they are read."""

from typing import Any

import numpy as np

from hosvd._arrays.dense import as_dense
from hosvd._arrays.lazy import Dense, in_memory, is_stored
from hosvd._arrays.observed import Observed
from hosvd._runtime.typing import Array, Shape


def as_mask(mask: Any, shape: Shape) -> Dense | None:
    if mask is None:
        return None
    flags = as_dense(mask, "mask")
    if flags.shape != shape:
        raise ValueError(
            f"mask has shape {flags.shape}, but the data has shape {shape}: give one flag for each entry, "
            "with numpy.broadcast_to if need be"
        )
    return flags


def as_weights(weights: Any, shape: Shape) -> Dense | None:
    if weights is None:
        return None
    given = as_dense(weights, "entry_weights")
    if is_stored(given) and given.shape == shape:
        return given
    try:
        return np.broadcast_to(np.ma.filled(in_memory(given, "entry_weights"), 0), shape)
    except ValueError:
        raise ValueError(
            f"entry_weights has shape {given.shape}, which does not broadcast to the data's {shape}"
        ) from None


def weights_of_entries(x: Observed, weights: Any, name: str) -> Array:
    """One checked weight for each entry, from weights that are listed so or laid out like the tensor."""
    given = in_memory(as_dense(weights, "entry_weights"), "entry_weights")
    if given.ndim == 1 and len(given) not in (x.nnz, x.shape[-1], 1):
        raise ValueError(
            f"entry_weights has {len(given)} values, but {name} has {x.nnz} entries: give one for each"
        )
    if given.shape != (x.nnz,):
        given = np.asarray(as_weights(given, x.shape))[x.entries.coords]
    return check_weights(np.asarray(np.ma.filled(given, 0)))


def check_flags(mask: Array) -> Array:
    if mask.dtype != bool and (mask.dtype.kind not in "iuf" or not np.all((mask == 0) | (mask == 1))):
        raise ValueError(
            "mask must hold only True (or 1) where observed and False (or 0) where missing: for other numbers, "
            "use entry_weights"
        )
    return mask.astype(bool, copy=False)


def check_weights(weights: Array, seen: Array | bool = True) -> Array:
    """The weights in double precision. Those of entries that are hidden anyway may be anything."""
    if weights.dtype.kind not in "biuf":
        raise TypeError(f"entry_weights must be real numbers, got dtype {weights.dtype}")
    bad = ~((weights >= 0) & np.isfinite(weights)) & seen
    if bad.any():
        raise ValueError(
            f"entry_weights must be finite and not negative, got {weights[bad][0]}: use 0 for a gap"
        )
    return weights.astype(float, copy=False)
