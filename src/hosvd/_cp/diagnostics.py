"""Judging a CP model: against another, against the data, and for uniqueness."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from hosvd._cp.checks import check_factor, check_pair
from hosvd._objectives.components import (
    congruences,
    with_unit_columns,
)
from hosvd._operands.base import Operand
from hosvd._operands.convert import as_operand, check_observed
from hosvd._operands.low_rank import CPValues
from hosvd._operands.observed.base import WeightedOperand
from hosvd._runtime.memory import check_fits
from hosvd._runtime.options import check_flag, check_number
from hosvd._runtime.threads import thread_scope
from hosvd._runtime.typing import Array

K_RANK_WORK = 2e9  # multiplications that one size of column subsets may take


def _components(model: Any, name: str) -> tuple[Array, list[Array]]:
    weights, factors = check_pair(model, name)
    return with_unit_columns(factors, np.result_type(weights, *factors, float), weights)


def factor_match_score(first: Any, second: Any, *, weights: bool = False) -> float:
    """How alike two CP models' components are, from 0 to 1, whatever their order, scale, sign or phase.

    It is the mean, over the best pairing of components, of the product of their columns' absolute cosines.
    If the ranks differ, it is over those of the smaller model.

    Parameters
    ----------
    first, second : CP or (weights, factors)
        Two models of the same shape. In a pair, the weights may be None, and factor n has shape (I_n, rank).
    weights : bool
        Also multiply each pair's score by the ratio of its smaller weight to its larger.

    Returns
    -------
    float
        The score; above 0.95 is commonly read as the same solution.

    Raises
    ------
    TypeError, ValueError
        If an argument is not a CP model, or the shapes differ.

    See Also
    --------
    rank_scan : Scores fits from different starts in this way.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> a, b = np.random.default_rng(0).random((2, 5, 3))
    >>> round(hosvd.factor_match_score((None, [a, b]), (None, [-2 * a[:, ::-1], b[:, ::-1]])), 6)
    1.0
    """
    (left_weights, left), (right_weights, right) = _components(first, "first"), _components(second, "second")
    shapes = [tuple(map(len, factors)) for factors in (left, right)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"first and second must have the same shape, got {shapes[0]} and {shapes[1]}")
    scores = np.minimum(np.abs(congruences(left, right)), 1)
    if check_flag("weights", weights):
        larger = np.maximum.outer(left_weights, right_weights)
        scores *= np.divide(
            np.minimum.outer(left_weights, right_weights), larger, np.ones_like(larger), where=larger > 0
        )
    return float(scores[linear_sum_assignment(scores, maximize=True)].mean())


def core_consistency(
    model: Any, x: Any, mask: ArrayLike | None = None, *, threads: int | None = None
) -> float:
    """Bro and Kiers' core consistency (CORCONDIA): how little the data asks components to interact.

    The least-squares Tucker core G for the model's factors is compared with the superdiagonal I that CP
    assumes, as 100 (1 − ‖G − I‖² / rank). The weights go into the first factor, as in TLViz, and missing values
    are taken from the model. It uses least squares whatever loss the model was fitted with.

    Parameters
    ----------
    model : CP or (weights, factors)
        The model. In a pair, the weights may be None.
    x : array_like, sparse array or Observed, of the model's shape
        The tensor that it was fitted to.
    mask : array_like of bool, of the model's shape, optional
        For dense `x`, true where it is observed.
    threads : int, optional
        The number of threads; by default, all that this process may use.

    Returns
    -------
    float
        Nearly 100 for a rank that suits the data; under about 50, or negative, for too high a rank.

    Raises
    ------
    ValueError
        If the shapes differ, nothing is observed, or a core of rank**d entries would not fit in memory.

    See Also
    --------
    rank_scan : Tabulates it for several ranks.

    References
    ----------
    R. Bro and H. A. L. Kiers, "A new efficient method for determining the number of components in PARAFAC
    models", Journal of Chemometrics 17 (2003).

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> x = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).random((3, 10, 2)))
    >>> round(hosvd.core_consistency(hosvd.CPD(2).fit(x), x))
    100
    """
    weights, factors = _components(model, "model")
    with thread_scope(threads):
        operand = as_operand(x, mask, like=np.dtype(np.complex64) if np.iscomplexobj(factors[0]) else None)
        check_observed(operand)
        if operand.shape != tuple(map(len, factors)):
            raise ValueError(f"x has shape {operand.shape}, but model has shape {tuple(map(len, factors))}")
        return consistency_with(operand, weights, factors)


def consistency_with(operand: Operand, weights: Array, factors: list[Array]) -> float:
    rank, order = len(weights), len(factors)
    check_fits("the core", (rank,) * order, operand.dtype, "core consistency needs a smaller rank")
    weights = weights * operand.scale
    weighted = [factors[0] * weights, *factors[1:]]
    inverses = [np.linalg.pinv(factor) for factor in weighted]
    # G - I is the residual's own core. Where a factor is not of full rank, that picks the G nearest to I.
    adjoints = [inverse.T.conj().astype(operand.dtype) for inverse in inverses]
    if isinstance(operand, WeightedOperand):
        gap = operand.residual(CPValues(weights, [f.astype(operand.dtype) for f in factors])).project(
            adjoints
        )
    else:
        seen = CPValues(np.ones(rank), [inverse @ f for inverse, f in zip(inverses, weighted, strict=True)])
        gap = operand.zero_filled().project(adjoints) - seen.dense()
    idle = np.count_nonzero(weights == 0)  # each leaves a 0 where I has a 1
    return float(100 * (1 - (np.vdot(gap, gap).real + idle) / rank))


def k_rank(matrix: ArrayLike, *, tol: float = 1e-6) -> int:
    """The Kruskal rank: the largest k such that every k columns are linearly independent.

    Parameters
    ----------
    matrix : array_like of shape (I, rank)
        A factor matrix.
    tol : float
        Columns of length 1 count as dependent if their smallest singular value is at most this.

    Returns
    -------
    int
        The k-rank; 0 if a column is zero.

    Raises
    ------
    ValueError
        If the columns are dependent, and have too many subsets to check.

    See Also
    --------
    kruskal_condition : The test of uniqueness that rests on it, and its source.

    Examples
    --------
    >>> import hosvd
    >>> hosvd.k_rank([[1, 0, 1], [0, 1, 1]]), hosvd.k_rank([[1, 0, 2], [0, 1, 0]])
    (2, 1)
    """
    check_number("tol", tol, below=1)
    lengths, (columns,) = with_unit_columns(
        [factor := check_factor(matrix, "matrix")], np.result_type(factor, float)
    )
    if not lengths.all():
        return 0
    triangle = np.linalg.qr(columns).R.T
    count = len(triangle)
    for k in range(np.count_nonzero(np.linalg.svd(triangle, compute_uv=False) > tol), 1, -1):
        if k < count and math.comb(count, k) * (10 * k**3 + 5000) > K_RANK_WORK:
            raise ValueError(
                f"the k-rank of matrix needs {math.comb(count, k):,} subsets of {k} columns: too many"
            )
        subsets = itertools.combinations(range(count), k)
        while batch := list(itertools.islice(subsets, 2000)):
            if np.linalg.svd(triangle[np.array(batch)], compute_uv=False)[:, -1].min() <= tol:
                break
        else:
            return k
    return 1


class KruskalCheck(NamedTuple):
    """The outcome of `kruskal_condition`. It is true if the condition holds.

    Attributes
    ----------
    holds : bool
        Whether the k-ranks sum to at least `needed`.
    k_ranks : tuple of int
        The k-rank of each factor.
    needed : int
        2 rank + order − 1; for one component, the order.
    """

    holds: bool
    k_ranks: tuple[int, ...]
    needed: int

    def __bool__(self) -> bool:
        return self.holds


def kruskal_condition(model: Any, *, tol: float = 1e-6) -> KruskalCheck:
    """Check Kruskal's condition, which is sufficient, though not necessary, for a CP model to be unique.

    Parameters
    ----------
    model : CP or (weights, factors)
        The model. In a pair, the weights may be None.
    tol : float
        As in `k_rank`.

    Returns
    -------
    KruskalCheck
        The verdict and the k-ranks behind it.

    Raises
    ------
    ValueError
        If a factor's columns are dependent, and have too many subsets to check.

    See Also
    --------
    k_rank : The k-rank of one factor.

    References
    ----------
    J. B. Kruskal, "Three-way arrays: rank and uniqueness of trilinear decompositions, with application to
    arithmetic complexity and statistics", Linear Algebra and its Applications 18 (1977).

    N. D. Sidiropoulos and R. Bro, "On the uniqueness of multilinear decomposition of N-way arrays", Journal of
    Chemometrics 14 (2000), for more than three modes.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> hosvd.kruskal_condition((None, [np.eye(2)] * 3))
    KruskalCheck(holds=True, k_ranks=(2, 2, 2), needed=6)
    """
    weights, factors = check_pair(model, "model")
    k_ranks = tuple(k_rank(factor * (weights != 0), tol=tol) for factor in factors)
    needed = 2 * len(weights) + len(factors) - 1 if len(weights) > 1 else len(factors)
    return KruskalCheck(sum(k_ranks) >= needed, k_ranks, needed)
