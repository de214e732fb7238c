"""The products of pairs of a factor's columns, whose MTTKRP with the weights holds the Gram matrices of all rows.

The pairs are those of an upper triangle, in C order. For uncertain factors, `rank` columns for each mode follow. The
variance of a product of independent numbers is a sum with a term for each: the squared means of those before it, times
its own variance, times the second moments of those after it. Nothing in that sum cancels.
"""

from cython.parallel cimport prange

from hosvd._core.machine cimport team
from hosvd._core.normal cimport conjugate, number, real_part

import numpy as np

from hosvd._core import tuning

cdef Py_ssize_t SERIAL_ENTRIES = tuning.PACKING_SERIAL_ENTRIES


cdef void fill_row(const number* row, const double* variances, Py_ssize_t rank, Py_ssize_t mode, Py_ssize_t first,
                   Py_ssize_t stop, number* out) noexcept nogil:
    cdef Py_ssize_t place = 0, term = 0, r, s
    cdef number left
    cdef double square
    for r in range(rank):
        left = conjugate(row[r])
        for s in range(max(r, first - place + r), min(rank, stop - place + r)):
            out[place - first + s - r] = left * row[s]
        place += rank - r
    while place < stop:
        for r in range(max(0, first - place), min(rank, stop - place)):
            square = real_part(row[r] * conjugate(row[r]))
            out[place - first + r] = square if term > mode else variances[r] + (square if term < mode else 0)
        place, term = place + rank, term + 1


def columns(const number[:, ::1] factor, const double[:, ::1] variances, Py_ssize_t mode, Py_ssize_t first,
            Py_ssize_t stop, int threads):
    """Those from `first` to `stop` of the columns that this mode brings."""
    cdef Py_ssize_t size = factor.shape[0], rank = factor.shape[1], i
    cdef bint is_uncertain = stop > rank * (rank + 1) // 2
    if is_uncertain and (variances is None or (variances.shape[0], variances.shape[1]) != (size, rank)):
        raise ValueError("the factor and its variances differ in shape")
    result = np.empty((size, stop - first), np.float64 if number is double else np.complex128)
    cdef number[:, ::1] out = result
    threads = threads if size * (stop - first) > SERIAL_ENTRIES else 1
    for i in prange(size, nogil=True, num_threads=team(threads), schedule="static"):
        fill_row(&factor[i, 0], &variances[i, 0] if is_uncertain else NULL, rank, mode, first, stop, &out[i, 0])
    return result


cdef void unpack_row(const number* sums, Py_ssize_t rank, Py_ssize_t order, Py_ssize_t mode, number* gram,
                     double* variance) noexcept nogil:
    cdef Py_ssize_t r, s, term
    for r in range(rank):
        for s in range(r, rank):
            gram[s * rank + r] = conjugate(sums[s - r])
            gram[r * rank + s] = sums[s - r]
        sums += rank - r
    for r in range(rank if order else 0):
        variance[r] = 0
    for term in range(order):
        for r in range(rank if term != mode else 0):
            variance[r] += real_part(sums[term * rank + r])


def unpacked(const number[:, ::1] sums, Py_ssize_t rank, Py_ssize_t mode, int threads):
    """From the MTTKRP of all columns: each row's Gram matrix, and any variances of the other modes' product."""
    cdef Py_ssize_t size = sums.shape[0], order = (sums.shape[1] - rank * (rank + 1) // 2) // rank, i
    if sums.shape[1] < rank * (rank + 1) // 2:
        raise ValueError(f"there are too few sums for rank {rank}")
    grams = np.empty((size, rank, rank), np.float64 if number is double else np.complex128)
    variances = np.empty((size, rank if order else 0))
    cdef number[:, :, ::1] out = grams
    cdef double[:, ::1] spread = variances
    threads = threads if size * rank * rank > SERIAL_ENTRIES else 1
    for i in prange(size, nogil=True, num_threads=team(threads), schedule="static"):
        unpack_row(&sums[i, 0], rank, order, mode, &out[i, 0, 0], &spread[i, 0] if order else NULL)
    return grams, variances if order else None
