"""Products of a sparse tensor with factor matrices, and a model's values at given coordinates.

Coordinates are rows of 32-bit integers, and values are in double precision. The caller vouches that each
coordinate is a row of its factor.
"""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t

from hosvd._core.machine cimport active_isa, team
from hosvd._core.strided cimport cache_aligned, ceil_div, check_floating, data_of, round_up

import math

import numpy as np

from hosvd._core import tuning


cdef extern from "loops/sparse.h" nogil:
    enum:
        MAX_FACTORS
        FIBRE_BATCH
        TILE_HEIGHT

    struct packed_factor:
        const void* rows
        ptrdiff_t column, rank, stride

    struct sparse_job:
        const int32_t* coords
        const double* values
        ptrdiff_t entries, order, parts, factor_count
        packed_factor factors[MAX_FACTORS]
        const ptrdiff_t* starts
        const ptrdiff_t* targets
        void* out
        ptrdiff_t width
        const void* slabs

    struct sparse_task:
        ptrdiff_t group, start, stop
        void* carry
        void* scratch

    ctypedef void (*Worker "sparse_worker*")(const sparse_job*, const sparse_task*) noexcept nogil

    struct sparse_loops:
        ptrdiff_t lanes
        void (*pack)(const void*, ptrdiff_t, ptrdiff_t, int, void*) noexcept nogil
        Worker hadamard_sums, kronecker_sums, share_sums, cp_values, tucker_values

    const sparse_loops* sparse_select(int isa, size_t real_bytes)

cdef Py_ssize_t PACKING_ENTRIES = tuning.PACKING_SERIAL_ENTRIES
cdef Py_ssize_t SERIAL_WORK = tuning.SPARSE_SERIAL_WORK
cdef Py_ssize_t BATCH_WORK = tuning.SPARSE_BATCH_WORK
cdef Py_ssize_t ENTRY_WORK = tuning.SPARSE_ENTRY_WORK
cdef Py_ssize_t TASKS_PER_THREAD = tuning.SPARSE_TASKS_PER_THREAD


cdef char* rows_of(array) except? NULL:
    if not array.flags.c_contiguous:
        raise ValueError(f"an array of shape {array.shape} and strides {array.strides} is not in C order")
    return data_of(array)


def aligned_empty(Py_ssize_t rows, Py_ssize_t columns, dtype):
    """A matrix that starts on a cache line."""
    cdef Py_ssize_t size = rows * columns * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    cdef unsigned char[::1] raw = memory
    cdef Py_ssize_t offset = cache_aligned(&raw[0]) - <char*>&raw[0]
    return memory[offset:offset + size].view(dtype).reshape(rows, columns)


cdef class Packed:
    """The chosen rows of a matrix (by default all), conjugated if asked, as the vector loops read them."""

    cdef readonly object dtype
    cdef readonly Py_ssize_t rank
    cdef object memory
    cdef const sparse_loops* loops
    cdef char* rows
    cdef Py_ssize_t parts, real_bytes, stride

    def __init__(self, matrix, const Py_ssize_t[::1] chosen, bint conjugate, int threads):
        matrix = np.ascontiguousarray(matrix)
        check_floating(matrix)
        cdef const char* source = rows_of(matrix)
        cdef Py_ssize_t count = len(matrix) if chosen is None else chosen.shape[0], i
        cdef Py_ssize_t length = matrix.shape[1] * matrix.itemsize
        cdef bint every = chosen is None
        self.dtype, self.rank, self.parts = matrix.dtype, matrix.shape[1], 1 + (matrix.dtype.kind == "c")
        self.real_bytes = matrix.itemsize // self.parts
        self.loops = sparse_select(active_isa(), self.real_bytes)
        self.stride = round_up(self.rank, self.loops.lanes) * self.parts
        if every and self.parts == 1 and self.stride == self.rank and <size_t>source % 64 == 0:
            self.memory, self.rows = matrix, <char*>source
            return
        self.memory = np.empty(count * self.stride * self.real_bytes + 64, np.uint8)
        self.rows = cache_aligned(data_of(self.memory))
        threads = threads if count * self.stride > PACKING_ENTRIES else 1
        for i in prange(count, nogil=True, num_threads=team(threads), schedule="static"):
            self.loops.pack(source + (i if every else chosen[i]) * length, self.rank, self.parts, conjugate,
                            self.rows + i * self.stride * self.real_bytes)


