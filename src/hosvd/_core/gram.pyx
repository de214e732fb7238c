"""The Gram matrix and the norm of a strided tensor, summed in double precision whatever its type.

`single_gram` multiplies single-precision data in its own precision, and only adds up the blocks in double.
"""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uint32_t

from hosvd._core.machine cimport active_isa, team
from hosvd._core.strided cimport (
    Matrix,
    cache_aligned,
    ceil_div,
    data_of,
    fill_offsets,
    offset_of,
    round_up,
    rows_are_inner,
    split_complex,
    view_matrix,
)

import numpy as np

from hosvd._core import tuning


cdef extern from "loops/gram.h" nogil:
    enum:
        BLOCK_TERMS

    struct block:
        const char* a
        const ptrdiff_t* rows
        ptrdiff_t n, k
        ptrdiff_t sums[BLOCK_TERMS]
        ptrdiff_t adjacent[BLOCK_TERMS]
        int rows_are_inner
        ptrdiff_t line_step
        double scale
        void* packed
        void (*pack)(const block*, ptrdiff_t, ptrdiff_t) noexcept nogil

    struct gram_loops:
        ptrdiff_t strip
        void (*pack)(const block*, ptrdiff_t, ptrdiff_t) noexcept nogil
        void (*pack_double)(const block*, ptrdiff_t, ptrdiff_t) noexcept nogil
        double (*packed_squares)(const void*, ptrdiff_t, ptrdiff_t) noexcept nogil
        void (*update)(const block*, const block*, ptrdiff_t, ptrdiff_t, double, double*) noexcept nogil
        double (*squares)(const char*, ptrdiff_t, ptrdiff_t, double) noexcept nogil

    const gram_loops* gram_select(int isa, size_t real_bytes)

cdef Py_ssize_t SERIAL_WORK = tuning.GRAM_SERIAL_WORK
cdef Py_ssize_t BATCH_WORK = tuning.GRAM_BATCH_WORK
cdef Py_ssize_t BLOCKS_PER_SUM = tuning.GRAM_BLOCKS_PER_SUM
cdef Py_ssize_t PRIVATE_ENTRIES = tuning.GRAM_PRIVATE_ENTRIES
cdef Py_ssize_t TWIN_BYTES = tuning.GRAM_TWIN_BLOCK_BYTES
cdef Py_ssize_t NORM_CHUNK = tuning.NORM_CHUNK
cdef Py_ssize_t NORM_SERIAL_ENTRIES = tuning.NORM_SERIAL_ENTRIES
cdef Py_ssize_t NORM_BATCH_ENTRIES = tuning.NORM_BATCH_ENTRIES

cdef struct Plan:  # A complex row counts as two real ones, so n is rows * parts.
    const gram_loops* reader  # of the data's precision
    const gram_loops* loops  # of the precision in which the products are formed
    bint single
    Matrix a
    double scale
    ptrdiff_t* rows
    Py_ssize_t n, padded, bands
    Py_ssize_t twin  # how far the second packed block lies from the first, in doubles; 0 if there is only one


cdef struct Squares:  # the squared norms of the blocks of columns that one task has met
    double total, largest


cdef inline double dither(Py_ssize_t column) noexcept nogil:
    """A single-precision factor between 1 and 2 for the block that starts at this column, by Knuth's hash.

    Scaled by it, blocks that hold the same values round differently, so that their errors do not add up in step.
    """
    return 1 + <double>(<uint32_t>(<uint32_t>column * 2654435761U) >> 9) / (1 << 23)


cdef double take_columns(const Plan* plan, Py_ssize_t start, Py_ssize_t stop, double* packed,
                         block* columns) noexcept nogil:
    """Describe the first block of columns start:stop, to be packed there. Returns the factor that it is dithered by."""
    cdef double factor = dither(start) if plan.single else 1
    cdef Py_ssize_t p, adjacent = 0
    columns.a, columns.rows, columns.n = plan.a.data, plan.rows, plan.n
    columns.k = max(0, min(<Py_ssize_t>BLOCK_TERMS, stop - start))
    fill_offsets(&plan.a.columns, start, columns.k, columns.sums)
    for p in range(columns.k - 1, -1, -1):
        adjacent = adjacent + 1 if adjacent and columns.sums[p + 1] - columns.sums[p] == plan.a.real_bytes else 1
        columns.adjacent[p] = adjacent
    columns.rows_are_inner = rows_are_inner(&plan.a)
    columns.line_step = 64 // plan.a.real_bytes // (1 if columns.rows_are_inner else plan.a.parts)
    columns.scale, columns.packed = plan.scale * factor, packed
    columns.pack = plan.reader.pack if plan.single else plan.reader.pack_double
    return factor


