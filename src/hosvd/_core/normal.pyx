"""The normal equations of ALS, A Gamma = Psi: forming Gamma, and solving them even where it is singular."""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.math cimport sqrt

import numpy as np


cdef enum:
    SERIAL_WORK = 50000
    BATCH_WORK = 200000000


cdef void hadamard_except(const number* grams, Py_ssize_t count, Py_ssize_t size, Py_ssize_t skip,
                          Py_ssize_t also_skip, number* out) noexcept nogil:
    """The entrywise product of `count` matrices of `size` entries, but for up to two of them."""
    cdef Py_ssize_t k, i
    for i in range(size):
        out[i] = 1
    for k in range(count):
        if k != skip and k != also_skip:
            for i in range(size):
                out[i] = out[i] * grams[k * size + i]


cdef bint try_cholesky(const number* gamma, Py_ssize_t rank, double ridge, double least,
                       number* lower) noexcept nogil:
    """L L^H = Gamma + ridge diag(Gamma), unless a pivot falls to `least` of its diagonal entry.

    L's diagonal is stored inverted, and as 0 for a row of Gamma that is zero.
    """
    cdef Py_ssize_t i, j, k
    cdef number total
    cdef double diagonal, pivot
    for i in range(rank):
        for j in range(i + 1):
            total = gamma[i * rank + j]
            for k in range(j):
                total = total - lower[i * rank + k] * conjugate(lower[j * rank + k])
            if j < i:
                lower[i * rank + j] = total * real_part(lower[j * rank + j])
        diagonal = real_part(gamma[i * rank + i])
        pivot = real_part(total) + ridge * diagonal
        if diagonal > 0 and pivot <= least * diagonal:
            return False
        lower[i * rank + i] = 1 / sqrt(pivot) if diagonal > 0 else 0
    return True


cdef void cholesky(const number* gamma, Py_ssize_t rank, double ridge, number* lower) noexcept nogil:
    """Exact where Gamma is safely regular. Otherwise a ridge gives nearly the solution of least norm."""
    if try_cholesky(gamma, rank, 0, ridge, lower):
        return
    while not try_cholesky(gamma, rank, ridge, 0.5 * ridge, lower) and ridge < 1e9:
        ridge *= 10


cdef void inverse_root(const number* gamma, Py_ssize_t rank, double ridge, number* root) noexcept nogil:
    """The lower triangle K with K^H K = Gamma^-1."""
    cdef Py_ssize_t i, j, k
    cdef number total
    cholesky(gamma, rank, ridge, root)
    for j in range(rank):
        for i in range(j + 1, rank):
            total = 0
            for k in range(j, i):
                total = total - root[i * rank + k] * root[k * rank + j]
            root[i * rank + j] = total * real_part(root[i * rank + i])
            root[j * rank + i] = 0


def condition(const number[:, ::1] gamma):
    """A lower bound on the condition number of Gamma scaled to a unit diagonal: the inverse of its least pivot."""
    cdef Py_ssize_t rank = gamma.shape[0], i
    cdef number[:, ::1] lower = np.empty_like(gamma)
    if not try_cholesky(&gamma[0, 0], rank, 0, 0, &lower[0, 0]):
        return np.inf
    return max([real_part(gamma[i, i]) * real_part(lower[i, i]) ** 2 for i in range(rank)])


def root_of_inverse(const number[:, ::1] gamma, double ridge):
    """K with K^H K = Gamma^-1. `ridge` is the share of the diagonal below which a pivot counts as zero."""
    result = np.empty((gamma.shape[0], gamma.shape[0]), np.float64 if number is double else np.complex128)
    cdef number[:, ::1] out = result
    with nogil:
        inverse_root(&gamma[0, 0], gamma.shape[0], ridge, &out[0, 0])
    return result


cdef void substitute(const number* lower, Py_ssize_t rank, number* row) noexcept nogil:
    """row = row Gamma^-1, from Gamma's Cholesky factor: by substitution in L^H and then in L."""
    cdef Py_ssize_t i, k
    for i in range(rank):
        for k in range(i):
            row[i] = row[i] - row[k] * conjugate(lower[i * rank + k])
        row[i] = row[i] * real_part(lower[i * rank + i])
    for i in range(rank - 1, -1, -1):
        row[i] = row[i] * real_part(lower[i * rank + i])
        for k in range(i):
            row[k] = row[k] - row[i] * lower[i * rank + k]


def solve_each_row(const number[:, :, ::1] gammas, number[:, ::1] rows, double ridge, int threads):
    """Overwrite each row of Psi with its solution for its own Gamma."""
    cdef Py_ssize_t count = rows.shape[0], rank = rows.shape[1], work = rank * rank * rank, start = 0, stop, i
    threads = 1 if count * work < SERIAL_WORK else threads
    cdef number[:, ::1] scratch = np.empty((threads, rank * rank + 8), np.asarray(rows).dtype)
    while start < count:
        stop = min(count, start + BATCH_WORK // work + threads)
        for i in prange(start, stop, nogil=True, num_threads=threads, schedule="static"):
            cholesky(&gammas[i, 0, 0], rank, ridge, &scratch[threadid(), 0])
            substitute(&scratch[threadid(), 0], rank, &rows[i, 0])
        PyErr_CheckSignals()
        start = stop
