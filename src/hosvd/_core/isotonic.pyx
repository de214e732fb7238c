"""Unimodal regression in linear time, from the isotonic regressions of all prefixes (Stout, 2008)."""

import numpy as np


cdef void pool_prefixes(const double[:] targets, const double[:] weights, double floor, double[:] levels,
                        Py_ssize_t[:] firsts, double[:] gains, double[:] totals) noexcept nogil:
    """Pool adjacent violators. The best rising fit of the first i + 1 targets ends in a block that starts at
    firsts[i] and has the mean levels[i]; raised to `floor`, it lowers their sum of squares by gains[i + 1].
    """
    cdef Py_ssize_t i, before
    cdef double level
    gains[0] = 0
    for i in range(targets.shape[0]):
        levels[i], totals[i], before = targets[i], weights[i], i - 1
        while before >= 0 and levels[before] >= levels[i]:
            totals[i] += totals[before]
            levels[i] += (levels[before] - levels[i]) * (totals[before] / totals[i])
            before = firsts[before] - 1
        firsts[i], level = before + 1, max(levels[i], floor)
        gains[i + 1] = gains[before + 1] + totals[i] * level * (2 * levels[i] - level)


def unimodal(targets, weights, double floor):
    """The sequence, at least `floor`, that rises and then falls, nearest to `targets` under positive `weights`."""
    cdef Py_ssize_t size = len(targets), side, stop, i
    cdef double[:] fitted
    result = np.empty(size)
    levels, firsts, gains = np.empty((2, size)), np.empty((2, size), np.intp), np.empty((2, size + 1))
    cdef const double[:, ::1] means = levels
    cdef const Py_ssize_t[:, ::1] starts = firsts
    for side, step in enumerate((1, -1)):
        pool_prefixes(targets[::step], weights[::step], floor, levels[side], firsts[side], gains[side], result)
    cdef Py_ssize_t rising = (gains[0] + gains[1, ::-1]).argmax()
    for side, step in enumerate((1, -1)):
        fitted, stop = result[::step], size - rising if side else rising
        while stop > 0:
            for i in range(starts[side, stop - 1], stop):
                fitted[i] = max(means[side, stop - 1], floor)
            stop = starts[side, stop - 1]
    return result
