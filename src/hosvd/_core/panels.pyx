"""One panel of a blocked factorisation: a few columns, reduced one by one.

The rest of the matrix is not updated here. A panel returns what the caller needs to do that with one threaded
product. Every matrix is stored by columns: row j of an array is column j of the matrix. A reflector is
H = I - scale v v^H, and its v is left in the column that it reduced: zeros, a one, and the rest.
"""

from cpython.exc cimport PyErr_CheckSignals
from cython cimport floatcomplex
from libc.float cimport DBL_EPSILON, FLT_EPSILON
from libc.limits cimport INT_MAX
from libc.math cimport sqrt
from libc.string cimport memcpy, memset
from scipy.linalg.cython_blas cimport dnrm2, dznrm2, scnrm2, snrm2
from scipy.linalg.cython_lapack cimport clarfg, dlarfg, slarfg, zlarfg

from hosvd._core.matvec cimport add_rows, dots, hermitian_times, number
from hosvd._core.strided cimport data_of

import numpy as np

from hosvd._core import tuning


cdef Py_ssize_t BATCH_WORK = tuning.PANEL_BATCH_ENTRIES


cdef inline number conj(number x) noexcept nogil:
    if number is float or number is double:
        return x
    else:
        return x.conjugate()


cdef inline double real_part(number x) noexcept nogil:
    if number is float or number is double:
        return x
    else:
        return x.real


cdef inline void swap(number* x, number* y, Py_ssize_t count, Py_ssize_t stride) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        x[i * stride], y[i * stride] = y[i * stride], x[i * stride]


cdef inline void rescale(number* x, Py_ssize_t length, number factor) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(length):
        x[i] = x[i] * factor


