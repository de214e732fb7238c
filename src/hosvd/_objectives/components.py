"""The weights and factors of a CP fit in progress, and their normal form."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from hosvd._core.columns import normalise, split_phases
from hosvd._linalg.deferred import deferred, reduced
from hosvd._linalg.products import in_double, matmul, row_gram
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, DType

MISSING_COMPONENTS = 3  # the most that a poor minimum is taken to lack
# How many times the weakest component must exceed what is not fitted, to be safe from being displaced.
MARGIN = 2


class Components(NamedTuple):
    """The sum over r of weights[r] times the outer product of the factors' columns r, which have length 1."""

    weights: Array
    factors: list[Array]


def long_modes(shape: Sequence[int]) -> list[int]:
    """With at most two, a tensor is a matrix, whose components can be mixed at will."""
    return [mode for mode, size in enumerate(shape) if size > 1]


def padded_to(model: Components, rank: int) -> Components:
    """With components of no weight added, if a fit has needed fewer."""
    if not (missing := rank - len(model.weights)):
        return model
    factors = [np.hstack([f, np.eye(len(f), 1, dtype=f.dtype).repeat(missing, 1)]) for f in model.factors]
    return Components(np.pad(model.weights, (0, missing)), factors)


def column_lengths(factor: Array) -> Array:
    return with_unit_columns([factor], factor.dtype).weights


def with_unit_columns(factors: Sequence[Array], dtype: DType, weights: Array | None = None) -> Components:
    """The same tensor, with columns of length 1 and their lengths moved into non-negative weights.

    A column of zeros becomes a constant one, with weight 0.
    """
    units = []
    total = np.ones(factors[0].shape[1]) if weights is None else np.abs(weights).astype(float)
    for factor in factors:
        # Dividing by the largest entry keeps the squares in range.
        (largest,) = reduced((np.maximum, np.abs(deferred(factor))), by_column=True)
        units.append(np.ascontiguousarray(deferred(factor) / np.where(largest, largest, 1)))
        units[-1][:, largest == 0] = 1
        total *= largest * normalise(units[-1], thread_count())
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
        factors[mode], phases = split_phases(factors[mode], thread_count())
        factors[modes[-1]] *= phases
    return Components(weights[order], factors)


def singular_form(matrix: Components) -> Components:
    """The same matrix as its singular values and vectors."""
    (left, first), (right, second) = map(np.linalg.qr, matrix.factors)
    u, values, vh = np.linalg.svd(in_double(first) * matrix.weights @ second.T, full_matrices=False)
    factors = [matmul(basis, turn.astype(basis.dtype)) for basis, turn in ((left, u), (right, vh.T))]
    return padded_to(Components(values, factors), len(matrix.weights))


def normalised(solution: Array, previous: Array, to_unit: Callable[[Array], Array]) -> tuple[Array, Array]:
    """The lengths of a solution's columns, and the solution itself, which `to_unit` scales in place.

    A column that vanished keeps about its `previous` direction, at weight 0, so that it can grow again. A
    little of every index is mixed in, since on scattered data a component's columns may meet in no entry.
    """
    lengths = to_unit(solution)
    if not lengths.all():
        spread = np.random.default_rng(0).random((len(solution), np.count_nonzero(lengths == 0)))
        solution[:, lengths == 0] = previous[:, lengths == 0] + spread * (0.1 / len(solution) ** 0.5)
        to_unit(solution)
    return lengths, solution


def live_components(weights: Array, dtype: DType) -> Array:
    """Which components have more weight than rounding gives. The columns of the others are arbitrary."""
    live: Array = np.abs(weights) > 100 * np.finfo(dtype).eps * np.abs(weights).max()
    return live


def congruences(first: Sequence[Array], second: Sequence[Array]) -> Array:
    """The cosine of each component of `first` with each of `second`, given columns of length 1."""
    cosines: Array = np.prod([a.T.conj() @ b for a, b in zip(first, second, strict=True)], axis=0)
    return cosines


def own_parts(factors: Sequence[Array], weights: Array | float = 1.0) -> Array:
    """For each component, the norm of what would be lost if it were dropped and one mode's factor were refitted.

    The mode is whichever loses least. A component that nearly copies another thus has a small part of its own.
    """
    grams = [row_gram(factor.T) for factor in factors]
    gammas = np.array([math.prod(grams[:mode] + grams[mode + 1 :]) for mode in range(len(grams))])
    inverses = np.linalg.inv(gammas + (1e-13 * gammas + 1e-150) * np.eye(len(grams[0])))
    parts: Array = weights * np.sqrt(np.abs(np.diagonal(grams, 0, 1, 2) / inverses.diagonal(0, 1, 2))).min(0)
    return parts


def is_promising(parts: Array, distance: float) -> bool:
    """Whether the squared `distance` from the data is no more than a few typical components would explain.

    `parts` are the components' `own_parts`. A better minimum could then remove much of the distance. Where far more
    is left, all minima fit about equally well.
    """
    return bool(distance <= MISSING_COMPONENTS * np.median(parts) ** 2)


def narrow_unfoldings(weights: Array, factors: Sequence[Array]) -> list[Array]:
    """For each mode, a matrix of `rank` columns with the left singular vectors and values of the model's unfolding."""
    grams, matrices = [row_gram(factor.T) for factor in factors], []
    for mode, factor in enumerate(factors):
        squares, vectors = np.linalg.eigh(math.prod(grams[:mode] + grams[mode + 1 :]))
        root = weights[:, None] * vectors * np.sqrt(np.maximum(squares, 0))
        matrices.append(matmul(in_double(factor), root))
    return matrices
