"""Passes over the columns of a matrix, each of which would take NumPy several."""

from libc.math cimport fabs, hypot, sqrt

from hosvd._core.strided cimport Matrix, data_of, view_matrix

import numpy as np


ctypedef fused real:
    float
    double


cdef inline const real* entry(const Matrix* a, Py_ssize_t i, Py_ssize_t j, const real* kind) noexcept nogil:
    return <const real*>(a.data + i * a.rows.strides[0] + j * a.columns.strides[0])


cdef inline double magnitude(const real* z, Py_ssize_t parts) noexcept nogil:
    return fabs(z[0]) if parts == 1 else hypot(z[0], z[1])


cdef void turn_columns(const Matrix* a, double* largest, real* phases, real* out) noexcept nogil:
    cdef Py_ssize_t n = a.columns.size, parts = a.parts, missing = 0, i, j
    cdef const real* z
    cdef double size
    for i in range(a.rows.size):
        for j in range(n):
            largest[j] = max(largest[j], magnitude(entry(a, i, j, out), parts))
    for j in range(n):
        phases[j * parts] = 1
        missing += largest[j] > 0
    for i in range(a.rows.size):
        for j in range(n):
            z = entry(a, i, j, out)
            size = magnitude(z, parts)
            if size >= 0.9999 * largest[j] and largest[j] > 0:
                phases[j * parts] = <real>(z[0] / size)
                if parts == 2:
                    phases[2 * j + 1] = <real>(z[1] / size)
                largest[j] = 0
                missing -= 1
        if not missing:
            break
    for i in range(a.rows.size):
        for j in range(n):
            z = entry(a, i, j, out)
            if parts == 1:
                out[i * n + j] = z[0] * phases[j]
            else:
                out[2 * (i * n + j)] = z[0] * phases[2 * j] + z[1] * phases[2 * j + 1]
                out[2 * (i * n + j) + 1] = z[1] * phases[2 * j] - z[0] * phases[2 * j + 1]


def split_phases(matrix):
    """`matrix` in C order with each column's largest entry real and positive, and the phases taken out.

    The first entry wins among those within 0.01% of the largest, so that rounding does not decide a tie.
    """
    cdef Matrix a
    view_matrix(&a, matrix, 1)
    turned, phases = np.empty(matrix.shape, matrix.dtype), np.zeros(a.columns.size, matrix.dtype)
    sizes = np.zeros(a.columns.size)
    cdef char* out = data_of(turned)
    cdef char* found = data_of(phases)
    cdef double* largest = <double*>data_of(sizes)
    with nogil:
        if a.real_bytes == 4:
            turn_columns(&a, largest, <float*>found, <float*>out)
        else:
            turn_columns(&a, largest, <double*>found, <double*>out)
    return turned, phases


cdef void normalise_columns(real* a, Py_ssize_t rows, Py_ssize_t n, Py_ssize_t parts, double* lengths,
                            double* per_real) noexcept nogil:
    cdef Py_ssize_t width = n * parts, i, j
    for i in range(rows):
        for j in range(width):
            per_real[j] += <double>a[i * width + j] * a[i * width + j]
    for j in range(n):
        lengths[j] = sqrt(per_real[j] if parts == 1 else per_real[2 * j] + per_real[2 * j + 1])
        if lengths[j] < 1e-30:  # its square is past the range of single precision
            lengths[j] = 0
        per_real[j * parts] = per_real[(j + 1) * parts - 1] = 1 / lengths[j] if lengths[j] else 0
    for i in range(rows):
        for j in range(width):
            a[i * width + j] = <real>(a[i * width + j] * per_real[j])


def normalise(matrix):
    """Scale the columns of a C-ordered matrix to length 1, in place, and return their former lengths.

    A column that has all but vanished becomes zero, and gets the length 0.
    """
    cdef Matrix a
    view_matrix(&a, matrix, 1)
    cdef Py_ssize_t n = a.columns.size
    if not matrix.flags.carray:
        raise ValueError("normalise needs a writeable, C-ordered matrix")
    found = np.zeros(n + n * a.parts)
    cdef double* lengths = <double*>data_of(found)
    with nogil:
        if a.real_bytes == 4:
            normalise_columns(<float*>a.data, a.rows.size, n, a.parts, lengths, lengths + n)
        else:
            normalise_columns(<double*>a.data, a.rows.size, n, a.parts, lengths, lengths + n)
    return found[:n]
