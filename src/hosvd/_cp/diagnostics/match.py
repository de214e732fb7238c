"""Pairing the components of two CP models, and scoring how alike they are."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy

from hosvd._cp.checks import check_components
from hosvd._cp.model import CP
from hosvd._labels.factors import align_factors, modes_of_model
from hosvd._labels.modes import Modes, position_of
from hosvd._objectives.components import Components, congruences, live_components, with_unit_columns
from hosvd._runtime.options import check_flag
from hosvd._runtime.typing import Array


class _Matching(NamedTuple):
    first: Array
    second: Array
    scores: Array


class _Compared(NamedTuple):
    """Two models with columns of length 1, both with these `modes`, and the second's `loss`."""

    first: Components
    second: Components
    skipped: Collection[int]
    modes: Modes | None
    loss: Any


class FactorMatch(_Matching):
    """The outcome of `factor_match`: component ``first[k]`` of one model goes with ``second[k]`` of the other.

    Attributes
    ----------
    first, second : ndarray of int, of shape (n,)
        The components of each model, where n is the smaller rank. `first` ascends.
    scores : ndarray of shape (n,)
        How alike each pair is, from 0 to 1.
    """

    _compared: _Compared

    @property
    def score(self) -> float:
        """The mean of `scores`, which is the `factor_match_score`."""
        return float(self.scores.mean())

    @cached_property
    def aligned(self) -> CP:
        """The second model in the order and with the signs or phases of the first, and with columns of length 1.

        It is the same tensor, so if a component's signs cannot all agree, a skipped mode gives way, or else the one
        that matches least. Components without a partner come last. Of the fit, only its loss is kept.
        """
        first, second, skipped, modes, loss = self._compared
        order = np.concatenate([self.second, np.setdiff1d(np.arange(len(second.weights)), self.second)])
        dtype = np.result_type(first.factors[0], second.factors[0])
        factors = [factor[:, order].astype(dtype) for factor in second.factors]
        pairs = np.arange(len(self.first))
        cosines = np.zeros((len(factors), len(pairs)), dtype)
        for mode in set(range(len(factors))) - set(skipped):
            cosines[mode] = np.vecdot(factors[mode].T[pairs], first.factors[mode].T[self.first])
        phases = np.where(cosines == 0, 1, np.sign(cosines))
        phases[np.abs(cosines).argmin(0), pairs] /= phases.prod(0)
        for factor, phase in zip(factors, phases, strict=True):
            factor[:, pairs] *= phase
        return CP(second.weights[order], tuple(factors), loss=loss)._labelled(modes)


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
        The pairs, their scores, and the second model `aligned` with the first.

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
    left, right, *_ = compared = _comparable(first, second, skip)
    scores = _cosines(compared)
    if check_flag("weights", weights):
        larger = np.maximum.outer(left.weights, right.weights)
        smaller = np.minimum.outer(left.weights, right.weights)
        scores *= np.divide(smaller, larger, np.ones_like(larger), where=larger > 0)
    return _best_pairs(scores, compared)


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


def _comparable(first: Any, second: Any, skip: Any) -> _Compared:
    """The second is brought into the order of the first's modes and labels."""
    left, right = check_components(first, "first"), check_components(second, "second")
    wanted, own, order = modes_of_model(first), modes_of_model(second), len(left.factors)
    named = skip if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]
    skipped = {position_of("a mode in skip", mode, wanted or own, order) for mode in named}
    if wanted and own:
        factors, axes = align_factors(right.factors, own, wanted, "second", "first", skip=list(skipped))
        right = with_unit_columns(factors, factors[0].dtype, right.weights)
        own = Modes(own[axis] if mode in skipped else wanted[mode] for mode, axis in enumerate(axes))
    shapes = [tuple(map(len, factors)) for _, factors in (left, right)]
    if len(shapes[1]) != order or any(shapes[0][m] != shapes[1][m] for m in set(range(order)) - skipped):
        raise ValueError(
            f"first and second must have the same shape, but for the modes in skip: got {shapes[0]} and {shapes[1]}"
        )
    if len(skipped) == order:
        raise ValueError("skip names every mode, which leaves nothing to compare")
    return _Compared(left, right, skipped, own, getattr(second, "loss", "squares"))


def recurrence(first: CP, second: CP, skipped: Collection[int] = ()) -> FactorMatch:
    """The `factor_match` of two fits, by position, in which a component without weight matches nothing."""
    left, right = check_components(first, "first"), check_components(second, "second")
    live = np.outer(live_components(left.weights, first.dtype), live_components(right.weights, second.dtype))
    compared = _Compared(left, right, skipped, second._modes, second.loss)
    return _best_pairs(_cosines(compared) * live, compared)


def _cosines(compared: _Compared) -> Array:
    left, right = (
        [f for m, f in enumerate(model.factors) if m not in compared.skipped] for model in compared[:2]
    )
    return np.asarray(np.minimum(np.abs(congruences(left, right)), 1))


def _best_pairs(scores: Array, compared: _Compared) -> FactorMatch:
    first, second = scipy.optimize.linear_sum_assignment(scores, maximize=True)
    match = FactorMatch(first, second, scores[first, second])
    match._compared = compared
    return match
