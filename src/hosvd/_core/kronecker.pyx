"""Non-negative least squares whose Gram matrix is a Kronecker product, as that of a Tucker core is.

It is coordinate descent. The entries of one slice form a problem of the same kind with one mode fewer, and what
their change does to the other slices is passed on once, when the slice is done. So a pass costs what a gradient
does: the number of entries times the sum of the modes' sizes, not the square of that number.
"""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.string cimport memset

from hosvd._core.machine cimport team

import math

import numpy as np

from hosvd._core import tuning

cdef Py_ssize_t SERIAL_WORK = tuning.SOLVE_SERIAL_WORK
cdef Py_ssize_t BATCH_WORK = tuning.SOLVE_BATCH_WORK


cdef double descend(const double* grams, const Py_ssize_t* sizes, Py_ssize_t count, double scale,
                    const double* slope, double* x, double* image) noexcept nogil:
    """One pass over `count` entries, whose Gram matrix is `scale` times the product of the remaining `grams`.

    `image` gets that product times the change of x, and is followed by room for the slices. Returns the gain.
    """
    cdef Py_ssize_t size = sizes[0], width = count // size, i, j, k
    cdef double* own = image + count
    cdef double* part = own + width
    cdef double diagonal, entry, change, gain, total = 0
    memset(image, 0, count * sizeof(double))
    for i in range(size):
        diagonal = scale * grams[i * size + i]
        if not diagonal > 0:
            continue
        for k in range(width):
            own[k] = slope[i * width + k] - scale * image[i * width + k]
        if width == 1:
            change = max(own[0] / diagonal, -x[i])
            if change != 0:
                x[i] += change
                total += change * (2 * own[0] - diagonal * change)
                for j in range(size):
                    image[j] += grams[i * size + j] * change
            continue
        gain = descend(grams + size * size, sizes + 1, width, diagonal, own, x + i * width, part)
        if gain != 0:
            total += gain
            for j in range(size):
                entry = grams[i * size + j]
                for k in range(width):
                    image[j * width + k] += entry * part[k]
    return total


cdef void improve_one(const double* grams, const Py_ssize_t* sizes, Py_ssize_t count, double* slope, double* x,
                      int passes, double share, double* image) noexcept nogil:
    cdef double gain, total = 0
    cdef Py_ssize_t k
    for _ in range(passes):
        gain = descend(grams, sizes, count, 1, slope, x, image)
        total += gain
        for k in range(count):
            slope[k] -= image[k]
        if not gain > share * total:
            return


def improve(matrices, double[:, ::1] slopes, double[:, ::1] rows, int passes, double share, int threads):
    """Move each of the non-negative `rows` towards the minimum of x K x^T - 2 x psi^T, in place.

    K is the Kronecker product of the symmetric `matrices`. The `slopes` are psi - x K, and are kept so. A row gets
    so many `passes`, or fewer once one brings less than this `share` of the gain so far.
    """
    # A mode of size 1 only multiplies K by a number.
    single = math.prod([each[0, 0] for each in matrices if len(each) == 1])
    first, *others = [each for each in matrices if len(each) > 1] or [np.ones((1, 1))]
    matrices = [first * single, *others]
    cdef const double[::1] grams = np.concatenate(matrices, None, dtype=float)
    cdef const Py_ssize_t[::1] sizes = np.array([len(each) for each in matrices], np.intp)
    cdef Py_ssize_t count = 1, cost = 0, start = 0, stop, i
    for i in range(sizes.shape[0]):
        count, cost = count * sizes[i], cost + sizes[i]
    if slopes.shape[0] != rows.shape[0] or not count == slopes.shape[1] == rows.shape[1]:
        raise ValueError(f"the slopes and the rows must be equally many, with {count} entries each")
    cost *= count * passes
    threads = 1 if rows.shape[0] == 1 or rows.shape[0] * cost < SERIAL_WORK else threads
    # The widths of the slices at least halve from mode to mode, and each needs two buffers.
    cdef double[:, ::1] room = np.empty((threads, 3 * count + 16))
    while start < rows.shape[0]:
        stop = min(rows.shape[0], start + BATCH_WORK // cost + threads)
        for i in prange(start, stop, nogil=True, num_threads=team(threads), schedule="guided"):
            improve_one(&grams[0], &sizes[0], count, &slopes[i, 0], &rows[i, 0], passes, share, &room[threadid(), 0])
        PyErr_CheckSignals()
        start = stop
