from hosvd._core.normal cimport number


cdef struct Reduction:  # partial[before, size, after, rank] in C order; a missing side is NULL, with one row
    const char* partial
    const char* before
    const char* after
    Py_ssize_t before_rows, size, after_rows, rank, parts, real_bytes


cdef void reduce_rows(const Reduction* job, Py_ssize_t start, Py_ssize_t stop, char* out) noexcept nogil


cdef inline void extend_khatri_rao(number* out, Py_ssize_t rows, const number* factor, Py_ssize_t size,
                                   Py_ssize_t rank) noexcept nogil:
    """Replace the first `rows` rows of `out` by their Khatri-Rao product with a factor of `size` rows."""
    cdef Py_ssize_t i, j, r
    for i in range(rows - 1, -1, -1):  # backwards, so that no row is overwritten before it is read
        for j in range(size - 1, -1, -1):
            for r in range(rank):
                out[(i * size + j) * rank + r] = out[i * rank + r] * factor[j * rank + r]
