"""Sums over each slice of a batch of entries, for all modes in one pass."""

from cython.parallel cimport prange
from libc.math cimport log1p
from libc.stdint cimport int32_t

from hosvd._core.flat cimport FlatArray, read, view_flat
from hosvd._core.machine cimport team
from hosvd._core.partial cimport added, cleared

from hosvd._core import tuning


cdef enum:
    MAX_MODES = 64
    RUN = 256
    TERMS = 4

cdef struct Mode:  # entry e lies in slice indices[e], or without indices in slice e // inner % size
    const char* indices
    Py_ssize_t stride, inner, size, offset

cdef Py_ssize_t SERIAL_ENTRIES = tuning.LOSS_SERIAL_ENTRIES


cdef void add_run(const Mode* mode, Py_ssize_t first, Py_ssize_t count, const double* terms,
                  double* sums) noexcept nogil:
    cdef Py_ssize_t index = first // mode.inner % mode.size, stop = mode.inner - first % mode.inner, e = 0, k
    cdef double total[TERMS]
    while e < count and mode.indices == NULL and mode.inner == 1:  # Neighbours lie in neighbouring slices.
        stop = min(count - e, mode.size - index)
        for k in range(stop * TERMS):
            sums[index * TERMS + k] += terms[e * TERMS + k]
        index, e = 0, e + stop
    while e < count:
        if mode.indices != NULL:
            index = (<const int32_t*>(mode.indices + (first + e) * mode.stride))[0]
        for k in range(TERMS):
            total[k] = sums[index * TERMS + k]
        while e < min(stop, count):
            for k in range(TERMS):
                total[k] += terms[e * TERMS + k]
            e += 1
        for k in range(TERMS):
            sums[index * TERMS + k] = total[k]
        index, stop = index + 1 if index + 1 < mode.size else 0, stop + mode.inner


cdef void add_piece(const FlatArray* arrays, double scale, double floor, const Mode* modes, Py_ssize_t order,
                    Py_ssize_t first, Py_ssize_t stop, double* sums) noexcept nogil:
    cdef double terms[RUN * TERMS]
    cdef double buffers[3][RUN]
    cdef double size, gap
    cdef Py_ssize_t count, e
    while first < stop:
        count = min(<Py_ssize_t>RUN, stop - first)
        x = read(&arrays[0], first, &buffers[0][0], count)
        m = read(&arrays[1], first, &buffers[1][0], count)
        w = read(&arrays[2], first, &buffers[2][0], count)
        for e in range(count):
            size, gap = w[e], scale * x[e] - m[e]
            terms[e * TERMS] = 1.0 if size > 0 else 0.0
            terms[e * TERMS + 1] = size * gap * gap
            terms[e * TERMS + 2] = size * m[e] * m[e]
            terms[e * TERMS + 3] = 1.0 if x[e] != 0 else 0.0
        for e in range(count if floor else 0):
            terms[e * TERMS + 1] = log1p(terms[e * TERMS + 1] / (floor * floor))
        for e in range(order):
            add_run(modes + e, first, count, terms, sums + modes[e].offset * TERMS)
        first += count


def slice_moments(x, double scale, m, w, double floor, list slices, int threads):
    """For each slice: the observed entries, the sums of w (scale x - m)^2 and of w m^2, and the non-zeros.

    With a `floor`, the second is of log(1 + that / floor^2). `slices` has for each mode its size, and either the
    entries' indices, which the caller vouches for, or the number of consecutive entries that share one.
    """
    cdef Mode modes[MAX_MODES]
    cdef Py_ssize_t count = w.size, order = len(slices), total = 0, piece, k
    cdef const int32_t[:] indices
    cdef FlatArray arrays[3]
    if order > MAX_MODES:
        raise ValueError(f"there can be at most {MAX_MODES} modes")
    for k, array in enumerate((x, m, w)):
        view_flat(&arrays[k], array, w.shape, range(w.ndim))
    for k, (size, places) in enumerate(slices):
        modes[k] = Mode(NULL, 0, places if isinstance(places, int) else 1, size, total)
        if count and not isinstance(places, int):
            indices = places
            modes[k].indices, modes[k].stride = <const char*>&indices[0], indices.strides[0]
        total += size
    threads = max(1, min(threads, count // max(SERIAL_ENTRIES, total)))
    result = cleared((threads, total, TERMS), threads)
    cdef double[:, :, ::1] sums = result
    for piece in prange(threads if total else 0, nogil=True, num_threads=team(threads), schedule="static"):
        add_piece(arrays, scale, floor, modes, order, count * piece // threads, count * (piece + 1) // threads,
                  &sums[piece, 0, 0])
    result = added(result, threads)
    return [result[modes[k].offset:modes[k].offset + modes[k].size] for k in range(order)]
