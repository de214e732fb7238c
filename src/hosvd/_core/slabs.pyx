"""The product's kernel for a left operand with contiguous columns.

A task's rows are multiplied a slab of a few columns at a time. Meanwhile the next slab is fetched, column by column,
since memory is fastest in long runs. Columns that lie a power of two apart would evict each other from the caches, so
either a slab has very few of those, or they are copied as they arrive.
"""

from libc.stddef cimport ptrdiff_t

from hosvd._core.machine cimport active_isa
from hosvd._core.product_plan cimport Block, block_of, even_blocks
from hosvd._core.strided cimport Axes, Matrix, ceil_div, fill_offsets, inner_stride, offset_of, round_up

from hosvd._core import tuning


cdef extern from "loops/slabs.h" nogil:
    const char* HOSVD_BASELINE_NAME

    enum:
        TILE_SEGMENTS

    struct segment:
        ptrdiff_t offset, row, skip, count

    struct slab:
        const char* a
        segment* segments
        ptrdiff_t* columns
        ptrdiff_t count, terms, pitch
        char* copy

    struct destination:
        char* out
        ptrdiff_t stride, columns, parts
        int conjugate, add

    struct slabs_loops:
        ptrdiff_t lanes, tile_width
        void (*pack)(const char*, ptrdiff_t, ptrdiff_t, ptrdiff_t, ptrdiff_t, ptrdiff_t, double, void*) noexcept nogil
        void (*fetch)(const slab*, ptrdiff_t) noexcept nogil
        void (*multiply)(const slab*, const slab*, const void*, ptrdiff_t, ptrdiff_t, ptrdiff_t, void*,
                         int, const destination*) noexcept nogil

    const slabs_loops* slabs_select(int isa, size_t real_bytes)

cdef Py_ssize_t PACKED_BYTES = tuning.PRODUCT_PACKED_BYTES
cdef Py_ssize_t CACHE_PERIOD = tuning.CACHE_PERIOD
cdef Py_ssize_t COPIED_TILES = tuning.SLAB_COPIED_TILES
cdef Py_ssize_t LENGTHENING = tuning.SLAB_LENGTHENING
cdef Py_ssize_t RIGHT_BYTES = tuning.SLAB_RIGHT_BYTES

cdef struct Sizes:
    Py_ssize_t segments, terms, terms_in_set, least_terms

cdef Sizes[3] SIZES = [tuning.SLABS[name]._asdict() for name in (HOSVD_BASELINE_NAME.decode(), "avx2", "avx512")]


cdef inline const slabs_loops* loops_for(const Plan* plan) noexcept nogil:
    return slabs_select(active_isa(), plan.a.real_bytes)


