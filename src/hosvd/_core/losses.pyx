"""The built-in losses entry by entry, and the linearisation of any loss. loops/losses.h describes both."""

from cython.parallel cimport prange
from libc.math cimport fabs
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy

from hosvd._core.machine cimport active_isa, task_count, team
from hosvd._core.partial cimport added, cleared

import numpy as np

from hosvd._core import tuning


cdef extern from "loops/losses.h" nogil:
    enum:
        LOSS_SQUARES, LOSS_HUBER, LOSS_POISSON, LOSS_BERNOULLI, LOSS_GAMMA, LOSS_GIVEN, LOSS_RUN

    struct linearisation:
        int kind, additive
        double unit, usual_curvature
        ptrdiff_t stride

    struct losses_loops:
        void (*evaluate)(int, ptrdiff_t, const double*, const double*, double*, ptrdiff_t) noexcept nogil
        void (*linearise)(const linearisation*, ptrdiff_t, const double*, const double*, const double*, const double*,
                          double*, double*) noexcept nogil

    const losses_loops* losses_select(int isa, size_t real_bytes)

ctypedef fused weight:
    double
    uint8_t

# The bits of a positive double rise with it, and its leading ones name one of four bins to each doubling. The bins span
# 2^-384 to 2^128, far beyond the squared errors that matter in data of norm 1. The two at the ends take the rest.
cdef enum:
    DROPPED_BITS = 50
    FIRST_BIN = 4 * (1023 - 384)
    HISTOGRAM_BINS = 4 * 512
BINS = HISTOGRAM_BINS

cdef dict KINDS = {"squares": LOSS_SQUARES, "huber": LOSS_HUBER, "poisson": LOSS_POISSON, "bernoulli": LOSS_BERNOULLI,
                   "gamma": LOSS_GAMMA}
cdef Py_ssize_t SERIAL_ENTRIES = tuning.LOSS_SERIAL_ENTRIES


def evaluate(str name, const double[::1] x, const double[::1] m, int threads):
    """The values, gradients and curvatures of a built-in loss, as three rows."""
    cdef const losses_loops* loops = losses_select(active_isa(), 8)
    cdef Py_ssize_t size = x.shape[0], first
    cdef int kind = KINDS[name]
    if m.shape[0] != size:
        raise ValueError("the data and the model differ in length")
    result = np.empty((3, size))
    cdef double[:, ::1] terms = result
    threads = threads if size > SERIAL_ENTRIES else 1
    for first in prange(0, size, LOSS_RUN, nogil=True, num_threads=team(threads), schedule="static"):
        loops.evaluate(kind, min(<Py_ssize_t>LOSS_RUN, size - first), &x[first], &m[first], &terms[0, first], size)
    return result


cdef void linearise_piece(const losses_loops* loops, const linearisation* job, const double[::1] x, double scale,
                          const double[::1] m, const weight[:] w, const double* given, Py_ssize_t first,
                          Py_ssize_t stop, double* working, double* sums, double* bins) noexcept nogil:
    cdef double values[LOSS_RUN]
    cdef double weights[LOSS_RUN]
    cdef double out[3 * LOSS_RUN]
    cdef Py_ssize_t count, i
    cdef uint64_t bits = 0
    while first < stop:
        count = min(<Py_ssize_t>LOSS_RUN, stop - first)
        for i in range(count):
            values[i] = scale * x[first + i]
        for i in range(count):
            weights[i] = w[first + i]
        loops.linearise(job, count, values, &m[first], weights, given + first if given else NULL, out, sums)
        for i in range(2 if working else 0):
            memcpy(working + i * job.stride + first, out + i * LOSS_RUN, count * sizeof(double))
        for i in range(count if bins else 0):
            memcpy(&bits, out + 2 * LOSS_RUN + i, sizeof(double))
            bits = min(max(bits >> DROPPED_BITS, <uint64_t>FIRST_BIN) - FIRST_BIN, <uint64_t>HISTOGRAM_BINS - 1)
            bins[2 * bits] += weights[i] > 0
            bins[2 * bits + 1] += fabs(m[first + i]) * (weights[i] > 0)
        first += count


def linearise(loss, const double[::1] x, double scale, const double[::1] m, const weight[:] w, bint additive,
              double unit, double usual_curvature, bint working, int threads):
    """Compare scale * x with m. `loss` names a built-in one, or is the three rows that `evaluate` gives for another.

    Returns the sums of the loss, of the distance and of the squared errors. With them come the `working` values and
    weights as two rows; or else, for an additive loss, a histogram of the squared errors, with a column that counts
    them, and one that sums the model's sizes.
    """
    cdef const losses_loops* loops = losses_select(active_isa(), 8)
    cdef Py_ssize_t size = x.shape[0], piece
    cdef const double[:, ::1] given = None if isinstance(loss, str) else loss
    if m.shape[0] != size or w.shape[0] != size or given is not None and (given.shape[0], given.shape[1]) != (3, size):
        raise ValueError("the data, the model, the weights and the terms of the loss differ in length")
    cdef linearisation job = linearisation(KINDS[loss] if given is None else LOSS_GIVEN, additive, unit,
                                           usual_curvature, size)
    cdef bint counts = additive and not working
    threads = max(1, min(threads, size // SERIAL_ENTRIES))
    cdef Py_ssize_t pieces = task_count(size / (16.0 * SERIAL_ENTRIES), threads)
    rows = np.empty((2, size if working else 0))
    partial_sums = cleared((pieces, 16 + 2 * HISTOGRAM_BINS * counts), threads)
    cdef double[:, ::1] out = rows, sums = partial_sums
    cdef const double* terms = &given[0, 0] if size and given is not None else NULL
    cdef double* first = &out[0, 0] if size and working else NULL
    for piece in prange(pieces, nogil=True, num_threads=team(threads), schedule="dynamic"):
        linearise_piece(loops, &job, x, scale, m, w, terms, size * piece // pieces, size * (piece + 1) // pieces,
                        first, &sums[piece, 0], &sums[piece, 16] if counts else NULL)
    totals = added(partial_sums, threads)
    return totals[:3], rows if working else totals[16:].reshape(-1, 2)


cdef double lower_edge(Py_ssize_t place) noexcept:
    cdef uint64_t bits = <uint64_t>(FIRST_BIN + place) << DROPPED_BITS
    cdef double edge = 0
    memcpy(&edge, &bits, sizeof(double))
    return edge


def quantile(const double[:] counts, double share):
    """That of one column of a histogram, interpolated within its bin. The first bin holds what counts as zero."""
    cdef double total = 0, below = 0
    cdef Py_ssize_t place
    for place in range(counts.shape[0]):
        total += counts[place]
    for place in range(counts.shape[0]):
        below += counts[place]
        if below >= share * total:
            if place == 0:
                break
            above = min((below - share * total) / counts[place], 1)
            return lower_edge(place + 1) - (lower_edge(place + 1) - lower_edge(place)) * above
    return 0.0