cdef Packed describe(sparse_job* job, const int32_t[:, ::1] coords, columns, factors):
    """Fill in a job's coordinates and factors, and return the last factor."""
    cdef Packed factor, first = factors[0]
    cdef Py_ssize_t f
    if len(factors) > MAX_FACTORS or len(columns) != len(factors) or max(columns) >= coords.shape[1]:
        raise ValueError(f"{len(factors)} factors do not fit columns {columns} of {coords.shape[1]} coordinates")
    job.entries, job.order, job.factor_count = coords.shape[0], coords.shape[1], len(factors)
    job.coords = &coords[0, 0] if job.entries else NULL
    job.parts, job.starts, job.targets = first.parts, NULL, NULL
    for f, factor in enumerate(factors):
        if factor.dtype != first.dtype or factor.loops != first.loops:
            raise ValueError(f"factors of {first.dtype} and {factor.dtype} were not packed alike")
        job.factors[f] = packed_factor(rows=factor.rows, column=columns[f], rank=factor.rank, stride=factor.stride)
    return factor


cdef Py_ssize_t group_of(const ptrdiff_t* starts, Py_ssize_t groups, Py_ssize_t entry) noexcept nogil:
    cdef Py_ssize_t low = 0, middle
    while groups - low > 1:
        middle = (low + groups) // 2
        if starts[middle] <= entry:
            low = middle
        else:
            groups = middle
    return low


cdef void run_task(Worker worker, const sparse_job* job, sparse_task* task, void* scratch) noexcept nogil:
    task.scratch = scratch
    worker(job, task)


cdef void add_carry(const sparse_job* job, const sparse_task* task, Py_ssize_t real_bytes) noexcept nogil:
    cdef Py_ssize_t first = (task.group if job.targets == NULL else job.targets[task.group]) * job.width, j
    if real_bytes == 4:
        for j in range(job.width):
            (<float*>job.out)[first + j] += (<float*>task.carry)[j]
    else:
        for j in range(job.width):
            (<double*>job.out)[first + j] += (<double*>task.carry)[j]


cdef int run(Worker worker, const sparse_job* job, Py_ssize_t groups, Py_ssize_t work, Py_ssize_t scratch_reals,
             Py_ssize_t real_bytes, int threads) except -1:
    """Tasks get equally many entries, however those fall into groups. Parts of a group are added in order."""
    cdef Py_ssize_t start = job.starts[0] if groups else 0, stop = job.starts[groups] if groups else job.entries
    cdef Py_ssize_t count, tasks, t
    work += ENTRY_WORK
    threads = threads if <double>(stop - start) * work > SERIAL_WORK else 1
    cdef Py_ssize_t most = threads * TASKS_PER_THREAD if threads > 1 else 1
    cdef Py_ssize_t scratch_bytes = round_up(scratch_reals * real_bytes, 64)
    cdef Py_ssize_t carry_bytes = round_up(job.width * real_bytes, 64) if groups else 0
    cdef unsigned char[::1] memory = np.empty(
        64 + threads * scratch_bytes + most * (carry_bytes + sizeof(sparse_task)), np.uint8)
    cdef char* scratch = cache_aligned(&memory[0])
    cdef char* carries = scratch + threads * scratch_bytes
    cdef sparse_task* plan = <sparse_task*>(carries + most * carry_bytes)
    while start < stop:
        count = min(stop - start, threads * ceil_div(BATCH_WORK, work))
        tasks = min(most, count)
        with nogil:
            for t in range(tasks):
                plan[t].start, plan[t].stop = start + count * t // tasks, start + count * (t + 1) // tasks
                plan[t].group, plan[t].carry = group_of(job.starts, groups, plan[t].start), carries + t * carry_bytes
            for t in prange(tasks, num_threads=team(threads), schedule="dynamic"):
                run_task(worker, job, plan + t, scratch + threadid() * scratch_bytes)
            for t in range(tasks):
                if groups and job.starts[plan[t].group] < plan[t].start:
                    add_carry(job, plan + t, real_bytes)
        PyErr_CheckSignals()
        start += count
    return 0


