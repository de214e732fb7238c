cdef int active_isa() noexcept nogil
cdef int team(int threads) noexcept nogil
cdef Py_ssize_t task_count(double portions, int threads) noexcept nogil
