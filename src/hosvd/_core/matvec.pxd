ctypedef fused number:
    float
    double
    float complex
    double complex


cdef void dots(const number* rows, Py_ssize_t pitch, Py_ssize_t count, Py_ssize_t length,
               const number* x, number* out, int threads) noexcept nogil

cdef void add_rows(const number* rows, Py_ssize_t pitch, Py_ssize_t count, Py_ssize_t length,
                   const number* weights, number* y, int threads) noexcept nogil

cdef void hermitian_times(const number* rows, Py_ssize_t pitch, Py_ssize_t length,
                          const number* x, number* y, int threads) noexcept nogil
