"""Threaded products of a matrix with one vector, on which the panels of a factorisation spend their time.

The matrix is `count` contiguous rows of `length` entries, `pitch` entries apart. A panel multiplies by nearly the same
matrix again and again. While a thread's share of it fits in its cache, that thread keeps it; a larger matrix is cut
finer, and the shares go to whichever thread is free.
"""

from cython.parallel cimport prange
from libc.math cimport sqrt
from libc.stddef cimport ptrdiff_t
from libc.string cimport memset

from hosvd._core.machine cimport active_isa, task_count, team

from hosvd._core import tuning


cdef extern from "loops/matvec.h" nogil:
    struct matvec_loops:
        void (*dots)(const void*, ptrdiff_t, ptrdiff_t, ptrdiff_t, ptrdiff_t, const void*, void*) noexcept nogil
        void (*combine)(const void*, ptrdiff_t, ptrdiff_t, ptrdiff_t, ptrdiff_t, const void*, void*) noexcept nogil
        void (*hermitian)(const void*, ptrdiff_t, ptrdiff_t, ptrdiff_t, ptrdiff_t, const void*, void*) noexcept nogil

    const matvec_loops* matvec_select(int isa, size_t real_bytes)

cdef Py_ssize_t THREAD_BYTES = tuning.MATVEC_THREAD_BYTES
cdef Py_ssize_t TASK_BYTES = tuning.MATVEC_TASK_BYTES
cdef Py_ssize_t SEGMENT = tuning.MATVEC_SEGMENT


cdef inline Py_ssize_t parts_of(const number* x) noexcept nogil:
    if number is float or number is double:
        return 1
    else:
        return 2


cdef inline const matvec_loops* loops_for(const number* x) noexcept nogil:
    return matvec_select(active_isa(), sizeof(number) // parts_of(x))


cdef inline int share_count(Py_ssize_t size_in_bytes, int threads) noexcept nogil:
    return <int>max(1, min(task_count(size_in_bytes // TASK_BYTES, threads), size_in_bytes // THREAD_BYTES))


cdef void dots_serial(const number* rows, Py_ssize_t pitch, Py_ssize_t first, Py_ssize_t last, Py_ssize_t length,
                      const number* x, number* out) noexcept nogil:
    cdef Py_ssize_t start = 0
    while start < length:
        loops_for(x).dots(rows + first * pitch + start, pitch, last - first, min(SEGMENT, length - start),
                          parts_of(x), x + start, out + first)
        start += SEGMENT


cdef void dots(const number* rows, Py_ssize_t pitch, Py_ssize_t count, Py_ssize_t length,
               const number* x, number* out, int threads) noexcept nogil:
    """out[i] = x^H rows[i]."""
    cdef Py_ssize_t share
    cdef int shares = share_count(count * length * sizeof(number), threads)
    memset(out, 0, count * sizeof(number))
    if shares == 1:
        dots_serial(rows, pitch, 0, count, length, x, out)
    elif shares <= threads:
        # The team keeps its full size, since OpenMP ends the threads that a smaller one leaves out.
        for share in prange(shares, num_threads=team(threads), schedule="static"):
            dots_serial(rows, pitch, count * share // shares, count * (share + 1) // shares, length, x, out)
    else:
        for share in prange(shares, num_threads=team(threads), schedule="dynamic"):
            dots_serial(rows, pitch, count * share // shares, count * (share + 1) // shares, length, x, out)


cdef void add_rows_serial(const number* rows, Py_ssize_t pitch, Py_ssize_t count, Py_ssize_t first, Py_ssize_t last,
                          const number* weights, number* y) noexcept nogil:
    cdef Py_ssize_t start = first
    while start < last:
        loops_for(y).combine(rows + start, pitch, count, min(SEGMENT, last - start), parts_of(y),
                             weights, y + start)
        start += SEGMENT


cdef void add_rows(const number* rows, Py_ssize_t pitch, Py_ssize_t count, Py_ssize_t length,
                   const number* weights, number* y, int threads) noexcept nogil:
    """y += the sum of weights[i] rows[i], which are the few rows of one panel."""
    cdef Py_ssize_t share
    cdef int shares = min(threads, share_count(count * length * sizeof(number), threads))
    if shares == 1:
        add_rows_serial(rows, pitch, count, 0, length, weights, y)
        return
    for share in prange(shares, num_threads=team(threads), schedule="static"):
        add_rows_serial(rows, pitch, count, length * share // shares, length * (share + 1) // shares, weights, y)


cdef inline Py_ssize_t strip_start(Py_ssize_t length, Py_ssize_t share, int shares) noexcept nogil:
    """The first row of a strip, where a triangle is cut into strips of equal area."""
    return length - <Py_ssize_t>(length * sqrt(<double>(shares - share) / shares))


cdef void hermitian_strip(const number* rows, Py_ssize_t pitch, Py_ssize_t length, Py_ssize_t share, int shares,
                          const number* x, number* y) noexcept nogil:
    cdef Py_ssize_t first = strip_start(length, share, shares), last = strip_start(length, share + 1, shares)
    memset(y, 0, length * sizeof(number))
    loops_for(x).hermitian(rows + first * (pitch + 1), pitch, last - first, length - first, parts_of(x),
                           x + first, y + first)


cdef void add_strips(number* y, Py_ssize_t length, int shares, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    """Add entries first:last of the later strips' vectors to those of the first."""
    cdef Py_ssize_t share, i
    for share in range(1, shares):
        for i in range(max(first, strip_start(length, share, shares)), last):
            y[i] = y[i] + y[share * length + i]


cdef void hermitian_times(const number* rows, Py_ssize_t pitch, Py_ssize_t length,
                          const number* x, number* y, int threads) noexcept nogil:
    """y = M x, where row j holds column j of the Hermitian M from the diagonal on.

    `y` needs room for one vector for each strip, of which each thread has up to `tuning.TASKS_PER_THREAD`. Their sums
    are added in a fixed order.
    """
    cdef Py_ssize_t share
    cdef int shares = share_count(length * length // 2 * sizeof(number), threads)
    if shares == 1:
        hermitian_strip(rows, pitch, length, 0, 1, x, y)
    elif shares <= threads:
        for share in prange(shares, num_threads=team(threads), schedule="static"):
            hermitian_strip(rows, pitch, length, share, shares, x, y + share * length)
        add_strips(y, length, shares, 0, length)
    else:
        for share in prange(shares, num_threads=team(threads), schedule="dynamic"):
            hermitian_strip(rows, pitch, length, share, shares, x, y + share * length)
        for share in prange(threads, num_threads=team(threads), schedule="static"):
            add_strips(y, length, shares, length * share // threads, length * (share + 1) // threads)
