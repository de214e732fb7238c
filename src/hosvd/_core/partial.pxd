cdef cleared(shape, int threads)
cdef added(sums, int threads)
