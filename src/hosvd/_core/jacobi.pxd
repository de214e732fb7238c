# Turns the `count` columns of a matrix M, which has at least as many `rows`, into orthogonal ones M V. Where M has a
# lower rank, they are completed, so that none is zero. Each column is padded with zeros to whole cache lines, and is
# followed by zeros in which its column of V is left, padded likewise. `squares` has room for 3 * count numbers, of
# which the first become the squared lengths. M must be scaled so that its fourth powers are in range.
cdef void orthogonalize_small(double* columns, Py_ssize_t rows, Py_ssize_t count, double* squares) noexcept nogil
