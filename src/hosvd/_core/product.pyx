"""Products of a strided tensor, seen as a matrix and never copied, with an ordinary matrix."""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.stddef cimport ptrdiff_t

from hosvd._core.machine cimport active_isa
from hosvd._core.strided cimport (
    Axes,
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
        TILE_SEGMENTS

    struct segment:
        ptrdiff_t offset, row, skip, count

    struct product_loops:
        ptrdiff_t lanes
        void (*pack)(const char*, ptrdiff_t, ptrdiff_t, ptrdiff_t, ptrdiff_t, ptrdiff_t, double, int,
                     void*) noexcept nogil
        void (*multiply)(const char*, const ptrdiff_t*, ptrdiff_t, const ptrdiff_t*, ptrdiff_t, ptrdiff_t,
                         ptrdiff_t, const void*, ptrdiff_t, void*, int) noexcept nogil
        void (*store)(const void*, ptrdiff_t, ptrdiff_t, ptrdiff_t, char*, ptrdiff_t, int) noexcept nogil
        void (*pack_rows)(const char*, ptrdiff_t, ptrdiff_t, ptrdiff_t, ptrdiff_t, ptrdiff_t, double, ptrdiff_t,
                          void*) noexcept nogil
        void (*multiply_segments)(const char*, const segment*, ptrdiff_t, const ptrdiff_t*, ptrdiff_t, ptrdiff_t,
                                  ptrdiff_t, ptrdiff_t, const void*, ptrdiff_t, void*, void*, int) noexcept nogil
        void (*store_segments)(const void*, ptrdiff_t, const segment*, ptrdiff_t, ptrdiff_t, ptrdiff_t, int, char*,
                               ptrdiff_t, int) noexcept nogil
        double (*distance)(const void*, ptrdiff_t, ptrdiff_t, ptrdiff_t, double, const char*,
                           const ptrdiff_t*, ptrdiff_t, const ptrdiff_t*, ptrdiff_t,
                           const char*, const ptrdiff_t*, const ptrdiff_t*) noexcept nogil

    const product_loops* product_select(int isa, size_t real_bytes)

cdef Py_ssize_t ROW_BLOCK = tuning.PRODUCT_ROW_BLOCK
cdef Py_ssize_t COLUMN_BLOCK = tuning.PRODUCT_COLUMN_BLOCK
cdef Py_ssize_t SUM_BLOCK = tuning.PRODUCT_SUM_BLOCK
cdef Py_ssize_t ALIASING_STRIDE = tuning.ALIASING_STRIDE
cdef Py_ssize_t DISTANCE_BLOCK_BYTES = tuning.DISTANCE_BLOCK_BYTES
cdef Py_ssize_t PACKED_BYTES = tuning.PRODUCT_PACKED_BYTES
cdef Py_ssize_t ROWS_AHEAD = min(tuning.PRODUCT_ROWS_AHEAD, ROW_OVERRUN - 32)
cdef Py_ssize_t SHORT_ROWS_AHEAD = min(tuning.PRODUCT_SHORT_ROWS_AHEAD, ROW_OVERRUN - 32)
cdef Py_ssize_t SHORT_TILE = tuning.PRODUCT_SHORT_TILE
cdef Py_ssize_t STREAMS = tuning.PRODUCT_STREAMS
cdef Py_ssize_t TASKS_PER_THREAD = tuning.PRODUCT_TASKS_PER_THREAD
cdef Py_ssize_t LEAST_SLICE = tuning.PRODUCT_LEAST_SLICE
cdef Py_ssize_t SERIAL_WORK = tuning.PRODUCT_SERIAL_WORK
cdef Py_ssize_t BATCH_WORK = tuning.PRODUCT_BATCH_WORK

cdef struct ColumnBlocks:  # the sizes that the column kernel takes on one instruction set
    Py_ssize_t segments, streams, aliased_streams, ahead, stagger, least_terms

cdef ColumnBlocks[3] COLUMN_BLOCKS = [tuning.COLUMN_KERNEL[name]._asdict() for name in ("baseline", "avx2", "avx512")]

cdef struct Plan:  # scale * a @ b, cut into tasks: a block of the result, over one slice of the sum
    const product_loops* loops
    const Matrix* a
    const Matrix* b
    double scale
    bint conjugate
    Py_ssize_t row_block, column_block, sum_block, step, ahead, stagger
    Py_ssize_t row_blocks, column_blocks, slices
    const ColumnBlocks* by_columns  # NULL for the general kernel
    Py_ssize_t packed_bytes, block_bytes, scratch_bytes
    # Where a finished block goes: into `out`, or, if there is a `target`, into its distance from that.
    char* out
    Py_ssize_t out_pitch  # bytes from one row to the next
    bint add
    bint upper  # whether the entries below the diagonal are of no use
    const Matrix* target
    const Matrix* seen
    double target_scale
    double* distances

cdef struct Scratch:  # one thread's memory; its buffers follow this header
    Py_ssize_t packed_sum, packed_column

cdef struct Block:
    Py_ssize_t row, rows, column, columns, width
    char* values


cdef Py_ssize_t even_blocks(Py_ssize_t size, Py_ssize_t limit, Py_ssize_t multiple) noexcept nogil:
    return min(size, round_up(ceil_div(size, ceil_div(size, limit)), multiple))


cdef void size_scratch(Plan* plan, Py_ssize_t parts, Py_ssize_t real_bytes) noexcept nogil:
    """A thread's scratch holds a header, a packed part of b, a block of the result, and tables of offsets."""
    cdef Py_ssize_t width = round_up(plan.column_block * parts, plan.loops.lanes)
    plan.packed_bytes = round_up(plan.sum_block * parts * width * real_bytes, 64)
    plan.block_bytes = round_up(round_up(plan.row_block, ROW_GROUP) * width * real_bytes, 64)
    plan.scratch_bytes = 64 + plan.packed_bytes + plan.block_bytes + round_up(
        (2 * (plan.row_block + plan.column_block + plan.sum_block) + ROW_OVERRUN) * sizeof(ptrdiff_t), 64)


cdef Py_ssize_t scratch_limit() noexcept nogil:
    """The bytes of scratch, in whole cache lines, that suffice for `multiply_serial` whatever the shapes."""
    cdef Plan plan
    plan.loops = product_select(active_isa(), 8)
    plan.row_block, plan.column_block = round_up(ROW_BLOCK, ROW_GROUP), round_up(COLUMN_BLOCK, 24)
    plan.sum_block = round_up(SUM_BLOCK, 16)
    size_scratch(&plan, 1, 8)
    return plan.scratch_bytes + 64


cdef void make_plan(Plan* plan, const Matrix* a, const Matrix* b, double scale, bint conjugate) noexcept nogil:
    cdef Py_ssize_t parts = a.parts
    plan.loops = product_select(active_isa(), a.real_bytes)
    plan.a, plan.b, plan.scale, plan.conjugate = a, b, scale, conjugate
    plan.row_block = even_blocks(a.rows.size, ROW_BLOCK, ROW_GROUP)
    plan.column_block = even_blocks(b.columns.size, COLUMN_BLOCK // parts, 24 // parts)
    plan.sum_block = even_blocks(a.columns.size, SUM_BLOCK // parts, 8)
    plan.row_blocks = ceil_div(a.rows.size, plan.row_block)
    plan.column_blocks = ceil_div(b.columns.size, plan.column_block)
    plan.slices = 1
    plan.target, plan.by_columns = NULL, NULL
    plan.out_pitch, plan.upper = b.columns.size * parts * a.real_bytes, False
    plan.step = plan.sum_block * parts
    if rows_are_inner(a) and a.rows.size >= 64:
        # Runs that are a large power of two apart fall into the same sets of the cache.
        plan.step = parts * (STREAMS if inner_stride(&a.columns) % ALIASING_STRIDE else STREAMS // 4)
    plan.ahead = ROWS_AHEAD if min(plan.step, plan.sum_block * parts) >= SHORT_TILE else SHORT_ROWS_AHEAD
    size_scratch(plan, parts, a.real_bytes)


cdef void lengthen_sums(Plan* plan) noexcept nogil:
    """For long rows of a and a narrow b: pack more of b at a time, so that a is read in longer runs."""
    cdef const Matrix* a = plan.a
    cdef Py_ssize_t row_bytes = round_up(plan.column_block * a.parts, plan.loops.lanes) * a.parts * a.real_bytes
    cdef Py_ssize_t terms = PACKED_BYTES // row_bytes
    if a.real_bytes == 4:  # a tile sums such rows in eight parts
        terms = min(terms, 8 * SINGLE_CHAIN // a.parts)
    plan.sum_block = max(plan.sum_block, even_blocks(a.columns.size, terms, 8))
    plan.step = plan.sum_block * a.parts
    plan.ahead = 0
    size_scratch(plan, a.parts, a.real_bytes)


cdef bint suits_column_kernel(const Plan* plan, const ColumnBlocks* sizes) noexcept nogil:
    """Whether a's columns are contiguous in runs that waste few lanes, and the sum repays transposing the result."""
    cdef const Matrix* a = plan.a
    cdef Py_ssize_t run = a.rows.shape[a.rows.count - 1] * a.parts, lanes = plan.loops.lanes
    return (a.rows.strides[a.rows.count - 1] == a.parts * a.real_bytes and (run % lanes == 0 or run >= 4 * lanes)
            and a.rows.size * a.parts >= 2 * TILE_SEGMENTS * lanes and a.columns.size * a.parts >= sizes.least_terms)


cdef Py_ssize_t most_segments(const Plan* plan) noexcept nogil:
    """Each run that a block meets may end in a segment that is not full."""
    cdef const Axes* rows = &plan.a.rows
    cdef Py_ssize_t runs = plan.row_block // rows.shape[rows.count - 1] + 2
    return round_up(plan.row_block * plan.a.parts // plan.loops.lanes + runs, TILE_SEGMENTS)


cdef void use_column_kernel(Plan* plan, const ColumnBlocks* sizes) noexcept nogil:
    """The scratch then holds a header, a packed part of b, the result, a copy of one tile of a, and the tables."""
    cdef const Matrix* a = plan.a
    cdef Py_ssize_t per_segment = plan.loops.lanes // a.parts, vector = plan.loops.lanes * a.real_bytes
    cdef Py_ssize_t width = round_up(plan.column_block * a.parts, 2)
    plan.by_columns = sizes
    plan.row_block = even_blocks(a.rows.size, sizes.segments * per_segment, TILE_SEGMENTS * per_segment)
    plan.row_blocks = ceil_div(a.rows.size, plan.row_block)
    cdef bint aliased = inner_stride(&a.columns) % ALIASING_STRIDE == 0
    plan.step = even_blocks(plan.sum_block, sizes.aliased_streams if aliased else sizes.streams, 1)
    plan.ahead, plan.stagger = sizes.ahead, sizes.stagger if aliased else 0
    plan.packed_bytes = round_up(plan.sum_block * width * a.real_bytes, 64)
    plan.block_bytes = most_segments(plan) * width * vector
    plan.scratch_bytes = 64 + plan.packed_bytes + round_up(
        plan.block_bytes + plan.step * TILE_SEGMENTS * vector + plan.sum_block * sizeof(ptrdiff_t)
        + most_segments(plan) * sizeof(segment), 64)


cdef Py_ssize_t cut_segments(const Plan* plan, const Block* block, segment* segments) noexcept nogil:
    """Cover the block's rows with segments, and fill the last tile with empty ones. Returns their number."""
    cdef const Axes* rows = &plan.a.rows
    cdef Py_ssize_t run = rows.shape[rows.count - 1], entry = rows.strides[rows.count - 1]
    cdef Py_ssize_t full = plan.loops.lanes // plan.a.parts, place = block.row % run, done = 0, count = 0, first
    cdef ptrdiff_t run_offset = offset_of(rows, block.row - place)
    while done < block.rows:
        if place == run:
            place, run_offset = 0, offset_of(rows, block.row + done)
        first = min(place, run - full)
        segments[count] = segment(offset=run_offset + first * entry, row=done, skip=place - first,
                                  count=min(full, run - place, block.rows - done))
        place += segments[count].count
        done += segments[count].count
        count += 1
    while count % TILE_SEGMENTS:
        segments[count] = segment(offset=segments[count - 1].offset, row=0, skip=0, count=0)
        count += 1
    return count


cdef void block_by_columns(const Plan* plan, const Block* block, Py_ssize_t start, Py_ssize_t stop, char* out,
                           Scratch* scratch) noexcept nogil:
    """Like `compute_block`, with the column kernel, and stores the block at `out`."""
    cdef const Matrix* a = plan.a
    cdef const Matrix* b = plan.b
    cdef char* packed = <char*>scratch + 64
    cdef char* spare = block.values + plan.block_bytes
    cdef ptrdiff_t* sums = <ptrdiff_t*>(spare + plan.step * TILE_SEGMENTS * plan.loops.lanes * a.real_bytes)
    cdef segment* segments = <segment*>(sums + plan.sum_block)
    cdef Py_ssize_t count = cut_segments(plan, block, segments), width = round_up(block.columns * a.parts, 2)
    cdef Py_ssize_t first = start, terms
    while first < stop:
        terms = min(plan.sum_block, stop - first)
        if scratch.packed_sum != first or scratch.packed_column != block.column:
            plan.loops.pack_rows(b.data + first * b.rows.strides[0] + block.column * b.columns.strides[0],
                                 b.rows.strides[0], b.columns.strides[0], terms, block.columns, a.parts, plan.scale,
                                 width, packed)
            scratch.packed_sum, scratch.packed_column = first, block.column
        fill_offsets(&a.columns, first, terms, sums)
        plan.loops.multiply_segments(a.data, segments, count, sums, terms, plan.step, plan.ahead, plan.stagger,
                                     packed, width, spare, block.values, first > start)
        first += terms
    plan.loops.store_segments(block.values, width, segments, count, block.columns, a.parts, plan.conjugate, out,
                              plan.out_pitch, plan.add)


cdef void compute_block(const Plan* plan, Block* block, Py_ssize_t start, Py_ssize_t stop,
                        Scratch* scratch) noexcept nogil:
    """block = scale * a[its rows, start:stop] @ b[start:stop, its columns]."""
    cdef const Matrix* a = plan.a
    cdef const Matrix* b = plan.b
    cdef char* packed = <char*>scratch + 64
    cdef ptrdiff_t* rows = <ptrdiff_t*>(block.values + plan.block_bytes)
    cdef ptrdiff_t* sums = rows + block.rows + ROW_OVERRUN
    cdef Py_ssize_t known = min(block.rows + ROW_OVERRUN, a.rows.size - block.row), first = start, count, i
    fill_offsets(&a.rows, block.row, known, rows)
    for i in range(known, block.rows + ROW_OVERRUN):
        rows[i] = rows[known - 1]
    while first < stop:
        count = min(plan.sum_block, stop - first)
        if scratch.packed_sum != first or scratch.packed_column != block.column:
            plan.loops.pack(b.data + first * b.rows.strides[0] + block.column * b.columns.strides[0],
                            b.rows.strides[0], b.columns.strides[0], count, block.columns, a.parts,
                            plan.scale, plan.conjugate, packed)
            scratch.packed_sum, scratch.packed_column = first, block.column
        fill_offsets(&a.columns, first, count, sums)
        if a.parts == 2:
            split_complex(sums, count, a.real_bytes)
        plan.loops.multiply(a.data, rows, block.rows, sums, count * a.parts, plan.step, plan.ahead, packed,
                            block.width, block.values, first > start)
        first += count


cdef double block_distance(const Plan* plan, const Block* block) noexcept nogil:
    cdef const Matrix* x = plan.target
    cdef ptrdiff_t* rows = <ptrdiff_t*>(block.values + plan.block_bytes)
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
        return plan.loops.distance(block.values, x.parts, block.width, x.parts, plan.target_scale, x.data,
                                   columns, block.columns, rows, block.rows, seen, seen_columns, seen_rows)
    return plan.loops.distance(block.values, block.width, x.parts, x.parts, plan.target_scale, x.data,
                               rows, block.rows, columns, block.columns, seen, seen_rows, seen_columns)


cdef void run_task(const Plan* plan, Py_ssize_t task, Scratch* scratch) noexcept nogil:
    cdef Py_ssize_t m = plan.a.rows.size, k = plan.a.columns.size, n = plan.b.columns.size
    cdef Py_ssize_t parts = plan.a.parts, entry = parts * plan.a.real_bytes
    cdef Py_ssize_t piece = task // (plan.row_blocks * plan.column_blocks)
    cdef Block block
    block.row = task // plan.column_blocks % plan.row_blocks * plan.row_block
    block.rows = min(plan.row_block, m - block.row)
    block.column = task % plan.column_blocks * plan.column_block
    block.columns = min(plan.column_block, n - block.column)
    if plan.upper:
        block.rows = min(block.rows, block.column + block.columns - block.row)
        if block.rows <= 0:
            return
    block.width = round_up(block.columns * parts, plan.loops.lanes)
    block.values = <char*>scratch + 64 + plan.packed_bytes
    cdef Py_ssize_t start = k * piece // plan.slices, stop = k * (piece + 1) // plan.slices
    if plan.target != NULL:
        compute_block(plan, &block, start, stop, scratch)
        plan.distances[task] = block_distance(plan, &block)
        return
    cdef char* out = plan.out + (piece * m + block.row) * plan.out_pitch + block.column * entry
    if plan.by_columns != NULL:
        block_by_columns(plan, &block, start, stop, out, scratch)
    else:
        compute_block(plan, &block, start, stop, scratch)
        plan.loops.store(block.values, block.width, block.rows, block.columns * parts, out, plan.out_pitch, plan.add)


cdef Scratch* fresh_scratch(void* memory) noexcept nogil:
    cdef Scratch* scratch = <Scratch*>cache_aligned(memory)
    scratch.packed_sum = -1
    return scratch


cdef void multiply_serial(const Matrix* a, const Matrix* b, double scale, bint conjugate,
                          void* out, bint add, void* scratch) noexcept nogil:
    """out (+)= scale * a @ b on this thread, with conj(a) if asked. `out` is in C order; b has two axes."""
    cdef Plan plan
    cdef Py_ssize_t task
    cdef Scratch* own = fresh_scratch(scratch)
    make_plan(&plan, a, b, scale, conjugate)
    plan.out, plan.add = <char*>out, add
    for task in range(plan.row_blocks * plan.column_blocks):
        run_task(&plan, task, own)


cdef double total_work(const Plan* plan) noexcept nogil:
    cdef Py_ssize_t parts = plan.a.parts
    return <double>plan.a.rows.size * plan.a.columns.size * max(plan.b.columns.size * parts, 8) * parts


cdef int run_plan(const Plan* plan, int threads) except -1:
    cdef Py_ssize_t tasks = plan.row_blocks * plan.column_blocks * plan.slices, start = 0, stop, task
    cdef Py_ssize_t batch = threads * max(1, <Py_ssize_t>(BATCH_WORK / (total_work(plan) / tasks + 1e5)))
    cdef Py_ssize_t size = plan.scratch_bytes
    cdef Py_ssize_t chunk = max(1, min(tasks, batch) // (16 * threads))  # no-cython-lint
    memory = np.empty(threads * size + 64, np.uint8)
    cdef char* scratch = cache_aligned(data_of(memory))
    if tasks == 1:
        with nogil:
            run_task(plan, 0, fresh_scratch(scratch))
        return 0
    for task in range(threads):
        fresh_scratch(scratch + task * size)
    while start < tasks:
        stop = min(start + batch, tasks)
        for task in prange(start, stop, nogil=True, num_threads=threads, schedule="dynamic", chunksize=chunk):
            run_task(plan, task, <Scratch*>(scratch + threadid() * size))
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
    if suits_column_kernel(&plan, &COLUMN_BLOCKS[active_isa()]):
        use_column_kernel(&plan, &COLUMN_BLOCKS[active_isa()])
    elif not rows_are_inner(&a) and a.columns.size * a.parts > SUM_BLOCK:
        lengthen_sums(&plan)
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
    total = result.sum(0, np.result_type(result, float)).astype(left.dtype, copy=False)
    return total if out is None else np.add(out, total, out=out)


def squared_distance(target, int row_axes, double scale, seen, left, right, int threads):
    """The sum of |scale * target - left @ right|^2 over the entries where `seen`, if given, is true."""
    cdef Matrix a, b, x, mask
    cdef Plan plan
    view_operands(&a, &b, left, left.ndim - 1, right)
    view_matrix(&x, target, row_axes)
    if target.dtype != left.dtype or (x.rows.size, x.columns.size) != (a.rows.size, b.columns.size):
        raise ValueError(f"{left.shape} times {right.shape} is no model of {target.dtype} {target.shape}")
    make_plan(&plan, &a, &b, 1, False)
    cdef Py_ssize_t whole_rows = DISTANCE_BLOCK_BYTES // (b.columns.size * a.parts * a.real_bytes) // ROW_GROUP
    if whole_rows and a.columns.size <= COLUMN_BLOCK and not rows_are_inner(&x):
        plan.row_block, plan.column_block = min(plan.row_block, whole_rows * ROW_GROUP), b.columns.size
        plan.row_blocks, plan.column_blocks = ceil_div(a.rows.size, plan.row_block), 1
        size_scratch(&plan, a.parts, a.real_bytes)
    plan.target, plan.target_scale, plan.seen = &x, scale, NULL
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
