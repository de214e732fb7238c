"""Ordering and moving the entries of a sparse tensor: rows of 32-bit coordinates, each with a few doubles."""

from cython.parallel cimport prange
from libc.stdint cimport int8_t, int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from hosvd._core.machine cimport task_count, team
from hosvd._core.strided cimport data_of

import numpy as np

from hosvd._core import tuning


cdef extern from * nogil:
    """
    #ifdef __GNUC__
    #define prefetch_for_reading(p) __builtin_prefetch(p, 0, 3)
    #define prefetch_for_writing(p) __builtin_prefetch(p, 1, 2)
    #else
    #define prefetch_for_reading(p) ((void)(p))
    #define prefetch_for_writing(p) ((void)(p))
    #endif
    """
    void prefetch_for_reading(const void* address)
    void prefetch_for_writing(const void* address)

ctypedef fused integer:
    int32_t
    int64_t

cdef Py_ssize_t SERIAL_ENTRIES = tuning.SORT_SERIAL_ENTRIES
cdef Py_ssize_t ROWS_AHEAD = tuning.GATHER_ROWS_AHEAD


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
    """Copies of the entries in stable order of one column, whose keys lie in range(size), by counting.

    With them comes the place at which each key begins, followed by the number of entries.
    """
    cdef Py_ssize_t count = coords.shape[0], order = coords.shape[1], piece, key, place, run
    if values.dtype != np.float64 and values.dtype != np.complex128:
        raise TypeError(f"values must be float64 or complex128, got {values.dtype}")
    sorted_coords, sorted_values = np.empty((count, order), np.int32), np.empty_like(values)
    starts = np.zeros(size + 1, np.intp)
    if count == 0:
        return sorted_coords, sorted_values, starts
    cdef const double[::1] reals = values.reshape(-1).view(np.float64)
    cdef double[::1] new_reals = sorted_values.reshape(-1).view(np.float64)
    cdef int32_t[:, ::1] new_coords = sorted_coords
    cdef Py_ssize_t parts = reals.shape[0] // count
    threads = max(1, min(threads, count // max(size, SERIAL_ENTRIES)))  # the counts stay smaller than the entries
    cdef Py_ssize_t[:, ::1] places = np.zeros((threads, size), np.intp)
    cdef Py_ssize_t[::1] firsts = starts
    with nogil:
        for piece in prange(threads, num_threads=team(threads), schedule="static"):
            count_keys(&coords[0, column], order, count * piece // threads, count * (piece + 1) // threads,
                       &places[piece, 0])
        for key in prange(size, num_threads=team(threads), schedule="static"):
            for piece in range(threads):
                firsts[key + 1] += places[piece, key]
        for key in range(size):
            firsts[key + 1] += firsts[key]
        for key in prange(size, num_threads=team(threads), schedule="static"):
            place = firsts[key]
            for piece in range(threads):
                run = places[piece, key]
                places[piece, key] = place
                place = place + run
        for piece in prange(threads, num_threads=team(threads), schedule="static"):
            move_piece(&coords[0, 0], &reals[0], order, parts, column, count * piece // threads,
                       count * (piece + 1) // threads, &places[piece, 0], &new_coords[0, 0], &new_reals[0])
    return sorted_coords, sorted_values, starts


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
    result = np.empty(count + 1, np.int8)
    cdef int8_t[::1] signs = result
    signs[0] = signs[count] = 1
    threads = threads if count > SERIAL_ENTRIES else 1
    for entry in prange(1, count, nogil=True, num_threads=team(threads), schedule="static"):
        signs[entry] = step_from(&coords[entry - 1, 0], &coords[entry, 0], &chosen[0], chosen.shape[0])
    return result


def group_starts(const int8_t[::1] signs, int threads):
    """The places of the `steps` that are not 0."""
    cdef Py_ssize_t count = signs.shape[0], piece, entry, place
    threads = max(1, min(threads, count // SERIAL_ENTRIES))
    cdef Py_ssize_t[::1] firsts = np.zeros(threads + 1, np.intp)
    for piece in prange(threads, nogil=True, num_threads=team(threads), schedule="static"):
        place = 0
        for entry in range(count * piece // threads, count * (piece + 1) // threads):
            place = place + (signs[entry] != 0)
        firsts[piece + 1] = place
    for piece in range(threads):
        firsts[piece + 1] += firsts[piece]
    result = np.empty(firsts[threads], np.intp)
    cdef Py_ssize_t[::1] starts = result
    for piece in prange(threads, nogil=True, num_threads=team(threads), schedule="static"):
        place, entry = firsts[piece], count * piece // threads
        while place < firsts[piece + 1]:  # without a branch, which could not be predicted
            starts[place] = entry
            place, entry = place + (signs[entry] != 0), entry + 1
    return result


def split_fibres(const int32_t[:, ::1] coords, values, const int8_t[::1] heads, Py_ssize_t mode, Py_ssize_t size,
                 int threads):
    """Tell the entries that are alone in their fibre from the others. `heads` is not 0 where a fibre begins.

    The result is the sum of squares of the first kind for each index of `mode`; and for the second, their values and
    their coordinates, which are that index and a number for the fibre.
    """
    cdef Py_ssize_t count = coords.shape[0], parts = values.itemsize // 8, piece, entry, place, fibre, k
    cdef const double[::1] reals = values.view(np.float64)
    threads = max(1, min(threads, count // max(size, SERIAL_ENTRIES)))  # the sums stay smaller than the entries
    cdef double[:, ::1] sums = np.zeros((threads, size))
    cdef Py_ssize_t[:, ::1] firsts = np.zeros((threads + 1, 2), np.intp)  # each piece's first place and fibre
    for piece in prange(threads, nogil=True, num_threads=team(threads), schedule="static"):
        place = fibre = 0
        for entry in range(count * piece // threads, count * (piece + 1) // threads):
            if heads[entry] and heads[entry + 1]:
                for k in range(entry * parts, (entry + 1) * parts):
                    sums[piece, coords[entry, mode]] += reals[k] * reals[k]
            else:
                place, fibre = place + 1, fibre + (heads[entry] != 0)
        firsts[piece + 1, 0], firsts[piece + 1, 1] = place, fibre
    for piece in range(threads):
        for k in range(2):
            firsts[piece + 1, k] += firsts[piece, k]
    kept_coords, kept_values = np.empty((firsts[threads, 0], 2), np.int32), np.empty(firsts[threads, 0], values.dtype)
    cdef int32_t[:, ::1] new_coords = kept_coords
    cdef double[::1] new_reals = kept_values.view(np.float64)
    for piece in prange(threads, nogil=True, num_threads=team(threads), schedule="static"):
        place, fibre = firsts[piece, 0], firsts[piece, 1]
        for entry in range(count * piece // threads, count * (piece + 1) // threads):
            if not (heads[entry] and heads[entry + 1]):
                fibre = fibre + (heads[entry] != 0)
                new_coords[place, 0], new_coords[place, 1] = coords[entry, mode], <int32_t>(fibre - 1)
                for k in range(parts):
                    new_reals[place * parts + k] = reals[entry * parts + k]
                place = place + 1
        for k in range(1, threads):
            for entry in range(size * piece // threads, size * (piece + 1) // threads):
                sums[0, entry] += sums[k, entry]
    return np.array(sums[0]), kept_coords, kept_values


def count_outside(const integer[:] indices, int64_t size, int threads):
    """How many of the indices are not in range(size)."""
    cdef Py_ssize_t count = indices.shape[0], outside = 0, i
    threads = threads if count > SERIAL_ENTRIES else 1
    for i in prange(count, nogil=True, num_threads=team(threads), schedule="static"):
        outside += <uint64_t>indices[i] >= <uint64_t>size
    return outside


cdef struct RowMove:
    const char* source
    char* out
    Py_ssize_t source_pitch, pitch, size
    bint scatter


cdef inline Py_ssize_t copy_rows(RowMove move, Py_ssize_t length, const integer[:] indices, Py_ssize_t start,
                                 Py_ssize_t stop) noexcept nogil:
    """Returns how many of the indices lie outside the `size`."""
    cdef Py_ssize_t outside = 0, i, index
    for i in range(start, stop):
        index = indices[i]
        if not 0 <= index < move.size:
            outside += 1
        elif not move.scatter:
            if length > 4 and i + ROWS_AHEAD < stop:  # Shorter rows mostly come from a small table.
                prefetch_for_reading(move.source + indices[i + ROWS_AHEAD] * move.source_pitch)
            memcpy(move.out + i * move.pitch, move.source + index * move.source_pitch, length)
        # Flags are mostly set already, and threads that only read do not fight over them.
        elif length > 1 or move.out[index * move.pitch] != move.source[i * move.source_pitch]:
            memcpy(move.out + index * move.pitch, move.source + i * move.source_pitch, length)
    return outside


cdef Py_ssize_t copy_piece(RowMove move, Py_ssize_t length, const integer[:] indices, Py_ssize_t start,
                           Py_ssize_t stop) noexcept nogil:
    """The usual lengths are passed as constants, so that the compiler makes each copy one instruction."""
    if length == 1:
        return copy_rows(move, 1, indices, start, stop)
    if length == 4:
        return copy_rows(move, 4, indices, start, stop)
    if length == 8:
        return copy_rows(move, 8, indices, start, stop)
    if length == 16:
        return copy_rows(move, 16, indices, start, stop)
    return copy_rows(move, length, indices, start, stop)


def move_rows(source, out, const integer[:] indices, bint scatter, int threads):
    """out[:] = source[indices] or, with `scatter`, out[indices] = source, for vectors or rows that are contiguous.

    The indices are aligned. Where they repeat in a scatter, so must the rows.
    """
    listed, indexed = (source, out) if scatter else (out, source)
    cdef Py_ssize_t count = indices.shape[0], length = listed[:1].nbytes, outside = 0, piece
    if (source.dtype != out.dtype or source.shape[1:] != out.shape[1:] or count != len(listed)
            or not (source[:1].flags.c_contiguous and out[:1].flags.carray)):
        raise ValueError(f"cannot move rows of {source.dtype} {source.shape} to {out.dtype} {out.shape}")
    cdef RowMove move = RowMove(data_of(source), data_of(out), source.strides[0], out.strides[0], len(indexed), scatter)
    cdef Py_ssize_t pieces = task_count(<double>count / SERIAL_ENTRIES, threads)
    for piece in prange(pieces, nogil=True, num_threads=team(threads), schedule="dynamic"):
        outside += copy_piece(move, length, indices, count * piece // pieces, count * (piece + 1) // pieces)
    if outside:
        raise IndexError(f"{outside} indices lie outside range({move.size})")
