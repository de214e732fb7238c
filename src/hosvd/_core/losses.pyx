"""The built-in losses entry by entry, and the linearisation of any loss. loops/losses.h describes both."""

cimport cython
from cython.parallel cimport prange
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from hosvd._core.flat cimport FlatArray, read, room_for, view_flat, write
from hosvd._core.machine cimport active_isa, task_count, team
from hosvd._core.partial cimport added, cleared

import numpy as np

from hosvd._core import tuning


cdef extern from "loops/losses.h" nogil:
    enum:
        LOSS_SQUARES, LOSS_HUBER, LOSS_POISSON, LOSS_BERNOULLI, LOSS_GAMMA, LOSS_GIVEN, LOSS_RUN
        DROPPED_BITS, FIRST_BIN, HISTOGRAM_BINS

    struct scaled_loss:
        int kind, additive, has_weights
        double unit, usual_curvature, scale
        ptrdiff_t stride

    struct loss_run:
        ptrdiff_t count
        const double* x
        const double* m
        const double* w
        const double* given

    struct losses_loops:
        void (*evaluate)(int, ptrdiff_t, const double*, const double*, double*, ptrdiff_t) noexcept nogil
        void (*linearise)(const scaled_loss*, const loss_run*, double*, double*) noexcept nogil
        void (*measure)(const scaled_loss*, const loss_run*, double*, double*) noexcept nogil

    const losses_loops* losses_select(int isa, size_t real_bytes)

BINS = 4 * 512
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


@cython.final
cdef class Comparison:
    """Data, which is `scale` times x, and a model m, under a loss and the weights w. All are taken in C order.

    `loss` names a built-in one, or is the three rows that `evaluate` gives for another.
    """

    cdef const losses_loops* loops
    cdef scaled_loss loss
    cdef FlatArray arrays[3]
    cdef const double[:, ::1] given
    cdef tuple shape, owners
    cdef Py_ssize_t size, pieces
    cdef int threads

    def __init__(self, loss, x, double scale, m, w, bint additive, double unit, double usual_curvature, int threads):
        self.loops, self.shape, self.size, self.owners = losses_select(active_isa(), 8), x.shape, x.size, (x, m, w)
        for place, array in enumerate(self.owners):
            view_flat(&self.arrays[place], array, self.shape, range(x.ndim))
        self.given = None if isinstance(loss, str) else loss
        if self.given is not None and loss.shape != (3, self.size):
            raise ValueError("the data and the terms of the loss differ in length")
        self.loss = scaled_loss(KINDS[loss] if self.given is None else LOSS_GIVEN, additive, w.dtype != bool, unit,
                                usual_curvature, scale, self.size)
        self.threads = max(1, min(threads, self.size // SERIAL_ENTRIES))
        self.pieces = task_count(self.size / (16.0 * SERIAL_ENTRIES), self.threads)

    cdef void run_piece(self, Py_ssize_t piece, const FlatArray* values, const FlatArray* weights, double* sums,
                        double* bins) noexcept nogil:
        cdef Py_ssize_t first = self.size * piece // self.pieces, stop = self.size * (piece + 1) // self.pieces
        cdef double buffers[5][LOSS_RUN]
        cdef loss_run run
        while first < stop:
            run.count = min(<Py_ssize_t>LOSS_RUN, stop - first)
            run.x = read(&self.arrays[0], first, &buffers[0][0], run.count)
            run.m = read(&self.arrays[1], first, &buffers[1][0], run.count)
            run.w = read(&self.arrays[2], first, &buffers[2][0], run.count)
            run.given = &self.given[0, first] if self.loss.kind == LOSS_GIVEN else NULL
            if sums:
                self.loops.measure(&self.loss, &run, sums, bins)
            else:
                new_values = room_for(values, first, &buffers[3][0]) if values else &buffers[3][0]
                new_weights = room_for(weights, first, &buffers[4][0])
                self.loops.linearise(&self.loss, &run, new_values, new_weights)
                write(weights, first, new_weights, run.count)
                if values:
                    write(values, first, new_values, run.count)
            first += run.count

    def linearise(self, values, weights):
        """Write the working values, on the scale of x, unless those are None; and their weights."""
        cdef FlatArray out[2]
        cdef Py_ssize_t piece
        for place, array in enumerate((values, weights)):
            if array is not None:
                view_flat(&out[place], array, self.shape, range(len(self.shape)))
        cdef FlatArray* wanted = NULL if values is None else &out[0]
        for piece in prange(self.pieces, nogil=True, num_threads=team(self.threads), schedule="dynamic"):
            self.run_piece(piece, wanted, &out[1], NULL, NULL)

    def sums(self):
        """Those of the loss, of the distance and of the squared errors, and the histogram of an additive loss."""
        cdef bint counts = self.loss.additive
        cdef Py_ssize_t piece
        partial_sums = cleared((self.pieces, 16 + 2 * HISTOGRAM_BINS * counts), self.threads)
        cdef double[:, ::1] sums = partial_sums
        for piece in prange(self.pieces, nogil=True, num_threads=team(self.threads), schedule="dynamic"):
            self.run_piece(piece, NULL, NULL, &sums[piece, 0], &sums[piece, 16] if counts else NULL)
        totals = added(partial_sums, self.threads)
        return totals[:3], totals[16:].reshape(-1, 2)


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
