"""The two steps of Cuppen's divide and conquer for a symmetric tridiagonal matrix: its leaves, and a merge.

A merge diagonalises D + rho z z^T through the roots of the secular equation. Following Gu and Eisenstat, the
vectors come from the z for which the computed roots are exact, which makes them orthogonal to rounding.
"""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.float cimport DBL_EPSILON
from libc.math cimport copysign, fabs, hypot, sqrt
from libc.string cimport memset
from scipy.linalg.cython_lapack cimport dlaed4, dstedc

from hosvd._core.machine cimport team
from hosvd._core.strided cimport ceil_div, data_of

import numpy as np

from hosvd._core import tuning


cdef Py_ssize_t SERIAL_SIZE = tuning.MERGE_SERIAL_ORDER
cdef Py_ssize_t BATCH_WORK = tuning.MERGE_BATCH_ENTRIES
cdef Py_ssize_t POLE_CHUNK = tuning.MERGE_POLE_CHUNK

cdef struct Rotation:
    Py_ssize_t first, second
    double cosine, sine

cdef struct Merge:
    Py_ssize_t size
    double* vectors  # row i holds the distances from root i to the poles until it becomes an eigenvector
    double* values
    # The problem that deflation leaves: `count` distinct poles, ascending, and their weights in z.
    int count
    double rho
    double* poles
    double* weights
    double* exact_weights
    Py_ssize_t* places  # the coordinate of each pole, and after them those that were deflated
    Rotation* rotations
    Py_ssize_t rotation_count


cdef int solve_leaf(double* diagonal, double* off_diagonal, int size, double* vectors, int pitch,
                    double* scratch, int scratch_size) noexcept nogil:
    cdef int length = 1 + 4 * size + size * size, integers = scratch_size - length, info
    dstedc("I", &size, diagonal, off_diagonal, vectors, &pitch, scratch, &length, <int*>(scratch + length),
           &integers, &info)
    return info != 0


def solve_leaves(double[:, ::1] bands, const Py_ssize_t[::1] cuts, int threads):
    """The eigenvectors, as rows, of each diagonal block between two cuts. Their values replace the diagonal."""
    cdef Py_ssize_t count = cuts.shape[0] - 1, leaf
    cdef int pitch = 0, failures = 0
    for leaf in range(count):
        if not 0 <= cuts[leaf] < cuts[leaf + 1] <= bands.shape[1] or bands.shape[0] != 2:
            raise ValueError("the cuts must ascend within two bands")
        pitch = max(pitch, <int>(cuts[leaf + 1] - cuts[leaf]))
    threads = threads if count > 1 else 1
    cdef int scratch_size = 4 + 9 * pitch + pitch * pitch
    vectors, memory = np.empty((count, pitch, pitch)), np.empty((threads, scratch_size))
    cdef double* out = <double*>data_of(vectors)
    cdef double* scratch = <double*>data_of(memory)
    # A leaf always goes to the same thread, since BLAS may round by the thread's own setting of the x87 unit.
    for leaf in prange(count, nogil=True, num_threads=team(threads), schedule="static"):
        failures += solve_leaf(&bands[0, cuts[leaf]], &bands[1, cuts[leaf]], <int>(cuts[leaf + 1] - cuts[leaf]),
                               out + leaf * pitch * pitch, pitch, scratch + threadid() * scratch_size, scratch_size)
    if failures:
        raise np.linalg.LinAlgError("the eigenvalues of a tridiagonal matrix did not converge")
    return [vectors[leaf, :cuts[leaf + 1] - cuts[leaf], :cuts[leaf + 1] - cuts[leaf]] for leaf in range(count)]


cdef void deflate(Merge* m, const double* d, const double* z, const Py_ssize_t* order, double scale) noexcept nogil:
    """Set aside each coordinate that is already an eigenvector, to rounding, of the problem over `scale`.

    That is so if its weight is negligible, or if a rotation can hand its weight to a pole that is nearly equal.
    """
    cdef double tolerance = 4 * DBL_EPSILON, pole, weight, both, cosine, sine, gap
    cdef Py_ssize_t aside = m.size, last, place, i
    m.count = m.rotation_count = 0
    for i in range(m.size):
        place, last = order[i], m.count - 1
        pole, weight = d[place] / scale, z[place]
        if m.rho * fabs(weight) <= tolerance:
            aside -= 1
            m.places[aside], m.values[aside] = place, pole
            continue
        if m.count:
            both, gap = hypot(m.weights[last], weight), pole - m.poles[last]
            cosine, sine = weight / both, m.weights[last] / both
            if fabs(gap * cosine * sine) <= tolerance:
                m.rotations[m.rotation_count] = Rotation(first=m.places[last], second=place, cosine=cosine, sine=sine)
                m.rotation_count += 1
                aside -= 1
                m.places[aside], m.values[aside] = m.places[last], m.poles[last] + gap * sine * sine
                pole, weight = pole - gap * sine * sine, both
                m.count -= 1
        m.places[m.count], m.poles[m.count], m.weights[m.count] = place, pole, weight
        m.count += 1


