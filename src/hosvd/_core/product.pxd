from hosvd._core.strided cimport Matrix


cdef Py_ssize_t scratch_limit() noexcept nogil

cdef void multiply_serial(const Matrix* a, const Matrix* b, double scale, bint conjugate,
                          void* out, bint add, void* scratch) noexcept nogil
