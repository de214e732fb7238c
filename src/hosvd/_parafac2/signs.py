"""The signs of the amounts.

A slice's amounts may all change sign with its profiles, which changes nothing. If only some do, the slice's profiles
get another cross-product, and the fit is another local minimum, which sweeps seldom reach. Where profiles are nearly
orthogonal, those minima are nearly equal, and noise would choose among them. So mixed signs come at a price.
"""

import numpy as np

from hosvd._core.parafac2 import polar_factors
from hosvd._objectives.constraints import is_mostly_negative
from hosvd._parafac2.objective import amount_equations
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array

PRICE = 9.0  # of a slice with mixed signs, in variances of the noise: they must gain three standard errors
ROUNDING = 1e-9  # a gain of this fraction of a slice's squared norm is none
STEPS = 3  # that a slice takes with each pattern of signs before it is judged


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


def signed_amounts(products: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The amounts and H, from each slice's estimate of D_k H^T H D_k.

    Its diagonal gives their sizes. Its other entries times those of one chosen slice have the signs of an outer
    product, whose leading eigenvector says which amounts differ in sign from that slice's. The choice is random, so
    that no slice misleads for long, and favours those that have much of every component.
    """
    sizes = np.sqrt(np.einsum("krr->kr", products))
    chosen = products[np.argmax(np.log(sizes + 1e-300).sum(1) + rng.gumbel(size=len(sizes)))]
    agreement = products * chosen * (1 - np.eye(len(chosen)))
    signs = np.where(np.linalg.eigh(agreement).eigenvectors[..., -1] < 0, -1.0, 1.0)
    cross = np.einsum("krs,kr,ks->rs", products, signs, signs) / np.maximum(sizes.T @ sizes, 1e-300)
    values, vectors = np.linalg.eigh(cross)
    return sizes * signs, (vectors * np.sqrt(np.abs(values))).T


def _are_mixed(amounts: Array) -> Array:
    return np.asarray((amounts < 0).any(1) & (amounts > 0).any(1))


def with_better_signs(
    targets: Array, bounds: Array, gram: Array, amounts: Array, mixing: Array, noise: float
) -> Array | None:
    """The amounts once each slice has tried one sign for all, and turning each; or None if no slice gained.

    `targets` is the stack of the X_k C, and `gram` is C^T C. The amounts include the weights, and have their prevailing
    signs.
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
        gains = (cost < least - ROUNDING * np.abs(least)) & _are_mixed(trial * best)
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
