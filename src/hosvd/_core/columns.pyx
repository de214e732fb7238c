"""Passes over the columns of a matrix, each of which would take NumPy several."""

from cython.parallel cimport prange
from libc.math cimport fabs, hypot, sqrt

from hosvd._core.machine cimport team
from hosvd._core.strided cimport Matrix, ceil_div, data_of, view_matrix

import numpy as np

from hosvd._core import tuning

cdef Py_ssize_t SERIAL_ENTRIES = tuning.ENTRYWISE_SERIAL_ENTRIES
cdef Py_ssize_t PIECE_ENTRIES = tuning.ENTRYWISE_CHUNK * tuning.ENTRYWISE_TASK_CHUNKS
cdef Py_ssize_t SPAN = tuning.COLUMNS_SPAN

ctypedef fused real:
    float
    double


cdef inline const real* entry(const Matrix* a, Py_ssize_t i, Py_ssize_t j, const real* kind) noexcept nogil:
    return <const real*>(a.data + i * a.rows.strides[0] + j * a.columns.strides[0])


cdef inline double magnitude(const real* z, Py_ssize_t parts) noexcept nogil:
    return fabs(z[0]) if parts == 1 else hypot(z[0], z[1])


cdef Py_ssize_t pieces_of(const Matrix* a) noexcept nogil:
    """The runs of rows that threads share. They follow from the shape alone, and so do the results."""
    cdef Py_ssize_t size = a.rows.size * a.columns.size
    return ceil_div(size, max(PIECE_ENTRIES, 64 * a.columns.size)) if size > SERIAL_ENTRIES else 1


cdef void turn_columns(const Matrix* a, Py_ssize_t pieces, double* largest, real* phases, real* out,
                       int threads) noexcept nogil:
    """`largest` has a row of zeros for each piece."""
    cdef Py_ssize_t m = a.rows.size, n = a.columns.size, parts = a.parts, piece, i, j
    cdef const real* z
    cdef double size, least
    for piece in prange(pieces, num_threads=team(threads), schedule="static"):
        for i in range(m * piece // pieces, m * (piece + 1) // pieces):
            for j in range(n):
                largest[piece * n + j] = max(largest[piece * n + j], magnitude(entry(a, i, j, out), parts))
    for j in range(n):
        phases[j * parts], least = 1, 0
        for piece in range(pieces):
            least = max(least, 0.9999 * largest[piece * n + j])
        piece = 0
        while largest[piece * n + j] < least:
            piece = piece + 1
        for i in range(m * piece // pieces, m if least > 0 else 0):
            z = entry(a, i, j, out)
            size = magnitude(z, parts)
            if size >= least:
                phases[j * parts] = <real>(z[0] / size)
                if parts == 2:
                    phases[2 * j + 1] = <real>(z[1] / size)
                break
    for i in prange(m, num_threads=team(threads), schedule="static"):
        for j in range(n):
            z = entry(a, i, j, out)
            if parts == 1:
                out[i * n + j] = z[0] * phases[j]
            else:
                out[2 * (i * n + j)] = z[0] * phases[2 * j] + z[1] * phases[2 * j + 1]
                out[2 * (i * n + j) + 1] = z[1] * phases[2 * j] - z[0] * phases[2 * j + 1]


def split_phases(matrix, int threads=1):
    """`matrix` in C order with each column's largest entry real and positive, and the phases taken out.

    The first entry wins among those within 0.01% of the largest, so that rounding does not decide a tie.
    """
    cdef Matrix a
    view_matrix(&a, matrix, 1)
    turned, phases = np.empty(matrix.shape, matrix.dtype), np.zeros(a.columns.size, matrix.dtype)
    cdef Py_ssize_t pieces = pieces_of(&a)
    sizes, threads = np.zeros(pieces * a.columns.size), min(threads, pieces)
    cdef char* out = data_of(turned)
    cdef char* found = data_of(phases)
    cdef double* largest = <double*>data_of(sizes)
    with nogil:
        if a.real_bytes == 4:
            turn_columns(&a, pieces, largest, <float*>found, <float*>out, threads)
        else:
            turn_columns(&a, pieces, largest, <double*>found, <double*>out, threads)
    return turned, phases


cdef void normalise_columns(real* a, Py_ssize_t size, Py_ssize_t n, Py_ssize_t parts, Py_ssize_t span,
                            Py_ssize_t pieces, double* lengths, double* per_real, int threads) noexcept nogil:
    """The `size` reals go in spans of whole rows, so that a few columns still make long loops.

    `per_real` has a span of zeros for each piece.
    """
    cdef Py_ssize_t spans = ceil_div(size, span), piece, i, j
    for piece in prange(pieces, num_threads=team(threads), schedule="static"):
        for i in range(spans * piece // pieces, spans * (piece + 1) // pieces):
            for j in range(min(span, size - i * span)):
                per_real[piece * span + j] += <double>a[i * span + j] * a[i * span + j]
    for piece in range(1, pieces):
        for j in range(span):
            per_real[j] += per_real[piece * span + j]
    for j in range(span):
        lengths[j // parts % n] += per_real[j]
    for j in range(n):
        lengths[j] = sqrt(lengths[j])
        if lengths[j] < 1e-30:  # its square is past the range of single precision
            lengths[j] = 0
    for j in range(span):
        per_real[j] = 1 / lengths[j // parts % n] if lengths[j // parts % n] else 0
    for i in prange(spans, num_threads=team(threads), schedule="static"):
        for j in range(min(span, size - i * span)):
            a[i * span + j] = <real>(a[i * span + j] * per_real[j])


def normalise(matrix, int threads=1):
    """Scale the columns of a C-ordered matrix to length 1, in place, and return their former lengths.

    A column that has all but vanished becomes zero, and gets the length 0.
    """
    cdef Matrix a
    view_matrix(&a, matrix, 1)
    cdef Py_ssize_t n = a.columns.size, pieces = pieces_of(&a)
    if not matrix.flags.carray:
        raise ValueError("normalise needs a writeable, C-ordered matrix")
    if not n:
        return np.zeros(0)
    cdef Py_ssize_t width = n * a.parts, size = a.rows.size * width
    cdef Py_ssize_t span = width * max(1, min(SPAN // width, a.rows.size // SPAN))
    found, threads = np.zeros(n + pieces * span), min(threads, pieces)
    cdef double* lengths = <double*>data_of(found)
    with nogil:
        if a.real_bytes == 4:
            normalise_columns(<float*>a.data, size, n, a.parts, span, pieces, lengths, lengths + n, threads)
        else:
            normalise_columns(<double*>a.data, size, n, a.parts, span, pieces, lengths, lengths + n, threads)
    return found[:n]
