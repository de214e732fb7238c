"""`project`: from new slices in any form, with or without labels, to an operand, and from its rows back."""

from typing import TYPE_CHECKING, Any

import numpy as np

from hosvd._arrays.coordinates import with_unit_mode
from hosvd._arrays.lazy import in_memory
from hosvd._arrays.observed import Observed
from hosvd._arrays.tensor import as_data
from hosvd._arrays.weights import as_mask, as_weights
from hosvd._labels.matching import refuse_labels
from hosvd._labels.modes import Modes
from hosvd._labels.strip import modes_of_data, strip_labels
from hosvd._model.frames import factor_frame
from hosvd._objectives.slice_noise import SliceNoise
from hosvd._operands.convert import as_operand
from hosvd._runtime.optional import is_instance
from hosvd._runtime.typing import Array

if TYPE_CHECKING:
    from hosvd._model.base import Model


def projected_rows(model: "Model", new: Any, mode: int, mask: Any, weights: Any) -> Any:
    """The rows for `new`, which is aligned with the model by any labels, and then lends its own to the rows."""
    own, like = modes_of_data(new), model._modes
    if own is not None and like is None:
        raise refuse_labels("new", "the model")
    is_lone = like is not None and len(own or (new := as_data(new, "new")).shape) < len(like)
    if like is not None and is_lone:
        if own is not None and like[mode].name in own.dims:
            raise ValueError(
                f"new has the modes {own.dims}, but the model has {like.dims}: a lone slice lacks just the "
                f"mode that gains slices, and that is mode={like[mode].name!r}"
            )
        like = Modes(like[:mode] + like[mode + 1 :])
    new, mask, weights, modes = strip_labels(
        new, mask, weights, like=like, free=None if is_lone else mode, name="new"
    )
    rows = _plain_rows(model, new, mode, mask, weights)
    if own is None or modes is None:
        return rows
    return factor_frame(rows[None], None).iloc[0].rename(None) if is_lone else factor_frame(rows, modes[mode])


def _plain_rows(model: "Model", new: Any, mode: int, mask: Any, weights: Any) -> Array:
    others = model.shape[:mode] + model.shape[mode + 1 :]
    if new.shape == others:
        mask = None if mask is None else _as_one_slice(as_mask(mask, others), mode)
        if weights is not None and np.shape(weights) != (getattr(new, "nnz", None),):
            weights = _as_one_slice(as_weights(weights, others), mode)
        return _plain_rows(model, _as_one_slice(new, mode), mode, mask, weights).ravel()
    operand = as_operand(new, mask, "new", like=model.dtype, weights=weights)
    if len(shape := operand.shape) != len(model.shape) or shape[:mode] + shape[mode + 1 :] != others:
        raise ValueError(
            f"new has shape {shape}, but must match the model's {model.shape} in every mode except mode={mode}"
        )
    # The prior is for slices with gaps. It is also used under a mask that happens to hide nothing, so that a masked
    # slice gets the same row whether it comes alone or among others.
    uses_prior = operand.has_gaps_or_weights or mask is not None or model._inverse_link is not None
    if uses_prior and model.shrinkage and not operand.has_unlisted_zeros:
        operand = operand.weighted()
    known = enumerate(model.shrinkage.slice_noise if model.shrinkage else ())
    levels = [own if own.size and m != mode else None for m, own in known]
    if any(each is not None for each in levels) and not operand.has_unlisted_zeros:
        operand = SliceNoise(operand.weighted(), levels).weighed
    return model._rows_for(operand, mode, model.shrinkage if uses_prior else None)


def _as_one_slice(x: Any, mode: int) -> Any:
    """`x` with a new mode of length 1."""
    if isinstance(x, Observed):
        return Observed(with_unit_mode(x.entries, mode))
    if is_instance(x, "scipy", "coo_array"):
        return with_unit_mode(x, mode)
    return np.expand_dims(in_memory(x, "new"), mode)
