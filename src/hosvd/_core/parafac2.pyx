"""The polar factors of all slices of a PARAFAC2 model X_k = P_k H D_k C^T, and whole sweeps on a small core.

With T_k = X_k C, the best P_k is the orthonormal matrix nearest to M = T_k D_k H^T. If M V has orthogonal columns, and
U is that with columns of length 1, then P_k = U V^T. Each slice is one thread's work.
"""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.math cimport sqrt
from libc.string cimport memset

from hosvd._core.jacobi cimport orthogonalize_small
from hosvd._core.machine cimport team
from hosvd._core.normal cimport cholesky, substitute
from hosvd._core.strided cimport cache_aligned, data_of, round_up

import numpy as np

from hosvd._core import tuning


cdef Py_ssize_t SERIAL_WORK = tuning.POLAR_SERIAL_WORK
cdef Py_ssize_t BATCH_WORK = tuning.POLAR_BATCH_WORK

cdef struct Slice:  # one thread's matrices, column by column, each column padded with zeros to `length`
    Py_ssize_t rows, rank, length, pitch
    double* columns  # of M, each followed by its column of V, and so `pitch` apart
    double* targets  # T
    double* pulled  # T D, plus any pull
    double* bases  # P
    double* squares


cdef inline Py_ssize_t work_size(Py_ssize_t rows, Py_ssize_t rank) noexcept nogil:
    return rank * (4 * round_up(max(rows, rank), 8) + round_up(rank, 8) + 3) + 16


cdef inline Slice empty_slice(double* work, Py_ssize_t rows, Py_ssize_t rank) noexcept nogil:
    cdef Slice s
    s.rows, s.rank, s.length = max(rows, rank), rank, round_up(max(rows, rank), 8)
    s.pitch, s.columns = s.length + round_up(rank, 8), <double*>cache_aligned(work)
    s.targets = s.columns + rank * s.pitch
    s.pulled, s.bases = s.targets + rank * s.length, s.targets + 2 * rank * s.length
    s.squares = s.bases + rank * s.length
    memset(s.columns, 0, (s.squares - s.columns) * sizeof(double))
    return s


cdef inline void combine(double* out, const double* factors, Py_ssize_t step, const double* columns,
                         Py_ssize_t pitch, Py_ssize_t count, Py_ssize_t length) noexcept nogil:
    """The sum of `count` padded columns that lie `pitch` apart, times `factors` that lie `step` apart."""
    cdef double line[8]
    cdef Py_ssize_t start, i, j
    for start in range(0, length, 8):
        for i in range(8):
            line[i] = 0
        for j in range(count):
            for i in range(8):
                line[i] += factors[j * step] * columns[j * pitch + start + i]
        for i in range(8):
            out[start + i] = line[i]


cdef inline double dot(const double* x, const double* y, Py_ssize_t length) noexcept nogil:
    cdef double a = 0, b = 0, c = 0, d = 0
    cdef Py_ssize_t i
    for i in range(0, length, 4):
        a, b, c, d = a + x[i] * y[i], b + x[i + 1] * y[i + 1], c + x[i + 2] * y[i + 2], d + x[i + 3] * y[i + 3]
    return (a + c) + (b + d)


cdef void rotate(const Slice* s, const double* amounts, const double* mixing, double* products) noexcept nogil:
    """From the targets, and any pull, find P and the `products` P^T T."""
    cdef Py_ssize_t rank = s.rank, length = s.length, i, j, r
    cdef double size = 0
    for r in range(rank):
        for i in range(r * length, (r + 1) * length):
            s.pulled[i] += amounts[r] * s.targets[i]
    for j in range(rank):
        combine(s.columns + j * s.pitch, mixing + j * rank, 1, s.pulled, length, rank, length)
        size += dot(s.columns + j * s.pitch, s.columns + j * s.pitch, length)
    if not 1e-40 < size < 1e40:  # Jacobi's method takes fourth powers.
        size = 1 / sqrt(size) if size > 1e-290 else 0
        for i in range(rank * s.pitch):
            s.columns[i] *= size
    orthogonalize_small(s.columns, s.rows, rank, s.squares)
    for j in range(rank):
        size = 1 / sqrt(s.squares[j])
        for r in range(rank):
            s.columns[j * s.pitch + length + r] *= size
    for r in range(rank):
        combine(s.bases + r * length, s.columns + length + r, s.pitch, s.columns, s.pitch, rank, length)
        for j in range(rank):
            products[r * rank + j] = dot(s.bases + r * length, s.targets + j * length, length)


