"""A formula on the entries of arrays that broadcast to one shape, in one pass. `_linalg/deferred.py` writes the steps.

All steps are taken on one chunk of entries, which stays in the first-level cache, before the next is loaded. Tasks
have a fixed size, so the results do not depend on the number of threads.
"""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.stddef cimport ptrdiff_t

from hosvd._core.flat cimport FlatArray, read, room_for, view_flat, write
from hosvd._core.machine cimport active_isa, team
from hosvd._core.strided cimport Axes, cache_aligned, ceil_div, data_of

import math

import numpy as np

from hosvd._core import tuning


cdef extern from "loops/entrywise.h" nogil:
    enum:
        ENTRY_ADD, ENTRY_SUBTRACT, ENTRY_MULTIPLY, ENTRY_DIVIDE, ENTRY_MAXIMUM, ENTRY_MINIMUM, ENTRY_ABSOLUTE
        ENTRY_RINT, ENTRY_SQRT, ENTRY_TO_SINGLE, ENTRY_KEEP

    struct entrywise_loops:
        void (*apply)(int, ptrdiff_t, const void*, const void*, void*) noexcept nogil

    const entrywise_loops* entrywise_select(int isa, size_t real_bytes)

OPERATIONS = {"add": ENTRY_ADD, "subtract": ENTRY_SUBTRACT, "multiply": ENTRY_MULTIPLY, "divide": ENTRY_DIVIDE,
              "maximum": ENTRY_MAXIMUM, "minimum": ENTRY_MINIMUM, "absolute": ENTRY_ABSOLUTE, "rint": ENTRY_RINT,
              "sqrt": ENTRY_SQRT, "to_single": ENTRY_TO_SINGLE, "keep": ENTRY_KEEP}
cdef Py_ssize_t CHUNK = tuning.ENTRYWISE_CHUNK
cdef Py_ssize_t TASK_CHUNKS = tuning.ENTRYWISE_TASK_CHUNKS
cdef Py_ssize_t BATCH_ENTRIES = tuning.ENTRYWISE_BATCH_ENTRIES

ctypedef fused real:
    float
    double

cdef enum Role:
    LOAD, COMPUTE, STORE, REDUCE

cdef dict ROLES = {"load": LOAD, "store": STORE, "reduce": REDUCE}

cdef struct Step:
    Role role
    int operation, first, second
    FlatArray array  # that is loaded or stored
    double* partial  # each task's reduction
    bint repeats  # whether all chunks of it are alike

cdef struct Pass:
    const entrywise_loops* loops
    Step* steps
    Py_ssize_t count, size, chunk, width


cdef void fold(const Pass* job, const Step* step, real* values, Py_ssize_t count, double* out) noexcept nogil:
    """Reduce rows of `width` values to one, by halves."""
    cdef Py_ssize_t rows = count // job.width, half, j
    while rows > 1:
        half = rows // 2
        rows -= half
        job.loops.apply(step.operation, half * job.width, values, values + rows * job.width, values)
    for j in range(job.width):
        out[j] = values[j]


cdef void run_task(const Pass* job, Py_ssize_t task, real* scratch, real** results) noexcept nogil:
    cdef Py_ssize_t begin = task * TASK_CHUNKS * job.chunk, end = min(begin + TASK_CHUNKS * job.chunk, job.size)
    cdef Py_ssize_t start = begin, count, s, i
    cdef const Step* step
    while start < end:
        count = min(job.chunk, end - start)
        for s in range(job.count):
            step, results[s] = job.steps + s, scratch + s * CHUNK
            if step.role == COMPUTE:
                if step[1].role == STORE and step[1].first == s:
                    results[s] = room_for(&step[1].array, start, results[s])
                job.loops.apply(step.operation, count, results[step.first], results[step.second], results[s])
            elif step.role == STORE:
                write(&step.array, start, results[step.first], count)
            elif step.role == REDUCE and start > begin:
                job.loops.apply(step.operation, count, results[s], results[step.first], results[s])
            elif step.role == REDUCE:
                for i in range(count):
                    results[s][i] = results[step.first][i]
            elif start == begin or not step.repeats:
                results[s] = read(&step.array, start, results[s], count)
        start += count
    for s in range(job.count):
        if job.steps[s].role == REDUCE:
            fold(job, job.steps + s, results[s], min(job.chunk, end - begin), job.steps[s].partial + task * job.width)


cdef int describe(Step* step, array, tuple shape, list order, Py_ssize_t chunk) except -1:
    cdef Axes* axes = &step.array.axes
    if step.role == STORE and array.ndim != len(shape):
        raise ValueError(f"an array of shape {array.shape} cannot take the result of a pass over {shape}")
    view_flat(&step.array, array, shape, order)
    step.repeats = axes.strides[0] == 0 and chunk % (axes.size // axes.shape[0]) == 0
    return 0


def run(list steps, tuple shape, list order, bint single, bint by_column, int threads):
    """Take the steps, and return for each reduction a matrix with a row for each task.

    A step is ("load", array), (operation, a, b), ("store", array, a) or ("reduce", operation, a), where a and b number
    earlier steps. The last is a store or a reduction. The axes are passed in this `order`, from the slowest.
    Reductions are over all of them or, `by_column`, over all but the fastest.
    """
    cdef Pass job
    cdef Py_ssize_t real_bytes = 4 if single else 8, first = 0, stop, task, s
    job.loops, job.count = entrywise_select(active_isa(), real_bytes), len(steps)
    job.size, job.width = math.prod(shape), shape[order[len(order) - 1]]
    job.chunk = CHUNK // job.width * job.width or CHUNK
    if by_column and job.width > CHUNK:
        raise ValueError(f"cannot reduce over {CHUNK} columns")
    job.width = job.width if by_column else 1
    cdef Py_ssize_t tasks = ceil_div(job.size, TASK_CHUNKS * job.chunk), size = job.count * CHUNK * real_bytes
    cdef Py_ssize_t pitch = size + 64 * job.count  # a thread's values, and where each step's are
    memory, reductions = np.empty(64 + threads * pitch + job.count * sizeof(Step), np.uint8), []
    cdef char* scratch = cache_aligned(data_of(memory))
    cdef char* own
    job.steps = <Step*>(scratch + threads * pitch)
    for s, (name, *operands) in enumerate(steps):
        job.steps[s].role = ROLES.get(name, COMPUTE)
        if name == "load" or name == "store":
            describe(job.steps + s, operands.pop(0), shape, order, job.chunk)
        else:
            job.steps[s].operation = OPERATIONS[operands.pop(0) if name == "reduce" else name]
        if name == "reduce":
            reductions.append(partial := np.empty((tasks, job.width)))
            job.steps[s].partial = <double*>data_of(partial)
        if operands:
            job.steps[s].first, job.steps[s].second = operands[0], operands[len(operands) - 1]
    while first < tasks:
        stop = min(tasks, first + threads * ceil_div(BATCH_ENTRIES, TASK_CHUNKS * job.chunk))
        # Long runs of tasks keep two threads from waiting for the same fresh page.
        for task in prange(first, stop, nogil=True, num_threads=team(threads), schedule="dynamic",
                           chunksize=ceil_div(stop - first, 4 * threads)):
            own = scratch + threadid() * pitch
            if single:
                run_task(&job, task, <float*>own, <float**>(own + size))
            else:
                run_task(&job, task, <double*>own, <double**>(own + size))
        PyErr_CheckSignals()
        first = stop
    return reductions
