"""Rounding an array to whole multiples of a step, its levels."""

from cython.parallel cimport prange
from libc.stddef cimport ptrdiff_t

from hosvd._core.machine cimport active_isa, task_count, team
from hosvd._core.strided cimport ceil_div, data_of

import numpy as np

from hosvd._core import tuning


cdef extern from "loops/quantiser.h" nogil:
    struct quantiser_loops:
        double (*round_row)(const void*, ptrdiff_t, double, double, void*, void*, double*) noexcept nogil
        double (*estimate_row)(const void*, ptrdiff_t, double, double, double*) noexcept nogil

    const quantiser_loops* quantiser_select(int isa, size_t real_bytes)

cdef Py_ssize_t SERIAL_ENTRIES = tuning.NORM_SERIAL_ENTRIES
cdef Py_ssize_t MOST_PIECES = tuning.QUANTISER_PIECES


cdef const quantiser_loops* loops_for(values) except NULL:
    if values.dtype not in (np.float32, np.float64) or not values.flags.c_contiguous or not values.flags.aligned:
        raise TypeError(f"values must be a C-ordered array of float32 or float64, got {values.dtype}")
    return quantiser_select(active_isa(), values.itemsize)


def estimate(values, double step, double dead_zone, int threads):
    """For each row of a matrix, about how many bits the levels of `quantise` would take, and their squared error."""
    cdef const quantiser_loops* loops = loops_for(values)
    cdef const char* data = <const char*>data_of(values)
    cdef Py_ssize_t rows, columns, row
    rows, columns = values.shape
    cdef Py_ssize_t pitch = columns * values.itemsize
    result = np.empty((2, rows))
    cdef double[:, ::1] out = result
    threads = threads if rows * columns > SERIAL_ENTRIES else 1
    cdef Py_ssize_t chunk = max(1, ceil_div(rows, task_count(rows * columns // SERIAL_ENTRIES, threads)))
    for row in prange(rows, nogil=True, num_threads=team(threads), schedule="dynamic", chunksize=chunk):
        out[1, row] = step * step * loops.estimate_row(data + row * pitch, columns, step, dead_zone, &out[0, row])
    return result


def quantise(values, double step, double dead_zone, int threads):
    """The levels of a matrix, the squared error of each row, and the levels' squares summed by row and by column.

    A value is rounded to the nearest level, or to 0 if it is smaller than `dead_zone` steps.
    """
    cdef const quantiser_loops* loops = loops_for(values)
    cdef Py_ssize_t rows, columns, piece, row
    rows, columns = values.shape
    cdef Py_ssize_t pitch = columns * values.itemsize
    cdef Py_ssize_t pieces = min(rows, MOST_PIECES) if rows * columns > SERIAL_ENTRIES else 1
    levels, row_squares = np.empty_like(values), np.zeros(rows)
    column_squares = np.zeros((pieces, columns), values.dtype)
    cdef const char* data = <const char*>data_of(values)
    cdef char* out = <char*>data_of(levels)
    cdef char* squares = <char*>data_of(column_squares)
    cdef double[::1] errors = np.zeros(rows), totals = row_squares
    threads = min(threads, pieces)
    for piece in prange(pieces, nogil=True, num_threads=team(threads), schedule="dynamic"):
        for row in range(rows * piece // pieces, rows * (piece + 1) // pieces):
            errors[row] = loops.round_row(data + row * pitch, columns, step, dead_zone, out + row * pitch,
                                          squares + piece * pitch, &totals[row])
    return levels, np.asarray(errors) * step * step, row_squares, column_squares.sum(0, float)