cdef void add_columns(const Plan* plan, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t band, double* packed,
                      double* sums, Squares* squares) noexcept nogil:
    """Add the products of columns start:stop to one band's strips of `sums`.

    In single precision the diagonal has too few digits to give the norm, so the first band sums the `squares` apart.
    """
    cdef block[2] blocks
    cdef block* now = &blocks[0]
    cdef block* following = &blocks[1]
    cdef double factor = take_columns(plan, start, stop, packed, now)
    cdef double weight, size, total = 0, largest = squares.largest
    now.pack(now, 0, now.n)
    while now.k:
        weight, start = 1 / (factor * factor), start + now.k
        if plan.single and band == 0:
            size = weight * plan.loops.packed_squares(now.packed, now.n, now.k)
            total, largest = total + size, max(largest, size)
        factor = take_columns(plan, start, stop, packed + plan.twin * (now == &blocks[0]), following)
        plan.loops.update(now, following, band, plan.bands, weight, sums)
        now, following = following, now
    squares.total, squares.largest = squares.total + total, largest


cdef void flush_row(const Plan* plan, Py_ssize_t i, double* sums, Py_ssize_t slices, double* gram) noexcept nogil:
    """Move row i of the slices' lower triangles into `gram`, in a fixed order.

    For rows u + i v and x + i y, the Hermitian product is (u.x + v.y) + i (v.x - u.y).
    """
    cdef Py_ssize_t strip = plan.loops.strip, parts = plan.a.parts, piece, first, j
    cdef double* out = gram + i * plan.n
    cdef double* u
    cdef double* v
    for piece in range(slices):
        first = 0
        while first <= i * parts:
            u = sums + (piece * plan.padded + first) * plan.padded + i * parts * strip
            v = u + strip
            if parts == 1:
                for j in range(min(strip, i + 1 - first)):
                    out[first + j] += u[j]
            else:
                for j in range(0, min(strip, 2 * i + 1 - first), 2):
                    out[first + j] += u[j] + v[j + 1]
                    if first + j < 2 * i:
                        out[first + j + 1] += v[j] - u[j + 1]
            for j in range(strip * parts):
                u[j] = 0
            first += strip


cdef void mirror_row(Py_ssize_t i, Py_ssize_t size, Py_ssize_t parts, double* gram) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(i):
        gram[(j * size + i) * parts] = gram[(i * size + j) * parts]
        if parts == 2:
            gram[(j * size + i) * 2 + 1] = -gram[(i * size + j) * 2 + 1]


def gram(array, int row_axes, double scale, int threads):
    """B B^H for B = scale * array, whose first `row_axes` axes index the rows."""
    return summed_products(array, row_axes, scale, False, threads)[0]


def single_gram(array, int row_axes, double scale, int threads):
    """The same for single-precision data, about twice as fast.

    Also returns the squared norm of B, and the largest of any block of columns that was summed in single precision.
    """
    return summed_products(array, row_axes, scale, True, threads)


