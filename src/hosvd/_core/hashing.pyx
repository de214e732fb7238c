"""A CountSketch of a strided matrix: each column is added, with a random sign, to one of a few buckets.

The columns are taken in rounds of as many as there are buckets. A round's columns go to consecutive buckets, from a
random one on, and take consecutive signs from a random place in a table. So the sums run over contiguous memory, and
cost no more than reading the matrix. The same read gives the matrix's norm.
"""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange
from libc.stddef cimport ptrdiff_t
from libc.string cimport memset

from hosvd._core.machine cimport active_isa, team
from hosvd._core.strided cimport (
    Axes,
    Matrix,
    append_axis,
    ceil_div,
    data_of,
    fill_offsets,
    offset_of,
    rows_are_inner,
    set_axis,
    view_matrix,
)

import numpy as np

from hosvd._core import tuning


cdef extern from "loops/hashing.h" nogil:
    enum:
        HASH_ROWS

    struct hashing_loops:
        double (*add_rows)(const char*, const ptrdiff_t*, ptrdiff_t, const void*, ptrdiff_t, void*,
                           ptrdiff_t) noexcept nogil
        double (*add_column)(const void*, const void*, ptrdiff_t, void*) noexcept nogil

    const hashing_loops* hashing_select(int isa, size_t real_bytes)

ctypedef fused real:
    float
    double

cdef Py_ssize_t SERIAL_ENTRIES = tuning.NORM_SERIAL_ENTRIES
cdef Py_ssize_t BATCH_ENTRIES = tuning.NORM_BATCH_ENTRIES

cdef struct Job:
    const hashing_loops* loops
    Matrix a
    Axes numbers  # a column's number in the whole matrix is `first_number` plus its offset along these axes
    Py_ssize_t first_number, buckets
    const Py_ssize_t* shifts  # for each round, its first bucket and the place of its first sign
    bint by_columns  # whether a column is summed at a time, into a result that is stored by columns
    const void* signs  # one for each real
    void* out
    double* squares  # of the entries that went into each bucket, or into each group of rows

cdef struct Run:  # columns that follow each other evenly in memory, in the table of signs and among the buckets
    ptrdiff_t offset
    Py_ssize_t length, bucket, sign


cdef inline Py_ssize_t left_in_axis(const Axes* axes, Py_ssize_t index) noexcept nogil:
    return axes.shape[axes.count - 1] - index % axes.shape[axes.count - 1]


