"""The signs of the amounts.

A slice's amounts may all change sign with its profiles, which changes nothing. If only some do, the slice's profiles
get another cross-product, and the fit is another local minimum, which sweeps seldom reach. Where profiles are nearly
orthogonal, those minima are nearly equal, and noise would choose among them. So mixed signs come at a price.
"""

import math

import numpy as np

from hosvd._core.parafac2 import grouped_grams, polar_factors, sweep_core
from hosvd._linalg.equations import ridge
from hosvd._objectives.constraints import is_mostly_negative
from hosvd._parafac2.objective import amount_equations
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array

PRICE = 9.0  # of a slice with mixed signs, in variances of the noise: they must gain three standard errors
ROUNDING = 1e-9  # a gain of this fraction of a slice's squared norm is none
STEPS = 3  # that a slice takes with each pattern of signs before it is judged
# The search for any signs works on a sample of so many slices. The fewer those are and the higher the rank, the more
# starts fail. So at full effort it has TRIES times the rank's square for eight slices, or as many as TRIES_WORK allows.
SAMPLE, TRIES, TRIES_WORK = 16, 6, 40_000
ROUNDS, ROUND_STEPS = 5, 20


def upright(factor: Array) -> Array:
    """A sign for each column, with which it is mostly positive."""
    return np.where(is_mostly_negative(factor), -1.0, 1.0)


def prevailing(amounts: Array) -> Array:
    """A sign for each component, with which most slices have amounts of one sign."""
    shares = amounts / np.maximum(np.abs(amounts).sum(0), 1e-300)
    shares /= np.maximum(np.abs(shares).sum(1, keepdims=True), 1e-300)
    return np.where(np.linalg.eigh(shares.T @ shares)[1][:, -1] < 0, -1.0, 1.0)


def slice_signs(amounts: Array) -> Array:
    """A sign for each slice, as a column, with which its amounts are mostly positive."""
    return upright(amounts.T)[:, None]


def amounts_shown(products: Array, cross: Array) -> Array:
    """X_k C^-T is P_k H D_k, so its Gram matrices, the `products`, show the amounts. `cross` is H^T H.

    Each takes the sign that best agrees with those before it.
    """
    amounts = np.sqrt(products.diagonal(0, -2, -1) / (cross.diagonal(0, -2, -1) + 1e-100))
    for r in range(1, amounts.shape[-1]):
        agreement = np.vecdot(products[..., r, :r] * cross[..., r, :r], np.sign(amounts[..., :r]))
        amounts[..., r] = np.copysign(amounts[..., r], agreement)
    return np.asarray(amounts)


def _read_off(roots: Array, loadings: Array, mixing: Array) -> Array:
    """States of a core for several pairs of C and H."""
    rows = roots @ np.linalg.pinv(loadings).mT[:, None]
    return np.concatenate([amounts_shown(rows.mT @ rows, (mixing.mT @ mixing)[:, None]), mixing, loadings], 1)


def with_any_signs(roots: Array, loadings: Array, effort: float, rng: np.random.Generator) -> Array:
    """The best state of a core with as many columns as components, from many short fits whose signs are free.

    The columns are scaled to one length. Where signs cancel, C is then nearly orthogonal, so these `loadings` compete
    with random rotations. After each round the better half goes on. They keep only C, and take H from a random slice,
    since a wrong sign in H^T H would hold those of all slices in place.
    """
    rank, lengths = len(loadings), np.linalg.norm(roots, axis=(0, 1))[:, None] + 1e-100
    roots = roots / lengths.T
    sample = rng.permutation(roots)[:SAMPLE]
    grams, least = grouped_grams(sample), math.inf
    tries = math.ceil(effort * min(TRIES * rank**2, TRIES_WORK / rank**3) / len(grams))
    field = np.linalg.qr(rng.standard_normal((tries + 1, rank, rank))).Q
    field[0] = loadings / lengths
    settings = ROUND_STEPS, True, ridge(rank, roots.dtype), thread_count()
    for _ in range(ROUNDS):
        rows = rng.choice(sample, len(field)) @ np.linalg.pinv(field).mT
        states = _read_off(sample, field, np.linalg.qr(rows).R)
        values = np.array([sweep_core(grams, state, *settings) for state in states])
        if values.min() < least:
            least, best = values.min(), states[values.argmin()]
        field = states[np.argsort(values)[: len(field) // 2 + 1], -rank:]
    (state,) = _read_off(roots, best[None, -rank:], best[None, -2 * rank : -rank])
    sweep_core(grouped_grams(roots), state, *settings)
    state[-rank:] *= lengths
    return np.asarray(state)


def _are_mixed(amounts: Array) -> Array:
    return np.asarray((amounts < 0).any(1) & (amounts > 0).any(1))


def with_better_signs(
    targets: Array, bounds: Array, gram: Array, amounts: Array, mixing: Array, noise: float, *, may_lose: bool
) -> Array | None:
    """The amounts once each slice has tried one sign for all, and turning each; or None if no slice gained.

    `targets` is the stack of the X_k C, and `gram` is C^T C. The amounts include the weights, and have their prevailing
    signs. Only if it `may_lose` does a slice give up some fit to be rid of mixed signs.
    """

    def settled(trial: Array) -> tuple[Array, Array]:
        for _ in range(STEPS):
            products = polar_factors(targets, bounds, trial, mixing, None, thread_count())[1]
            trial = (equations := amount_equations(products, mixing, gram)).solve()
        explained = np.einsum("kr,kr->k", trial, equations.rhs)
        return trial, (PRICE * noise + 10 * ROUNDING * explained) * _are_mixed(trial) - explained

    rank = len(mixing)
    best, least = settled(amounts)
    changed = np.zeros(len(amounts), bool)
    for turned in range(-1 if _are_mixed(best).any() else 0, rank if rank > 2 else rank - 1):
        trial, cost = settled(
            np.abs(best) if turned < 0 else np.where(np.arange(rank) == turned, -best, best)
        )
        refund = PRICE * noise * (_are_mixed(best) > _are_mixed(trial)) * (not may_lose)
        gains = (cost + refund < least - ROUNDING * np.abs(least)) & _are_mixed(trial * best)
        best = np.where(gains[:, None], trial, best)
        least = np.where(gains, cost, least)
        changed = changed | gains
    return best if changed.any() else None


class SignSlack:
    """The slack of a restart that leaves fewer slices with mixed signs.

    It is given once, since amounts that the data wants negative drift back through zero, and would do so for ever.
    """

    def __init__(self, observed: int) -> None:
        self.for_each = PRICE / (2 * observed)

    def slack(self, before: Array, after: Array) -> float:
        slack = self.for_each * max(int(_are_mixed(before).sum() - _are_mixed(after).sum()), 0)
        self.for_each *= not slack
        return slack