cdef tuple summed_products(array, int row_axes, double scale, bint single, int threads):
    cdef Plan plan
    view_matrix(&plan.a, array, row_axes)
    cdef Py_ssize_t size = plan.a.rows.size, k = plan.a.columns.size, parts = plan.a.parts
    result = np.zeros((size, size), np.complex128 if parts == 2 else np.float64)
    if size == 0 or k == 0:
        return result, 0.0, 0.0
    plan.single, plan.reader = single, gram_select(active_isa(), plan.a.real_bytes)
    plan.loops = plan.reader if single else gram_select(active_isa(), 8)
    plan.scale, plan.n = scale, size * parts
    plan.padded = round_up(plan.n, plan.loops.strip)
    cdef Py_ssize_t area = plan.padded * plan.padded
    cdef Py_ssize_t packed_size = plan.padded * min(<Py_ssize_t>BLOCK_TERMS, k) // (2 if single else 1)
    plan.twin = packed_size if k > BLOCK_TERMS and 8 * packed_size <= TWIN_BYTES and not rows_are_inner(&plan.a) else 0
    packed_size += plan.twin
    if <double>area * k < 2 * SERIAL_WORK:
        threads = 1

    # Each thread takes a slice of the columns, and sums it into a triangle of its own. Where so many triangles would
    # be large beside the array, there are fewer slices, and the threads of one slice each fill a band of its triangle.
    cdef Py_ssize_t slices = max(1, min(threads, k // BLOCK_TERMS, max(PRIVATE_ENTRIES, plan.n * k // 16) // area))
    while threads % slices:
        slices -= 1
    plan.bands = threads // slices

    memory = np.zeros(slices * area + threads * packed_size + 2 * threads + plan.n + 8)
    cdef double* out = <double*>data_of(result)
    cdef double* sums = <double*>cache_aligned(data_of(memory))
    cdef double* packed = sums + slices * area
    cdef Squares* squares = <Squares*>(packed + threads * packed_size)  # for each task
    plan.rows = <ptrdiff_t*>(squares + threads)
    fill_offsets(&plan.a.rows, 0, size, plan.rows)
    if parts == 2:
        split_complex(plan.rows, size, plan.a.real_bytes)

    cdef Py_ssize_t blocks = max(1, min(BLOCKS_PER_SUM, BATCH_WORK // (area * BLOCK_TERMS // 2)))
    cdef Py_ssize_t batch = threads * blocks * BLOCK_TERMS, start = 0, share, task, piece, i
    while start < k:
        share = round_up(ceil_div(min(batch, k - start), slices), 8)
        with nogil:
            for task in prange(threads, num_threads=team(threads), schedule="static"):
                piece = task // plan.bands
                add_columns(&plan, start + piece * share, min(k, start + (piece + 1) * share), task % plan.bands,
                            packed + threadid() * packed_size, sums + piece * area, squares + task)
            for i in prange(size, num_threads=team(threads), schedule="static", chunksize=8):
                flush_row(&plan, i, sums, slices, out)
                if start + batch >= k:
                    mirror_row(i, size, parts, out)
        PyErr_CheckSignals()
        start += batch
    return (result, sum([squares[task].total for task in range(threads)]),
            max([squares[task].largest for task in range(threads)]))


cdef double chunk_squares(const gram_loops* loops, const Matrix* a, Py_ssize_t start, Py_ssize_t stop,
                          double scale) noexcept nogil:
    cdef Py_ssize_t inner = a.columns.shape[a.columns.count - 1], run, part
    cdef Py_ssize_t stride = a.columns.strides[a.columns.count - 1]
    cdef const char* first
    cdef double total = 0
    while start < stop:
        run = min(inner - start % inner, stop - start)
        first = a.data + offset_of(&a.columns, start)
        if stride == a.parts * a.real_bytes:
            total += loops.squares(first, run * a.parts, a.real_bytes, scale)
        else:
            for part in range(a.parts):
                total += loops.squares(first + part * a.real_bytes, run, stride, scale)
        start += run
    return total


def sum_of_squares(array, double scale, int threads):
    """The sum of |scale * array|^2, read with the last axis fastest."""
    cdef Matrix a
    view_matrix(&a, array, 0)
    cdef const gram_loops* loops = gram_select(active_isa(), a.real_bytes)
    cdef Py_ssize_t size = a.columns.size, chunks = ceil_div(size, NORM_CHUNK), start, stop, chunk
    cdef Py_ssize_t batch = ceil_div(NORM_BATCH_ENTRIES, NORM_CHUNK)
    if chunks <= 1:
        return chunk_squares(loops, &a, 0, size, scale)
    totals = np.empty(chunks)
    cdef double[::1] per_chunk = totals
    threads = threads if size > NORM_SERIAL_ENTRIES else 1
    for start in range(0, chunks, batch):
        stop = min(start + batch, chunks)
        for chunk in prange(start, stop, nogil=True, num_threads=team(threads), schedule="static"):
            per_chunk[chunk] = chunk_squares(loops, &a, chunk * NORM_CHUNK, min(size, (chunk + 1) * NORM_CHUNK),
                                             scale)
        PyErr_CheckSignals()
    with np.errstate(over="ignore"):
        return float(totals.sum())
