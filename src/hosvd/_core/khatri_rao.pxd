cdef struct Reduction:  # partial[before, size, after, rank] in C order; a missing side is NULL, with one row
    const char* partial
    const char* before
    const char* after
    Py_ssize_t before_rows, size, after_rows, rank, parts, real_bytes


cdef void reduce_rows(const Reduction* job, Py_ssize_t start, Py_ssize_t stop, char* out) noexcept nogil
