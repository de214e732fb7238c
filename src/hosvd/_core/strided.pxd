# Any strided array seen as a matrix, in place: entry (i, j) lies at data + row offset i + column offset j.

from cpython.buffer cimport PyBUF_RECORDS_RO, PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.stddef cimport ptrdiff_t
from libc.string cimport strchr

cdef enum:
    MAX_AXES = 64

cdef struct Axes:  # several axes counted as one index, the last fastest; strides are in bytes
    int count
    Py_ssize_t size
    Py_ssize_t shape[MAX_AXES]
    Py_ssize_t strides[MAX_AXES]

cdef struct Matrix:
    char* data
    Py_ssize_t parts  # 1 for real entries, 2 for complex
    Py_ssize_t real_bytes
    Axes rows
    Axes columns


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline Py_ssize_t round_up(Py_ssize_t a, Py_ssize_t multiple) noexcept nogil:
    return ceil_div(a, multiple) * multiple


cdef inline char* cache_aligned(void* memory) noexcept nogil:
    return <char*>memory + (64 - <size_t>memory % 64) % 64


cdef inline void set_axis(Axes* axes, Py_ssize_t size, Py_ssize_t stride) noexcept nogil:
    axes.count = 1
    axes.size = size
    axes.shape[0] = size
    axes.strides[0] = stride


cdef inline void append_axis(Axes* axes, Py_ssize_t size, Py_ssize_t stride) noexcept nogil:
    """Add a faster axis, merged with the one before it where they form one even run."""
    cdef int last = axes.count - 1
    if size == 1:
        return
    axes.size *= size
    if axes.shape[last] == 1 or axes.strides[last] == size * stride:
        axes.shape[last] *= size
        axes.strides[last] = stride
    else:
        axes.shape[last + 1] = size
        axes.strides[last + 1] = stride
        axes.count += 1


cdef inline Py_ssize_t inner_stride(const Axes* axes) noexcept nogil:
    cdef Py_ssize_t stride = axes.strides[axes.count - 1]
    return stride if stride >= 0 else -stride


cdef inline bint rows_are_inner(const Matrix* matrix) noexcept nogil:
    """Whether the next row is nearer in memory than the next column."""
    if matrix.rows.size == 1 or matrix.columns.size == 1:
        return matrix.columns.size == 1
    return inner_stride(&matrix.rows) < inner_stride(&matrix.columns)


cdef inline void set_matrix(Matrix* matrix, const void* data, Py_ssize_t rows, Py_ssize_t columns,
                            Py_ssize_t parts, Py_ssize_t real_bytes, bint transposed) noexcept nogil:
    """Describe rows x columns entries in C order or, if `transposed`, in Fortran order."""
    cdef Py_ssize_t entry = parts * real_bytes
    matrix.data = <char*>data
    matrix.parts = parts
    matrix.real_bytes = real_bytes
    set_axis(&matrix.rows, rows, entry if transposed else columns * entry)
    set_axis(&matrix.columns, columns, rows * entry if transposed else entry)


cdef inline int check_floating(object array) except -1:
    """The kernels read memory as one of four types, and would make nonsense of any other."""
    dtype = array.dtype
    if dtype.char not in "fdFD" or not dtype.isnative:
        raise TypeError(f"the kernels take native float32, float64, complex64 or complex128, got {dtype}")
    return 0


cdef inline int view_matrix(Matrix* matrix, object array, int row_axes) except -1:
    """Describe a floating `array`, whose first `row_axes` axes index the rows. The caller keeps it alive."""
    check_floating(array)
    return view_entries(matrix, array, row_axes)


cdef inline int view_entries(Matrix* matrix, object array, int row_axes) except -1:
    """Like `view_matrix`, for an array whose type the caller has checked."""
    cdef Py_buffer buffer
    cdef int axis
    PyObject_GetBuffer(array, &buffer, PyBUF_RECORDS_RO)
    matrix.data = <char*>buffer.buf
    matrix.parts = 2 if strchr(buffer.format, c"Z") else 1
    matrix.real_bytes = buffer.itemsize // matrix.parts
    set_axis(&matrix.rows, 1, 0)
    set_axis(&matrix.columns, 1, 0)
    for axis in range(buffer.ndim):
        append_axis(&matrix.rows if axis < row_axes else &matrix.columns,
                    buffer.shape[axis], buffer.strides[axis])
    PyBuffer_Release(&buffer)
    return 0


cdef inline char* data_of(object array) except NULL:
    """The first entry of an array that the caller keeps alive."""
    cdef Py_buffer buffer
    PyObject_GetBuffer(array, &buffer, PyBUF_STRIDES)
    cdef char* data = <char*>buffer.buf
    PyBuffer_Release(&buffer)
    return data


cdef inline ptrdiff_t offset_of(const Axes* axes, Py_ssize_t index) noexcept nogil:
    cdef ptrdiff_t offset = 0
    cdef int axis
    for axis in range(axes.count - 1, 0, -1):
        offset += index % axes.shape[axis] * axes.strides[axis]
        index = index // axes.shape[axis]
    return offset + index * axes.strides[0]


cdef inline void fill_offsets(const Axes* axes, Py_ssize_t start, Py_ssize_t count,
                              ptrdiff_t* offsets) noexcept nogil:
    cdef Py_ssize_t inner = axes.shape[axes.count - 1], stride = axes.strides[axes.count - 1]
    cdef Py_ssize_t done = 0, run = inner - start % inner, i
    cdef ptrdiff_t first
    while done < count:
        first = offset_of(axes, start + done)
        run = min(run, count - done)
        for i in range(run):
            offsets[done + i] = first + i * stride
        done += run
        run = inner


cdef inline void split_complex(ptrdiff_t* offsets, Py_ssize_t count, Py_ssize_t real_bytes) noexcept nogil:
    """Turn the offsets of `count` complex entries into those of their 2 * count parts."""
    cdef Py_ssize_t i
    for i in range(count - 1, -1, -1):
        offsets[2 * i + 1] = offsets[i] + real_bytes
        offsets[2 * i] = offsets[i]