cdef Py_ssize_t most_segments(const Plan* plan) noexcept nogil:
    """Each run that a block meets may end in a segment that is not full."""
    cdef const Axes* rows = &plan.a.rows
    cdef Py_ssize_t runs = plan.row_block // rows.shape[rows.count - 1] + 2
    return round_up(plan.row_block * plan.a.parts // loops_for(plan).lanes + runs, TILE_SEGMENTS)


cdef Py_ssize_t copy_pitch(const Plan* plan) noexcept nogil:
    """An odd number of cache lines, which spreads a copy's tiles over all sets of the cache; or 0 for no copy."""
    if not plan.copies_slabs:
        return 0
    return (ceil_div(plan.step * TILE_SEGMENTS * loops_for(plan).lanes * plan.a.real_bytes, 64) | 1) * 64


cdef Py_ssize_t copy_bytes(const Plan* plan) noexcept nogil:
    return most_segments(plan) // TILE_SEGMENTS * copy_pitch(plan)


cdef Py_ssize_t slab_bytes(const Plan* plan) noexcept nogil:
    """Those of a slab's copy and tables."""
    return copy_bytes(plan) + round_up(plan.step * sizeof(ptrdiff_t) + most_segments(plan) * sizeof(segment), 64)


cdef Py_ssize_t cache_sets(Py_ssize_t stride) noexcept nogil:
    """Over how many places in the first-level cache columns of this stride are spread."""
    stride |= CACHE_PERIOD
    return CACHE_PERIOD // (stride & -stride)


cdef bint plan_slabs(Plan* plan) noexcept nogil:
    """Size the blocks for this kernel, if a's runs waste few lanes and the sum repays transposing the result."""
    cdef const Matrix* a = plan.a
    cdef const Sizes* sizes = &SIZES[active_isa()]
    cdef Py_ssize_t lanes = loops_for(plan).lanes, full = lanes // a.parts, run = a.rows.shape[a.rows.count - 1]
    if (a.rows.strides[a.rows.count - 1] != a.parts * a.real_bytes or (run % full and run < 4 * full)
            or a.rows.size < 2 * TILE_SEGMENTS * full or a.columns.size * a.parts < sizes.least_terms):
        return False
    cdef Py_ssize_t tiles = ceil_div(plan.column_block * a.parts, loops_for(plan).tile_width)
    cdef Py_ssize_t row_bytes = tiles * loops_for(plan).tile_width * a.real_bytes
    cdef Py_ssize_t terms = min(sizes.terms, RIGHT_BYTES // row_bytes)
    cdef Py_ssize_t in_cache = sizes.terms_in_set * cache_sets(inner_stride(&a.columns))
    plan.copies_slabs = in_cache < terms and tiles >= COPIED_TILES
    plan.step = even_blocks(a.columns.size, terms if plan.copies_slabs else min(terms, in_cache), 4)
    plan.sum_block = a.columns.size if a.columns.size * row_bytes <= PACKED_BYTES else plan.step
    # Longer blocks make up for slabs of few terms, and for packing b anew in each task.
    cdef bint is_long = in_cache < terms or plan.sum_block < a.columns.size or plan.column_blocks > 1
    cdef Py_ssize_t segments = sizes.segments * (LENGTHENING if is_long else 1)
    plan.row_block = even_blocks(a.rows.size, segments * full, TILE_SEGMENTS * full)
    plan.row_blocks = ceil_div(a.rows.size, plan.row_block)
    plan.packed_bytes = round_up(plan.sum_block * row_bytes, 64)
    plan.block_bytes = round_up(most_segments(plan) * lanes * row_bytes, 64)
    plan.scratch_bytes = 64 + plan.packed_bytes + plan.block_bytes + 2 * slab_bytes(plan)
    return True


cdef Py_ssize_t cut_segments(const Plan* plan, const Block* block, segment* segments) noexcept nogil:
    """Cover the block's rows with segments, and fill the last tile with empty ones. Returns their number."""
    cdef const Axes* rows = &plan.a.rows
    cdef Py_ssize_t run = rows.shape[rows.count - 1], entry = rows.strides[rows.count - 1]
    cdef Py_ssize_t full = loops_for(plan).lanes // plan.a.parts, place = block.row % run, done = 0, count = 0, first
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


cdef struct Stage:  # a slab, and its place in the product
    slab slab
    Block block
    Py_ssize_t first_term


cdef void begin_block(const Plan* plan, Stage* stage, Py_ssize_t* task, Py_ssize_t stop,
                      segment* segments) noexcept nogil:
    """Take the first slab of the next task before `stop` that has rows. If there is none, the slab has no terms."""
    stage.slab.terms = stage.slab.count = 0
    while task[0] < stop and not stage.slab.count:
        stage.block = block_of(plan, task[0])
        task[0] += 1
        if stage.block.rows:
            stage.slab.segments, stage.slab.count = segments, cut_segments(plan, &stage.block, segments)
            take_terms(plan, stage, stage.block.start)


cdef void take_terms(const Plan* plan, Stage* stage, Py_ssize_t first) noexcept nogil:
    """The slabs are of nearly one size, so that each has the time to fetch the next."""
    stage.first_term, stage.slab.terms = first, min(plan.step, even_blocks(stage.block.stop - first, plan.step, 4))
    fill_offsets(&plan.a.columns, first, stage.slab.terms, stage.slab.columns)


cdef void multiply_stage(const Plan* plan, const Stage* now, const slab* following, Scratch* scratch) noexcept nogil:
    """Add a slab's product to its block, and store that after the last. A b that is packed whole serves many tasks."""
    cdef const slabs_loops* loops = loops_for(plan)
    cdef const Matrix* b = plan.b
    cdef const Block* block = &now.block
    cdef Py_ssize_t first = 0 if plan.sum_block == b.rows.size else now.first_term
    cdef Py_ssize_t terms = min(plan.sum_block, b.rows.size - first), width = round_up(block.columns * b.parts, 2)
    cdef char* packed = <char*>scratch + 64
    cdef char* values = packed + plan.packed_bytes
    cdef destination to = destination(out=plan.out + block.offset, stride=plan.out_pitch, columns=block.columns,
                                      parts=b.parts, conjugate=plan.conjugate, add=plan.add)
    if scratch.packed_sum != first or scratch.packed_column != block.column:
        loops.pack(b.data + first * b.rows.strides[0] + block.column * b.columns.strides[0], b.rows.strides[0],
                   b.columns.strides[0], terms, block.columns, b.parts, plan.scale, packed)
        scratch.packed_sum, scratch.packed_column = first, block.column
    loops.multiply(&now.slab, following, packed, now.first_term - first, terms, width, values,
                   now.first_term > block.start, &to if now.first_term + now.slab.terms == block.stop else NULL)


cdef void run_slabs(const Plan* plan, Py_ssize_t task, Py_ssize_t stop, Scratch* scratch) noexcept nogil:
    """Run the tasks from `task` to `stop`, each of which fetches the first slab of the next."""
    cdef char* memory
    cdef Stage[2] stages
    cdef segment* tables[2]
    cdef Stage* now = &stages[0]
    cdef Stage* following = &stages[1]
    cdef Py_ssize_t pitch = copy_pitch(plan), done, i
    for i in range(2):
        memory = <char*>scratch + 64 + plan.packed_bytes + plan.block_bytes + i * slab_bytes(plan)
        stages[i].slab.a, stages[i].slab.pitch, stages[i].slab.copy = plan.a.data, pitch, memory if pitch else NULL
        stages[i].slab.columns = <ptrdiff_t*>(memory + copy_bytes(plan))
        tables[i] = <segment*>(stages[i].slab.columns + plan.step)
    begin_block(plan, now, &task, stop, tables[0])
    loops_for(plan).fetch(&now.slab, 0)
    while now.slab.terms:
        done = now.first_term + now.slab.terms
        if done < now.block.stop:
            following.block = now.block
            following.slab.segments, following.slab.count = now.slab.segments, now.slab.count
            take_terms(plan, following, done)
        else:
            begin_block(plan, following, &task, stop, tables[now.slab.segments == tables[0]])
        multiply_stage(plan, now, &following.slab, scratch)
        now, following = following, now
