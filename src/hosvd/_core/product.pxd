from hosvd._core.strided cimport Matrix


cdef enum:
    SCRATCH_LIMIT = 1 << 20  # bytes of scratch that suffice for a product of any shape; small ones touch few


cdef void multiply_serial(const Matrix* a, const Matrix* b, double scale, bint conjugate,
                          void* out, bint add, void* scratch) noexcept nogil