cdef Run run_at(const Job* job, Py_ssize_t column, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t number = job.first_number + offset_of(&job.numbers, column), place = number % job.buckets
    cdef const Py_ssize_t* shifts = job.shifts + 2 * (number // job.buckets)
    cdef Py_ssize_t bucket = (shifts[0] + place) % job.buckets
    cdef Py_ssize_t consecutive = left_in_axis(&job.numbers, column)
    if job.numbers.strides[job.numbers.count - 1] != 1:
        consecutive = 1
    return Run(offset=offset_of(&job.a.columns, column), bucket=bucket, sign=shifts[1] + place, length=min(
        stop - column, left_in_axis(&job.a.columns, column), consecutive, job.buckets - max(place, bucket)))


cdef double add_strided(real* out, const char* entries, Py_ssize_t stride, Py_ssize_t count, Py_ssize_t parts,
                        const real* signs, Py_ssize_t sign_step) noexcept nogil:
    """out += signs * entries, for `count` entries that lie `stride` bytes apart. Returns the terms' squared norm."""
    cdef Py_ssize_t i, part
    cdef real term
    cdef double squares = 0
    for i in range(count):
        for part in range(parts):
            term = signs[i * sign_step] * (<const real*>(entries + i * stride))[part]
            out[i * parts + part] += term
            squares += <double>term * term
    return squares


cdef void add_to_rows(const Job* job, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t first, real* out) noexcept nogil:
    """Add columns start:stop to a few rows of the result, from row `first` on."""
    cdef const Matrix* a = &job.a
    cdef Py_ssize_t stride = a.columns.strides[a.columns.count - 1], pitch = job.buckets * a.parts, i
    cdef Py_ssize_t rows = min(<Py_ssize_t>HASH_ROWS, a.rows.size - first)
    cdef ptrdiff_t offsets[HASH_ROWS]
    cdef const real* signs
    cdef real* sums
    cdef Run run
    cdef double total = 0, pending = 0, before
    fill_offsets(&a.rows, first, rows, offsets)
    while start < stop:
        run = run_at(job, start, stop)
        signs, sums = <const real*>job.signs + run.sign * a.parts, out + first * pitch + run.bucket * a.parts
        if stride == a.parts * a.real_bytes:
            pending += job.loops.add_rows(a.data + run.offset, offsets, rows, signs, run.length * a.parts, sums, pitch)
        else:
            for i in range(rows):
                pending += add_strided(sums + i * pitch, a.data + offsets[i] + run.offset, stride, run.length, a.parts,
                                       signs, a.parts)
        # There may be millions of short runs, so what rounding keeps out of the total stays pending (Kahan's sum).
        before, total = total, total + pending
        pending -= total - before
        start += run.length
    job.squares[first // HASH_ROWS] += total


cdef void add_to_buckets(const Job* job, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t first, Py_ssize_t last,
                         real* out) noexcept nogil:
    """Add those of columns start:stop that belong to buckets first:last."""
    cdef const Matrix* a = &job.a
    cdef Py_ssize_t length = a.rows.size * a.parts, i, bucket
    cdef const char* column
    cdef const real* sign
    cdef Run run
    while start < stop:
        run = run_at(job, start, stop)
        for i in range(max(0, first - run.bucket), min(run.length, last - run.bucket)):
            column = a.data + run.offset + i * a.columns.strides[a.columns.count - 1]
            sign = <const real*>job.signs + (run.sign + i) * a.parts
            bucket = run.bucket + i
            if a.rows.strides[0] == a.parts * a.real_bytes:
                job.squares[bucket] += job.loops.add_column(column, sign, length, out + bucket * length)
            else:
                job.squares[bucket] += add_strided(out + bucket * length, column, a.rows.strides[0], a.rows.size,
                                                   a.parts, sign, 0)
        start += run.length


cdef void add_task(const Job* job, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t task, Py_ssize_t tasks,
                   real* out) noexcept nogil:
    """Each entry of the result is summed by one task, in order, so the number of threads does not change it."""
    if job.by_columns:
        add_to_buckets(job, start, stop, job.buckets * task // tasks, job.buckets * (task + 1) // tasks, out)
    else:
        add_to_rows(job, start, stop, task * HASH_ROWS, out)


def count_sketch(array, int row_axes, signs, const Py_ssize_t[:, ::1] shifts, Py_ssize_t first_number, number_steps,
                 int threads):
    """The sketch of `array`, whose first `row_axes` axes index the rows, with half as many buckets as `signs`.

    `array` may be a block of a larger matrix. In that matrix its first column has `first_number`, and a step along each
    column axis adds one of `number_steps`. `shifts` has a row for each round: two numbers below that of the buckets.
    Also returns the squared norm of the entries times their signs.
    """
    cdef Job job
    view_matrix(&job.a, array, row_axes)
    job.loops = hashing_select(active_isa(), job.a.real_bytes)
    job.buckets, job.first_number = len(signs) // 2, first_number
    set_axis(&job.numbers, 1, 0)
    for size, step in zip(array.shape[row_axes:], number_steps, strict=True):
        append_axis(&job.numbers, size, step)
    cdef Py_ssize_t rows = job.a.rows.size, columns = job.a.columns.size, start, task
    if (first_number + offset_of(&job.numbers, columns - 1) >= job.buckets * shifts.shape[0] or shifts.shape[1] != 2
            or min(first_number, np.min(shifts), *number_steps) < 0 or np.max(shifts) >= job.buckets):
        raise ValueError(f"the shifts do not fit the columns of a matrix of shape {array.shape}")
    table = np.repeat(signs.astype(array.real.dtype), job.a.parts)
    job.by_columns = job.a.rows.count == 1 and rows_are_inner(&job.a)
    result = np.empty((rows, job.buckets), array.dtype, "F" if job.by_columns else "C")
    squares = np.zeros(max(job.buckets, rows))
    job.shifts, job.signs = &shifts[0, 0], data_of(table)
    job.out, job.squares = data_of(result), <double*>data_of(squares)
    threads = threads if rows * columns > SERIAL_ENTRIES else 1
    cdef Py_ssize_t tasks = threads if job.by_columns else ceil_div(rows, HASH_ROWS)
    cdef Py_ssize_t batch = ceil_div(BATCH_ENTRIES, rows)
    cdef Py_ssize_t length = job.buckets * array.itemsize
    for task in prange(rows, nogil=True, num_threads=team(threads), schedule="static"):
        memset(<char*>job.out + task * length, 0, length)
    for start in range(0, columns, batch):
        for task in prange(tasks, nogil=True, num_threads=team(threads), schedule="dynamic"):
            if job.a.real_bytes == 4:
                add_task(&job, start, min(start + batch, columns), task, tasks, <float*>job.out)
            else:
                add_task(&job, start, min(start + batch, columns), task, tasks, <double*>job.out)
        PyErr_CheckSignals()
    with np.errstate(over="ignore"):
        return result, float(squares.sum())
