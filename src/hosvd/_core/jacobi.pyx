"""Hestenes' one-sided Jacobi method: ORTH on pairs of columns, in Brent and Luk's round-robin order of blocks.

Column j is held as scales[j] * (a vector of moderate length), with scales[j] a power of two, so that no
square overflows or underflows however the columns are graded.
"""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange
from libc.float cimport DBL_EPSILON, FLT_EPSILON
from libc.math cimport copysign, fabs, frexp, ldexp, sqrt
from libc.stddef cimport ptrdiff_t
from libc.string cimport memcpy, memset

from hosvd._core.machine cimport active_isa, team
from hosvd._core.strided cimport Matrix, cache_aligned, ceil_div, data_of, round_up, view_matrix

import numpy as np

from hosvd._core import tuning


cdef extern from "loops/jacobi.h" nogil:
    struct jacobi_loops:
        void (*dot)(const void*, const void*, ptrdiff_t, ptrdiff_t, double*) noexcept nogil
        void (*overlaps)(const void*, ptrdiff_t, const void*, ptrdiff_t, ptrdiff_t, ptrdiff_t, ptrdiff_t,
                         double*, ptrdiff_t) noexcept nogil
        void (*rotate)(void*, void*, ptrdiff_t, ptrdiff_t, double, const double*,
                       const double*) noexcept nogil

    const jacobi_loops* jacobi_select(int isa, size_t real_bytes)

ctypedef fused real:
    float
    double

cdef enum:
    MAX_BLOCK = 32  # columns in a block; the overlaps of two blocks are kept on the stack
    MAX_SWEEPS = 100  # a guard against an endless loop: plain sweeps on random matrices take 11 to 15

cdef Py_ssize_t BLOCK_BYTES = tuning.JACOBI_BLOCK_BYTES
cdef Py_ssize_t SERIAL_WORK = tuning.JACOBI_SERIAL_WORK
cdef Py_ssize_t BATCH_WORK = tuning.JACOBI_BATCH_ENTRIES

cdef struct Largest:  # among some rotations
    double cosine  # squared, of the pair before it was rotated
    double mixing  # squared, of the multiple of one unit column that was added to the other

cdef struct Sweep:
    const jacobi_loops* loops
    char* data  # column j, and after it its companion, which takes the same rotations
    Py_ssize_t count, block, blocks, parts, real_bytes
    Py_ssize_t length, companion_length, pitch  # in reals
    double* scales
    double* squares  # squared lengths without the scale
    double* floors  # a column that falls below this is rounding noise
    Py_ssize_t* changed  # per block, the last round in which it turned by more than `loose`
    Largest* largest  # per block, among the rotations of this sweep
    double tight, loose  # Squared cosines. A pair above `tight` is rotated; one above `loose` calls for another sweep.


cdef inline char* column(const Sweep* s, Py_ssize_t j) noexcept nogil:
    return s.data + j * s.pitch * s.real_bytes


cdef void measure(const Sweep* s, Py_ssize_t j) noexcept nogil:
    cdef double product[2]
    s.loops.dot(column(s, j), column(s, j), s.length, 1, product)
    s.squares[j] = product[0]
    if product[0] <= s.floors[j]:
        # What is left is rounding noise, which could stay parallel to another column and be rotated for ever.
        memset(column(s, j), 0, s.length * s.real_bytes)
        s.squares[j] = 0


