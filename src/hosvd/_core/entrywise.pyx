"""A formula on the entries of arrays that broadcast to one shape, in one pass. `_linalg/deferred.py` writes the steps.

All steps are taken on one chunk of entries, which stays in the first-level cache, before the next is loaded. Tasks
have a fixed size, so the results do not depend on the number of threads.
"""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t, int64_t, uint8_t

from hosvd._core.machine cimport active_isa, team
from hosvd._core.strided cimport Axes, append_axis, cache_aligned, ceil_div, data_of, offset_of, set_axis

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
cdef dict LETTERS = {np.dtype(letter): ord(letter) for letter in "dfiq?"}
cdef Py_ssize_t CHUNK = tuning.ENTRYWISE_CHUNK
cdef Py_ssize_t TASK_CHUNKS = tuning.ENTRYWISE_TASK_CHUNKS
cdef Py_ssize_t BATCH_ENTRIES = tuning.ENTRYWISE_BATCH_ENTRIES

ctypedef fused real:
    float
    double

ctypedef fused stored:
    float
    double
    int64_t
    int32_t
    uint8_t

cdef enum Role:
    LOAD, COMPUTE, STORE, REDUCE

cdef dict ROLES = {"load": LOAD, "store": STORE, "reduce": REDUCE}

cdef struct Step:
    Role role
    int operation, first, second
    char* data  # of the array that is loaded or stored, or that gets each task's reduction
    Axes axes
    char letter  # of its type
    bint is_plain  # whether it is contiguous and of the working type, and so needs no copy
    bint repeats  # whether all chunks of it are alike

cdef struct Pass:
    const entrywise_loops* loops
    Step* steps
    Py_ssize_t count, size, chunk, width


cdef inline void copy_run(stored* data, Py_ssize_t stride, real* values, Py_ssize_t count, Role role) noexcept nogil:
    cdef Py_ssize_t i
    if role == LOAD:
        for i in range(count):
            values[i] = <real>data[i * stride]
    else:
        for i in range(count):
            if stored is int32_t:  # which then wraps round, as NumPy's does
                data[i * stride] = <stored><int64_t>values[i]
            else:
                data[i * stride] = <stored>values[i]


cdef void copy_chunk(stored* data, const Axes* axes, Py_ssize_t start, real* values, Py_ssize_t count,
                     Role role) noexcept nogil:
    """The usual strides are passed as constants, so that the compiler vectorises their loops."""
    cdef Py_ssize_t inner = axes.shape[axes.count - 1], run = inner - start % inner, done = 0
    cdef Py_ssize_t stride = axes.strides[axes.count - 1] // <Py_ssize_t>sizeof(stored)
    cdef stored* first
    while done < count:
        first, run = <stored*>(<char*>data + offset_of(axes, start + done)), min(run, count - done)
        if stride == 1:
            copy_run(first, 1, values + done, run, role)
        elif stride == 0:
            copy_run(first, 0, values + done, run, role)
        else:
            copy_run(first, stride, values + done, run, role)
        done, run = done + run, inner


cdef void transfer(const Step* step, Py_ssize_t start, real* values, Py_ssize_t count) noexcept nogil:
    if step.letter == c"d":
        copy_chunk(<double*>step.data, &step.axes, start, values, count, step.role)
    elif step.letter == c"f":
        copy_chunk(<float*>step.data, &step.axes, start, values, count, step.role)
    elif step.letter == c"i":
        copy_chunk(<int32_t*>step.data, &step.axes, start, values, count, step.role)
    elif step.letter == c"q":
        copy_chunk(<int64_t*>step.data, &step.axes, start, values, count, step.role)
    else:
        copy_chunk(<uint8_t*>step.data, &step.axes, start, values, count, step.role)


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
                if step[1].role == STORE and step[1].first == s and step[1].is_plain:
                    results[s] = <real*>step[1].data + start
                job.loops.apply(step.operation, count, results[step.first], results[step.second], results[s])
            elif step.role == STORE:
                if not step.is_plain or results[step.first] != <real*>step.data + start:
                    transfer(step, start, results[step.first], count)
            elif step.role == REDUCE and start > begin:
                job.loops.apply(step.operation, count, results[s], results[step.first], results[s])
            elif step.role == REDUCE:
                for i in range(count):
                    results[s][i] = results[step.first][i]
            elif step.is_plain:
                results[s] = <real*>step.data + start
            elif start == begin or not step.repeats:
                transfer(step, start, results[s], count)
        start += count
    for s in range(job.count):
        if job.steps[s].role == REDUCE:
            fold(job, job.steps + s, results[s], min(job.chunk, end - begin),
                 <double*>job.steps[s].data + task * job.width)


cdef int describe(Step* step, array, tuple shape, list order, Py_ssize_t chunk, bint single) except -1:
    cdef tuple own = array.shape, strides = array.strides
    cdef Py_ssize_t added = len(shape) - len(own), axis, size
    if added < 0 or not array.flags.aligned or (step.role == STORE and added):
        raise ValueError(f"an array of shape {own} does not fit a pass over {shape}")
    step.data, step.letter = data_of(array), LETTERS[array.dtype]
    set_axis(&step.axes, 1, 0)
    for axis in order:
        size = shape[axis]
        if axis < added or own[axis - added] == 1:
            append_axis(&step.axes, size, 0)
        elif own[axis - added] == size:
            append_axis(&step.axes, size, strides[axis - added])
        else:
            raise ValueError(f"an array of shape {own} does not fit a pass over {shape}")
    step.is_plain = (step.letter == (c"f" if single else c"d") and step.axes.count == 1
                     and step.axes.strides[0] == array.itemsize)
    step.repeats = step.axes.strides[0] == 0 and chunk % (step.axes.size // step.axes.shape[0]) == 0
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
            describe(job.steps + s, operands.pop(0), shape, order, job.chunk, single)
        else:
            job.steps[s].operation = OPERATIONS[operands.pop(0) if name == "reduce" else name]
        if name == "reduce":
            reductions.append(partial := np.empty((tasks, job.width)))
            job.steps[s].data = data_of(partial)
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