cdef int find_root(Merge* m, Py_ssize_t i) noexcept nogil:
    cdef int which = <int>i + 1, info
    dlaed4(&m.count, &which, m.poles, m.weights, m.vectors + i * m.size, &m.rho, m.values + i, &info)
    return info != 0


cdef void include_roots(const Merge* m, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t chunk) noexcept nogil:
    """Some roots' factors in Löwner's formula: z_j^2 is prod (d_j - root_i) / prod (d_j - d_i), but for a constant."""
    cdef Py_ssize_t first = chunk * POLE_CHUNK, last = min(first + POLE_CHUNK, m.count), i, j
    cdef const double* distances
    cdef double pole
    for i in range(start, stop):
        distances, pole = m.vectors + i * m.size, m.poles[i]
        for j in range(first, min(last, i)):
            m.exact_weights[j] *= distances[j] / (m.poles[j] - pole)
        if first <= i < last:
            m.exact_weights[i] *= distances[i]
        for j in range(max(first, i + 1), last):
            m.exact_weights[j] *= distances[j] / (m.poles[j] - pole)


cdef void write_vector(const Merge* m, Py_ssize_t i, double* entries) noexcept nogil:
    cdef double* vector = m.vectors + i * m.size
    cdef Py_ssize_t count = m.count if i < m.count else 0, j
    cdef double square = 0, x, y
    cdef Rotation turn
    for j in range(count):
        # For one or two poles, LAPACK returns the eigenvector itself in place of the distances.
        entries[j] = m.exact_weights[j] / vector[j] if count > 2 else vector[j]
    for j in range(count):
        square += entries[j] * entries[j]
    memset(vector, 0, m.size * sizeof(double))
    vector[m.places[i]] = 1
    x = 1 / sqrt(square) if count else 0
    for j in range(count):
        vector[m.places[j]] = entries[j] * x
    for j in range(m.rotation_count - 1, -1, -1):
        turn = m.rotations[j]
        x, y = vector[turn.first], vector[turn.second]
        vector[turn.first], vector[turn.second] = turn.cosine * x + turn.sine * y, turn.cosine * y - turn.sine * x


def merge(const double[::1] d, const double[::1] z, double rho, int threads):
    """The eigenvalues, in no order, and eigenvectors, as rows, of diag(d) + rho z z^T, for rho >= 0 and |z| = 1."""
    cdef Py_ssize_t n = d.shape[0], start, stop, i
    if z.shape[0] != n or n == 0:
        raise ValueError("d and z must have the same length, of at least 1")
    threads = threads if n > SERIAL_SIZE else 1
    order, places = np.asarray(d).argsort(kind="stable"), np.empty(n, np.intp)
    values, vectors = np.empty(n), np.empty((n, n))
    memory, rotations = np.ones((3 + threads, n)), np.empty(n * sizeof(Rotation), np.uint8)
    cdef const Py_ssize_t* ascending = <const Py_ssize_t*>data_of(order)
    cdef double scale = max(rho, fabs(d[ascending[0]]), fabs(d[ascending[n - 1]])) or 1.0
    cdef Merge m
    m.size, m.rho = n, rho / scale
    m.values, m.vectors = <double*>data_of(values), <double*>data_of(vectors)
    m.places, m.rotations = <Py_ssize_t*>data_of(places), <Rotation*>data_of(rotations)
    m.poles = <double*>data_of(memory)
    m.weights, m.exact_weights = m.poles + n, m.poles + 2 * n
    cdef double* scratch = m.poles + 3 * n
    deflate(&m, &d[0], &z[0], ascending, scale)

    cdef Py_ssize_t batch = threads * ceil_div(BATCH_WORK, n)
    cdef int failures = 0
    for start in range(0, m.count, batch):
        stop = min(start + batch, m.count)
        with nogil:
            for i in prange(start, stop, num_threads=team(threads), schedule="dynamic", chunksize=8):
                failures += find_root(&m, i)
            for i in prange(ceil_div(m.count, POLE_CHUNK), num_threads=team(threads), schedule="static"):
                include_roots(&m, start, stop, i)
        PyErr_CheckSignals()
    if failures:
        raise np.linalg.LinAlgError("the eigenvalues of a tridiagonal matrix did not converge")
    for i in range(m.count):
        m.exact_weights[i] = copysign(sqrt(fabs(m.exact_weights[i])), m.weights[i])
    for start in range(0, n, batch):
        stop = min(start + batch, n)
        for i in prange(start, stop, nogil=True, num_threads=team(threads), schedule="dynamic", chunksize=8):
            write_vector(&m, i, scratch + threadid() * n)
        PyErr_CheckSignals()
    return values * scale, vectors
