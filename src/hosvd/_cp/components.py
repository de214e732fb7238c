"""The weights and factors of a CP fit in progress, and their normal form."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from hosvd._core.columns import split_phases
from hosvd._operands.convert import as_array
from hosvd._operands.scaling import largest_part
from hosvd._runtime.typing import Array, DType


class Components(NamedTuple):
    """The sum over r of weights[r] times the outer product of the factors' columns r, which have length 1."""

    weights: Array
    factors: list[Array]


def column_lengths(factor: Array) -> Array:
    largest = np.abs(factor).max(0)
    largest[largest == 0] = 1
    lengths: Array = largest * np.linalg.norm(factor / largest, axis=0)
    return lengths


def with_unit_columns(factors: Sequence[Array], dtype: DType, weights: Array | None = None) -> Components:
    """The same tensor with the lengths in real weights. A column of zeros becomes constant, at weight 0."""
    units = []
    total = np.ones(factors[0].shape[1]) if weights is None else np.abs(weights).astype(float)
    for factor in factors:
        lengths = column_lengths(factor)
        total *= lengths
        units.append(np.where(lengths > 0, factor / np.where(lengths > 0, lengths, 1), len(factor) ** -0.5))
    if weights is not None:
        units[-1] = units[-1] * np.where(weights == 0, 1, np.sign(weights))
    return Components(total, [np.ascontiguousarray(unit, dtype) for unit in units])


def normal_form(components: Components, signed: Collection[int], *, sort: bool = True) -> Components:
    """Descending weights, and a positive largest entry in each column of the `signed` modes but the last.

    That last one takes up the phases of the others.
    """
    weights, factors = components
    order = np.argsort(-weights, kind="stable") if sort else np.arange(len(weights))
    factors = [factor.take(order, axis=1) for factor in factors]
    modes = sorted(signed)
    for mode in modes[:-1]:
        factors[mode], phases = split_phases(factors[mode])
        factors[modes[-1]] *= phases
    return Components(weights[order], factors)


def check_factor(factor: Any, name: str) -> Array:
    matrix = as_array(factor, name)
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(
            f"{name} must be a matrix with a column for each component, got shape {matrix.shape}"
        )
    largest_part(matrix, name)
    return matrix


def check_pair(model: Any, name: str) -> tuple[Array, list[Array]]:
    """The weights and factors of a CP model, ours or TensorLy's or pyttb's, or of a pair."""
    if hasattr(model, "factor_matrices"):
        model = model.weights, model.factor_matrices
    try:
        weights, factors = model
        factors = list(factors)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must be a CP model or a pair (weights, factors), got {type(model).__name__}"
        ) from error
    factors = [check_factor(factor, f"factor {mode} of {name}") for mode, factor in enumerate(factors)]
    widths = {factor.shape[1] for factor in factors}
    weights = (
        np.ones(max(widths, default=0)) if weights is None else as_array(weights, f"the weights of {name}")
    )
    if len(factors) < 2 or weights.ndim != 1 or widths != {len(weights)}:
        raise ValueError(
            f"{name} must have one weight, and one column in each of 2 or more factors, for each component: "
            f"got shapes {weights.shape} and {[factor.shape for factor in factors]}"
        )
    largest_part(weights, f"the weights of {name}")
    return weights, factors


def congruences(first: Sequence[Array], second: Sequence[Array]) -> Array:
    """The cosine of each component of `first` with each of `second`, given columns of length 1."""
    cosines: Array = np.prod([a.T.conj() @ b for a, b in zip(first, second, strict=True)], axis=0)
    return cosines
