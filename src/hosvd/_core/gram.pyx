"""The Gram matrix and the norm of a strided tensor, summed in double precision whatever its type.

`single_gram` multiplies single-precision data in its own precision, and only adds up the blocks in double.
"""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uint32_t

from hosvd._core.machine cimport active_isa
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
    struct upcoming:
        const char* a
        const ptrdiff_t* runs
        const ptrdiff_t* lines
        ptrdiff_t run_count, line_count, line_step

    ctypedef void (*Packer "gram_packer*")(const char*, const ptrdiff_t*, ptrdiff_t, const ptrdiff_t*, ptrdiff_t,
                                           double, void*) noexcept nogil

    struct gram_loops:
        ptrdiff_t strip
        Packer pack, pack_double
        double (*packed_squares)(const void*, ptrdiff_t, ptrdiff_t) noexcept nogil
        void (*update)(const void*, ptrdiff_t, ptrdiff_t, ptrdiff_t, ptrdiff_t, double, double*,
                       const upcoming*) noexcept nogil
        double (*squares)(const char*, ptrdiff_t, ptrdiff_t, double) noexcept nogil

    const gram_loops* gram_select(int isa, size_t real_bytes)

cdef enum:
    SUM_BLOCK = 128  # columns packed at once: one strip of them stays in the first-level cache

cdef Py_ssize_t SERIAL_WORK = tuning.GRAM_SERIAL_WORK
cdef Py_ssize_t BATCH_WORK = tuning.GRAM_BATCH_WORK
cdef Py_ssize_t BLOCKS_PER_SUM = tuning.GRAM_BLOCKS_PER_SUM
cdef Py_ssize_t PRIVATE_ENTRIES = tuning.GRAM_PRIVATE_ENTRIES
cdef Py_ssize_t NORM_CHUNK = tuning.NORM_CHUNK
cdef Py_ssize_t NORM_SERIAL_ENTRIES = tuning.NORM_SERIAL_ENTRIES
cdef Py_ssize_t NORM_BATCH_ENTRIES = tuning.NORM_BATCH_ENTRIES

cdef struct Plan:  # A complex row counts as two real ones, so n is rows * parts.
    Packer pack
    const gram_loops* loops  # of the precision in which the products are formed
    bint single
    Matrix a
    double scale
    ptrdiff_t* rows
    Py_ssize_t n, padded, bands


cdef struct Squares:  # the squared norms of the blocks of columns that one task has met
    double total, largest


cdef inline double dither(Py_ssize_t column) noexcept nogil:
    """A single-precision factor between 1 and 2 for the block that starts at this column, by Knuth's hash.

    Scaled by it, blocks that hold the same values round differently, so that their errors do not add up in step.
    """
    return 1 + <double>(<uint32_t>(<uint32_t>column * 2654435761U) >> 9) / (1 << 23)


cdef void add_columns(const Plan* plan, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t band, double* packed,
                      double* sums, Squares* squares) noexcept nogil:
    """Add the products of columns start:stop to one band's strips of `sums`.

    In single precision the diagonal has too few digits to give the norm, so the first band sums the `squares` apart.
    """
    cdef ptrdiff_t offsets[SUM_BLOCK]
    cdef Py_ssize_t count = min(<Py_ssize_t>SUM_BLOCK, stop - start), following
    cdef double factor, block, total = 0, largest = squares.largest
    cdef upcoming ahead
    ahead.a = plan.a.data
    if count > 0:
        fill_offsets(&plan.a.columns, start, count, offsets)
    while count > 0:
        factor = dither(start) if plan.single else 1
        plan.pack(plan.a.data, plan.rows, plan.n, offsets, count, plan.scale * factor, packed)
        if plan.single and band == 0:
            block = plan.loops.packed_squares(packed, plan.n, count) / (factor * factor)
            total, largest = total + block, max(largest, block)
        start += count
        following = min(<Py_ssize_t>SUM_BLOCK, stop - start)
        fill_offsets(&plan.a.columns, start, following, offsets)
        ahead.line_step = 64 // plan.a.real_bytes
        if rows_are_inner(&plan.a):
            ahead.runs, ahead.run_count, ahead.lines, ahead.line_count = offsets, following, plan.rows, plan.n
        else:
            ahead.runs, ahead.run_count, ahead.lines, ahead.line_count = plan.rows, plan.n, offsets, following
            ahead.line_step //= plan.a.parts
        plan.loops.update(packed, plan.n, count, band, plan.bands, 1 / (factor * factor), sums, &ahead)
        count = following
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
    cdef const gram_loops* reader = gram_select(active_isa(), plan.a.real_bytes)
    plan.single, plan.loops = single, reader if single else gram_select(active_isa(), 8)
    plan.pack = reader.pack if single else reader.pack_double
    plan.scale, plan.n = scale, size * parts
    plan.padded = round_up(plan.n, plan.loops.strip)
    cdef Py_ssize_t area = plan.padded * plan.padded, packed_size = plan.padded * min(<Py_ssize_t>SUM_BLOCK, k)
    if <double>area * k < 2 * SERIAL_WORK:
        threads = 1

    # Each thread takes a slice of the columns, and sums it into a triangle of its own. Where so many triangles would
    # be large beside the array, there are fewer slices, and the threads of one slice each fill a band of its triangle.
    cdef Py_ssize_t slices = max(1, min(threads, k // SUM_BLOCK, max(PRIVATE_ENTRIES, plan.n * k // 16) // area))
    while threads % slices:
        slices -= 1
    plan.bands = threads // slices

    memory = np.zeros(slices * area + threads * (packed_size + 2) + plan.n + 8)
    cdef double* out = <double*>data_of(result)
    cdef double* sums = <double*>cache_aligned(data_of(memory))
    cdef double* packed = sums + slices * area
    cdef Squares* squares = <Squares*>(packed + threads * packed_size)  # for each task
    plan.rows = <ptrdiff_t*>(squares + threads)
    fill_offsets(&plan.a.rows, 0, size, plan.rows)
    if parts == 2:
        split_complex(plan.rows, size, plan.a.real_bytes)

    cdef Py_ssize_t blocks = max(1, min(BLOCKS_PER_SUM, BATCH_WORK // (area * SUM_BLOCK // 2)))
    cdef Py_ssize_t batch = slices * plan.bands * blocks * SUM_BLOCK, start = 0, share, task, piece, i
    while start < k:
        share = round_up(ceil_div(min(batch, k - start), slices), 8)
        with nogil:
            for task in prange(threads, num_threads=threads, schedule="static"):
                piece = task // plan.bands
                add_columns(&plan, start + piece * share, min(k, start + (piece + 1) * share), task % plan.bands,
                            packed + threadid() * packed_size, sums + piece * area, squares + task)
            for i in prange(size, num_threads=threads, schedule="static", chunksize=8):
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
        for chunk in prange(start, stop, nogil=True, num_threads=threads, schedule="static"):
            per_chunk[chunk] = chunk_squares(loops, &a, chunk * NORM_CHUNK, min(size, (chunk + 1) * NORM_CHUNK),
                                             scale)
        PyErr_CheckSignals()
    with np.errstate(over="ignore"):
        return float(totals.sum())
