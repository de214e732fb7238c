"""The arithmetic of `_objectives/prior.py`, which every sweep with shrinkage repeats for each mode."""

from libc.math cimport log

from hosvd._core.normal cimport cholesky, conjugate, inverse_root, number, real_part

import numpy as np


cdef double ROUNDING = 1e-15


def learnt(const number[:, ::1] rows, const double[:, ::1] variances, double pseudo):
    """The mean and the covariance of uncertain rows, as if there were `pseudo` more with uncorrelated entries."""
    cdef Py_ssize_t count = rows.shape[0], rank = rows.shape[1], i, r, s
    if variances.shape[0] != count or variances.shape[1] != rank:
        raise ValueError("the rows and their variances differ in shape")
    memory = np.zeros((rank + 2, rank), np.float64 if number is double else np.complex128)
    cdef number[:, ::1] out = memory
    cdef number* mean = &out[rank, 0]
    cdef number* centred = &out[rank + 1, 0]
    cdef number entry
    with nogil:
        for i in range(count):
            for r in range(rank):
                mean[r] = mean[r] + rows[i, r]
        for r in range(rank):
            mean[r] = mean[r] / <double>count
        for i in range(count):
            for r in range(rank):
                centred[r] = rows[i, r] - mean[r]
            for r in range(rank):
                entry = conjugate(centred[r])
                for s in range(r + 1):
                    out[r, s] = out[r, s] + entry * centred[s]
                out[r, r] = out[r, r] + variances[i, r]
        for r in range(rank):
            out[r, r] = real_part(out[r, r]) / count
            for s in range(r):
                out[r, s] = out[r, s] / (count + pseudo)
                out[s, r] = conjugate(out[r, s])
    return memory[rank], memory[:rank]


def equations(const number[::1] mean, const number[:, ::1] covariance, double noise, double pseudo_share):
    """The Gram matrix and the right-hand side of `RowPrior.equations`."""
    cdef Py_ssize_t rank = mean.shape[0], k, r, s
    if covariance.shape[0] != rank or covariance.shape[1] != rank:
        raise ValueError("the mean and the covariance differ in size")
    memory = np.zeros((2 * rank + 1, rank), np.float64 if number is double else np.complex128)
    cdef number[:, ::1] out = memory
    cdef number* root = &out[rank + 1, 0]
    cdef number entry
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


def log_determinants(const number[:, ::1] covariance):
    """That of a positive definite matrix, and that of its diagonal alone."""
    cdef Py_ssize_t rank = covariance.shape[0], r
    cdef number[:, ::1] lower = np.empty((rank, rank), np.float64 if number is double else np.complex128)
    cdef double whole = 0, diagonal = 0
    if covariance.shape[1] != rank:
        raise ValueError("the covariance is not square")
    cholesky(&covariance[0, 0], rank, rank * ROUNDING, &lower[0, 0])
    for r in range(rank):
        whole -= 2 * log(real_part(lower[r, r]))
        diagonal += log(real_part(covariance[r, r]))
    return whole, diagonal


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
