# Small Hermitian matrices in C order and double precision.

ctypedef fused number:
    double
    double complex


cdef inline number conjugate(number z) noexcept nogil:
    if number is double:
        return z
    else:
        return z.conjugate()


cdef inline double real_part(number z) noexcept nogil:
    if number is double:
        return z
    else:
        return z.real


cdef void hadamard_except(const number* grams, Py_ssize_t count, Py_ssize_t size, Py_ssize_t skip,
                          Py_ssize_t also_skip, number* out) noexcept nogil

cdef void inverse_root(const number* gamma, Py_ssize_t rank, double ridge, number* root) noexcept nogil

cdef void cholesky(const number* gamma, Py_ssize_t rank, double ridge, number* lower) noexcept nogil

cdef void substitute(const number* lower, Py_ssize_t rank, number* row) noexcept nogil
cdef Py_ssize_t piece_count(Py_ssize_t work, Py_ssize_t most) noexcept nogil