def group_sums(const int32_t[:, ::1] coords, values, const Py_ssize_t[::1] starts, columns, factors, bint kronecker,
               out, const Py_ssize_t[::1] targets, int threads, bint shared=False):
    """For each group of entries, the sum of each value times the product of the factor rows that it selects.

    Group g is starts[g]:starts[g + 1], and is not empty. Its sum overwrites row targets[g] of `out`, by
    default row g. The product is entrywise, as in an MTTKRP, or Kronecker's, as in a chain of mode products.
    If the values are `shared`, each entrywise product is scaled to a sum of 1. The numbers must then be real, and the
    last factor's row the same in a whole group.
    """
    cdef sparse_job job
    cdef Packed last = describe(&job, coords, columns, factors)
    cdef Py_ssize_t groups = starts.shape[0] - 1, height
    ranks = [factor.rank for factor in factors]
    if (out.dtype != last.dtype or {out.shape[1]} != ({math.prod(ranks)} if kronecker else set(ranks))
            or values.itemsize != 8 * job.parts or groups > len(out if targets is None else targets)):
        raise ValueError(f"{groups} sums of {last.dtype} factors of ranks {ranks} do not fit {out.dtype} {out.shape}")
    check_floating(values)
    if (values.dtype.kind == "c") != (job.parts == 2):
        raise TypeError(f"values of type {values.dtype} do not fit factors of type {last.dtype}")
    if groups == 0:
        return out
    job.values, job.starts = <const double*>rows_of(values), <const ptrdiff_t*>&starts[0]
    if targets is not None:
        job.targets = <const ptrdiff_t*>&targets[0]
    job.out, job.width = rows_of(out), out.shape[1] * job.parts
    if kronecker and job.factor_count > 1:
        height = round_up(out.shape[1] // last.rank, TILE_HEIGHT)
        run(last.loops.kronecker_sums, &job, groups, height * last.stride * job.parts,
            FIBRE_BATCH * (last.stride + height) + height * last.stride, last.real_bytes, threads)
    elif shared:
        run(last.loops.share_sums, &job, groups, 2 * job.factor_count * last.stride, 2 * last.stride,
            last.real_bytes, threads)
    else:
        run(last.loops.hadamard_sums, &job, groups, job.factor_count * last.stride * job.parts, 0,
            last.real_bytes, threads)
    return out


def model_values(const int32_t[:, ::1] coords, factors, Packed slabs, int threads):
    """At each row of coordinates, the sum of the entrywise product of the factors' rows.

    With `slabs`, a stack of cores packed along their last mode, the first coordinate selects a core instead,
    which is contracted with the rows that the others select.
    """
    cdef sparse_job job
    cdef Packed last = describe(&job, coords, range(slabs is not None, coords.shape[1]), factors)
    ranks = [factor.rank for factor in factors]
    out = np.empty(job.entries, last.dtype)
    job.out = rows_of(out)
    if slabs is None and len(set(ranks)) == 1 < len(ranks):
        run(last.loops.cp_values, &job, 0, job.factor_count * last.stride * job.parts, 0, last.real_bytes, threads)
    elif slabs is not None and (slabs.dtype, slabs.rank) == (last.dtype, last.rank):
        job.slabs, job.width = slabs.rows, math.prod(ranks) // last.rank * last.stride
        run(last.loops.tucker_values, &job, 0, job.width * job.parts, job.width // ranks[0], last.real_bytes, threads)
    else:
        raise ValueError(f"factors of ranks {ranks} do not fit the model")
    return out
