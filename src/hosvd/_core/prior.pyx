"""The arithmetic of `_objectives/prior.py`, which every sweep with shrinkage repeats for each mode."""

from cython.parallel cimport prange
from libc.math cimport log, sqrt

from hosvd._core.machine cimport team
from hosvd._core.normal cimport cholesky, conjugate, inverse_root, number, piece_count, real_part
from hosvd._core.partial cimport added
from hosvd._core.strided cimport data_of

import numpy as np

cdef double ROUNDING = 1e-15


cdef double pseudo_rows(Py_ssize_t count, Py_ssize_t rank) noexcept:
    """The covariance of `count` rows is estimated as if there were this many more, whose entries are uncorrelated.

    It has about rank² entries to learn. With few rows for each, it would fit their chance correlations, and
    components that only fit noise would seem to cost little. A quarter did best on planted models of too high a rank.
    """
    return 1 + rank * rank / (4.0 * count)


cdef void add_moments(const number* row, const double* variances, const number* origin, Py_ssize_t rank,
                      number* sums) noexcept nogil:
    """`sums` has the second moments about `origin`, a row of first ones, one of log variances, and one of scratch."""
    cdef number* centred = sums + (rank + 2) * rank
    cdef Py_ssize_t r, s
    for r in range(rank):
        centred[r] = row[r] - origin[r]
        sums[rank * rank + r] = sums[rank * rank + r] + centred[r]
        sums[(rank + 1) * rank + r] = sums[(rank + 1) * rank + r] + log(variances[r])
    for r in range(rank):
        for s in range(r + 1):
            sums[r * rank + s] = sums[r * rank + s] + conjugate(centred[r]) * centred[s]
        sums[r * rank + r] = sums[r * rank + r] + variances[r]


def learn(number[:, ::1] rows, double[:, ::1] variances, const double[::1] totals, bint fills_unseen, int threads):
    """The lengths, mean, covariance and divergence of `learnt_rows`, which scales `rows` and `variances` in place.

    Moments are taken about the first row that is seen, so that rows which are nearly alike keep their digits.
    """
    cdef Py_ssize_t size = rows.shape[0], rank = rows.shape[1], count = 0, first = 0, piece, i, r, s
    if (variances.shape[0], variances.shape[1], totals.shape[0]) != (size, rank, size):
        raise ValueError("the rows, their variances and their totals differ in size")
    for i in reversed(range(size)):
        if totals[i] > 0:
            count, first = count + 1, i
    if not count:
        raise ValueError("no row has an observation")
    cdef Py_ssize_t pieces = piece_count(size * rank * (rank + 16), size // rank)
    cdef Py_ssize_t area = (rank + 3) * rank
    partial_sums = np.zeros((pieces, rank + 3, rank), np.float64 if number is double else np.complex128)
    cdef number* sums = <number*>data_of(partial_sums)
    threads = min(threads, pieces)
    for piece in prange(pieces, nogil=True, num_threads=team(threads), schedule="dynamic"):
        for i in range(size * piece // pieces, size * (piece + 1) // pieces):
            if totals[i] > 0:
                add_moments(&rows[i, 0], &variances[i, 0], &rows[first, 0], rank, sums + piece * area)
    moments, lengths = added(partial_sums, threads), np.empty(rank)
    triangle = np.empty((rank, rank), moments.dtype)
    cdef number* covariance = <number*>data_of(moments)
    cdef number* mean = covariance + rank * rank
    cdef number* lower = <number*>data_of(triangle)
    cdef double* length = <double*>data_of(lengths)
    cdef double pseudo = pseudo_rows(count, rank), divergence = 0
    with nogil:
        for r in range(rank):
            for s in range(r + 1):
                covariance[r * rank + s] = covariance[r * rank + s] - conjugate(mean[r]) * mean[s] / <double>count
        for r in range(rank):
            mean[r] = rows[first, r] + mean[r] / <double>count
            length[r] = sqrt(real_part(covariance[r * rank + r]) + count * real_part(mean[r] * conjugate(mean[r])))
            mean[r] = mean[r] / length[r]
            covariance[r * rank + r] = real_part(covariance[r * rank + r]) / (count * length[r] * length[r])
            for s in range(r):
                covariance[r * rank + s] = covariance[r * rank + s] / ((count + pseudo) * length[r] * length[s])
                covariance[s * rank + r] = conjugate(covariance[r * rank + s])
        cholesky(covariance, rank, rank * ROUNDING, lower)  # whose diagonal holds reciprocals
        for r in range(rank):
            divergence += count * log(length[r]) - (count + pseudo) * log(real_part(lower[r * rank + r]))
            divergence -= (pseudo * log(real_part(covariance[r * rank + r])) + real_part(mean[rank + r])) / 2
        for i in prange(size, num_threads=team(threads), schedule="static"):
            for r in range(rank):
                rows[i, r] = rows[i, r] / length[r] if totals[i] > 0 or not fills_unseen else mean[r]
                variances[i, r] /= length[r] * length[r]
    return lengths, moments[rank], moments[:rank], divergence


def equations(const number[::1] mean, const number[:, ::1] covariance, double noise, Py_ssize_t count):
    """The Gram matrix and the right-hand side of `RowPrior.equations`."""
    cdef Py_ssize_t rank = mean.shape[0], k, r, s
    if covariance.shape[0] != rank or covariance.shape[1] != rank:
        raise ValueError("the mean and the covariance differ in size")
    memory = np.zeros((2 * rank + 1, rank), np.float64 if number is double else np.complex128)
    cdef number[:, ::1] out = memory
    cdef number* root = &out[rank + 1, 0]
    cdef number entry
    cdef double pseudo_share = pseudo_rows(count, rank) / count if count else 0
    with nogil:
        inverse_root(&covariance[0, 0], rank, rank * ROUNDING, root)
        for k in range(rank):
            for r in range(k + 1):
                entry = noise * conjugate(root[k * rank + r])
                for s in range(k + 1):
                    out[r, s] = out[r, s] + entry * root[k * rank + s]
        for r in range(rank):
            if pseudo_share:
                out[r, r] = out[r, r] + pseudo_share * (real_part(out[r, r]) - noise / real_part(covariance[r, r]))
            for s in range(rank):
                out[rank, s] = out[rank, s] + mean[r] * out[r, s]
    return memory[None, :rank], memory[rank:rank + 1]


def multiply_in(double[:, ::1] moments, const number[:, ::1] rows, const double[:, ::1] variances,
                const double[::1] totals):
    """`moments` holds a product's mean squares and variances. Take in one more of its terms, a row drawn by `totals`.

    For independent a and b, Var(a b) = Var(a) (|b|^2 + Var(b)) + |a|^2 Var(b), in which nothing cancels.
    """
    cdef Py_ssize_t count = rows.shape[0], rank = rows.shape[1], i, r
    if (variances.shape[0], variances.shape[1], totals.shape[0], moments.shape[1]) != (count, rank, count, rank):
        raise ValueError("the rows, their variances and their totals differ in size")
    cdef double[:, ::1] own = np.zeros((2, rank))
    cdef double total = 0
    with nogil:
        for i in range(count):
            total += totals[i]
            for r in range(rank):
                own[0, r] += totals[i] * real_part(rows[i, r] * conjugate(rows[i, r]))
                own[1, r] += totals[i] * variances[i, r]
        for r in range(rank):
            moments[1, r] = (moments[1, r] * (own[0, r] + own[1, r]) + moments[0, r] * own[1, r]) / total
            moments[0, r] *= own[0, r] / total
