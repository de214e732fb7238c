"""All the eigenvalues of a small Gram matrix, and a few of its eigenvectors, in one call.

After a pass over a tensor the caches hold nothing else, and a blocked method's many calls then take longer than its
arithmetic. While the matrix fits in the second-level cache, the unblocked one is faster anyway.
"""

from cython.parallel cimport prange
from libc.math cimport frexp, ldexp
from libc.stddef cimport ptrdiff_t

from hosvd._core.machine cimport active_isa, team
from hosvd._core.strided cimport cache_aligned, data_of, round_up

import numpy as np


cdef extern from "loops/leading.h" nogil:
    enum:
        PITCH_UNIT, VALUE_GROUP

    struct leading_loops:
        void (*tridiagonalize)(double*, ptrdiff_t, ptrdiff_t, double*, double*, double*, double*) noexcept nogil
        void (*eigenvalues)(const double*, const double*, ptrdiff_t, ptrdiff_t, double*) noexcept nogil
        int (*eigenvectors)(const double*, const double*, const double*, ptrdiff_t, ptrdiff_t, const double*,
                            ptrdiff_t, double*, double*) noexcept nogil

    const leading_loops* leading_select(int isa, size_t real_bytes)


def leading_eigenpairs(const double[:, ::1] gram, Py_ssize_t count, double floor, int threads=1):
    """The eigenvalues above `floor` times the largest, descending, and up to `count` of their vectors, as columns.

    The answer is None if that fails, as it may where values tie.
    """
    cdef int n = gram.shape[0], exponent
    if gram.shape[1] != n or n == 0 or count < 0:
        raise ValueError(f"cannot find {count} eigenvectors of a {n} x {gram.shape[1]} matrix")
    cdef const leading_loops* loops = leading_select(active_isa(), 8)
    cdef Py_ssize_t pitch = round_up(n, PITCH_UNIT), rank = 0, i, j
    memory = np.zeros((2 * pitch + 5) * pitch + 8)
    cdef double* matrix = <double*>cache_aligned(data_of(memory))
    cdef double* reflectors = matrix + pitch * pitch
    cdef double* diagonal = reflectors + pitch * pitch
    cdef double* beside = diagonal + pitch
    cdef double* scratch = beside + pitch
    values = np.empty(n)
    cdef double* descending = <double*>data_of(values)
    cdef double scale, largest = 0
    cdef bint found
    with nogil:
        for i in range(n):
            largest = max(largest, gram[i, i])
        frexp(largest, &exponent)
        scale = ldexp(1, min(-exponent, 1000))
        for i in range(n):
            for j in range(min(n, round_up(i + 1, PITCH_UNIT))):
                matrix[i * pitch + j] = scale * gram[i, j]
        loops.tridiagonalize(matrix, n, pitch, reflectors, diagonal, beside, scratch)
        threads = max(1, min(threads, n // VALUE_GROUP))
        for i in prange(0, n, VALUE_GROUP, num_threads=team(threads), schedule="dynamic"):
            loops.eigenvalues(diagonal, beside, n, i, descending)
        while rank < n and descending[rank] > floor * descending[0]:
            rank += 1
        count = min(count, rank)
        for i in range(round_up(count, PITCH_UNIT) * pitch):  # the vectors take the matrix's place
            matrix[i] = 0
        found = loops.eigenvectors(diagonal, beside, reflectors, n, pitch, descending, count, matrix, scratch)
    if not found:
        return None
    first = matrix - <double*>data_of(memory)
    return values[:rank] / scale, memory[first:first + count * pitch].reshape(count, pitch)[:, :n].T.copy()