cdef bint orth(const Sweep* s, Py_ssize_t i, Py_ssize_t j, Largest* largest) noexcept nogil:
    """Rotate two columns until they are orthogonal. True if they were not already nearly so."""
    cdef double gamma[2]
    cdef double p[2]
    cdef double q[2]
    if s.scales[j] > s.scales[i]:
        i, j = j, i
    cdef double alpha = s.squares[i], beta = s.squares[j]
    s.loops.dot(column(s, i), column(s, j), s.length, s.parts, gamma)
    cdef double overlap = gamma[0] * gamma[0] + gamma[1] * gamma[1]
    if overlap <= s.tight * alpha * beta:
        return False

    # With xi = (beta - alpha) / (2 |gamma|), the tangent is sign(xi) / (|xi| + sqrt(1 + xi^2)) and sign(0) = 1.
    # `turn` is that tangent over rho |gamma|, so that turn * gamma carries the phase and stays finite.
    cdef double rho = s.scales[j] / s.scales[i], gap = rho * rho * beta - alpha
    cdef double root = sqrt(gap * gap + 4 * rho * rho * overlap)
    cdef double turn = copysign(2, gap) / (fabs(gap) + root)
    cdef double cosine = sqrt(0.5 + 0.5 * fabs(gap) / root)
    largest.cosine = max(largest.cosine, overlap / (alpha * beta))
    cdef double stretch = max(alpha / beta, rho * rho * rho * rho * beta / alpha)
    largest.mixing = max(largest.mixing, turn * turn * overlap * stretch)
    q[0], q[1] = cosine * turn * gamma[0], cosine * turn * gamma[1]
    p[0], p[1] = -rho * rho * q[0], rho * rho * q[1]
    s.loops.rotate(column(s, i), column(s, j), s.length, s.parts, cosine, p, q)
    if s.companion_length:
        q[0], q[1] = rho * q[0], rho * q[1]
        p[0], p[1] = -q[0], q[1]
        s.loops.rotate(column(s, i) + s.length * s.real_bytes, column(s, j) + s.length * s.real_bytes,
                       s.companion_length, s.parts, cosine, p, q)

    s.squares[i] = alpha - rho * rho * turn * overlap
    s.squares[j] = beta + turn * overlap
    if s.squares[i] < 0.25 * alpha:
        measure(s, i)
    if s.squares[j] < 0.25 * beta:
        measure(s, j)
    return overlap > s.loose * alpha * beta


cdef inline bint screened_orth(const Sweep* s, Py_ssize_t i, Py_ssize_t j, double overlap,
                               Largest* largest) noexcept nogil:
    return overlap > s.tight * s.squares[i] * s.squares[j] and orth(s, i, j, largest)


