"""Whittaker's smoother: least squares with a penalty on second differences."""

import functools
import math

import numpy as np
import scipy
import scipy.linalg

from hosvd._runtime.typing import Array

# The least and the greatest ratio of penalty to weight. Below, nothing changes. Above, the banded system has no
# digits left, and sequences of up to a thousand numbers are straight lines already.
RATIOS = 1e-16, 1e11
MOST_EXCHANGES = 50  # rounds of the active-set method, which usually takes under ten


@functools.lru_cache(maxsize=16)
def _eigenvalues(size: int) -> Array:
    """Those of D^T D for second differences D that are not zero, to a close approximation."""
    values: Array = (2 * np.sin(np.pi / 2 * (np.arange(size - 2) + 1.5) / size)) ** 4
    return values


def smoothing_ratio(size: int, roughness: float, noise: float) -> float:
    """The ratio of penalty to weight at which a smoothed sequence of this `roughness` is most likely.

    At the maximum of the restricted likelihood, the penalty equals the variance of the `noise` times the degrees of
    freedom that the smoother leaves to curvature (Schall, 1991).
    """

    def excess(exponent: float) -> float:
        ratio = math.exp(exponent)
        return ratio * roughness - noise * float(np.sum(1 / (1 + ratio * _eigenvalues(size))))

    low, high = map(math.log, RATIOS)
    if excess(low) >= 0:
        return 0.0
    return RATIOS[1] if excess(high) <= 0 else math.exp(scipy.optimize.brentq(excess, low, high, xtol=1e-9))


def smoothed(target: Array, weights: Array, amount: float, nonnegative: bool) -> Array:
    """The a that minimises the sum of weights |a - target|^2 plus `amount` times its squared second differences."""
    size, stencil = len(target), np.array([1.0, -2, 1])
    if size < 3:
        return np.maximum(target, 0) if nonnegative else target
    bands = np.zeros((3, size))  # the diagonal, and the two below it
    for offset in range(3):
        bands[offset, : size - offset] = amount * np.convolve(
            np.ones(size - 2), stencil[offset:] * stencil[: 3 - offset]
        )
    bands[0] += weights
    free = np.ones(size, bool)
    for _ in range(MOST_EXCHANGES):
        # Entries that are held at zero are cut off from their neighbours.
        reduced = bands * [np.ones(size), free & np.roll(free, -1), free & np.roll(free, -2)]
        result: Array = scipy.linalg.solveh_banded(
            reduced, weights * target * free, lower=True, check_finite=False
        )
        if not nonnegative:
            return result
        slope = weights * (target - result) - amount * np.convolve(np.diff(result, 2), stencil)
        before, free = free, np.where(free, result > 0, slope > 0)
        if np.array_equal(free, before):
            break
    return np.maximum(result, 0)
