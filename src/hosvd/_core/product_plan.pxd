# How a product is cut into tasks, for both of its kernels: the general one in product.pyx, and that of slabs.pyx.

from hosvd._core.strided cimport Matrix, ceil_div, round_up

cdef struct Plan:  # scale * a @ b. A task is a block of the result, over one slice of the sum.
    const Matrix* a
    const Matrix* b
    double scale
    bint conjugate, by_slabs, copies_slabs
    Py_ssize_t row_block, column_block, row_blocks, column_blocks, slices
    Py_ssize_t sum_block, step  # the terms that are packed at a time, and that a tile takes at a time
    Py_ssize_t ahead  # how many rows ahead the general kernel prefetches; 0 selects its tiles for long rows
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

cdef struct Scratch:  # one thread's memory; 64 bytes on follow a packed part of b, a block, and the kernel's tables
    Py_ssize_t packed_sum, packed_column  # where that part of b begins

cdef struct Block:  # the result's rows and columns of one task, and its terms start:stop
    Py_ssize_t row, rows, column, columns, start, stop
    Py_ssize_t offset  # of its first entry in `out`


cdef inline Py_ssize_t even_blocks(Py_ssize_t size, Py_ssize_t limit, Py_ssize_t multiple) noexcept nogil:
    """A size of about `limit` at most, at which the blocks come out nearly equal."""
    return min(size, round_up(ceil_div(size, ceil_div(size, limit)), multiple))


cdef inline Block block_of(const Plan* plan, Py_ssize_t task) noexcept nogil:
    """It has no rows if all its entries are of no use."""
    cdef Py_ssize_t m = plan.a.rows.size, k = plan.a.columns.size
    cdef Py_ssize_t piece = task // (plan.row_blocks * plan.column_blocks)
    cdef Block block
    block.row = task // plan.column_blocks % plan.row_blocks * plan.row_block
    block.rows = min(plan.row_block, m - block.row)
    block.column = task % plan.column_blocks * plan.column_block
    block.columns = min(plan.column_block, plan.b.columns.size - block.column)
    if plan.upper:
        block.rows = max(0, min(block.rows, block.column + block.columns - block.row))
    block.start, block.stop = k * piece // plan.slices, k * (piece + 1) // plan.slices
    block.offset = (piece * m + block.row) * plan.out_pitch + block.column * plan.a.parts * plan.a.real_bytes
    return block
