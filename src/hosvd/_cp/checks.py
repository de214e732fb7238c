"""Checking the CP models and factors that users pass in."""

from typing import Any

import numpy as np

from hosvd._arrays.dense import as_array
from hosvd._arrays.scaling import largest_part
from hosvd._cp.model import CP
from hosvd._labels.factors import align_components
from hosvd._model.fitted import Fitted
from hosvd._objectives.components import Components, with_unit_columns
from hosvd._runtime.typing import Array


def check_factor(factor: Any, name: str) -> Array:
    matrix = as_array(factor, name)
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(
            f"{name} must be a matrix with a column for each component, got shape {matrix.shape}"
        )
    largest_part(matrix, name)
    return matrix


def check_pair(model: Any, name: str, fixed: Any = None) -> tuple[Array, list[Array]]:
    """The weights and factors of a CP model, ours or TensorLy's or pyttb's, or of a pair.

    Components that have names take the order of those in `fixed`.
    """
    if isinstance(model, Fitted) and not isinstance(model, CP):
        raise TypeError(f"{name} must be a CP model or a pair (weights, factors), got {type(model).__name__}")
    if hasattr(model, "factor_matrices"):
        model = model.weights, model.factor_matrices
    try:
        weights, factors = model
        factors = list(factors)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must be a CP model or a pair (weights, factors), got {type(model).__name__}"
        ) from error
    weights, factors = align_components(weights, factors, name, fixed)
    factors = [check_factor(factor, f"factor {mode} of {name}") for mode, factor in enumerate(factors)]
    widths = {factor.shape[1] for factor in factors}
    weights = np.ones(max(widths, default=0)) if weights is None else weights
    weights = as_array(weights, f"the weights of {name}")
    if len(factors) < 2 or weights.ndim != 1 or widths != {len(weights)}:
        raise ValueError(
            f"{name} must have one weight, and one column in each of 2 or more factors, for each component: "
            f"got shapes {weights.shape} and {[factor.shape for factor in factors]}"
        )
    largest_part(weights, f"the weights of {name}")
    return weights, factors


def check_components(model: Any, name: str) -> Components:
    """The same in double precision, with columns of length 1."""
    weights, factors = check_pair(model, name)
    return with_unit_columns(factors, np.result_type(weights, *factors, float), weights)
