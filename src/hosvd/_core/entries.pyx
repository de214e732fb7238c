"""Ordering the entries of a sparse tensor: rows of 32-bit coordinates, each with a few doubles."""

from cython.parallel cimport prange
from libc.stdint cimport int8_t, int32_t

from hosvd._core.machine cimport team

import numpy as np

from hosvd._core import tuning


cdef extern from * nogil:
    """
    #ifdef __GNUC__
    #define prefetch_for_writing(p) __builtin_prefetch(p, 1, 2)
    #else
    #define prefetch_for_writing(p) ((void)(p))
    #endif
    """
    void prefetch_for_writing(const void* address)

cdef Py_ssize_t SERIAL_ENTRIES = tuning.SORT_SERIAL_ENTRIES


cdef void count_keys(const int32_t* keys, Py_ssize_t order, Py_ssize_t start, Py_ssize_t stop,
                     Py_ssize_t* counts) noexcept nogil:
    cdef Py_ssize_t entry
    for entry in range(start, stop):
        counts[keys[entry * order]] += 1


cdef inline void move_entries(const int32_t* coords, const double* values, Py_ssize_t order, Py_ssize_t parts,
                              Py_ssize_t column, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t* places,
                              int32_t* new_coords, double* new_values) noexcept nogil:
    cdef Py_ssize_t entry, place, k
    for entry in range(start, stop):
        place = places[coords[entry * order + column]]
        places[coords[entry * order + column]] = place + 1
        prefetch_for_writing(new_coords + (place + 8) * order)
        prefetch_for_writing(new_values + (place + 8) * parts)
        for k in range(order):
            new_coords[place * order + k] = coords[entry * order + k]
        new_values[place * parts] = values[entry * parts]
        for k in range(1, parts):
            new_values[place * parts + k] = values[entry * parts + k]


cdef void move_piece(const int32_t* coords, const double* values, Py_ssize_t order, Py_ssize_t parts,
                     Py_ssize_t column, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t* places, int32_t* new_coords,
                     double* new_values) noexcept nogil:
    """The usual sizes are passed as constants, so that the compiler unrolls their loops."""
    if parts == 1 and order == 2:
        move_entries(coords, values, 2, 1, column, start, stop, places, new_coords, new_values)
    elif parts == 1 and order == 3:
        move_entries(coords, values, 3, 1, column, start, stop, places, new_coords, new_values)
    else:
        move_entries(coords, values, order, parts, column, start, stop, places, new_coords, new_values)


def sort(const int32_t[:, ::1] coords, values, Py_ssize_t column, Py_ssize_t size, int threads):
    """Copies of the entries in stable order of one column, whose keys lie in range(size), by counting."""
    cdef Py_ssize_t count = coords.shape[0], order = coords.shape[1], piece, key, place = 0, run
    if values.dtype != np.float64 and values.dtype != np.complex128:
        raise TypeError(f"values must be float64 or complex128, got {values.dtype}")
    sorted_coords, sorted_values = np.empty((count, order), np.int32), np.empty_like(values)
    if count == 0:
        return sorted_coords, sorted_values
    cdef const double[::1] reals = values.reshape(-1).view(np.float64)
    cdef double[::1] new_reals = sorted_values.reshape(-1).view(np.float64)
    cdef int32_t[:, ::1] new_coords = sorted_coords
    cdef Py_ssize_t parts = reals.shape[0] // count
    threads = max(1, min(threads, count // max(size, SERIAL_ENTRIES)))  # the counts stay smaller than the entries
    cdef Py_ssize_t[:, ::1] places = np.zeros((threads, size), np.intp)
    with nogil:
        for piece in prange(threads, num_threads=team(threads), schedule="static"):
            count_keys(&coords[0, column], order, count * piece // threads, count * (piece + 1) // threads,
                       &places[piece, 0])
        for key in range(size):
            for piece in range(threads):
                run = places[piece, key]
                places[piece, key] = place
                place += run
        for piece in prange(threads, num_threads=team(threads), schedule="static"):
            move_piece(&coords[0, 0], &reals[0], order, parts, column, count * piece // threads,
                       count * (piece + 1) // threads, &places[piece, 0], &new_coords[0, 0], &new_reals[0])
    return sorted_coords, sorted_values


cdef inline int8_t step_from(const int32_t* before, const int32_t* after, const Py_ssize_t* columns,
                             Py_ssize_t count) noexcept nogil:
    cdef int sign = 0, here
    cdef Py_ssize_t k
    for k in range(count):
        here = <int>(after[columns[k]] > before[columns[k]]) - <int>(after[columns[k]] < before[columns[k]])
        sign += here * (sign == 0)
    return <int8_t>sign


def steps(const int32_t[:, ::1] coords, columns, int threads):
    """1, 0 or -1 where an entry is above, equal to or below the one before it in `columns`, with 1 at both ends."""
    cdef Py_ssize_t count = coords.shape[0], entry
    cdef const Py_ssize_t[::1] chosen = np.array(columns, np.intp)
    result = np.ones(count + 1, np.int8)
    cdef int8_t[::1] signs = result
    threads = threads if count > SERIAL_ENTRIES else 1
    for entry in prange(1, count, nogil=True, num_threads=team(threads), schedule="static"):
        signs[entry] = step_from(&coords[entry - 1, 0], &coords[entry, 0], &chosen[0], chosen.shape[0])
    return result
