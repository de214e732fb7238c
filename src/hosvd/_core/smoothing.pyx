"""Whittaker's smoother: least squares with a penalty on second differences."""

from libc.math cimport M_PI, exp, fabs, log, sin

import numpy as np


# The least and the greatest ratio of penalty to weight. Below, nothing changes. Above, the banded system has no
# digits left, and sequences of up to a thousand numbers are straight lines already.
cdef double LEAST_RATIO = 1e-16, GREATEST_RATIO = 1e11
cdef int MOST_EXCHANGES = 50  # rounds of the active-set method, which usually takes under ten


def smoothing_ratios(Py_ssize_t size, const double[:] roughnesses, double noise):
    """For each roughness, the ratio of penalty to weight at which a smoothed sequence that has it is most likely.

    At the maximum of the restricted likelihood, the penalty equals the variance of the `noise` times the degrees of
    freedom that the smoother leaves to curvature (Schall, 1991). The logarithm of the first over the second rises with
    that of the ratio, at a slope between 1 and 2, so Newton's method converges from anywhere.
    """
    result = np.zeros(roughnesses.shape[0])
    if size < 3 or not noise > 0:
        return result
    cdef double[::1] ratios = result, eigenvalues = np.empty(size - 2)
    cdef double ratio, before, freedom, squares, kept
    cdef Py_ssize_t i, r
    for i in range(size - 2):  # those of D^T D for second differences D that are not zero, to a close approximation
        eigenvalues[i] = (2 * sin(M_PI / 2 * (i + 1.5) / size)) ** 4
    for r in range(ratios.shape[0]):
        ratio = 1
        for _ in range(100):
            freedom = squares = 0
            for i in range(size - 2):
                kept = 1 / (1 + ratio * eigenvalues[i])
                freedom, squares = freedom + kept, squares + kept * kept
            before = ratio
            ratio *= exp((log(noise * freedom) - log(ratio * roughnesses[r])) / (2 - squares / freedom))
            ratio = min(max(ratio, LEAST_RATIO), GREATEST_RATIO)
            if fabs(ratio - before) <= 1e-9 * ratio:
                break
        ratios[r] = ratio if ratio > LEAST_RATIO else 0
    return result


cdef void solve(const double[:] target, const double[:] weights, double amount, const double* free, Py_ssize_t size,
                double* result, double* pivots, double* first, double* second) noexcept nogil:
    """By L D L^T, where L has a `first` and a `second` band. Entries that are not `free` are cut off, and get zero.

    Each array can be read two places before its start and after its end.
    """
    cdef Py_ssize_t i
    cdef int starts, centres, ends  # whether a second difference does so at i
    for i in range(size):
        starts, centres, ends = i < size - 2, 0 < i < size - 1, i > 1
        pivots[i] = (weights[i] + amount * (starts + 4 * centres + ends)
                     - first[i - 1] ** 2 * pivots[i - 1] - second[i - 2] ** 2 * pivots[i - 2])
        pivots[i] = max(pivots[i], weights[i])  # which only rounding could break
        first[i] = (-2 * amount * (starts + centres) * free[i] * free[i + 1]
                    - second[i - 1] * first[i - 1] * pivots[i - 1]) / pivots[i]
        second[i] = amount * starts * free[i] * free[i + 2] / pivots[i]
        result[i] = weights[i] * target[i] * free[i] - first[i - 1] * result[i - 1] - second[i - 2] * result[i - 2]
    for i in range(size - 1, -1, -1):
        result[i] = result[i] / pivots[i] - first[i] * result[i + 1] - second[i] * result[i + 2]


def smoothed(const double[:] target, const double[:] weights, double amount, bint nonnegative):
    """The a that minimises the sum of weights (a - target)^2 plus `amount` times its squared second differences."""
    cdef Py_ssize_t size = target.shape[0], i
    if weights.shape[0] != size:
        raise ValueError("the target and its weights differ in length")
    memory = np.zeros((6, size + 4))
    cdef double[:, ::1] rows = memory
    cdef double* result = &rows[0, 2]
    cdef double* free = &rows[1, 2]
    cdef double* bends = &rows[2, 2]
    cdef double slope, is_free
    cdef bint is_settled
    with nogil:
        for i in range(size):
            free[i] = 1
        for _ in range(MOST_EXCHANGES):
            solve(target, weights, amount, free, size, result, &rows[3, 2], &rows[4, 2], &rows[5, 2])
            if not nonnegative:
                break
            for i in range(1, size - 1):
                bends[i] = result[i - 1] - 2 * result[i] + result[i + 1]
            is_settled = True
            for i in range(size):
                slope = weights[i] * (target[i] - result[i]) - amount * (bends[i - 1] - 2 * bends[i] + bends[i + 1])
                is_free = (result[i] if free[i] else slope) > 0
                is_settled, free[i], result[i] = is_settled and is_free == free[i], is_free, max(result[i], 0)
            if is_settled:
                break
    return memory[0, 2:size + 2]
