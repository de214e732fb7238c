cdef int active_isa() noexcept nogil
