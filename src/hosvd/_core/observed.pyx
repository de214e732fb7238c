"""Row-wise sums over a list of observed entries: its normal equations.

Entries are sorted so that each run starts[g]:starts[g + 1] lies within one slice. The caller vouches that each
coordinate is a row of its factor. All arithmetic is in double precision, and each run is summed by one thread, so
the results do not depend on the number of threads.
"""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t

from hosvd._core.machine cimport active_isa, team
from hosvd._core.strided cimport cache_aligned, check_floating, data_of, round_up

import numpy as np

from hosvd._core import tuning


cdef extern from "loops/observed.h" nogil:
    enum:
        MAX_OTHER_MODES
        ENTRY_BATCH

    struct observed_job:
        const int32_t* coords
        const double* records
        ptrdiff_t order, parts, weighted, uncertain, rank, width, factor_count
        const double* factors[MAX_OTHER_MODES]
        ptrdiff_t columns[MAX_OTHER_MODES]

    struct observed_loops:
        ptrdiff_t lanes
        void (*normal_equations)(const observed_job*, ptrdiff_t, ptrdiff_t, double*, double*, double*,
                                 double*) noexcept nogil

    const observed_loops* observed_select(int isa, size_t real_bytes)

cdef Py_ssize_t PACKING_ENTRIES = tuning.PACKING_SERIAL_ENTRIES
cdef Py_ssize_t SERIAL_WORK = tuning.SPARSE_SERIAL_WORK
cdef Py_ssize_t BATCH_WORK = tuning.OBSERVED_BATCH_WORK


cdef class PackedRows:
    """A factor, and the variances of its entries if there are any, as the vector loops read them."""

    cdef object memory
    cdef const double* rows
    cdef Py_ssize_t rank, width, parts, uncertain

    def __init__(self, factor, variances, Py_ssize_t spare, int threads):
        """Each plane of a row has room for `spare` more numbers."""
        check_floating(factor)
        self.rank, self.parts, self.uncertain = factor.shape[1], 1 + (factor.dtype.kind == "c"), variances is not None
        self.width = round_up(self.rank + spare, observed_select(active_isa(), 8).lanes)
        planes = [factor.real, factor.imag] if self.parts == 2 else [factor]
        planes += [variances] if self.uncertain else []
        cdef Py_ssize_t count = len(factor), pitch = len(planes) * self.width, place, i, r
        cdef const double[:, :] plane
        self.memory = np.empty(count * pitch + 8)
        cdef double* rows = <double*>cache_aligned(data_of(self.memory))
        self.rows = rows
        threads = threads if count * pitch > PACKING_ENTRIES else 1
        for place in range(len(planes)):
            plane = np.asarray(planes[place], float)
            if plane.shape[0] != count or plane.shape[1] != self.rank:
                raise ValueError("the factor and its variances differ in shape")
            for i in prange(count, nogil=True, num_threads=team(threads), schedule="static"):
                for r in range(self.width):
                    rows[i * pitch + place * self.width + r] = plane[i, r] if r < self.rank else 0


cdef int describe(observed_job* job, const int32_t[:, ::1] coords, const double[:, ::1] records,
                  const Py_ssize_t[::1] starts, dict factors) except -1:
    cdef PackedRows factor, first = next(iter(factors.values()))
    cdef Py_ssize_t f
    if (len(factors) > MAX_OTHER_MODES or max(factors) >= coords.shape[1] or records.shape[0] != coords.shape[0]
            or starts[starts.shape[0] - 1] > coords.shape[0] or not 0 <= records.shape[1] - first.parts <= 1):
        raise ValueError(f"the factors of modes {list(factors)} do not fit the entries")
    job.coords = &coords[0, 0] if coords.shape[0] else NULL
    job.records = &records[0, 0] if coords.shape[0] else NULL
    job.order, job.factor_count, job.weighted = coords.shape[1], len(factors), records.shape[1] - first.parts
    job.rank, job.width, job.parts, job.uncertain = first.rank, first.width, first.parts, first.uncertain
    for f, (column, factor) in enumerate(factors.items()):
        if (factor.rank, factor.width, factor.parts, factor.uncertain) != (
                job.rank, job.width, job.parts, job.uncertain):
            raise ValueError("the factors were not packed alike")
        job.factors[f], job.columns[f] = factor.rows, column
    if job.width % observed_select(active_isa(), 8).lanes:
        raise ValueError("the factors were packed for another instruction set")
    return 0


cdef Py_ssize_t batch_end(const Py_ssize_t[::1] starts, Py_ssize_t first, Py_ssize_t entries) noexcept:
    """The run after the last in a batch that begins with run `first`, and holds about this many entries."""
    cdef Py_ssize_t stop = first + 1
    while stop < starts.shape[0] - 1 and starts[stop] - starts[first] < entries:
        stop += 1
    return stop


def normal_equations(const int32_t[:, ::1] coords, const double[:, ::1] records, const Py_ssize_t[::1] starts,
                     dict factors, int threads):
    """Each run's Gram matrix, right-hand side and sum of variances. `factors` are packed with one spare number."""
    cdef observed_job job
    describe(&job, coords, records, starts, factors)
    if job.width == job.rank:
        raise ValueError("the factors were packed without a spare number")
    cdef const observed_loops* loops = observed_select(active_isa(), 8)
    cdef Py_ssize_t runs = starts.shape[0] - 1, rank = job.rank, n = job.parts * job.width, first = 0, stop, g
    cdef Py_ssize_t size = round_up((ENTRY_BATCH + n + 1) * n, 8)
    dtype = np.complex128 if job.parts == 2 else np.float64
    grams, rhs, variances = np.empty((runs, rank, rank), dtype), np.empty((runs, rank), dtype), np.empty((runs, rank))
    threads = threads if <double>(starts[runs] - starts[0] + runs) * n * n > SERIAL_WORK else 1
    memory = np.empty(threads * size + 8)
    cdef double* scratch = <double*>cache_aligned(data_of(memory))
    cdef double* all_grams = <double*>data_of(grams)
    cdef double* all_rhs = <double*>data_of(rhs)
    cdef double* all_variances = <double*>data_of(variances)
    while first < runs:
        stop = batch_end(starts, first, threads * (BATCH_WORK // (n * n)))
        for g in prange(first, stop, nogil=True, num_threads=team(threads), schedule="dynamic",
                        chunksize=1 + (stop - first) // (32 * threads)):
            loops.normal_equations(&job, starts[g], starts[g + 1], scratch + threadid() * size,
                                   all_grams + g * rank * rank * job.parts, all_rhs + g * rank * job.parts,
                                   all_variances + g * rank)
        PyErr_CheckSignals()
        first = stop
    return grams, rhs, variances
