"""Non-negative least squares from normal equations, by the active-set method of `loops/nonnegative.c`."""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.stddef cimport ptrdiff_t

from hosvd._core.machine cimport active_isa, team
from hosvd._core.strided cimport cache_aligned, ceil_div, data_of, round_up

import numpy as np

from hosvd._core import tuning


cdef extern from "loops/nonnegative.h" nogil:
    enum:
        SPARE_ROWS

    struct nonnegative_loops:
        ptrdiff_t lanes
        void (*solve)(const double*, int, const double*, ptrdiff_t, ptrdiff_t, double, double*, double*) noexcept nogil

    const nonnegative_loops* nonnegative_select(int isa, size_t real_bytes)

cdef Py_ssize_t SERIAL_WORK = tuning.SOLVE_SERIAL_WORK
cdef Py_ssize_t BATCH_WORK = tuning.SOLVE_BATCH_WORK


def solve_rows(const double[:, :, ::1] gammas, const double[:, ::1] psi, double[:, ::1] rows, double ridge,
               int threads):
    """Overwrite non-negative starting `rows` with the solutions. There is one Gamma for all, or one for each."""
    cdef Py_ssize_t count = rows.shape[0], rank = rows.shape[1], cost = rank * rank * (rank + 16), start = 0, stop, i
    cdef bint own = gammas.shape[0] > 1
    if (psi.shape[0] != count or gammas.shape[0] not in (1, count)
            or not rank == psi.shape[1] == gammas.shape[1] == gammas.shape[2]):
        raise ValueError(f"the normal equations do not fit {count} rows of {rank} unknowns")
    cdef const nonnegative_loops* loops = nonnegative_select(active_isa(), 8)
    cdef Py_ssize_t lanes = loops.lanes, size = round_up(((1 + own) * rank + SPARE_ROWS) * rank * lanes, 8)
    threads = 1 if count * cost < SERIAL_WORK else min(threads, ceil_div(count, lanes))
    memory = np.empty(threads * size + 8)
    cdef double* scratch = <double*>cache_aligned(data_of(memory))
    while start < count:
        stop = min(count, start + round_up(BATCH_WORK // cost + 1, threads * lanes))
        for i in prange(start, stop, lanes, nogil=True, num_threads=team(threads), schedule="guided"):
            loops.solve(&gammas[i if own else 0, 0, 0], own, &psi[i, 0], min(lanes, stop - i), rank, ridge, &rows[i, 0],
                        scratch + threadid() * size)
        PyErr_CheckSignals()
        start = stop
