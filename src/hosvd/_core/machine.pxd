cdef int active_isa() noexcept nogil
cdef int team(int threads) noexcept nogil
