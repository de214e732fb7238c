"""Products of a strided tensor, seen as a matrix and never copied, with an ordinary matrix."""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.stddef cimport ptrdiff_t
from libc.string cimport memchr

from hosvd._core.machine cimport active_isa, team
from hosvd._core.partial cimport added
from hosvd._core.product_plan cimport Block, Plan, Scratch, block_of, even_blocks
from hosvd._core.slabs cimport plan_slabs, run_slabs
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
    view_entries,
    view_matrix,
)

import numpy as np

from hosvd._core import tuning


cdef extern from "loops/product.h" nogil:
    enum:
        ROW_GROUP
        ROW_OVERRUN
        SINGLE_CHAIN

    struct product_loops:
        ptrdiff_t lanes
        void (*pack)(const char*, ptrdiff_t, ptrdiff_t, ptrdiff_t, ptrdiff_t, ptrdiff_t, double, int,
                     void*) noexcept nogil
        void (*multiply)(const char*, const ptrdiff_t*, ptrdiff_t, const ptrdiff_t*, ptrdiff_t, ptrdiff_t,
                         ptrdiff_t, const void*, ptrdiff_t, void*, int) noexcept nogil
        void (*multiply_long_rows)(const char*, const ptrdiff_t*, ptrdiff_t, ptrdiff_t, const void*, ptrdiff_t, void*,
                                   int) noexcept nogil
        void (*multiply_small)(const void*, ptrdiff_t, ptrdiff_t, ptrdiff_t, ptrdiff_t, const void*, ptrdiff_t, double,
                               void*, int) noexcept nogil
        void (*store)(const void*, ptrdiff_t, ptrdiff_t, ptrdiff_t, char*, ptrdiff_t, int) noexcept nogil
        double (*distance)(const void*, ptrdiff_t, ptrdiff_t, ptrdiff_t, double, const char*,
                           const ptrdiff_t*, ptrdiff_t, const ptrdiff_t*, ptrdiff_t,
                           const char*, const ptrdiff_t*, const ptrdiff_t*) noexcept nogil
        double (*fill)(const void*, const unsigned char*, ptrdiff_t, ptrdiff_t, void*) noexcept nogil

    const product_loops* product_select(int isa, size_t real_bytes)

cdef Py_ssize_t ROW_BLOCK = tuning.PRODUCT_ROW_BLOCK
cdef Py_ssize_t COLUMN_BLOCK = tuning.PRODUCT_COLUMN_BLOCK
cdef Py_ssize_t SUM_BLOCK = tuning.PRODUCT_SUM_BLOCK
cdef Py_ssize_t ALIASING_STRIDE = tuning.ALIASING_STRIDE
cdef Py_ssize_t WHOLE_ROWS_BYTES = tuning.PRODUCT_WHOLE_ROWS_BYTES
cdef Py_ssize_t PACKED_BYTES = tuning.PRODUCT_PACKED_BYTES
cdef Py_ssize_t ROWS_AHEAD = min(tuning.PRODUCT_ROWS_AHEAD, ROW_OVERRUN - 32)
cdef Py_ssize_t SHORT_ROWS_AHEAD = min(tuning.PRODUCT_SHORT_ROWS_AHEAD, ROW_OVERRUN - 32)
cdef Py_ssize_t SHORT_TILE = tuning.PRODUCT_SHORT_TILE
cdef Py_ssize_t LONG_ROW = tuning.PRODUCT_LONG_ROW
cdef Py_ssize_t STREAMS = tuning.PRODUCT_STREAMS
cdef Py_ssize_t TASKS_PER_THREAD = tuning.TASKS_PER_THREAD
cdef Py_ssize_t LEAST_SLICE = tuning.PRODUCT_LEAST_SLICE
cdef Py_ssize_t SMALL_ENTRIES = tuning.PRODUCT_SMALL_ENTRIES
cdef Py_ssize_t SERIAL_WORK = tuning.PRODUCT_SERIAL_WORK
cdef Py_ssize_t BATCH_WORK = tuning.PRODUCT_BATCH_WORK


cdef inline const product_loops* loops_for(Py_ssize_t real_bytes) noexcept nogil:
    return product_select(active_isa(), real_bytes)


