"""The normal equations of ALS, A Gamma = Psi: forming Gamma, and solving them even where it is singular."""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.math cimport sqrt
from libc.stddef cimport ptrdiff_t

from hosvd._core.machine cimport active_isa, team
from hosvd._core.partial cimport added
from hosvd._core.strided cimport cache_aligned, data_of, round_up

import numpy as np

from hosvd._core import tuning


cdef extern from "loops/normal.h" nogil:
    enum:
        SPARE_ROWS

    struct normal_loops:
        ptrdiff_t lanes
        unsigned (*solve)(const double*, const double*, const double*, ptrdiff_t, ptrdiff_t, double, double*,
                          double*) noexcept nogil

    const normal_loops* normal_select(int isa, size_t real_bytes)

cdef Py_ssize_t SERIAL_WORK = tuning.SOLVE_SERIAL_WORK
cdef Py_ssize_t BATCH_WORK = tuning.SOLVE_BATCH_WORK
cdef Py_ssize_t RANK_PER_LANE = tuning.SOLVE_RANK_PER_LANE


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


cdef void solve_group(const normal_loops* loops, const number* gammas, const number* shared, const double* diagonals,
                      Py_ssize_t count, Py_ssize_t rank, double ridge, number* rows, number* scratch) noexcept nogil:
    """With `loops`, the rows are solved side by side. Without, or where that proves singular, they go one by one."""
    cdef unsigned unsolved = ~0U
    cdef number* whole = scratch + rank * rank
    cdef Py_ssize_t i, k
    if number is double:
        if loops:
            unsolved = loops.solve(gammas, shared, diagonals, count, rank, ridge, rows, scratch)
    for i in range(count):
        if unsolved >> i & 1:
            for k in range(rank * rank):
                whole[k] = gammas[i * rank * rank + k] + shared[k]
            for k in range(rank if diagonals else 0):
                whole[k * (rank + 1)] = whole[k * (rank + 1)] + diagonals[i * rank + k]
            cholesky(whole, rank, ridge, scratch)
            substitute(scratch, rank, rows + i * rank)


def solve_each_row(const number[:, :, ::1] gammas, const number[:, :] psi, const double[:, ::1] diagonals,
                   const number[:, ::1] shared, const number[::1] shared_psi, double ridge, int threads):
    """Each row's solution for its own equations plus the shared ones, and plus `diagonals` if given."""
    cdef Py_ssize_t count = psi.shape[0], rank = psi.shape[1], work = rank * rank * (rank + 16), start = 0, stop
    cdef Py_ssize_t i, j, k
    cdef bint plain = diagonals is None
    if (gammas.shape[0] != count or not rank == gammas.shape[1] == gammas.shape[2] == shared.shape[0] == shared.shape[1]
            or shared_psi.shape[0] != rank
            or not plain and (diagonals.shape[0] != count or diagonals.shape[1] != rank)):
        raise ValueError(f"the normal equations do not fit {count} rows of {rank} unknowns")
    threads = 1 if count * work < SERIAL_WORK else threads
    cdef const normal_loops* loops = normal_select(active_isa(), 8)
    if number is not double or rank > RANK_PER_LANE * loops.lanes:
        loops = NULL
    cdef Py_ssize_t lanes = loops.lanes if loops else 1, size = round_up((rank + SPARE_ROWS) * rank * max(lanes, 2), 8)
    memory = np.empty(threads * size + 8, np.float64 if number is double else np.complex128)
    cdef number* scratch = <number*>cache_aligned(data_of(memory))
    result = np.empty((count, rank), memory.dtype)
    cdef number[:, ::1] rows = result
    while start < count:
        stop = min(count, start + round_up(BATCH_WORK // work + 1, threads * lanes))
        for i in prange(start, stop, lanes, nogil=True, num_threads=team(threads), schedule="guided"):
            for j in range(i, min(i + lanes, stop)):
                for k in range(rank):
                    rows[j, k] = psi[j, k] + shared_psi[k]
            solve_group(loops, &gammas[i, 0, 0], &shared[0, 0], NULL if plain else &diagonals[i, 0],
                        min(lanes, stop - i), rank, ridge, &rows[i, 0], scratch + threadid() * size)
        PyErr_CheckSignals()
        start = stop
    return result


cdef void add_row(const number* gamma, const number* psi, const number* row, Py_ssize_t rank, bint is_shared,
                  const double* diagonals, const double* variances, number* sums) noexcept nogil:
    cdef Py_ssize_t r, s
    for r in range(rank):
        sums[r] = sums[r] + psi[r] * conjugate(row[r])
    for r in range(rank if diagonals else 0):
        sums[rank + r] = sums[rank + r] + (diagonals[r] * real_part(row[r] * conjugate(row[r]))
                                           + (real_part(gamma[r * rank + r]) + diagonals[r]) * variances[r])
    for r in range(0 if is_shared else rank):
        for s in range(rank):
            sums[(2 + r) * rank + s] = sums[(2 + r) * rank + s] + gamma[r * rank + s] * row[r] * conjugate(row[s])


def sums_for_scales(const number[:, :, ::1] gammas, const number[:, ::1] psi, const number[:, ::1] rows,
                    const double[:, ::1] diagonals, const double[:, ::1] variances, int threads):
    """The right-hand side, the variance and the Gram matrix of `NormalEquations.for_scales`, one below the other.

    The variance needs the `diagonals` that are added to the Gammas, and the Gram matrix needs a Gamma for each row.
    """
    cdef Py_ssize_t count = rows.shape[0], rank = rows.shape[1], piece, i
    cdef bint is_shared = gammas.shape[0] == 1, is_certain = diagonals is None or variances is None
    if (gammas.shape[0] not in (1, count) or psi.shape[0] != count
            or not rank == gammas.shape[1] == gammas.shape[2] == psi.shape[1]
            or not is_certain and (diagonals.shape[0] not in (1, count) or variances.shape[0] != count
                                   or not rank == diagonals.shape[1] == variances.shape[1])):
        raise ValueError(f"the normal equations do not fit {count} rows of {rank} unknowns")
    cdef Py_ssize_t height = 2 if is_shared else 2 + rank, pieces = piece_count(count * rank * height, count // height)
    result = np.zeros((pieces, height, rank), np.float64 if number is double else np.complex128)
    cdef number* sums = <number*>data_of(result)
    threads = min(threads, pieces)
    for piece in prange(pieces, nogil=True, num_threads=team(threads), schedule="dynamic"):
        for i in range(count * piece // pieces, count * (piece + 1) // pieces):
            add_row(&gammas[0 if is_shared else i, 0, 0], &psi[i, 0], &rows[i, 0], rank, is_shared,
                    NULL if is_certain else &diagonals[min(i, diagonals.shape[0] - 1), 0],
                    NULL if is_certain else &variances[i, 0], sums + piece * height * rank)
    return added(result, threads)


cdef Py_ssize_t piece_count(Py_ssize_t work, Py_ssize_t most) noexcept nogil:
    """The runs of rows that are summed apart. They follow from the shape alone, and so do the results."""
    return max(1, min(work // SERIAL_WORK, most, 64))
