"""Entropy coding of an array of whole numbers, in segments that threads take one at a time.

Signed numbers are held as floats, which is how they are made and used. Unsigned ones are uint32, and may have gaps.
`loops/entropy.c` describes the method.
"""

from cython.parallel cimport prange
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uint8_t, uintptr_t
from libc.stdlib cimport free

from hosvd._core.machine cimport active_isa, team
from hosvd._core.strided cimport data_of

import numpy as np


cdef extern from "loops/entropy.h" nogil:
    enum:
        ENTROPY_MAX_AXES
        ENTROPY_NO_MEMORY

    struct entropy_segment:
        void* values
        const uint8_t* gaps
        int is_unsigned, has_groups
        const ptrdiff_t* shape
        int axes
        int memory
        ptrdiff_t first_row, stop_row

    struct entropy_loops:
        ptrdiff_t (*encode)(const entropy_segment*, uint8_t**) noexcept nogil
        ptrdiff_t (*decode)(const entropy_segment*, const uint8_t*, ptrdiff_t) noexcept nogil

    const entropy_loops* entropy_select(int isa, size_t real_bytes)

cdef struct Job:
    const entropy_loops* loops
    void* values
    const uint8_t* gaps
    bint is_unsigned, has_groups
    ptrdiff_t shape[ENTROPY_MAX_AXES]
    int axes, memory
    Py_ssize_t rows, segments


cdef int plan(Job* job, values, gaps, int memory, Py_ssize_t segments) except -1:
    is_plain = values.flags.c_contiguous and values.flags.aligned
    if values.dtype not in (np.float32, np.float64, np.uint32) or not is_plain:
        raise TypeError(f"values must be a C-ordered array of float32, float64 or uint32, got {values.dtype}")
    job.is_unsigned, job.gaps = values.dtype == np.uint32, NULL
    if gaps is not None:
        if not (job.is_unsigned and gaps.dtype == bool and gaps.shape == values.shape and gaps.flags.c_contiguous):
            raise TypeError("gaps must be a C-ordered array of bool, of the shape of unsigned values")
        job.gaps = <const uint8_t*>data_of(gaps)
    if not (0 < values.ndim <= ENTROPY_MAX_AXES and values.size):
        raise ValueError(f"cannot code an array of shape {values.shape}")
    job.loops, job.values = entropy_select(active_isa(), values.itemsize), data_of(values)
    job.axes, job.memory, job.segments = values.ndim, memory, segments
    for axis in range(job.axes):
        job.shape[axis] = values.shape[axis]
    job.rows = values.size // job.shape[job.axes - 1]
    if not (0 < segments <= job.rows and 0 <= memory < 16):
        raise ValueError(f"cannot code {job.rows} rows in {segments} segments with a memory of {memory}")
    return 0


cdef inline entropy_segment segment_of(const Job* job, Py_ssize_t number) noexcept nogil:
    return entropy_segment(
        values=job.values, gaps=job.gaps, is_unsigned=job.is_unsigned, has_groups=job.has_groups,
        shape=&job.shape[0], axes=job.axes, memory=job.memory,
        first_row=job.rows * number // job.segments, stop_row=job.rows * (number + 1) // job.segments)


cdef ptrdiff_t encode_segment(const Job* job, Py_ssize_t number, uintptr_t* address) noexcept nogil:
    cdef entropy_segment segment = segment_of(job, number)
    cdef uint8_t* content = NULL
    cdef ptrdiff_t size = job.loops.encode(&segment, &content)
    address[0] = <uintptr_t>content
    return size


cdef ptrdiff_t decode_segment(const Job* job, Py_ssize_t number, const uint8_t* content, ptrdiff_t size) noexcept nogil:
    cdef entropy_segment segment = segment_of(job, number)
    return job.loops.decode(&segment, content, size)


cdef int check(outcomes, str problem) except -1:
    if (outcomes == ENTROPY_NO_MEMORY).any():
        raise MemoryError("no memory is left for the entropy coder")
    if (outcomes < 0).any():
        raise ValueError(problem)
    return 0


def encode(values, int memory, Py_ssize_t segments, int threads, gaps=None):
    """The bytes of each segment, a run of rows of `values`. They do not depend on the threads or the processor."""
    cdef Job job
    cdef Py_ssize_t number
    plan(&job, values, gaps, memory, segments)
    job.has_groups = True
    outcomes = np.zeros(segments, np.intp)
    cdef Py_ssize_t[::1] sizes = outcomes
    cdef uintptr_t[::1] addresses = np.zeros(segments, np.uintp)
    threads = min(threads, segments)
    try:
        for number in prange(segments, nogil=True, num_threads=team(threads), schedule="dynamic"):
            sizes[number] = encode_segment(&job, number, &addresses[number])
        check(outcomes, "only whole numbers below 2**62 can be coded")
        return [(<char*>addresses[number])[:sizes[number]] for number in range(segments)]
    finally:
        for number in range(segments):
            free(<void*>addresses[number])


def decode(const uint8_t[::1] content, sizes, int memory, out, int threads, gaps=None, bint has_groups=True):
    """Fill `out` from segments of these sizes, which follow each other in `content`."""
    cdef Job job
    cdef Py_ssize_t number, segments = len(sizes)
    plan(&job, out, gaps, memory, segments)
    job.has_groups = has_groups
    if min(sizes) < 1 or sum(sizes) != content.shape[0] or not out.flags.writeable:
        raise ValueError("the segments do not fill their bytes")
    outcomes = np.zeros(segments, np.intp)
    cdef Py_ssize_t[::1] results = outcomes
    cdef const Py_ssize_t[::1] starts = np.cumsum([0, *sizes], dtype=np.intp)
    threads = min(threads, segments)
    for number in prange(segments, nogil=True, num_threads=team(threads), schedule="dynamic"):
        results[number] = decode_segment(&job, number, &content[starts[number]], starts[number + 1] - starts[number])
    check(outcomes, "a coded segment is not valid")