cdef void size_scratch(Plan* plan, Py_ssize_t parts, Py_ssize_t real_bytes) noexcept nogil:
    """A thread's scratch holds a header, a packed part of b, a block of the result, and tables of offsets."""
    cdef Py_ssize_t width = round_up(plan.column_block * parts, loops_for(real_bytes).lanes)
    plan.packed_bytes = round_up(plan.sum_block * parts * width * real_bytes, 64)
    plan.block_bytes = round_up(round_up(plan.row_block, ROW_GROUP) * width * real_bytes, 64)
    plan.scratch_bytes = 64 + plan.packed_bytes + plan.block_bytes + round_up(
        (2 * (plan.row_block + plan.column_block + plan.sum_block) + ROW_OVERRUN) * sizeof(ptrdiff_t), 64)


cdef Py_ssize_t scratch_limit() noexcept nogil:
    """The bytes of scratch, in whole cache lines, that suffice for `multiply_serial` whatever the shapes."""
    cdef Plan plan
    plan.row_block, plan.column_block = round_up(ROW_BLOCK, ROW_GROUP), round_up(COLUMN_BLOCK, 24)
    plan.sum_block = round_up(SUM_BLOCK, 16)
    size_scratch(&plan, 1, 8)
    return plan.scratch_bytes + 64


