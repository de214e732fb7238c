"""Clearing and adding the partial sums of a kernel's tasks. Both are threaded, since more threads make more sums."""

from cython cimport floating
from cython.parallel cimport prange
from libc.string cimport memset

from hosvd._core.machine cimport team
from hosvd._core.strided cimport data_of

import numpy as np

from hosvd._core import tuning

cdef enum:
    RUN = 256

cdef Py_ssize_t SERIAL_ENTRIES = tuning.PARTIAL_SERIAL_ENTRIES


cdef cleared(shape, int threads):
    """np.zeros(shape)."""
    sums = np.empty(shape)
    cdef double* first = <double*>data_of(sums)
    cdef Py_ssize_t size = sums.size, i
    threads = threads if size > SERIAL_ENTRIES else 1
    for i in prange(0, size, RUN, nogil=True, num_threads=team(threads), schedule="static"):
        memset(first + i, 0, min(<Py_ssize_t>RUN, size - i) * sizeof(double))
    return sums


cdef void add_run(const floating* sums, Py_ssize_t count, Py_ssize_t size, Py_ssize_t length,
                  floating* total) noexcept nogil:
    cdef double run[RUN]
    cdef Py_ssize_t task, i
    for i in range(length):
        run[i] = sums[i]
    for task in range(1, count):
        for i in range(length):
            run[i] += sums[task * size + i]
    for i in range(length):
        total[i] = <floating>run[i]


cdef added(sums, int threads):
    """sums.sum(0) of a floating array in C order, taken in order and in double precision."""
    if len(sums) == 1:
        return sums[0]
    total = np.empty(sums.shape[1:], sums.dtype)
    cdef bint single = sums.dtype.char in "fF"
    cdef Py_ssize_t count = len(sums), size = total.nbytes // (4 if single else 8), i
    cdef char* first = data_of(sums)
    cdef char* out = data_of(total)
    threads = threads if count * size > SERIAL_ENTRIES else 1
    for i in prange(0, size, RUN, nogil=True, num_threads=team(threads), schedule="static"):
        if single:
            add_run(<float*>first + i, count, size, min(<Py_ssize_t>RUN, size - i), <float*>out + i)
        else:
            add_run(<double*>first + i, count, size, min(<Py_ssize_t>RUN, size - i), <double*>out + i)
    return total
