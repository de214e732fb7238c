"""The normal equations of ALS, A Gamma = Psi: forming Gamma, and solving them even where it is singular."""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.math cimport sqrt
from libc.string cimport memcpy

from hosvd._core.machine cimport team

import numpy as np

from hosvd._core import tuning


cdef Py_ssize_t SERIAL_WORK = tuning.SOLVE_SERIAL_WORK
cdef Py_ssize_t BATCH_WORK = tuning.SOLVE_BATCH_WORK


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

    L's diagonal is stored inverted, and as 0 for a row of Gamma that is zero. Above it stands L^H, whose rows
    are built from multiples of earlier rows, since a compiler vectorises that but not a dot product.
    """
    cdef Py_ssize_t i, j, k
    cdef number a, b, c, d
    cdef number* row
    cdef const number* above
    cdef double diagonal, pivot
    for i in range(rank):
        row = lower + i * rank
        for j in range(i, rank):
            row[j] = gamma[i * rank + j]
        for k in range(0, i - 3, 4):
            a, b, c, d, above = row[k], row[k + 1], row[k + 2], row[k + 3], lower + k * rank
            for j in range(i, rank):
                row[j] = row[j] - (a * above[j] + b * above[rank + j] + c * above[2 * rank + j]
                                   + d * above[3 * rank + j])
        for k in range(i - i % 4, i):
            a, above = row[k], lower + k * rank
            for j in range(i, rank):
                row[j] = row[j] - a * above[j]
        diagonal = real_part(gamma[i * rank + i])
        pivot = real_part(row[i]) + ridge * diagonal
        if diagonal > 0 and pivot <= least * diagonal:
            return False
        pivot = 1 / sqrt(pivot) if diagonal > 0 else 0
        row[i] = pivot
        for j in range(i + 1, rank):
            row[j] = row[j] * pivot
            lower[j * rank + i] = conjugate(row[j])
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
    cdef number multiple
    cdef number* row
    cholesky(gamma, rank, ridge, root)
    for i in range(rank):  # Row i of K is a sum of multiples of the rows above it.
        row = root + i * rank
        for k in range(i):
            multiple = -row[k] * real_part(row[i])
            row[k] = 0
            for j in range(k + 1):
                row[j] = row[j] + multiple * root[k * rank + j]
        for j in range(i + 1, rank):
            row[j] = 0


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
    cdef number known
    for i in range(rank):
        row[i] = known = row[i] * real_part(lower[i * rank + i])
        for k in range(i + 1, rank):
            row[k] = row[k] - known * lower[i * rank + k]
    for i in range(rank - 1, -1, -1):
        row[i] = known = row[i] * real_part(lower[i * rank + i])
        for k in range(i):
            row[k] = row[k] - known * lower[i * rank + k]


cdef void solve_row(const number* gamma, const double* diagonal, Py_ssize_t rank, double ridge, number* row,
                    number* scratch) noexcept nogil:
    cdef Py_ssize_t r
    if diagonal != NULL:
        memcpy(scratch + rank * rank, gamma, rank * rank * sizeof(number))
        for r in range(rank):
            scratch[rank * rank + r * (rank + 1)] = gamma[r * (rank + 1)] + diagonal[r]
        gamma = scratch + rank * rank
    cholesky(gamma, rank, ridge, scratch)
    substitute(scratch, rank, row)


def solve_each_row(const number[:, :, ::1] gammas, const double[:, ::1] diagonals, number[:, ::1] rows, double ridge,
                   int threads):
    """Overwrite each row of Psi with its solution for its own Gamma, to which `diagonals` are added if given."""
    cdef Py_ssize_t count = rows.shape[0], rank = rows.shape[1], work = rank * rank * (rank + 16), start = 0, stop, i
    cdef bint plain = diagonals is None
    if (gammas.shape[0] != count or not rank == gammas.shape[1] == gammas.shape[2]
            or not plain and (diagonals.shape[0] != count or diagonals.shape[1] != rank)):
        raise ValueError(f"the normal equations do not fit {count} rows of {rank} unknowns")
    threads = 1 if count * work < SERIAL_WORK else threads
    cdef number[:, ::1] scratch = np.empty((threads, 2 * rank * rank + 8), np.asarray(rows).dtype)
    while start < count:
        stop = min(count, start + BATCH_WORK // work + threads)
        for i in prange(start, stop, nogil=True, num_threads=team(threads), schedule="guided"):
            solve_row(&gammas[i, 0, 0], NULL if plain else &diagonals[i, 0], rank, ridge, &rows[i, 0],
                      &scratch[threadid(), 0])
        PyErr_CheckSignals()
        start = stop


def weighted_gram(const number[:, :, ::1] gammas, const number[:, ::1] rows):
    """The sum over i of Gamma_i times, entry by entry, a_i^T conj(a_i)."""
    cdef Py_ssize_t rank = rows.shape[1], i, r, s
    cdef number entry
    if gammas.shape[0] != rows.shape[0] or not rank == gammas.shape[1] == gammas.shape[2]:
        raise ValueError(f"the normal equations do not fit {rows.shape[0]} rows of {rank} unknowns")
    result = np.zeros((rank, rank), np.float64 if number is double else np.complex128)
    cdef number[:, ::1] out = result
    with nogil:
        for i in range(rows.shape[0]):
            for r in range(rank):
                entry = rows[i, r]
                for s in range(rank):
                    out[r, s] = out[r, s] + gammas[i, r, s] * entry * conjugate(rows[i, s])
    return result