cdef void make_plan(Plan* plan, const Matrix* a, const Matrix* b, double scale, bint conjugate) noexcept nogil:
    cdef Py_ssize_t parts = a.parts
    plan.a, plan.b, plan.scale, plan.conjugate = a, b, scale, conjugate
    plan.row_block = even_blocks(a.rows.size, ROW_BLOCK, ROW_GROUP)
    plan.column_block = even_blocks(b.columns.size, COLUMN_BLOCK // parts, 24 // parts)
    plan.sum_block = even_blocks(a.columns.size, SUM_BLOCK // parts, 8)
    plan.row_blocks = ceil_div(a.rows.size, plan.row_block)
    plan.column_blocks = ceil_div(b.columns.size, plan.column_block)
    plan.slices = 1
    plan.target, plan.by_slabs = NULL, False
    plan.out_pitch, plan.upper = b.columns.size * parts * a.real_bytes, False
    plan.step = plan.sum_block * parts
    if rows_are_inner(a) and a.rows.size >= 64:
        # Runs that are a large power of two apart fall into the same sets of the cache.
        plan.step = parts * (STREAMS if inner_stride(&a.columns) % ALIASING_STRIDE else STREAMS // 4)
    plan.ahead = ROWS_AHEAD if min(plan.step, plan.sum_block * parts) >= SHORT_TILE else SHORT_ROWS_AHEAD
    size_scratch(plan, parts, a.real_bytes)


cdef void plan_long_rows(Plan* plan) noexcept nogil:
    """If a's rows have long runs, take those one at a time. With a narrow b, more of it is then packed at a time."""
    cdef const Matrix* a = plan.a
    cdef Py_ssize_t run = a.columns.shape[a.columns.count - 1]
    if a.columns.strides[a.columns.count - 1] != a.parts * a.real_bytes or run * a.parts < LONG_ROW:
        return
    cdef Py_ssize_t width = round_up(plan.column_block * a.parts, loops_for(a.real_bytes).lanes)
    cdef Py_ssize_t terms = PACKED_BYTES // (width * a.parts * a.real_bytes)
    plan.sum_block = even_blocks(run, max(terms, SUM_BLOCK // a.parts), 8)
    plan.step = plan.sum_block * a.parts
    plan.ahead = 0
    size_scratch(plan, a.parts, a.real_bytes)


cdef void plan_whole_rows(Plan* plan) noexcept nogil:
    """With few terms, the time goes to memory. Blocks of whole rows, if they fit, go through it in order."""
    cdef const Matrix* a = plan.a
    cdef Py_ssize_t groups = WHOLE_ROWS_BYTES // (plan.b.columns.size * a.parts * a.real_bytes) // ROW_GROUP
    if groups and a.columns.size <= COLUMN_BLOCK:
        plan.row_block, plan.column_block = min(plan.row_block, groups * ROW_GROUP), plan.b.columns.size
        plan.row_blocks, plan.column_blocks = ceil_div(a.rows.size, plan.row_block), 1
        size_scratch(plan, a.parts, a.real_bytes)


cdef void compute_block(const Plan* plan, const Block* block, Py_ssize_t width, char* values,
                        Scratch* scratch) noexcept nogil:
    """values = scale * a[its rows, its terms] @ b[its terms, its columns], in rows of `width` reals."""
    cdef const Matrix* a = plan.a
    cdef const Matrix* b = plan.b
    cdef const product_loops* loops = loops_for(a.real_bytes)
    cdef char* packed = <char*>scratch + 64
    cdef ptrdiff_t* rows = <ptrdiff_t*>(values + plan.block_bytes)
    cdef ptrdiff_t* sums = rows + block.rows + ROW_OVERRUN
    cdef Py_ssize_t known = min(block.rows + ROW_OVERRUN, a.rows.size - block.row), first = block.start, count, i
    cdef Py_ssize_t run = a.columns.shape[a.columns.count - 1]
    fill_offsets(&a.rows, block.row, known, rows)
    for i in range(known, block.rows + ROW_OVERRUN):
        rows[i] = rows[known - 1]
    while first < block.stop:
        count = min(plan.sum_block, block.stop - first)
        if not plan.ahead:
            count = min(count, run - first % run)
        if scratch.packed_sum != first or scratch.packed_column != block.column:
            loops.pack(b.data + first * b.rows.strides[0] + block.column * b.columns.strides[0],
                       b.rows.strides[0], b.columns.strides[0], count, block.columns, a.parts,
                       plan.scale, plan.conjugate, packed)
            scratch.packed_sum, scratch.packed_column = first, block.column
        if plan.ahead:
            fill_offsets(&a.columns, first, count, sums)
            if a.parts == 2:
                split_complex(sums, count, a.real_bytes)
            loops.multiply(a.data, rows, block.rows, sums, count * a.parts, plan.step, plan.ahead, packed, width,
                           values, first > block.start)
        else:
            loops.multiply_long_rows(a.data + offset_of(&a.columns, first), rows, block.rows, count * a.parts, packed,
                                     width, values, first > block.start)
        first += count


cdef double block_distance(const Plan* plan, const Block* block, Py_ssize_t width, char* values) noexcept nogil:
    cdef const Matrix* x = plan.target
    cdef const product_loops* loops = loops_for(x.real_bytes)
    cdef ptrdiff_t* rows = <ptrdiff_t*>(values + plan.block_bytes)
    cdef ptrdiff_t* columns = rows + block.rows
    cdef ptrdiff_t* seen_rows = columns + block.columns
    cdef ptrdiff_t* seen_columns = seen_rows + block.rows
    cdef const char* seen = NULL
    fill_offsets(&x.rows, block.row, block.rows, rows)
    fill_offsets(&x.columns, block.column, block.columns, columns)
    if plan.seen != NULL:
        seen = plan.seen.data
        fill_offsets(&plan.seen.rows, block.row, block.rows, seen_rows)
        fill_offsets(&plan.seen.columns, block.column, block.columns, seen_columns)
    if rows_are_inner(x):
        return loops.distance(values, x.parts, width, x.parts, plan.target_scale, x.data,
                              columns, block.columns, rows, block.rows, seen, seen_columns, seen_rows)
    return loops.distance(values, width, x.parts, x.parts, plan.target_scale, x.data,
                          rows, block.rows, columns, block.columns, seen, seen_rows, seen_columns)


cdef double fill_block(const Plan* plan, const Block* block, Py_ssize_t width, const char* values) noexcept nogil:
    cdef const Matrix* x = plan.target
    cdef const product_loops* loops = loops_for(x.real_bytes)
    cdef Py_ssize_t first, i
    cdef double squares = 0
    for i in range(block.rows):
        first = (block.row + i) * x.columns.size + block.column
        if memchr(plan.seen.data + first, 0, block.columns):  # Real gaps come in runs, and leave many rows whole.
            squares += loops.fill(values + i * width * x.real_bytes, <unsigned char*>plan.seen.data + first,
                                  block.columns, x.parts, plan.out + first * x.parts * x.real_bytes)
    return squares


cdef void run_tasks(const Plan* plan, Py_ssize_t start, Py_ssize_t stop, Scratch* scratch) noexcept nogil:
    if plan.by_slabs:
        run_slabs(plan, start, stop, scratch)
        return
    cdef const product_loops* loops = loops_for(plan.a.real_bytes)
    cdef char* values = <char*>scratch + 64 + plan.packed_bytes
    cdef Py_ssize_t task, reals, width
    cdef Block block
    for task in range(start, stop):
        block = block_of(plan, task)
        if not block.rows:
            continue
        reals = block.columns * plan.a.parts
        width = round_up(reals, loops.lanes)
        compute_block(plan, &block, width, values, scratch)
        if plan.target != NULL and plan.out != NULL:
            plan.distances[task] = fill_block(plan, &block, width, values)
        elif plan.target != NULL:
            plan.distances[task] = block_distance(plan, &block, width, values)
        else:
            loops.store(values, width, block.rows, reals, plan.out + block.offset, plan.out_pitch, plan.add)


cdef Scratch* fresh_scratch(void* memory) noexcept nogil:
    cdef Scratch* scratch = <Scratch*>cache_aligned(memory)
    scratch.packed_sum = -1
    return scratch


cdef inline bint is_small(const Matrix* a, const Matrix* b) noexcept nogil:
    """Whether both are matrices of real doubles that the first-level cache holds, and b is in C order."""
    return (a.parts == 1 and a.real_bytes == 8 and a.rows.count == a.columns.count == 1
            and b.columns.strides[0] == 8 and b.rows.strides[0] == 8 * b.columns.size
            and (a.rows.size + b.columns.size) * b.rows.size <= SMALL_ENTRIES)


cdef void multiply_serial(const Matrix* a, const Matrix* b, double scale, bint conjugate,
                          void* out, bint add, void* scratch) noexcept nogil:
    """out (+)= scale * a @ b on this thread, with conj(a) if asked. `out` is in C order; b has two axes."""
    cdef Plan plan
    if is_small(a, b):
        loops_for(8).multiply_small(a.data, a.rows.strides[0], a.columns.strides[0], a.rows.size, b.rows.size, b.data,
                                    b.columns.size, scale, out, add)
        return
    make_plan(&plan, a, b, scale, conjugate)
    plan.out, plan.add = <char*>out, add
    run_tasks(&plan, 0, plan.row_blocks * plan.column_blocks, fresh_scratch(scratch))


cdef double total_work(const Plan* plan) noexcept nogil:
    cdef Py_ssize_t parts = plan.a.parts
    return <double>plan.a.rows.size * plan.a.columns.size * max(plan.b.columns.size * parts, 8) * parts


cdef int run_plan(const Plan* plan, int threads) except -1:
    cdef Py_ssize_t tasks = plan.row_blocks * plan.column_blocks * plan.slices, start = 0, stop, count, i
    cdef Py_ssize_t batch = threads * max(1, <Py_ssize_t>(BATCH_WORK / (total_work(plan) / tasks + 1e5)))
    cdef Py_ssize_t size = plan.scratch_bytes
    memory = np.empty(threads * size + (min(tasks, batch) + 1) * sizeof(Py_ssize_t) + 64, np.uint8)
    cdef char* scratch = cache_aligned(data_of(memory))
    cdef Py_ssize_t* cuts = <Py_ssize_t*>(scratch + threads * size)
    if tasks == 1:
        with nogil:
            run_tasks(plan, 0, 1, fresh_scratch(scratch))
        return 0
    for i in range(threads):
        fresh_scratch(scratch + i * size)
    while start < tasks:
        # Long runs of tasks keep memory streaming. They grow shorter, so that the threads end together.
        cuts[0], stop, count = start, min(start + batch, tasks), 0
        while cuts[count] < stop:
            cuts[count + 1] = cuts[count] + ceil_div(stop - cuts[count], TASKS_PER_THREAD * threads)
            count += 1
        for i in prange(count, nogil=True, num_threads=team(threads), schedule="dynamic"):
            run_tasks(plan, cuts[i], cuts[i + 1], <Scratch*>(scratch + threadid() * size))
        PyErr_CheckSignals()
        start = stop
    return 0


cdef int view_operands(Matrix* a, Matrix* b, left, int row_axes, right) except -1:
    view_matrix(a, left, row_axes)
    view_matrix(b, right, 1)
    if left.dtype != right.dtype or right.ndim != 2 or a.columns.size != b.rows.size:
        raise ValueError(f"cannot multiply {left.dtype} {left.shape} by {right.dtype} {right.shape}")
    return 0


def multiply(left, int row_axes, right, double scale, bint conjugate, out, int threads, bint upper=False):
    """scale * left @ right, with conj(left) if asked, as a new matrix or added to `out`, whose rows are contiguous.

    The first `row_axes` axes of `left` index its rows, and the others its columns. With `upper`, entries of
    `out` below the diagonal may be skipped.
    """
    cdef Matrix a, b
    cdef Plan plan
    cdef Py_ssize_t blocks, rows, chains
    view_operands(&a, &b, left, row_axes, right)
    shape = a.rows.size, b.columns.size
    if out is not None and (out.shape != shape or out.dtype != left.dtype or not out[:1].flags.carray):
        raise ValueError(f"out must be a writeable {left.dtype} matrix of shape {shape}, with contiguous rows")
    if a.rows.size == 0 or a.columns.size == 0 or b.columns.size == 0:
        return np.zeros(shape, left.dtype) if out is None else out
    make_plan(&plan, &a, &b, scale, conjugate)
    plan.by_slabs = plan_slabs(&plan)
    if not plan.by_slabs:
        plan_long_rows(&plan)
        if out is None and plan.column_blocks > 1:
            plan_whole_rows(&plan)
    if total_work(&plan) < SERIAL_WORK:
        threads = 1
    # Too few blocks to share out: split the sum as well, and add the pieces in a fixed order.
    blocks = plan.row_blocks * plan.column_blocks
    if threads > 1 and blocks < TASKS_PER_THREAD * threads:
        plan.slices = max(1, min(TASKS_PER_THREAD * threads // blocks, a.columns.size // LEAST_SLICE))
        rows = max(2 * ROW_GROUP, a.rows.size * plan.column_blocks * plan.slices // (2 * threads))
        plan.row_block = min(plan.row_block, even_blocks(a.rows.size, rows, ROW_GROUP))
        plan.row_blocks = ceil_div(a.rows.size, plan.row_block)
    if a.real_bytes == 4:  # the slices may together take an eighth of a's memory
        chains = ceil_div(a.columns.size, SINGLE_CHAIN * min(plan.step, <Py_ssize_t>SINGLE_CHAIN))
        plan.slices = max(plan.slices, min(chains, a.columns.size // (8 * b.columns.size)))
    if plan.column_blocks * plan.slices % threads and 1 < plan.row_blocks < 8 * threads:
        # With so few tasks, an odd one out would leave the other threads idle for long.
        rows = ceil_div(a.rows.size, round_up(plan.row_blocks, threads))
        plan.row_block = min(plan.row_block, round_up(rows, ROW_GROUP))
        plan.row_blocks = ceil_div(a.rows.size, plan.row_block)
    plan.add = out is not None and plan.slices == 1
    result = out if plan.add else np.empty(shape if plan.slices == 1 else (plan.slices, *shape), left.dtype)
    plan.out = data_of(result)
    if plan.add:
        plan.out_pitch, plan.upper = out.strides[0], upper
    run_plan(&plan, threads)
    if plan.slices == 1:
        return result
    total = added(result, threads)
    return total if out is None else np.add(out, total, out=out)


def squared_distance(target, int row_axes, double scale, seen, left, right, int threads):
    """The sum of |scale * target - left @ right|^2 over the entries where `seen`, if given, is true."""
    return compared(target, row_axes, scale, seen, left, right, NULL, threads)


def fill_gaps(target, int row_axes, seen, left, right, int threads):
    """Write left @ right to `target` where `seen` is false, and return the sum of the squares that were written."""
    if not (target.flags.carray and seen.flags.c_contiguous):
        raise ValueError("the target and its flags must be in C order, and the target writeable")
    return compared(target, row_axes, 1, seen, left, right, data_of(target), threads)


cdef compared(target, int row_axes, double scale, seen, left, right, char* out, int threads):
    cdef Matrix a, b, x, mask
    cdef Plan plan
    view_operands(&a, &b, left, left.ndim - 1, right)
    view_matrix(&x, target, row_axes)
    if target.dtype != left.dtype or (x.rows.size, x.columns.size) != (a.rows.size, b.columns.size):
        raise ValueError(f"{left.shape} times {right.shape} is no model of {target.dtype} {target.shape}")
    make_plan(&plan, &a, &b, 1, False)
    if not rows_are_inner(&x):
        plan_whole_rows(&plan)
    plan.target, plan.target_scale, plan.seen, plan.out = &x, scale, NULL, out
    if seen is not None:
        if seen.shape != target.shape or seen.dtype != bool:
            raise ValueError(f"seen must be boolean and of shape {target.shape}")
        view_entries(&mask, seen, row_axes)
        plan.seen = &mask
    distances = np.empty(plan.row_blocks * plan.column_blocks)
    cdef double[::1] per_task = distances
    plan.distances = &per_task[0]
    run_plan(&plan, 1 if total_work(&plan) < SERIAL_WORK else threads)
    return float(distances.sum())
