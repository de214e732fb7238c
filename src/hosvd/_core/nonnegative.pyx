"""Non-negative least squares from normal equations, one row at a time, by an active-set method.

A row x >= 0 minimises x Gamma x^T - 2 x psi^T. Each round takes a few passes of coordinate descent, which free and
bind many variables at once, and then Lawson and Hanson's inner loop, which finds the minimum over the free ones.
Every round ends lower than the last, at the minimum of some face, so the method is finite and exact however
ill-conditioned Gamma is.
"""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.float cimport DBL_EPSILON
from libc.math cimport fabs
from libc.string cimport memcmp, memcpy

from hosvd._core.machine cimport team
from hosvd._core.normal cimport cholesky, substitute

import numpy as np

from hosvd._core import tuning


cdef enum:
    # Passes of coordinate descent in a round. One costs rank^2, and factoring the wrong set of free variables costs
    # rank^3 / 6, so a few passes pay. The result does not depend on their number, which was not tuned.
    DESCENT_PASSES = 3

cdef Py_ssize_t SERIAL_WORK = tuning.SOLVE_SERIAL_WORK
cdef Py_ssize_t BATCH_WORK = tuning.SOLVE_BATCH_WORK

cdef struct Work:  # one thread's buffers
    Py_ssize_t rank
    double ridge
    double* slope  # psi - x Gamma, which is minus half the gradient
    double* step
    double* face  # Gamma's rows and columns of the free variables
    double* lower  # their Cholesky factor
    Py_ssize_t* free
    Py_ssize_t* factored  # the free variables that `lower` belongs to; rows with one Gamma often share them
    Py_ssize_t factored_count


cdef void find_slope(const double* gamma, const double* psi, const double* x, Work* work) noexcept nogil:
    cdef Py_ssize_t r, s, rank = work.rank
    memcpy(work.slope, psi, rank * sizeof(double))
    for r in range(rank):
        if x[r] != 0:
            for s in range(rank):
                work.slope[s] -= x[r] * gamma[r * rank + s]


cdef void descend(const double* gamma, double* x, Work* work) noexcept nogil:
    """One pass of coordinate descent, which keeps the slope up to date."""
    cdef Py_ssize_t r, s, rank = work.rank
    cdef double value, change
    for r in range(rank):
        value = max(0.0, x[r] + work.slope[r] / gamma[r * rank + r]) if gamma[r * rank + r] > 0 else 0
        change = value - x[r]
        if change != 0:
            x[r] = value
            for s in range(rank):
                work.slope[s] -= change * gamma[r * rank + s]


cdef bint newton_step(const double* gamma, double* x, Work* work) noexcept nogil:
    """Move towards the minimum over the positive variables. False if one reached zero on the way."""
    cdef Py_ssize_t rank = work.rank, count = 0, blocking = -1, i, j
    cdef double length = 1
    for i in range(rank):
        if x[i] > 0:
            work.free[count], work.step[count] = i, work.slope[i]
            count += 1
    if count != work.factored_count or memcmp(work.free, work.factored, count * sizeof(Py_ssize_t)):
        for i in range(count):
            for j in range(count):
                work.face[i * count + j] = gamma[work.free[i] * rank + work.free[j]]
        cholesky(work.face, count, work.ridge, work.lower)
        memcpy(work.factored, work.free, count * sizeof(Py_ssize_t))
        work.factored_count = count
    substitute(work.lower, count, work.step)
    for i in range(count):
        if x[work.free[i]] + length * work.step[i] < 0:
            length, blocking = -x[work.free[i]] / work.step[i], i
    for i in range(count):
        x[work.free[i]] = 0 if i == blocking else max(0.0, x[work.free[i]] + length * work.step[i])
    return blocking < 0


cdef bint is_optimal(const double* gamma, const double* psi, const double* x, Work* work) noexcept nogil:
    """Whether no variable at zero has a slope that exceeds the rounding in it."""
    cdef Py_ssize_t r, s, rank = work.rank
    cdef double size
    for r in range(rank):
        if x[r] == 0 and work.slope[r] > 0 and gamma[r * rank + r] > 0:
            size = fabs(psi[r])
            for s in range(rank):
                size += fabs(gamma[r * rank + s]) * x[s]
            if work.slope[r] > 4 * DBL_EPSILON * size:
                return False
    return True


cdef void solve_row(const double* gamma, const double* psi, double* x, bint new_gamma, Work* work) noexcept nogil:
    cdef Py_ssize_t _round, _pass
    cdef bint arrived
    if new_gamma:
        work.factored_count = -1
    find_slope(gamma, psi, x, work)
    for _round in range(3 * work.rank):  # Lawson and Hanson's bound, which only rounding can reach
        for _pass in range(DESCENT_PASSES):
            descend(gamma, x, work)
        arrived = False
        while not arrived:
            arrived = newton_step(gamma, x, work)
            find_slope(gamma, psi, x, work)
        if is_optimal(gamma, psi, x, work):
            return


def solve_rows(const double[:, :, ::1] gammas, const double[:, ::1] psi, double[:, ::1] rows, double ridge,
               int threads):
    """Overwrite non-negative starting `rows` with the solutions. There is one Gamma for all, or one for each."""
    cdef Py_ssize_t count = rows.shape[0], rank = rows.shape[1], cost = rank * rank * (rank + 16), start = 0, stop, i
    cdef bint own = gammas.shape[0] > 1
    if (psi.shape[0] != count or gammas.shape[0] not in (1, count)
            or not rank == psi.shape[1] == gammas.shape[1] == gammas.shape[2]):
        raise ValueError(f"the normal equations do not fit {count} rows of {rank} unknowns")
    threads = 1 if count * cost < SERIAL_WORK else threads
    # Each thread's part is padded, so that no two share a cache line.
    cdef double[:, ::1] reals = np.empty((threads, 2 * rank * (rank + 1) + 8))
    cdef Py_ssize_t[:, ::1] indices = np.empty((threads, 2 * rank + 8), np.intp)
    cdef unsigned char[:, ::1] headers = np.empty((threads, sizeof(Work) + 64), np.uint8)
    for i in range(threads):
        (<Work*>&headers[i, 0])[0] = Work(
            rank=rank, ridge=ridge, slope=&reals[i, 0], step=&reals[i, rank], face=&reals[i, 2 * rank],
            lower=&reals[i, rank * (rank + 2)], free=&indices[i, 0], factored=&indices[i, rank], factored_count=-1)
    while start < count:
        stop = min(count, start + BATCH_WORK // cost + threads)
        for i in prange(start, stop, nogil=True, num_threads=team(threads), schedule="guided"):
            solve_row(&gammas[i if own else 0, 0, 0], &psi[i, 0], &rows[i, 0], own, <Work*>&headers[threadid(), 0])
        PyErr_CheckSignals()
        start = stop