cdef void rotate_rows(double* work, Py_ssize_t rows, Py_ssize_t rank, const double* targets, const double* amounts,
                      const double* mixing, const double* pull, double* bases, double* products) noexcept nogil:
    cdef Slice s = empty_slice(work, rows, rank)
    cdef Py_ssize_t i, r
    for r in range(rank):
        for i in range(rows):
            s.targets[r * s.length + i] = targets[i * rank + r]
        for i in range(rows if pull else 0):
            s.pulled[r * s.length + i] = pull[i * rank + r]
    rotate(&s, amounts, mixing, products)
    for r in range(rank):
        for i in range(rows):
            bases[i * rank + r] = s.bases[r * s.length + i]


cdef inline Py_ssize_t slice_work(Py_ssize_t rows, Py_ssize_t rank) noexcept nogil:
    return (rows + 32) * rank * rank


def polar_factors(const double[:, ::1] targets, const Py_ssize_t[::1] bounds, const double[:, ::1] amounts,
                  const double[:, ::1] mixing, const double[:, ::1] pull, int threads):
    """For each run T of the rows of `targets`, the orthonormal P that is nearest to (T diag(a) + pull) mixing^T.

    Run k goes from bounds[k] to bounds[k + 1], and a is row k of `amounts`. `pull` may be None. Returns the P, stacked
    as `targets` is, and each P^T T. A run with fewer rows than columns counts as padded with zeros.
    """
    cdef Py_ssize_t count = amounts.shape[0], rows = targets.shape[0], rank = targets.shape[1]
    cdef Py_ssize_t longest = 0, start = 0, stop, first, k
    cdef bint is_pulled = pull is not None
    if (not count or bounds.shape[0] != count + 1 or bounds[0] != 0 or bounds[count] != rows
            or not 0 < rank == amounts.shape[1] == mixing.shape[0] == mixing.shape[1]
            or (is_pulled and (pull.shape[0] != rows or pull.shape[1] != rank))):
        raise ValueError(f"the arrays do not fit {count} slices with {rows} rows in all, and {rank} columns")
    for k in range(count):
        if bounds[k + 1] <= bounds[k]:
            raise ValueError(f"slice {k} has no rows")
        longest = max(longest, bounds[k + 1] - bounds[k])
    cdef Py_ssize_t cost = slice_work(rows // count, rank)
    threads = 1 if count * cost < SERIAL_WORK else min(threads, count)
    cdef double[:, ::1] work = np.empty((threads, work_size(longest, rank)))
    bases, products = np.empty((rows, rank)), np.empty((count, rank, rank))
    cdef double* tall = <double*>data_of(bases)
    cdef double* square = <double*>data_of(products)
    while start < count:
        stop = min(count, start + (BATCH_WORK // cost + 1) * threads)
        for k in prange(start, stop, nogil=True, num_threads=team(threads), schedule="guided"):
            first = bounds[k]
            rotate_rows(&work[threadid(), 0], bounds[k + 1] - first, rank, &targets[first, 0], &amounts[k, 0],
                        &mixing[0, 0], &pull[first, 0] if is_pulled else NULL, tall + first * rank,
                        square + k * rank * rank)
        PyErr_CheckSignals()
        start = stop
    return bases, products


# ---- A sweep on a core, for which Python's calls would take fifty times as long as the arithmetic ----

cdef struct Core:
    const double* slices  # symmetric, of `size` rows that are padded to `length`
    Py_ssize_t count, size, length, rank
    double ridge
    double* amounts
    double* mixing
    double* loadings
    double* products  # each P_k^T T_k
    double* projected  # each P_k^T X_k, in padded rows
    double* line  # a padded row
    double* gamma  # rank x rank, as are the next two
    double* lower
    double* gram


cdef void project_slice(const Core* c, Py_ssize_t k, double* work) noexcept nogil:
    cdef Slice s = empty_slice(work, c.size, c.rank)
    cdef const double* x = c.slices + k * c.size * c.length
    cdef Py_ssize_t r, rank = c.rank, length = c.length
    for r in range(rank):
        combine(s.targets + r * length, c.loadings + r, rank, x, length, c.size, length)
    rotate(&s, c.amounts + k * rank, c.mixing, c.products + k * rank * rank)
    for r in range(rank):
        combine(c.projected + (k * rank + r) * length, s.bases + r * length, 1, x, length, c.size, length)


cdef void find_gram(const double* factor, Py_ssize_t rows, Py_ssize_t rank, double* gram) noexcept nogil:
    cdef Py_ssize_t i, r, s
    cdef double total
    for r in range(rank):
        for s in range(r + 1):
            total = 0
            for i in range(rows):
                total += factor[i * rank + r] * factor[i * rank + s]
            gram[r * rank + s] = gram[s * rank + r] = total


cdef double solve(const Core* c, double* factor, Py_ssize_t rows, const double* first, Py_ssize_t first_rows,
                  const double* second, Py_ssize_t second_rows) noexcept nogil:
    """Turn right-hand sides into a factor, given the two others. Returns the squared error less the data's norm."""
    cdef Py_ssize_t rank = c.rank, i, r, s
    cdef double value = 0
    find_gram(first, first_rows, rank, c.gamma)
    find_gram(second, second_rows, rank, c.gram)
    for i in range(rank * rank):
        c.gamma[i] *= c.gram[i]
    cholesky(c.gamma, rank, c.ridge, c.lower)
    for i in range(rows):
        for r in range(rank):
            c.line[r] = factor[i * rank + r]
        substitute(c.lower, rank, factor + i * rank)
        for r in range(rank if factor == c.loadings else 0):  # Only the last factor's value is wanted.
            value -= 2 * c.line[r] * factor[i * rank + r]
            for s in range(rank):
                value += factor[i * rank + r] * c.gamma[r * rank + s] * factor[i * rank + s]
    return value


cdef double alternate(const Core* c) noexcept nogil:
    """A sweep of CP-ALS on the P_k^T X_k."""
    cdef Py_ssize_t rank = c.rank, area = c.rank * c.rank, i, k, r
    cdef double total
    for i in range(rank):
        for r in range(rank):
            total = 0
            for k in range(c.count):
                total += c.products[k * area + i * rank + r] * c.amounts[k * rank + r]
            c.mixing[i * rank + r] = total
    solve(c, c.mixing, rank, c.amounts, c.count, c.loadings, c.size)
    for k in range(c.count):
        for r in range(rank):
            total = 0
            for i in range(rank):
                total += c.products[k * area + i * rank + r] * c.mixing[i * rank + r]
            c.amounts[k * rank + r] = total
    solve(c, c.amounts, c.count, c.mixing, rank, c.loadings, c.size)
    memset(c.loadings, 0, c.size * rank * sizeof(double))
    for r in range(rank):
        for i in range(rank):
            combine(c.line, c.amounts + r, rank, c.projected + i * c.length, rank * c.length, c.count, c.length)
            for k in range(c.size):
                c.loadings[k * rank + r] += c.mixing[i * rank + r] * c.line[k]
    return solve(c, c.loadings, c.size, c.amounts, c.count, c.mixing, rank)


def sweep_core(const double[:, :, ::1] core, double[:, ::1] factors, int steps, double ridge, int threads):
    """Take so many `steps` of plain least squares, in place. Returns the squared error less the core's squared norm.

    The core's slices are symmetric, with rows that are padded with zeros to a multiple of 8. `factors` holds the rows
    of the amounts, of H and of C, in that order.
    """
    cdef Core c
    cdef Py_ssize_t rank = factors.shape[1], k, _step
    cdef double value = 0
    c.count, c.size, c.length, c.rank, c.ridge = core.shape[0], core.shape[1], core.shape[2], rank, ridge
    if not (c.count and 0 < rank <= c.size and c.length == round_up(c.size, 8)
            and factors.shape[0] == c.count + rank + c.size):
        raise ValueError(f"the factors do not fit {c.count} padded slices of {c.size} rows")
    threads = 1 if c.count * slice_work(c.size, rank) < SERIAL_WORK else min(threads, c.count)
    cdef Py_ssize_t each = work_size(c.size, rank)
    memory = np.empty(threads * each + c.count * rank * (rank + c.length) + c.length + 3 * rank * rank)
    cdef double* work = <double*>data_of(memory)
    c.slices, c.amounts = &core[0, 0, 0], &factors[0, 0]
    c.mixing, c.loadings = &factors[c.count, 0], &factors[c.count + rank, 0]
    c.products = work + threads * each
    c.projected = c.products + c.count * rank * rank
    c.line = c.projected + c.count * rank * c.length
    c.gamma, c.lower, c.gram = c.line + c.length, c.line + c.length + rank * rank, c.line + c.length + 2 * rank * rank
    with nogil:
        for _step in range(steps):
            if threads == 1:
                for k in range(c.count):
                    project_slice(&c, k, work)
            else:
                for k in prange(c.count, num_threads=team(threads), schedule="static"):
                    project_slice(&c, k, work + threadid() * each)
            value = alternate(&c)
    return value
