"""Core consistency: whether the data would rather have a CP model's components interact."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hosvd._cp.diagnostics.inputs import model_and_data
from hosvd._operands.base import Operand
from hosvd._operands.low_rank import CPValues
from hosvd._runtime.memory import check_fits
from hosvd._runtime.threads import thread_scope
from hosvd._runtime.typing import Array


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
        The tensor that it was fitted to. If it has labels, it is aligned with the model's.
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
    with thread_scope(threads):
        (weights, factors), operand, _ = model_and_data(model, x, mask)
        return consistency_with(operand, weights, factors)


def consistency_with(operand: Operand, weights: Array, factors: list[Array]) -> float:
    rank, order = len(weights), len(factors)
    check_fits("the core", (rank,) * order, operand.dtype, "core consistency needs a smaller rank")
    weights = weights * operand.scale
    weighted = [factors[0] * weights, *factors[1:]]
    inverses = [np.linalg.pinv(factor) for factor in weighted]
    # G - I is the residual's own core. Where a factor is not of full rank, that picks the G nearest to I.
    adjoints = [inverse.T.conj().astype(operand.dtype) for inverse in inverses]
    if operand.has_gaps_or_weights:
        model = CPValues(weights, [factor.astype(operand.dtype) for factor in factors])
        gap = operand.weighted().projected_residual(model, adjoints)
    else:
        seen = CPValues(np.ones(rank), [inverse @ f for inverse, f in zip(inverses, weighted, strict=True)])
        gap = operand.zero_filled().project(adjoints) - seen.dense()
    idle = np.count_nonzero(weights == 0)  # each leaves a 0 where I has a 1
    return float(100 * (1 - (np.vdot(gap, gap).real + idle) / rank))
