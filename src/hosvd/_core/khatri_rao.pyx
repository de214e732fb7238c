"""Khatri-Rao products: forming one, and reducing a partly contracted tensor with one to the rows of a mode."""

from cython cimport floating
from cython.parallel cimport prange
from libc.stddef cimport ptrdiff_t
from libc.string cimport memset

from hosvd._core.machine cimport active_isa, task_count, team
from hosvd._core.strided cimport Matrix, data_of, view_matrix

import numpy as np

from hosvd._core import tuning


cdef extern from "loops/khatri_rao.h" nogil:
    struct khatri_rao_loops:
        void (*reduce)(const void*, const void*, ptrdiff_t, const void*, ptrdiff_t, ptrdiff_t,
                       void*) noexcept nogil
        void (*add_slices)(const void*, ptrdiff_t, ptrdiff_t, ptrdiff_t, const void*, ptrdiff_t, ptrdiff_t,
                           void*) noexcept nogil

    const khatri_rao_loops* khatri_rao_select(int isa, size_t real_bytes)

cdef Py_ssize_t SERIAL_WORK = tuning.KHATRI_RAO_SERIAL_WORK
cdef Py_ssize_t TASK_WORK = tuning.KHATRI_RAO_TASK_WORK
cdef Py_ssize_t RUN_BYTES = tuning.KHATRI_RAO_RUN_BYTES


cdef void reduce_rows(const Reduction* job, Py_ssize_t start, Py_ssize_t stop, char* out) noexcept nogil:
    """out[i, r] = the sum over l and m of partial[l, i, m, r] before[l, r] after[m, r], for i in start:stop."""
    cdef const khatri_rao_loops* loops = khatri_rao_select(active_isa(), job.real_bytes)
    cdef Py_ssize_t length = job.rank * job.parts, row = length * job.real_bytes
    cdef Py_ssize_t run = max(16, RUN_BYTES // row), outer, i, inner
    cdef const char* factor
    memset(out + start * row, 0, (stop - start) * row)
    if job.after == NULL:
        loops.add_slices(job.partial + start * row, job.before_rows, job.size * length, stop - start, job.before,
                         length, job.parts, out + start * row)
        return
    for outer in range(job.before_rows):
        factor = job.before + outer * row if job.before != NULL else NULL
        for i in range(start, stop):
            inner = 0
            while inner < job.after_rows:
                loops.reduce(job.partial + ((outer * job.size + i) * job.after_rows + inner) * row,
                             job.after + inner * row, min(run, job.after_rows - inner), factor, length, job.parts,
                             out + i * row)
                inner += run


cdef const char* side_data(side, partial) except? NULL:
    if side is None:
        return NULL
    if side.dtype != partial.dtype or side.shape[1] != partial.shape[1]:
        raise ValueError(f"a {side.dtype} {side.shape} factor does not fit {partial.dtype} {partial.shape}")
    return data_of(side)


def reduce(partial, before, after, int threads):
    """Sum a (before x size x after) x rank matrix against the rows of `before` and `after`; either may be None."""
    cdef Reduction job
    cdef Matrix view
    cdef Py_ssize_t piece
    partial = np.ascontiguousarray(partial)
    before = None if before is None else np.ascontiguousarray(before)
    after = None if after is None else np.ascontiguousarray(after)
    view_matrix(&view, partial, 1)
    job.partial, job.rank, job.parts, job.real_bytes = view.data, view.columns.size, view.parts, view.real_bytes
    job.before, job.before_rows = side_data(before, partial), 1 if before is None else len(before)
    job.after, job.after_rows = side_data(after, partial), 1 if after is None else len(after)
    job.size = view.rows.size // (job.before_rows * job.after_rows)
    if view.rows.size * job.rank < SERIAL_WORK:
        threads = 1
    out = np.empty((job.size, job.rank), partial.dtype)
    cdef char* rows = data_of(out)
    cdef Py_ssize_t portions = view.rows.size * job.rank // TASK_WORK
    if after is None:  # a task then reads runs of memory as long as its rows of the result
        portions = min(portions, out.nbytes // RUN_BYTES)
    cdef Py_ssize_t pieces = min(job.size, task_count(portions, threads))
    for piece in prange(pieces, nogil=True, num_threads=team(threads), schedule="dynamic"):
        reduce_rows(&job, job.size * piece // pieces, job.size * (piece + 1) // pieces, rows)
    return out


def product(const floating[:, ::1] slow, const floating[:, ::1] fast, int threads):
    """Each row of `slow` times each of `fast`. NumPy's loops over so few columns would be several times slower."""
    cdef Py_ssize_t count = fast.shape[0], rank = fast.shape[1], i, j, r
    if slow.shape[1] != rank:
        raise ValueError("the factors differ in rank")
    result = np.empty((slow.shape[0] * count, rank), np.float32 if floating is float else np.float64)
    cdef floating[:, ::1] out = result
    threads = threads if slow.shape[0] * count * rank > SERIAL_WORK else 1
    for i in prange(slow.shape[0], nogil=True, num_threads=team(threads), schedule="guided"):
        for j in range(count):
            for r in range(rank):
                out[i * count + j, r] = slow[i, r] * fast[j, r]
    return result
