"""The polar factors of all slices of a PARAFAC2 model X_k = P_k H D_k C^T, and whole sweeps on a small core.

With T_k = X_k C, the best P_k is the orthonormal matrix nearest to M = T_k D_k H^T. If M V has orthogonal columns, and
U is that with columns of length 1, then P_k = U V^T. Each slice is one thread's work.
"""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.math cimport copysign, fabs, sqrt
from libc.string cimport memcpy, memset

from hosvd._core.jacobi cimport orthogonalize_small
from hosvd._core.machine cimport team
from hosvd._core.normal cimport cholesky, substitute
from hosvd._core.strided cimport cache_aligned, ceil_div, data_of, round_up

import numpy as np

from hosvd._core import tuning


cdef Py_ssize_t SERIAL_WORK = tuning.POLAR_SERIAL_WORK
cdef Py_ssize_t BATCH_WORK = tuning.POLAR_BATCH_WORK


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


cdef void rotate(double* work, Py_ssize_t rows, Py_ssize_t rank, const double* targets, const double* amounts,
                 const double* mixing, const double* pull, double* bases, double* products) noexcept nogil:
    """One slice's P, and the `products` P^T T. The `work` holds matrices column by column, padded with zeros."""
    cdef Py_ssize_t length = round_up(max(rows, rank), 8), pitch = length + round_up(rank, 8), i, j, r
    cdef double* columns = <double*>cache_aligned(work)  # of M, each followed by its column of V
    cdef double* padded = columns + rank * pitch  # T
    cdef double* pulled = padded + rank * length  # T D, plus any pull; and later a column of P
    cdef double* squares = pulled + rank * length
    cdef double size = 0
    memset(columns, 0, (squares - columns) * sizeof(double))
    for r in range(rank):
        for i in range(rows):
            padded[r * length + i] = targets[i * rank + r]
            pulled[r * length + i] = amounts[r] * targets[i * rank + r] + (pull[i * rank + r] if pull else 0)
    for j in range(rank):
        combine(columns + j * pitch, mixing + j * rank, 1, pulled, length, rank, length)
        size += dot(columns + j * pitch, columns + j * pitch, length)
    if not 1e-40 < size < 1e40:  # Jacobi's method takes fourth powers.
        size = 1 / sqrt(size) if size > 1e-290 else 0
        for i in range(rank * pitch):
            columns[i] *= size
    orthogonalize_small(columns, max(rows, rank), rank, squares)
    for j in range(rank):
        size = 1 / sqrt(squares[j])
        for r in range(rank):
            columns[j * pitch + length + r] *= size
    for r in range(rank):
        combine(pulled, columns + length + r, pitch, columns, pitch, rank, length)
        for j in range(rank):
            products[r * rank + j] = dot(pulled, padded + j * length, length)
        for i in range(rows):
            bases[i * rank + r] = pulled[i]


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
    cdef double[:, ::1] work = np.empty((threads, rank * (3 * max(longest, rank) + rank + 32) + 16))
    bases, products = np.empty((rows, rank)), np.empty((count, rank, rank))
    cdef double* tall = <double*>data_of(bases)
    cdef double* square = <double*>data_of(products)
    while start < count:
        stop = min(count, start + (BATCH_WORK // cost + 1) * threads)
        for k in prange(start, stop, nogil=True, num_threads=team(threads), schedule="guided"):
            first = bounds[k]
            rotate(&work[threadid(), 0], bounds[k + 1] - first, rank, &targets[first, 0], &amounts[k, 0], &mixing[0, 0],
                   &pull[first, 0] if is_pulled else NULL, tall + first * rank, square + k * rank * rank)
        PyErr_CheckSignals()
        start = stop
    return bases, products


# ---- A sweep on a core, for which Python's calls would take fifty times as long as the arithmetic ----
#
# A small slice's rotations would each wait for a square root. So the slices go in groups of LANES, side by side: each
# entry of a group's matrices is a `Lanes`.

cdef enum:
    LANES = 8
    MOST_JACOBI_SWEEPS = 30

ctypedef double[LANES] Lanes

cdef struct Core:
    Lanes* grams  # each X_k^T X_k, of order `size`
    Py_ssize_t count, groups, size, rank
    double ridge
    double* amounts
    double* mixing
    double* loadings
    double* before  # those three, a step earlier
    Lanes* rows  # for each group, `rank` rows of [X_k C, X_k]; first compressed, and then times P_k^T
    double* gamma  # rank x rank, as are the next two
    double* lower
    double* gram


cdef inline void multiply(Lanes out, const Lanes* x, Py_ssize_t x_step, const Lanes* y, Py_ssize_t y_step,
                          Py_ssize_t count) noexcept nogil:
    """The sum of `count` products, whose factors lie these steps apart."""
    cdef Lanes total = [0] * 8
    cdef Py_ssize_t j, k
    for j in range(count):
        for k in range(LANES):
            total[k] += x[j * x_step][k] * y[j * y_step][k]
    memcpy(out, total, sizeof(Lanes))


cdef void compress(const Core* c, const Lanes* grams, Lanes* rows) noexcept nogil:
    """[T, X] in an orthonormal basis of T = X C, by Cholesky's elimination on T^T [T, X]. That is all P^T can see."""
    cdef Py_ssize_t rank = c.rank, width = c.rank + c.size, i, j, r, k
    cdef Lanes scale, known
    cdef Lanes* row
    for r in range(rank):
        row = rows + r * width
        combine(row[rank], c.loadings + r, rank, grams[0], c.size * LANES, c.size, c.size * LANES)
        memset(row, 0, r * sizeof(Lanes))
        for j in range(r, rank):
            combine(row[j], c.loadings + j, rank, row[rank], LANES, c.size, LANES)
        multiply(known, rows + r, width, rows + r, width, r)
        for k in range(LANES):
            scale[k] = 1 / sqrt(row[r][k] - known[k]) if row[r][k] - known[k] > 1e-15 * fabs(row[r][k]) else 0
        for i in range(r, width):
            multiply(known, rows + r, width, rows + i, width, r)
            for k in range(LANES):
                row[i][k] = (row[i][k] - known[k]) * scale[k]


cdef bint orthogonalize_pair(Lanes* x, Lanes* y, Py_ssize_t rank) noexcept nogil:
    """Jacobi's rotation of two columns, each with its column of V. Returns whether another sweep is needed."""
    cdef Lanes xx, yy, xy, cosine, sine, first, second
    cdef double half, tangent
    cdef bint is_large = False
    cdef Py_ssize_t i, k
    multiply(xx, x, 1, x, 1, rank)
    multiply(yy, y, 1, y, 1, rank)
    multiply(xy, x, 1, y, 1, rank)
    for k in range(LANES):
        half = (yy[k] - xx[k]) / 2
        tangent = xy[k] / (half + copysign(sqrt(half * half + xy[k] * xy[k]) + 1e-150, half))
        cosine[k] = 1 / sqrt(1 + tangent * tangent)
        sine[k] = tangent * cosine[k]
    for k in range(LANES):
        is_large |= xy[k] * xy[k] > 1e-9 * xx[k] * yy[k] + 1e-60 * (xx[k] + yy[k]) * (xx[k] + yy[k])
    for i in range(2 * rank):
        for k in range(LANES):
            first[k], second[k] = cosine[k] * x[i][k] - sine[k] * y[i][k], sine[k] * x[i][k] + cosine[k] * y[i][k]
        memcpy(x[i], first, sizeof(Lanes))
        memcpy(y[i], second, sizeof(Lanes))
    return is_large


cdef void turn_signs(const Core* c, Py_ssize_t group, const Lanes* rows, Lanes* work) noexcept nogil:
    """Give each amount in turn the sign with which D H^T H D best agrees with its estimate, the Gram matrix of T G^-1.

    `c.gamma` holds the inverse of G = C^T C, and `c.gram` holds H^T H.
    """
    cdef Py_ssize_t rank = c.rank, first = group * LANES * rank, i, r, k
    cdef Lanes* estimate = work + rank * rank
    cdef double agreement
    for r in range(rank):
        for i in range(rank):
            combine(work[r * rank + i], c.gamma + r * rank, 1, rows[i * (rank + c.size)], LANES, rank, LANES)
    for r in range(rank):
        for i in range(rank):
            multiply(estimate[i], work + r * rank, 1, work + i * rank, 1, rank if i != r else 0)
        for k in range(min(LANES, c.count - group * LANES)):
            agreement = 0
            for i in range(rank):
                agreement += estimate[i][k] * c.gram[r * rank + i] * copysign(1, c.amounts[first + k * rank + i])
            if agreement * c.amounts[first + k * rank + r] < 0:
                c.amounts[first + k * rank + r] *= -1
                c.before[first + k * rank + r] *= -1


cdef inline void gather(const Core* c, Py_ssize_t group, Py_ssize_t r, Lanes amounts) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(LANES):
        amounts[k] = c.amounts[(group * LANES + k) * c.rank + r] if group * LANES + k < c.count else 0


cdef void project(const Core* c, Py_ssize_t group, bint turns, Lanes* work) noexcept nogil:
    """A group's P^T [T, X]. Where M has a lower rank, P is completed with directions in which X has nothing."""
    cdef Py_ssize_t rank = c.rank, width = c.rank + c.size, pitch = 2 * c.rank, i, j, k, _sweep
    cdef Lanes* rows = c.rows + group * rank * width
    cdef Lanes* bases = work + rank * pitch  # T D and then P, column by column, after those of M and V
    cdef Lanes* line = bases + rank * rank
    cdef Lanes each
    cdef bint is_large
    compress(c, c.grams + group * c.size * c.size, rows)
    if turns:
        turn_signs(c, group, rows, work)
    for j in range(rank):
        gather(c, group, j, each)
        for i in range(rank):
            multiply(bases[j * rank + i], rows + i * width + j, 0, &each, 0, 1)
    for j in range(rank):
        combine(work[j * pitch], c.mixing + j * rank, 1, bases[0], rank * LANES, rank, rank * LANES)
        for i in range(rank):
            for k in range(LANES):
                work[j * pitch + rank + i][k] = i == j
    for _sweep in range(MOST_JACOBI_SWEEPS):
        is_large = False
        for i in range(rank):
            for j in range(i + 1, rank):
                is_large |= orthogonalize_pair(work + i * pitch, work + j * pitch, rank)
        if not is_large:
            break
    multiply(line[0], bases, 1, bases, 1, rank * rank)  # Columns that are nothing beside this stay near zero.
    for j in range(rank):
        multiply(each, work + j * pitch, 1, work + j * pitch, 1, rank)
        for k in range(LANES):
            each[k] = 1 / sqrt(each[k] + 1e-50 * line[0][k] + 1e-150)
        for i in range(rank):
            multiply(work[j * pitch + i], work + j * pitch + i, 0, &each, 0, 1)
    for j in range(rank):
        for i in range(rank):
            multiply(bases[j * rank + i], work + rank + j, pitch, work + i, pitch, rank)
    for i in range(width):
        for j in range(rank):
            multiply(line[j], bases + j * rank, 1, rows + i, width, rank)
        for j in range(rank):
            memcpy(rows[j * width + i], line[j], sizeof(Lanes))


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
                  const double* second, Py_ssize_t second_rows, double* line) noexcept nogil:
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
            line[r] = factor[i * rank + r]
        substitute(c.lower, rank, factor + i * rank)
        for r in range(rank if factor == c.loadings else 0):  # Only the last factor's value is wanted.
            value -= 2 * line[r] * factor[i * rank + r]
            for s in range(rank):
                value += factor[i * rank + r] * c.gamma[r * rank + s] * factor[i * rank + s]
    return value


cdef double alternate(const Core* c, Lanes* work) noexcept nogil:
    """A sweep of CP-ALS on the P_k^T X_k."""
    cdef Py_ssize_t rank = c.rank, width = c.rank + c.size, area = c.rank * (c.rank + c.size), group, i, k, r
    cdef Lanes each
    memset(c.mixing, 0, rank * rank * sizeof(double))
    for group in range(c.groups):
        for r in range(rank):
            gather(c, group, r, each)
            for i in range(rank):
                c.mixing[i * rank + r] += dot(each, c.rows[group * area + i * width + r], LANES)
    solve(c, c.mixing, rank, c.amounts, c.count, c.loadings, c.size, work[0])
    for group in range(c.groups):
        for r in range(rank):
            combine(each, c.mixing + r, rank, c.rows[group * area + r], width * LANES, rank, LANES)
            for k in range(min(LANES, c.count - group * LANES)):
                c.amounts[(group * LANES + k) * rank + r] = each[k]
    solve(c, c.amounts, c.count, c.mixing, rank, c.loadings, c.size, work[0])
    memset(c.loadings, 0, c.size * rank * sizeof(double))
    for group in range(c.groups):
        for r in range(rank):
            gather(c, group, r, each)
            combine(work[0], c.mixing + r, rank, c.rows[group * area + rank], width * LANES, rank, c.size * LANES)
            for i in range(c.size):
                c.loadings[i * rank + r] += dot(each, work[i], LANES)
    return solve(c, c.loadings, c.size, c.amounts, c.count, c.mixing, rank, work[0])


cdef double step(const Core* c, bint turns, Lanes* work, Py_ssize_t each, int threads) noexcept nogil:
    """Update all P_k and then the factors. Each thread has `each` of the `work`."""
    cdef Py_ssize_t rank = c.rank, group, r
    if turns:
        find_gram(c.loadings, c.size, rank, c.gram)
        cholesky(c.gram, rank, c.ridge, c.lower)
        memset(c.gamma, 0, rank * rank * sizeof(double))
        for r in range(rank):
            c.gamma[r * rank + r] = 1
            substitute(c.lower, rank, c.gamma + r * rank)
        find_gram(c.mixing, rank, rank, c.gram)
    if threads == 1:
        for group in range(c.groups):
            project(c, group, turns, work)
    else:
        for group in prange(c.groups, num_threads=team(threads), schedule="static"):
            project(c, group, turns, work + threadid() * each)
    return alternate(c, work)


def grouped_grams(slices):
    """The cross-products of a stack of matrices, as `sweep_core` takes them."""
    grams = np.zeros((round_up(len(slices), LANES), slices.shape[2], slices.shape[2]))
    grams[:len(slices)] = slices.mT @ slices
    return grams.reshape(-1, LANES, slices.shape[2], slices.shape[2]).transpose(0, 2, 3, 1).copy()


def sweep_core(const double[:, :, :, ::1] grams, double[:, ::1] factors, int steps, bint turns, double ridge,
               int threads):
    """Take so many `steps` of plain least squares, in place. Returns the squared error less the core's squared norm.

    `factors` holds the rows of the amounts, of H and of C, in that order. The steps have Nesterov's momentum, and one
    that it spoils is undone. With `turns`, the amounts' signs are read from the slices before each.
    """
    cdef Core c
    cdef Py_ssize_t rank = factors.shape[1], length = factors.shape[0] * rank, streak = 0, i, _step
    cdef double value = 0, trial, momentum
    c.groups, c.size, c.rank, c.ridge = grams.shape[0], grams.shape[1], rank, ridge
    c.count = factors.shape[0] - rank - c.size
    if not (c.count > 0 and 0 < rank <= c.size == grams.shape[2] and grams.shape[3] == LANES
            and c.groups == ceil_div(c.count, LANES)):
        raise ValueError(f"the factors do not fit {c.groups} groups of slices with {c.size} columns")
    cdef Py_ssize_t cost = c.count * slice_work(c.size, rank)
    threads = 1 if cost < 4 * SERIAL_WORK else min(threads, c.groups)
    cdef Py_ssize_t each = 3 * rank * rank + c.size, area = rank * (rank + c.size)
    memory = np.empty((threads * each + c.groups * area + 1) * LANES + 3 * rank * rank + length)
    cdef Lanes* work = <Lanes*>cache_aligned(data_of(memory))
    c.grams, c.rows, c.amounts = <Lanes*>&grams[0, 0, 0, 0], work + threads * each, &factors[0, 0]
    c.mixing, c.loadings, c.gamma = &factors[c.count, 0], &factors[c.count + rank, 0], &c.rows[c.groups * area][0]
    c.lower, c.gram, c.before = c.gamma + rank * rank, c.gamma + 2 * rank * rank, c.gamma + 3 * rank * rank
    with nogil:
        memcpy(c.before, c.amounts, length * sizeof(double))
        for _step in range(steps):
            momentum = max(streak - 1, 0) / (streak + 2.0)
            for i in range(length):
                c.before[i], c.amounts[i] = c.amounts[i], c.amounts[i] + momentum * (c.amounts[i] - c.before[i])
            trial = step(&c, turns, work, each, threads)
            if momentum and not trial <= value * (1 - 1e-13):  # Both are negative, and may differ by rounding.
                memcpy(c.amounts, c.before, length * sizeof(double))
                streak = 0
            else:
                value, streak = trial, streak + 1
            if (_step + 1) % (BATCH_WORK // cost + 1) == 0:
                with gil:
                    PyErr_CheckSignals()
    return value