cdef void orth_blocks(const Sweep* s, Py_ssize_t first, Py_ssize_t second, Py_ssize_t now) noexcept nogil:
    """ORTH between two blocks, or within one, on the pairs that a tiled product shows to need it."""
    cdef double overlaps[MAX_BLOCK * MAX_BLOCK]
    cdef Py_ssize_t left = first * s.block, right = second * s.block, total, i, j
    cdef Py_ssize_t m = min(s.block, s.count - left), n = min(s.block, s.count - right)
    cdef bint turned = False
    cdef Largest largest = s.largest[first]
    # A block past the last column is empty, and only makes their number even. Two blocks that have not changed
    # since they last met, one sweep ago, are still orthogonal.
    if m <= 0 or n <= 0 or max(s.changed[first], s.changed[second]) < now - s.blocks:
        return
    if first == second:
        for i in range(m):
            measure(s, left + i)
    s.loops.overlaps(column(s, left), m, column(s, right), n, s.pitch, s.length, s.parts, overlaps, MAX_BLOCK)
    if first == second:
        # Pairs with equal i + j are disjoint, so the processor overlaps their square roots.
        for total in range(1, 2 * m - 2):
            for i in range(max(0, total - m + 1), (total + 1) // 2):
                turned |= screened_orth(s, left + i, left + total - i, overlaps[i * MAX_BLOCK + total - i], &largest)
    else:
        for i in range(m):
            for j in range(n):
                turned |= screened_orth(s, left + i, right + j, overlaps[i * MAX_BLOCK + j], &largest)
    s.largest[first] = largest
    if turned:
        s.changed[first] = s.changed[second] = now


cdef void orth_pair(const Sweep* s, Py_ssize_t now, Py_ssize_t pair) noexcept nogil:
    """Orthogonalise pair number `pair` of round `now`.

    A sweep is one round within the blocks, and then blocks - 1 rounds in which disjoint pairs of blocks meet.
    """
    cdef Py_ssize_t circle = s.blocks - 1, step = now % s.blocks - 1
    cdef Py_ssize_t first = (step + pair) % circle
    cdef Py_ssize_t second = (step - pair + circle) % circle if pair else circle
    if step < 0:
        orth_blocks(s, 2 * pair, 2 * pair, now)
        orth_blocks(s, 2 * pair + 1, 2 * pair + 1, now)
    else:
        orth_blocks(s, min(first, second), max(first, second), now)


cdef double take_out_scale(real* x, Py_ssize_t length) noexcept nogil:
    cdef real largest = 0
    cdef int exponent
    cdef Py_ssize_t i
    for i in range(length):
        largest = max(largest, <real>fabs(x[i]))
    frexp(largest, &exponent)
    exponent -= 1
    cdef double low = ldexp(1, -(exponent // 2)), high = ldexp(1, exponent // 2 - exponent)
    for i in range(length):
        x[i] = <real>(x[i] * low * high)
    return ldexp(1, exponent)


cdef void normalise(real* x, Py_ssize_t length, double* norm) noexcept nogil:
    cdef double square = 0, lost = 0, term, total
    cdef Py_ssize_t start, i
    for start in range(0, length, 8):  # compensated, since a column may be millions long
        term = -lost
        for i in range(start, start + 8):
            term += <double>x[i] * x[i]
        total = square + term
        lost, square = (total - square) - term, total
    norm[0] = sqrt(square)
    term = 1 / norm[0] if square else 0
    for i in range(length):
        x[i] = <real>(x[i] * term)


cdef void prepare_column(const Sweep* s, Py_ssize_t j, double epsilon) noexcept nogil:
    if s.real_bytes == 4:
        s.scales[j] = take_out_scale(<float*>column(s, j), s.length)
    else:
        s.scales[j] = take_out_scale(<double*>column(s, j), s.length)
    measure(s, j)
    s.floors[j] = epsilon * epsilon * s.squares[j]


cdef void finish_column(const Sweep* s, Py_ssize_t j) noexcept nogil:
    cdef double norm
    if s.real_bytes == 4:
        normalise(<float*>column(s, j), s.length, &norm)
    else:
        normalise(<double*>column(s, j), s.length, &norm)
    s.scales[j] *= norm


cdef bint sweep_was_gentle(const Sweep* s) noexcept nogil:
    """Whether the last sweep's rotations were too small to undo each other's work. Clears their record.

    A rotation changes a column's cosine with a third one by at most the mixing times the other column's cosine, and a
    column takes part in fewer than `count` rotations.
    """
    cdef double cosine = s.loose, mixing = 0
    cdef Py_ssize_t block
    for block in range(s.blocks):
        cosine, mixing = max(cosine, s.largest[block].cosine), max(mixing, s.largest[block].mixing)
        s.largest[block] = Largest(cosine=0, mixing=0)
    return 16.0 * s.count * s.count * mixing * cosine <= s.loose


cdef Py_ssize_t run_sweeps(const Sweep* s, int threads) except -1:
    cdef Py_ssize_t round_work = s.blocks // 2 * s.block * s.block * s.pitch
    cdef Py_ssize_t batch = max(1, BATCH_WORK * threads // round_work), now = 0, latest = 0, pair, block
    with nogil:
        while now <= latest + s.blocks and now < MAX_SWEEPS * s.blocks:
            if s.blocks == 2:
                orth_pair(s, now, 0)
            else:
                for pair in prange(s.blocks // 2, num_threads=team(threads), schedule="dynamic"):
                    orth_pair(s, now, pair)
            for block in range(s.blocks):
                latest = max(latest, s.changed[block])
            now += 1
            if now % s.blocks == 0 and sweep_was_gentle(s):
                return now // s.blocks
            if now % batch == 0:
                with gil:
                    PyErr_CheckSignals()
    if now <= latest + s.blocks:
        raise np.linalg.LinAlgError(f"the Jacobi method did not converge in {MAX_SWEEPS} sweeps")
    return ceil_div(now - 1, s.blocks)


cdef void copy_row(char* out, const Matrix* source, Py_ssize_t i) noexcept nogil:
    cdef Py_ssize_t size = source.parts * source.real_bytes, stride = source.columns.strides[0], j
    cdef const char* row = source.data + i * source.rows.strides[0]
    if stride == size:
        memcpy(out, row, source.columns.size * size)
    elif size == 4:
        for j in range(source.columns.size):
            memcpy(out + 4 * j, row + j * stride, 4)
    else:
        for j in range(source.columns.size):
            memcpy(out + size * j, row + j * stride, 8)
            memcpy(out + size * j + size - 8, row + j * stride + size - 8, 8)


cdef int plan_blocks(Sweep* s, int threads) noexcept nogil:
    """Cut the columns into an even number of blocks that share out evenly. Returns the threads worth using."""
    cdef Py_ssize_t count = max(s.count, 1)
    if count * s.pitch * MAX_BLOCK < 2 * SERIAL_WORK * threads:
        threads = 1
    s.block = max(4, min(<Py_ssize_t>MAX_BLOCK, BLOCK_BYTES // (s.pitch * s.real_bytes) // 4 * 4))
    s.blocks = round_up(ceil_div(count, s.block), 2 * threads if threads > 1 else 1)
    s.block = round_up(ceil_div(count, s.blocks), 4)
    s.blocks = round_up(ceil_div(count, s.block), 2)
    return threads


def orthogonalize(columns, companions, int threads):
    """Rotate the rows of `columns` until all are orthogonal, and the rows of `companions`, if given, alike.

    Returns, longest first: the rows that are not zero, at length 1; the lengths of all; the companions.
    Last comes the number of sweeps.
    """
    cdef Sweep s
    cdef Matrix given, extra
    cdef Py_ssize_t j, rank = 0
    view_matrix(&given, columns, 1)
    view_matrix(&extra, columns[:, :0] if companions is None else companions, 1)
    if companions is not None and (companions.dtype != columns.dtype or len(companions) != len(columns)):
        raise ValueError(f"companions must be {len(columns)} rows of type {columns.dtype}")
    s.loops = jacobi_select(active_isa(), given.real_bytes)
    s.count, s.parts, s.real_bytes = given.rows.size, given.parts, given.real_bytes
    cdef Py_ssize_t line = 64 // s.real_bytes, size = given.columns.size, entry = s.parts * s.real_bytes
    s.length, s.companion_length = round_up(size * s.parts, line), round_up(extra.columns.size * s.parts, line)
    s.pitch = ((s.length + s.companion_length) // line | 1) * line  # an odd number of lines avoids cache conflicts
    threads = plan_blocks(&s, threads)
    cdef double epsilon = FLT_EPSILON if s.real_bytes == 4 else DBL_EPSILON
    s.loose = max(size, 4) * epsilon * epsilon  # the rounding of a dot product of this length
    s.tight = min(s.loose, 1024 * epsilon * epsilon)

    cdef Py_ssize_t data_bytes = round_up(s.count, 4) * s.pitch * s.real_bytes
    memory, lengths = np.zeros(64 + data_bytes + 8 * (2 * s.count + s.blocks), np.uint8), np.empty(s.count)
    records = np.zeros(s.blocks * sizeof(Largest), np.uint8)
    s.largest = <Largest*>data_of(records)
    s.data, s.scales = cache_aligned(data_of(memory)), <double*>data_of(lengths)
    s.squares = <double*>(s.data + data_bytes)
    s.floors, s.changed = s.squares + s.count, <Py_ssize_t*>(s.squares + 2 * s.count)
    for j in prange(s.count, nogil=True, num_threads=team(threads), schedule="static"):
        copy_row(column(&s, j), &given, j)
        copy_row(column(&s, j) + s.length * s.real_bytes, &extra, j)
        prepare_column(&s, j, epsilon)
    sweeps = run_sweeps(&s, threads)
    for j in prange(s.count, nogil=True, num_threads=team(threads), schedule="static"):
        finish_column(&s, j)
    order = (-lengths).argsort(kind="stable")
    cdef const Py_ssize_t* places = <const Py_ssize_t*>data_of(order)
    units, turned = np.empty((s.count, size), columns.dtype), np.empty((s.count, extra.columns.size), columns.dtype)
    cdef char* unit_rows = data_of(units)
    cdef char* turned_rows = data_of(turned)
    for j in prange(s.count, nogil=True, num_threads=team(threads), schedule="static"):
        memcpy(unit_rows + j * size * entry, column(&s, places[j]), size * entry)
        memcpy(turned_rows + j * extra.columns.size * entry, column(&s, places[j]) + s.length * s.real_bytes,
               extra.columns.size * entry)
    for j in range(s.count):
        rank += s.scales[j] > 0
    return units[:rank], lengths[order], turned, sweeps


# ---- One small matrix on one thread, for kernels that have many ----

cdef void fill_column(const Sweep* s, Py_ssize_t j, Py_ssize_t rows) noexcept nogil:
    """Make a column of zeros orthogonal to the others, starting from the axis that they cover least."""
    cdef double* x = <double*>s.data
    cdef double* own = x + j * s.pitch
    cdef double product[2]
    cdef double covered, least = 2
    cdef Py_ssize_t i, r, axis = 0
    for i in range(rows):
        covered = 0
        for r in range(s.count):
            if s.squares[r]:
                covered += x[r * s.pitch + i] * x[r * s.pitch + i] / s.squares[r]
        if covered < least:
            least, axis = covered, i
    own[axis] = 1
    for r in range(s.count):
        if s.squares[r]:
            s.loops.dot(column(s, r), own, s.length, 1, product)
            for i in range(rows):
                own[i] -= product[0] / s.squares[r] * x[r * s.pitch + i]
    measure(s, j)


cdef void orthogonalize_small(double* columns, Py_ssize_t rows, Py_ssize_t count, double* squares) noexcept nogil:
    cdef Largest largest = Largest(cosine=0, mixing=0)
    cdef Sweep s
    cdef Py_ssize_t i, j, _sweep
    cdef double total = 0
    cdef bint turned
    s.loops, s.data, s.largest = jacobi_select(active_isa(), 8), <char*>columns, &largest
    s.count, s.blocks, s.parts, s.real_bytes = count, 1, 1, 8
    s.length, s.companion_length = round_up(rows, 8), round_up(count, 8)
    s.pitch = s.length + s.companion_length
    s.squares, s.scales, s.floors = squares, squares + count, squares + 2 * count
    s.loose = s.tight = max(rows, 64) * DBL_EPSILON * DBL_EPSILON
    for j in range(count):
        columns[j * s.pitch + s.length + j], s.scales[j], s.floors[j] = 1, 1, 0
        measure(&s, j)
        total += squares[j]
    for j in range(count):
        s.floors[j] = DBL_EPSILON * DBL_EPSILON * total
        if squares[j] <= s.floors[j]:
            measure(&s, j)
    for _sweep in range(MAX_SWEEPS):
        turned = False
        for i in range(count):
            for j in range(i + 1, count):
                turned |= orth(&s, i, j, &largest)
        if sweep_was_gentle(&s) or not turned:
            break
    for j in range(count):  # The squares were updated rotation by rotation, and have lost a few digits.
        measure(&s, j)
    for j in range(count):
        if not squares[j]:
            fill_column(&s, j, rows)
