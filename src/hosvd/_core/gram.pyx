"""The Gram matrix and the norm of a strided tensor, summed in double precision whatever its type.

`single_gram` multiplies single-precision data in its own precision, and only adds up the blocks in double.
"""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uint32_t
from libc.string cimport memcpy

from hosvd._core.machine cimport active_isa, task_count, team
from hosvd._core.partial cimport cleared
from hosvd._core.strided cimport (
    Matrix,
    cache_aligned,
    ceil_div,
    data_of,
    fill_offsets,
    inner_stride,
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
        void (*update)(const block*, const block*, ptrdiff_t, double, double*, ptrdiff_t) noexcept nogil
        double (*squares)(const char*, ptrdiff_t, ptrdiff_t, double) noexcept nogil

    const gram_loops* gram_select(int isa, size_t real_bytes)

cdef Py_ssize_t SERIAL_WORK = tuning.GRAM_SERIAL_WORK
cdef Py_ssize_t BATCH_WORK = tuning.GRAM_BATCH_WORK
cdef Py_ssize_t BLOCKS_PER_SUM = tuning.GRAM_BLOCKS_PER_SUM
cdef Py_ssize_t PRIVATE_ENTRIES = tuning.GRAM_PRIVATE_ENTRIES
cdef Py_ssize_t LEAST_SLICE = tuning.GRAM_LEAST_SLICE
cdef Py_ssize_t LEAST_PANEL = tuning.GRAM_LEAST_PANEL
cdef Py_ssize_t TASKS_PER_THREAD = tuning.TASKS_PER_THREAD
cdef Py_ssize_t TWIN_BYTES = tuning.GRAM_TWIN_BLOCK_BYTES
cdef Py_ssize_t FOLDED_ROWS = tuning.GRAM_FOLDED_ROWS
cdef Py_ssize_t FOLDED_COLUMNS = tuning.GRAM_FOLDED_COLUMNS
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
    Py_ssize_t n, padded
    # The columns are cut into slices, and the rows into panels. A task multiplies two panels over one slice.
    Py_ssize_t slices, panels
    # A thread's scratch holds one or two packed blocks, and then its task's rows. These count doubles.
    Py_ssize_t packed_size, scratch_size
    Py_ssize_t twin  # how far the second packed block lies from the first; 0 if there is only one


cdef struct Squares:  # the squared norms of the blocks of columns in one panel of one slice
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
    columns.a = plan.a.data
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


cdef inline Py_ssize_t panel_start(const Plan* plan, Py_ssize_t panel) noexcept nogil:
    return min(plan.n, plan.padded // plan.loops.strip * panel // plan.panels * plan.loops.strip)


cdef void add_columns(const Plan* plan, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t upper, Py_ssize_t lower,
                      double* packed, double* sums, Squares* squares) noexcept nogil:
    """Add to `sums` the products of two panels, or of one with itself, over columns start:stop.

    In single precision the diagonal has too few digits to give the norm, so a lone panel sums its `squares` apart.
    """
    cdef Py_ssize_t column = panel_start(plan, upper), row = panel_start(plan, lower)
    cdef Py_ssize_t split = 0 if upper == lower else panel_start(plan, upper + 1) - column
    cdef Py_ssize_t height = panel_start(plan, lower + 1) - row
    cdef ptrdiff_t* rows = <ptrdiff_t*>(packed + plan.packed_size)
    memcpy(rows, plan.rows + column, split * sizeof(ptrdiff_t))
    memcpy(rows + split, plan.rows + row, height * sizeof(ptrdiff_t))
    sums += column * plan.padded + (row - split) * plan.loops.strip

    cdef block[2] blocks
    cdef block* now = &blocks[0]
    cdef block* following = &blocks[1]
    now.rows = following.rows = rows
    now.n = following.n = split + height
    cdef double factor = take_columns(plan, start, stop, packed, now)
    cdef double weight, size, total = 0, largest = 0
    now.pack(now, 0, now.n)
    while now.k:
        weight, start = 1 / (factor * factor), start + now.k
        if plan.single and not split:
            size = weight * plan.loops.packed_squares(now.packed, now.n, now.k)
            total, largest = total + size, max(largest, size)
        factor = take_columns(plan, start, stop, packed + plan.twin * (now == &blocks[0]), following)
        plan.loops.update(now, following, split, weight, sums, plan.padded)
        now, following = following, now
    if not split:
        squares.total, squares.largest = squares.total + total, max(squares.largest, largest)


cdef void run_task(const Plan* plan, Py_ssize_t task, Py_ssize_t start, Py_ssize_t stop, double* scratch,
                   double* sums, Squares* squares) noexcept nogil:
    """Pairs of panels go by diagonals, from the corner. So the lone panels, which take half as long, come last."""
    cdef Py_ssize_t piece = task % plan.slices, upper = task // plan.slices, gap = plan.panels - 1
    cdef Py_ssize_t share = round_up(ceil_div(stop - start, plan.slices), 8)
    while upper + gap >= plan.panels:
        upper, gap = upper - (plan.panels - gap), gap - 1
    add_columns(plan, start + piece * share, min(stop, start + (piece + 1) * share), upper, upper + gap, scratch,
                sums + piece * plan.padded * plan.padded, squares + piece * plan.panels + upper)


cdef void flush_row(const Plan* plan, Py_ssize_t i, double* sums, double* gram) noexcept nogil:
    """Move row i of the slices' lower triangles into `gram`, in a fixed order.

    For rows u + i v and x + i y, the Hermitian product is (u.x + v.y) + i (v.x - u.y).
    """
    cdef Py_ssize_t strip = plan.loops.strip, parts = plan.a.parts, piece, first, j
    cdef double* out = gram + i * plan.n
    cdef double* u
    cdef double* v
    for piece in range(plan.slices):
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
    return folded_products(array, row_axes, scale, False, threads)[0]


def single_gram(array, int row_axes, double scale, int threads):
    """The same for single-precision data, about twice as fast.

    Also returns the squared norm of B, and a bound on that of any block of columns that was summed in single precision.
    """
    return folded_products(array, row_axes, scale, True, threads)


cdef tuple folded_products(array, int row_axes, double scale, bint single, int threads):
    """Few rows would leave most of a tile empty. So the columns are dealt into several folds, which are stacked as
    further rows. The sum of the folds' own Gram matrices, which lie on the diagonal, is that of the whole.
    """
    cdef Matrix a
    view_matrix(&a, array, row_axes)
    cdef Py_ssize_t size = a.rows.size, folds = FOLDED_ROWS // max(size * a.parts, 1)
    if folds < 3 or a.columns.size < FOLDED_COLUMNS:
        return summed_products(array, row_axes, scale, single, threads)
    axis = row_axes + int(np.argmax(array.shape[row_axes:]))
    folds = min(folds, array.shape[axis])
    length = array.shape[axis] // folds
    head, rest = np.split(array, [folds * length], axis)
    # Runs of memory stay whole: folds take turns if they would continue the rows, and otherwise follow each other.
    cdef bint take_turns = rows_are_inner(&a) and abs(array.strides[axis]) == inner_stride(&a.columns)
    split = (length, folds) if take_turns else (folds, length)
    head = head.reshape(head.shape[:axis] + split + head.shape[axis + 1:])
    stacked, total, heaviest = summed_products(np.moveaxis(head, axis + take_turns, 0), row_axes + 1, scale, single,
                                               threads)
    result, rest_total, rest_heaviest = folded_products(rest, row_axes, scale, single, threads)
    result += stacked.reshape(folds, size, folds, size).trace(axis1=0, axis2=2)
    return result, total + rest_total, max(heaviest, rest_heaviest)


cdef void cut_work(Plan* plan, Py_ssize_t batch, int threads) noexcept nogil:
    """Choose the slices of a batch of columns and, where those are too few to share out, the panels."""
    cdef Py_ssize_t k = plan.a.columns.size, strips = plan.padded // plan.loops.strip
    cdef Py_ssize_t tasks = TASKS_PER_THREAD * threads if threads > 1 else 1
    cdef Py_ssize_t room = max(PRIVATE_ENTRIES, plan.n * k // 16) // (plan.padded * plan.padded)
    room = max(1, min(room, batch // BLOCK_TERMS))
    plan.slices = min(room, task_count(min(room, batch // LEAST_SLICE), threads))
    plan.panels = 1
    cdef Py_ssize_t pairs = plan.slices, more
    # The work counts as `pairs` of whole tasks. An even number of panels has no odd half of a task left over.
    while pairs < tasks:
        more = min(plan.panels // 2 * 2 + 2, strips)
        if more == plan.panels or (plan.n < more * LEAST_PANEL and (pairs % threads == 0 or pairs > 2 * threads)):
            break
        plan.panels, pairs = more, plan.slices * more * more // 2

    cdef Py_ssize_t rows = min(plan.padded, 2 * ceil_div(strips, plan.panels) * plan.loops.strip)
    cdef Py_ssize_t size = rows * min(<Py_ssize_t>BLOCK_TERMS, k) // (2 if plan.single else 1)
    plan.twin = size if k > BLOCK_TERMS and 8 * size <= TWIN_BYTES and not rows_are_inner(&plan.a) else 0
    plan.packed_size = size + plan.twin
    plan.scratch_size = round_up(plan.packed_size + rows, 8)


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
    if <double>area * k < 2 * SERIAL_WORK:
        threads = 1
    cdef Py_ssize_t blocks = max(1, min(BLOCKS_PER_SUM, BATCH_WORK // (area * BLOCK_TERMS // 2)))
    cdef Py_ssize_t batch = min(k, threads * blocks * BLOCK_TERMS)
    cut_work(&plan, batch, threads)

    memory = cleared(plan.slices * (area + 2 * plan.panels) + threads * plan.scratch_size + plan.n + 8, threads)
    cdef double* out = <double*>data_of(result)
    cdef double* scratch = <double*>cache_aligned(data_of(memory))
    cdef double* sums = scratch + threads * plan.scratch_size
    cdef Squares* squares = <Squares*>(sums + plan.slices * area)
    plan.rows = <ptrdiff_t*>(squares + plan.slices * plan.panels)
    fill_offsets(&plan.a.rows, 0, size, plan.rows)
    if parts == 2:
        split_complex(plan.rows, size, plan.a.real_bytes)

    cdef Py_ssize_t tasks = plan.slices * plan.panels * (plan.panels + 1) // 2, start = 0, stop, task, piece, i
    while start < k:
        stop = min(k, start + batch)
        with nogil:
            for task in prange(tasks, num_threads=team(threads), schedule="dynamic"):
                run_task(&plan, task, start, stop, scratch + threadid() * plan.scratch_size, sums, squares)
            for i in prange(size, num_threads=team(threads), schedule="dynamic", chunksize=8):
                flush_row(&plan, i, sums, out)
                if stop == k:
                    mirror_row(i, size, parts, out)
        PyErr_CheckSignals()
        start = stop

    cdef double total = 0, heaviest = 0, largest
    for i in range(plan.panels):
        largest = 0
        for piece in range(plan.slices):
            total += squares[piece * plan.panels + i].total
            largest = max(largest, squares[piece * plan.panels + i].largest)
        heaviest += largest
    return result, total, heaviest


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
    cdef double total = 0
    if size <= NORM_SERIAL_ENTRIES:
        for chunk in range(chunks):
            total += chunk_squares(loops, &a, chunk * NORM_CHUNK, min(size, (chunk + 1) * NORM_CHUNK), scale)
        return total
    totals = np.empty(chunks)
    cdef double[::1] per_chunk = totals
    for start in range(0, chunks, batch):
        stop = min(start + batch, chunks)
        for chunk in prange(start, stop, nogil=True, num_threads=team(threads), schedule="dynamic"):
            per_chunk[chunk] = chunk_squares(loops, &a, chunk * NORM_CHUNK, min(size, (chunk + 1) * NORM_CHUNK),
                                             scale)
        PyErr_CheckSignals()
    with np.errstate(over="ignore"):
        return float(totals.sum())
