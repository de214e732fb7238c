"""The LAPACK routines that SciPy's Python wrappers run with the GIL held, which would block Ctrl-C.

Each takes a square matrix in C order and double precision, which LAPACK sees as its transpose.
"""

from libc.string cimport memcpy
from scipy.linalg.cython_lapack cimport dorgtr, dpstrf, dstedc, dsytrd, zhetrd, zpstrf, zungtr

from hosvd._core.strided cimport data_of

import numpy as np


ctypedef double complex complex_t

cdef enum:
    LARGEST = 46000  # LAPACK counts a workspace of this size squared in 32 bits
    PANEL = 64


cdef int checked_size(Py_ssize_t size) except -1:
    if size > LARGEST:
        raise ValueError(f"a full spectrum of {size} values is past LAPACK's limit of {LARGEST}: ask for a rank")
    return <int>size


cdef object double_copy(matrix):
    return np.array(matrix, np.complex128 if matrix.dtype.kind == "c" else np.float64, order="C")


def cholesky_columns(gram, double noise):
    """The columns of a pivoted Cholesky factor L, with L L^H = gram, as rows, down to pivots of size `noise`."""
    cdef int n = checked_size(len(gram)), rank = 0, info
    factor, work = double_copy(gram), np.empty(3 * n)
    cdef char* lower = data_of(factor)
    cdef double* scratch = <double*>data_of(work)
    cdef int* pivots = <int*>(scratch + 2 * n)
    cdef Py_ssize_t size = factor.itemsize, i, j
    with nogil:
        if size == 8:
            dpstrf("U", &n, <double*>lower, &n, pivots, &rank, &noise, scratch, &info)
        else:
            zpstrf("U", &n, <complex_t*>lower, &n, pivots, &rank, &noise, scratch, &info)
    columns = np.zeros((rank, n), factor.dtype)
    cdef char* out = data_of(columns)
    for j in range(n):
        for i in range(min(j + 1, rank)):
            memcpy(out + (i * n + pivots[j] - 1) * size, lower + (j * n + i) * size, size)
    return columns


def tridiagonalize(gram):
    """Reflectors and their scales, which make a Q with gram^T = Q T Q^H, and T's diagonal and off-diagonal."""
    cdef int n = checked_size(len(gram)), length = PANEL * n, info
    reflectors, bands = double_copy(gram), np.zeros((2, n))
    scales, work = np.zeros(n, reflectors.dtype), np.empty(length, reflectors.dtype)
    cdef char* a = data_of(reflectors)
    cdef char* tau = data_of(scales)
    cdef char* scratch = data_of(work)
    cdef double* d = <double*>data_of(bands)
    cdef bint is_real = reflectors.itemsize == 8
    with nogil:
        if is_real:
            dsytrd("L", &n, <double*>a, &n, d, d + n, <double*>tau, <double*>scratch, &length, &info)
        else:
            zhetrd("L", &n, <complex_t*>a, &n, d, d + n, <complex_t*>tau, <complex_t*>scratch, &length, &info)
    return reflectors, scales, bands


def multiply_reflectors(reflectors, scales):
    """Overwrite the reflectors with Q^T."""
    cdef int n = checked_size(len(reflectors)), length = PANEL * n, info
    work = np.empty(length, reflectors.dtype)
    cdef char* a = data_of(reflectors)
    cdef char* tau = data_of(scales)
    cdef char* scratch = data_of(work)
    cdef bint is_real = reflectors.itemsize == 8
    with nogil:
        if is_real:
            dorgtr("L", &n, <double*>a, &n, <double*>tau, <double*>scratch, &length, &info)
        else:
            zungtr("L", &n, <complex_t*>a, &n, <complex_t*>tau, <complex_t*>scratch, &length, &info)
    return reflectors


def tridiagonal_eigenvectors(bands):
    """The eigenvectors of T, as rows. The eigenvalues, ascending, replace its diagonal."""
    cdef int n = checked_size(bands.shape[1]), length = 1 + 4 * n + n * n, count = 3 + 5 * n, info
    vectors, work, integers = np.empty((n, n)), np.empty(length), np.empty(count, np.intc)
    cdef double* d = <double*>data_of(bands)
    cdef double* z = <double*>data_of(vectors)
    cdef double* scratch = <double*>data_of(work)
    cdef int* indices = <int*>data_of(integers)
    with nogil:
        dstedc("I", &n, d, d + n, z, &n, scratch, &length, indices, &count, &info)
    if info:
        raise np.linalg.LinAlgError("the eigenvalues of a Gram matrix did not converge")
    return vectors