cdef Py_ssize_t largest(const double* values, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t best = start, i
    for i in range(start + 1, stop):
        if values[i] > values[best]:
            best = i
    return best


cdef int count_work(Py_ssize_t* work, Py_ssize_t entries) except -1 nogil:
    """Look for Ctrl-C whenever a batch of work is complete."""
    work[0] += entries
    if work[0] >= BATCH_WORK:
        work[0] = 0
        with gil:
            PyErr_CheckSignals()
    return 0


cdef double norm(number* x, int length) noexcept nogil:
    """BLAS scales the entries, so that no square overflows or underflows."""
    cdef int one = 1
    if number is float:
        return snrm2(&length, x, &one)
    elif number is double:
        return dnrm2(&length, x, &one)
    elif number is floatcomplex:
        return scnrm2(&length, x, &one)
    else:
        return dznrm2(&length, x, &one)


cdef number make_reflector(number* x, int length, number* scale) noexcept nogil:
    """Replace x by the v for which H^H x = (beta, 0, ..., 0), and return beta, which is real."""
    cdef number beta = x[0]
    cdef int one = 1
    if number is float:
        slarfg(&length, &beta, x + 1, &one, scale)
    elif number is double:
        dlarfg(&length, &beta, x + 1, &one, scale)
    elif number is floatcomplex:
        clarfg(&length, &beta, x + 1, &one, scale)
    else:
        zlarfg(&length, &beta, x + 1, &one, scale)
    x[0] = 1
    return beta


cdef int require(bint condition) except -1:
    if not condition:
        raise ValueError("the arrays do not fit the panel")
    return 0


def tridiagonal_panel(number[:, ::1] a, Py_ssize_t start, number[:, ::1] pairs, number[::1] scales,
                      double[:, ::1] bands, int threads):
    """Reduce len(pairs) / 2 columns of a Hermitian matrix, of which only the lower triangle is read.

    The diagonal and off-diagonal entries go into `bands`. `pairs` gets v and w for each column in turn, from
    entry `start` on: the rest of the matrix still has to lose the sum of their v w^H + w v^H.
    """
    cdef Py_ssize_t n = a.shape[0], width = pairs.shape[0] // 2, work = 0, length, c, k, i
    require(a.shape[1] == pairs.shape[1] == scales.shape[0] == bands.shape[1] == n and bands.shape[0] == 2)
    require(0 <= start < start + width <= n)
    cdef Py_ssize_t strips = tuning.TASKS_PER_THREAD * threads
    memory = np.empty((strips * n + 4 * width) * sizeof(number), np.uint8)
    cdef number* y = <number*>data_of(memory)
    cdef number* weights = y + strips * n
    cdef number* overlaps = weights + 2 * width
    cdef number* v
    cdef number* w
    cdef number shift
    with nogil:
        for k in range(width):
            c = start + k
            length = n - c - 1
            # Bring this column up to date. Row i ^ 1 is the partner of row i in its pair.
            for i in range(2 * k):
                weights[i] = -conj(pairs[i ^ 1, c])
            add_rows(&pairs[0, c], n, 2 * k, length + 1, weights, &a[c, c], threads)
            bands[0, c] = real_part(a[c, c])
            memset(&a[c, 0], 0, (c + 1) * sizeof(number))
            if length == 0:
                break
            v, w = &pairs[2 * k, c + 1], &pairs[2 * k + 1, c + 1]
            bands[1, c] = real_part(make_reflector(&a[c, c + 1], <int>length, &scales[c]))
            memcpy(v, &a[c, c + 1], length * sizeof(number))

            # y = M v, for the matrix as it would be after the earlier columns' updates.
            hermitian_times(&a[c + 1, c + 1], n, length, v, y, threads)
            dots(&pairs[0, c + 1], n, 2 * k, length, v, overlaps, threads)
            for i in range(2 * k):
                weights[i] = -conj(overlaps[i ^ 1])
            add_rows(&pairs[0, c + 1], n, 2 * k, length, weights, y, threads)

            # H^H M H = M - v w^H - w v^H, with w = scale y - |scale|^2 (v^H y) v / 2.
            dots(y, n, 1, length, v, overlaps, 1)
            shift = <number>(-0.5 * real_part(scales[c] * conj(scales[c])) * real_part(overlaps[0]))
            memset(w, 0, length * sizeof(number))
            add_rows(y, n, 1, length, &scales[c], w, 1)
            add_rows(v, n, 1, length, &shift, w, 1)
            count_work(&work, length * length // 2)


cdef void swap_hermitian(number* a, Py_ssize_t n, Py_ssize_t c, Py_ssize_t p) noexcept nogil:
    """Exchange rows and columns c < p in the lower triangle of the matrix that begins at (c, c)."""
    cdef Py_ssize_t i
    swap(a + c * n + c, a + p * n + p, 1, 1)
    swap(a + c * n + p + 1, a + p * n + p + 1, n - p - 1, 1)
    for i in range(c + 1, p):
        a[c * n + i], a[i * n + p] = conj(a[i * n + p]), conj(a[c * n + i])
    a[c * n + p] = conj(a[c * n + p])


cdef bint exceeds(const number* x, Py_ssize_t length, double limit) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(length):
        if real_part(x[i] * conj(x[i])) > limit * limit:
            return True
    return False


def cholesky_panel(number[:, ::1] a, Py_ssize_t start, Py_ssize_t stop, double noise, Py_ssize_t[::1] order,
                   number[:, ::1] factor):
    """Columns start:stop of a pivoted Cholesky factor. Returns `stop`, or the first whose pivot is just `noise`.

    In a semidefinite matrix no entry exceeds the largest pivot. So if one clearly does, the rest is noise too, and
    dividing by that pivot would magnify it.

    Each column replaces its own in `a`, where rows are exchanged as `order` records, and is also written to
    `factor` with its rows in their original order. The rest of `a` still has to lose each column's l l^H.
    """
    cdef Py_ssize_t n = a.shape[0], c = start, p, i
    require(a.shape[1] == order.shape[0] == factor.shape[0] == factor.shape[1] == n and 0 <= start < stop <= n)
    memory = np.empty(n * sizeof(double) + (stop - start) * sizeof(number), np.uint8)
    cdef double* pivots = <double*>data_of(memory)
    cdef number* weights = <number*>(pivots + n)
    with nogil:
        for i in range(start, n):
            pivots[i] = real_part(a[i, i])
        while c < stop:
            p = largest(pivots, c, n)
            if not pivots[p] > noise:
                break
            if p != c:
                swap_hermitian(&a[0, 0], n, c, p)
                swap(&a[start, c], &a[start, p], c - start, n)
                pivots[c], pivots[p] = pivots[p], pivots[c]
                order[c], order[p] = order[p], order[c]
            for i in range(start, c):
                weights[i - start] = -conj(a[i, c])
            add_rows(&a[start, c], n, c - start, n - c, weights, &a[c, c], 1)
            if exceeds(&a[c, c], n - c, 2 * pivots[c]):
                break
            rescale(&a[c, c], n - c, <number>(1 / sqrt(pivots[c])))
            a[c, c] = <number>sqrt(pivots[c])
            for i in range(c, n):
                factor[c, order[i]] = a[c, i]
                pivots[i] -= real_part(a[c, i] * conj(a[c, i]))
            c += 1
    return c


def measure_columns(number[:, ::1] a, Py_ssize_t start, double[:, ::1] norms):
    """Where norms[0] is negative, set both rows of `norms` to the length of the column from entry `start` on."""
    cdef Py_ssize_t m = a.shape[1], work = 0, j
    require(norms.shape[0] == 2 and norms.shape[1] == a.shape[0] and 0 <= start < m <= INT_MAX)
    with nogil:
        for j in range(start, a.shape[0]):
            if norms[0, j] < 0:
                norms[0, j] = norms[1, j] = norm(&a[j, start], <int>(m - start))
                count_work(&work, m)


cdef bint shorten(double* length, double measured, double removed, double epsilon) noexcept nogil:
    """Take an entry of size `removed` out of a column's length, unless too few digits would be left.

    Then the length is made negative, for `measure_columns`. The test is Drmač and Bujanović's, as in LAPACK.
    """
    if length[0] == 0:
        return True
    cdef double ratio = removed / length[0], left = max(0.0, (1 + ratio) * (1 - ratio))
    cdef double since_measured = length[0] / measured
    length[0] = length[0] * sqrt(left) if left * since_measured * since_measured > sqrt(epsilon) else -1
    return length[0] >= 0


def qr_panel(number[:, ::1] a, Py_ssize_t start, number[:, ::1] updates, number[::1] scales, number[:, ::1] triangle,
             double[:, ::1] norms, Py_ssize_t[::1] order, int threads):
    """Reduce len(updates) columns, which go into `triangle`. Returns the index of the next column.

    Given `norms` and `order`, the longest remaining column is taken each time, and the panel ends early if a
    length must be measured again. Below the panel, each later column j still has to lose updates[k, j] v_k.
    """
    cdef Py_ssize_t n = a.shape[0], m = a.shape[1], width = updates.shape[0], work = 0, c = start, k, p, j
    cdef bint pivoting = norms is not None, lengths_known = True
    cdef double epsilon = FLT_EPSILON if number is float or number is floatcomplex else DBL_EPSILON
    require(updates.shape[1] == n <= min(scales.shape[0], triangle.shape[0], triangle.shape[1]))
    require(0 <= start < start + width <= n <= m <= INT_MAX)
    require(not pivoting or (order is not None and order.shape[0] == norms.shape[1] == n and norms.shape[0] == 2))
    memory = np.empty((n + width) * sizeof(number), np.uint8)
    cdef number* row = <number*>data_of(memory)
    cdef number* weights = row + n
    with nogil:
        while c < start + width and lengths_known:
            k = c - start
            p = largest(&norms[0, 0], c, n) if pivoting else c
            if p != c:
                swap(&a[c, 0], &a[p, 0], m, 1)
                swap(&updates[0, c], &updates[0, p], k, n)
                norms[0, p], norms[1, p] = norms[0, c], norms[1, c]
                order[c], order[p] = order[p], order[c]

            # Bring this column up to date, and reduce it.
            for j in range(k):
                weights[j] = -updates[j, c]
            add_rows(&a[start, c], m, k, m - c, weights, &a[c, c], threads)
            for j in range(c):
                triangle[j, c] = a[c, j]
            memset(&a[c, 0], 0, c * sizeof(number))
            triangle[c, c] = make_reflector(&a[c, c], <int>(m - c), &scales[c])

            # H^H takes conj(scale) (v^H x) v from a column x, which is stored without the earlier updates.
            dots(&a[start, c], m, n - start, m - c, &a[c, c], &updates[k, start], threads)
            for j in range(k):
                weights[j] = -updates[k, start + j]
            add_rows(&updates[0, c] + 1, n, k, n - c - 1, weights, &updates[k, c] + 1, threads)
            rescale(&updates[k, c] + 1, n - c - 1, conj(scales[c]))

            # Only row c of the later columns is updated now: it belongs to the triangle, and shortens them.
            for j in range(k + 1):
                weights[j] = a[start + j, c]
            memset(row, 0, n * sizeof(number))
            add_rows(&updates[0, c] + 1, n, k + 1, n - c - 1, weights, row + c + 1, threads)
            for j in range(c + 1, n):
                a[j, c] = a[j, c] - row[j]
            if pivoting:
                for j in range(c + 1, n):
                    lengths_known &= shorten(&norms[0, j], norms[1, j], abs(a[j, c]), epsilon)
            count_work(&work, (n - start) * (m - c))
            c += 1
    return c


def block_factor(const number[:, ::1] overlaps, const number[::1] scales, number[:, ::1] factor):
    """Set `factor` to T^T, where H_1 H_2 ... = I - V T V^H, given overlaps[i, j] = v_i^H v_j."""
    cdef Py_ssize_t count = scales.shape[0], i, j
    require(overlaps.shape[0] == overlaps.shape[1] == factor.shape[0] == factor.shape[1] == count > 0)
    memory = np.empty(count * sizeof(number), np.uint8)
    cdef number* weights = <number*>data_of(memory)
    memset(&factor[0, 0], 0, count * count * sizeof(number))
    for j in range(count):
        for i in range(j):
            weights[i] = -scales[j] * overlaps[i, j]
        add_rows(&factor[0, 0], count, j, j, weights, &factor[j, 0], 1)
        factor[j, j] = scales[j]
