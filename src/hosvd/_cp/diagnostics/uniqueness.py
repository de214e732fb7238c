"""Kruskal's test of whether a CP model is unique."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hosvd._cp.checks import check_factor, check_pair
from hosvd._objectives.components import with_unit_columns
from hosvd._runtime.options import check_number

K_RANK_WORK = 2e9  # multiplications that one size of column subsets may take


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
    factor = check_factor(matrix, "matrix")
    lengths, (columns,) = with_unit_columns([factor], np.result_type(factor, float))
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
