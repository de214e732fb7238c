"""The built-in losses entry by entry, and the linearisation of any loss. loops/losses.h describes both."""

from cython.parallel cimport prange
from libc.stddef cimport ptrdiff_t

from hosvd._core.machine cimport active_isa, team

import numpy as np

from hosvd._core import tuning


cdef extern from "loops/losses.h" nogil:
    enum:
        LOSS_SQUARES, LOSS_HUBER, LOSS_POISSON, LOSS_BERNOULLI, LOSS_GAMMA, LOSS_GIVEN, LOSS_RUN

    struct linearisation:
        int kind, additive
        double unit, usual_curvature
        const double* x
        const double* m
        const double* w
        const double* terms
        ptrdiff_t stride
        double* working_values
        double* working_weights
        double* squared_errors

    struct losses_loops:
        void (*evaluate)(int, ptrdiff_t, const double*, const double*, double*, ptrdiff_t) noexcept nogil
        void (*linearise)(const linearisation*, ptrdiff_t, ptrdiff_t, double*) noexcept nogil

    const losses_loops* losses_select(int isa, size_t real_bytes)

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


cdef double run_total(const losses_loops* loops, int kind, Py_ssize_t count, const double* x, const double* m,
                      const double* w, Py_ssize_t w_step, double unit) noexcept nogil:
    cdef double rows[5][LOSS_RUN]
    cdef double total = 0, inverse = 1 / unit
    cdef Py_ssize_t i
    for i in range(count):
        rows[0][i], rows[1][i] = x[i] * inverse, m[i] * inverse
    loops.evaluate(kind, count, rows[0], rows[1], rows[2], LOSS_RUN)
    for i in range(count):
        total += w[i * w_step] * rows[2][i]
    return total


def total(str name, const double[::1] x, const double[::1] m, const double[:] w, double unit, int threads):
    """The sum of w times a built-in loss of x / unit and m / unit."""
    cdef const losses_loops* loops = losses_select(active_isa(), 8)
    cdef Py_ssize_t size = x.shape[0], first
    cdef int kind = KINDS[name]
    if m.shape[0] != size or w.shape[0] != size:
        raise ValueError("the data, the model and the weights differ in length")
    result = np.empty((size + LOSS_RUN - 1) // LOSS_RUN)
    cdef double[::1] sums = result
    threads = threads if size > SERIAL_ENTRIES else 1
    for first in prange(0, size, LOSS_RUN, nogil=True, num_threads=team(threads), schedule="static"):
        sums[first // LOSS_RUN] = run_total(loops, kind, min(<Py_ssize_t>LOSS_RUN, size - first), &x[first], &m[first],
                                            &w[first], w.strides[0] // 8, unit)
    return float(result.sum())


def linearise(loss, const double[::1] x, const double[::1] m, const double[::1] w, bint additive, double unit,
              double usual_curvature, int threads):
    """Three rows, of working values, their weights and squared errors; and the sums of the loss and of the distance.

    `loss` is the name of a built-in one, or the three rows that `evaluate` would give for another.
    """
    cdef const losses_loops* loops = losses_select(active_isa(), 8)
    cdef Py_ssize_t size = x.shape[0], run
    cdef const double[:, ::1] given = None if isinstance(loss, str) else loss
    if m.shape[0] != size or w.shape[0] != size or given is not None and (given.shape[0], given.shape[1]) != (3, size):
        raise ValueError("the data, the model, the weights and the terms of the loss differ in length")
    result, partial_sums = np.empty((3, size)), np.zeros(((size + LOSS_RUN - 1) // LOSS_RUN, 2))
    if not size:
        return result, partial_sums.sum(0)
    cdef double[:, ::1] out = result, sums = partial_sums
    cdef linearisation job = linearisation(
        kind=LOSS_GIVEN, additive=additive, unit=unit, usual_curvature=usual_curvature, x=&x[0], m=&m[0], w=&w[0],
        terms=NULL, stride=size, working_values=&out[0, 0], working_weights=&out[1, 0], squared_errors=&out[2, 0])
    if given is None:
        job.kind = KINDS[loss]
    else:
        job.terms = &given[0, 0]
    threads = threads if size > SERIAL_ENTRIES else 1
    for run in prange(sums.shape[0], nogil=True, num_threads=team(threads), schedule="static"):
        loops.linearise(&job, run * LOSS_RUN, min(<Py_ssize_t>LOSS_RUN, size - run * LOSS_RUN), &sums[run, 0])
    return result, partial_sums.sum(0)
