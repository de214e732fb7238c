# Any strided array of numbers seen as one sequence, in place, and read or written a run at a time in a working type.

from cython cimport floating
from libc.stdint cimport int32_t, int64_t, uint8_t

from hosvd._core.strided cimport Axes, append_axis, data_of, offset_of, set_axis

ctypedef fused stored:
    float
    double
    int64_t
    int32_t
    uint8_t

cdef struct FlatArray:
    char* data
    Axes axes
    char kind  # NumPy's letter for it: floating, integer or boolean
    Py_ssize_t entry_bytes


cdef inline int view_flat(FlatArray* flat, array, tuple shape, order) except -1:
    """Describe an `array` that broadcasts to `shape`, with the axes in this `order`. The caller keeps it alive."""
    cdef tuple own = array.shape, strides = array.strides
    cdef Py_ssize_t added = len(shape) - len(own), axis, size
    dtype = array.dtype
    if not (dtype.char in "dfilq?" and dtype.isnative and array.flags.aligned):
        raise TypeError(f"the kernels take aligned arrays of native numbers, got {dtype}")
    flat.data, flat.kind, flat.entry_bytes = data_of(array), ord(dtype.kind), dtype.itemsize
    set_axis(&flat.axes, 1, 0)
    for axis in order:
        size = shape[axis]
        if added < 0 or axis >= added and own[axis - added] not in (1, size):
            raise ValueError(f"an array of shape {own} does not fit a pass over {shape}")
        append_axis(&flat.axes, size, 0 if axis < added or own[axis - added] == 1 else strides[axis - added])
    return 0


cdef inline bint is_plain(const FlatArray* flat, Py_ssize_t real_bytes) noexcept nogil:
    """Whether it is contiguous and of the working type, and so needs no copy."""
    return (flat.kind == c"f" and flat.entry_bytes == real_bytes and flat.axes.count == 1
            and flat.axes.strides[0] == real_bytes)


cdef inline void copy_run(stored* data, Py_ssize_t stride, floating* values, Py_ssize_t count,
                          bint writes) noexcept nogil:
    cdef Py_ssize_t i
    if not writes:
        for i in range(count):
            values[i] = <floating>data[i * stride]
    else:
        for i in range(count):
            if stored is int32_t:  # which then wraps round, as NumPy's does
                data[i * stride] = <stored><int64_t>values[i]
            else:
                data[i * stride] = <stored>values[i]


cdef inline void copy_runs(stored* data, const Axes* axes, Py_ssize_t start, floating* values, Py_ssize_t count,
                           bint writes) noexcept nogil:
    """The usual strides are passed as constants, so that the compiler vectorises their loops."""
    cdef Py_ssize_t inner = axes.shape[axes.count - 1], run = inner - start % inner, done = 0
    cdef Py_ssize_t stride = axes.strides[axes.count - 1] // <Py_ssize_t>sizeof(stored)
    cdef stored* first
    while done < count:
        first, run = <stored*>(<char*>data + offset_of(axes, start + done)), min(run, count - done)
        if stride == 1:
            copy_run(first, 1, values + done, run, writes)
        elif stride == 0:
            copy_run(first, 0, values + done, run, writes)
        else:
            copy_run(first, stride, values + done, run, writes)
        done, run = done + run, inner


cdef inline void transfer(const FlatArray* flat, Py_ssize_t start, floating* values, Py_ssize_t count,
                          bint writes) noexcept nogil:
    if flat.kind == c"f" and flat.entry_bytes == 8:
        copy_runs(<double*>flat.data, &flat.axes, start, values, count, writes)
    elif flat.kind == c"f":
        copy_runs(<float*>flat.data, &flat.axes, start, values, count, writes)
    elif flat.entry_bytes == 8:
        copy_runs(<int64_t*>flat.data, &flat.axes, start, values, count, writes)
    elif flat.entry_bytes == 4:
        copy_runs(<int32_t*>flat.data, &flat.axes, start, values, count, writes)
    else:
        copy_runs(<uint8_t*>flat.data, &flat.axes, start, values, count, writes)


cdef inline floating* room_for(const FlatArray* flat, Py_ssize_t start, floating* buffer) noexcept nogil:
    """Where the entries from `start` on are worked on: in the array itself if it is plain, or else in the buffer."""
    return <floating*>flat.data + start if is_plain(flat, sizeof(floating)) else buffer


cdef inline floating* read(const FlatArray* flat, Py_ssize_t start, floating* buffer, Py_ssize_t count) noexcept nogil:
    cdef floating* values = room_for(flat, start, buffer)
    if values == buffer:
        transfer(flat, start, buffer, count, False)
    return values


cdef inline void write(const FlatArray* flat, Py_ssize_t start, floating* values, Py_ssize_t count) noexcept nogil:
    """Values that were made in `room_for` a plain array are there already."""
    if values != room_for(flat, start, <floating*>NULL):
        transfer(flat, start, values, count, True)
