"""Pairing the components of two CP models, and scoring how alike they are."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from hosvd._cp.checks import check_components
from hosvd._cp.model import CP
from hosvd._labels.factors import align_factors, modes_of_model
from hosvd._labels.modes import position_of
from hosvd._objectives.components import Components, congruences, live_components, with_unit_columns
from hosvd._runtime.options import check_flag
from hosvd._runtime.typing import Array


class FactorMatch(NamedTuple):
    """The outcome of `factor_match`: component ``first[k]`` of one model goes with ``second[k]`` of the other.

    Attributes
    ----------
    first, second : ndarray of int, of shape (n,)
        The components of each model, where n is the smaller rank. `first` ascends.
    scores : ndarray of shape (n,)
        How alike each pair is, from 0 to 1.
    """

    first: Array
    second: Array
    scores: Array

    @property
    def score(self) -> float:
        """The mean of `scores`, which is the `factor_match_score`."""
        return float(self.scores.mean())


def factor_match(first: Any, second: Any, *, weights: bool = False, skip: Any = ()) -> FactorMatch:
    """Pair the components of two CP models, and score each pair, whatever their scale, sign or phase.

    A pair's score is the product of its columns' absolute cosines. The pairing is the one of the highest total.

    Parameters
    ----------
    first, second : CP or (weights, factors)
        Two models of the same shape. In a pair, the weights may be None, and factor n has shape (I_n, rank).
        If both have labels, the second is aligned with the first.
    weights : bool
        Also multiply each pair's score by the ratio of its smaller weight to its larger.
    skip : mode or sequence of modes
        Modes to leave out, such as that of the samples, by position or name. The models may differ in those.

    Returns
    -------
    FactorMatch
        The pairs, and their scores.

    Raises
    ------
    TypeError, ValueError
        If an argument is not a CP model, the modes that are compared differ in length, or all are skipped.

    See Also
    --------
    factor_match_score : Only the mean score.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> a, b = np.random.default_rng(0).random((2, 5, 3))
    >>> hosvd.factor_match((None, [a, b]), (None, [a[:4, ::-1], -b[:, ::-1]]), skip=0).second.tolist()
    [2, 1, 0]
    """
    left, right, skipped = _comparable(first, second, skip)
    scores = _cosines(left, right, skipped)
    if check_flag("weights", weights):
        larger = np.maximum.outer(left.weights, right.weights)
        smaller = np.minimum.outer(left.weights, right.weights)
        scores *= np.divide(smaller, larger, np.ones_like(larger), where=larger > 0)
    return _best_pairs(scores)


def factor_match_score(first: Any, second: Any, *, weights: bool = False, skip: Any = ()) -> float:
    """How alike two CP models' components are, from 0 to 1, whatever their order, scale, sign or phase.

    It is the mean, over the best pairing of components, of the product of their columns' absolute cosines.
    If the ranks differ, it is over those of the smaller model.

    Parameters
    ----------
    first, second : CP or (weights, factors)
        Two models of the same shape. In a pair, the weights may be None, and factor n has shape (I_n, rank).
        If both have labels, the second is aligned with the first.
    weights : bool
        Also multiply each pair's score by the ratio of its smaller weight to its larger.
    skip : mode or sequence of modes
        Modes to leave out, such as that of the samples, by position or name. The models may differ in those.

    Returns
    -------
    float
        The score; above 0.95 is commonly read as the same solution.

    Raises
    ------
    TypeError, ValueError
        If an argument is not a CP model, the modes that are compared differ in length, or all are skipped.

    See Also
    --------
    factor_match : The pairing, and each component's score.
    split_half : Scores fits of two halves of the data in this way.

    Examples
    --------
    >>> import numpy as np, hosvd
    >>> a, b = np.random.default_rng(0).random((2, 5, 3))
    >>> round(hosvd.factor_match_score((None, [a, b]), (None, [-2 * a[:, ::-1], b[:, ::-1]])), 6)
    1.0
    """
    return factor_match(first, second, weights=weights, skip=skip).score


def _comparable(first: Any, second: Any, skip: Any) -> tuple[Components, Components, set[int]]:
    """Both models with columns of length 1, the second in the order of the first, and the modes to skip."""
    left, right = check_components(first, "first"), check_components(second, "second")
    wanted, own, order = modes_of_model(first), modes_of_model(second), len(left.factors)
    named = skip if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]
    skipped = {position_of("a mode in skip", mode, wanted or own, order) for mode in named}
    if wanted and own:
        factors, _ = align_factors(right.factors, own, wanted, "second", "first", skip=list(skipped))
        right = with_unit_columns(factors, factors[0].dtype, right.weights)
    shapes = [tuple(map(len, factors)) for _, factors in (left, right)]
    if len(shapes[1]) != order or any(shapes[0][m] != shapes[1][m] for m in set(range(order)) - skipped):
        raise ValueError(
            f"first and second must have the same shape, but for the modes in skip: got {shapes[0]} and {shapes[1]}"
        )
    if len(skipped) == order:
        raise ValueError("skip names every mode, which leaves nothing to compare")
    return left, right, skipped


def recurrence(first: CP, second: CP, skipped: Collection[int] = ()) -> FactorMatch:
    """The `factor_match` of two fits, by position, in which a component without weight matches nothing."""
    left, right = check_components(first, "first"), check_components(second, "second")
    live = np.outer(live_components(left.weights, first.dtype), live_components(right.weights, second.dtype))
    return _best_pairs(_cosines(left, right, skipped) * live)


def _cosines(first: Components, second: Components, skipped: Collection[int]) -> Array:
    left, right = ([f for m, f in enumerate(model.factors) if m not in skipped] for model in (first, second))
    return np.asarray(np.minimum(np.abs(congruences(left, right)), 1))


def _best_pairs(scores: Array) -> FactorMatch:
    first, second = linear_sum_assignment(scores, maximize=True)
    return FactorMatch(first, second, scores[first, second])
