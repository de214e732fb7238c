"""The design matrix for one mode's rows of a Tucker model, at listed entries."""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t

from hosvd._core.machine cimport team
from hosvd._core.normal cimport number
from hosvd._core.strided cimport MAX_AXES, data_of

import numpy as np

from hosvd._core import tuning


cdef Py_ssize_t SERIAL_WORK = tuning.SPARSE_SERIAL_WORK
cdef Py_ssize_t BATCH_WORK = tuning.SPARSE_BATCH_WORK


cdef struct Axis:
    Py_ssize_t column, size, stride  # its coordinate, and its length and stride in the core
    const char* basis  # NULL if the coordinate selects a slice of the core itself


cdef void contract(const number* slab, const Axis* axes, Py_ssize_t count, const int32_t* point, number* scratch,
                   number* out) noexcept nogil:
    """Take the slab's leading axes away one after another. Each result follows the last in the scratch."""
    cdef Py_ssize_t a, r, i, stride = 0
    cdef const number* row
    cdef number entry
    for a in range(count):
        stride = axes[a].stride
        if axes[a].basis == NULL:
            slab += point[axes[a].column] * stride
            continue
        row = <const number*>axes[a].basis + point[axes[a].column] * axes[a].size
        entry = row[0]
        for i in range(stride):
            scratch[i] = entry * slab[i]
        for r in range(1, axes[a].size):
            entry = row[r]
            for i in range(stride):
                scratch[i] = scratch[i] + entry * slab[r * stride + i]
        slab, scratch = scratch, scratch + stride
    for i in range(stride):
        out[i] = slab[i]


def fill_rows(number[:, ::1] out, core, dict bases, const int32_t[:, ::1] coords, int threads):
    """For each entry, the core contracted with its rows of the `bases` along all axes but the last.

    `bases` maps the coordinate of each such axis, in their order, to its basis or None. All arrays are in C order and
    have the type of `out`, and the caller vouches for the coordinates.
    """
    cdef Axis axes[MAX_AXES]
    cdef Py_ssize_t count = len(bases), stride = core.size, room = 8, work = 1, start = 0, stop, a, e
    if (out.shape[0], out.shape[1], count + 1) != (coords.shape[0], core.shape[count], core.ndim) or not all(
            each is None or each.flags.c_contiguous and each.dtype == np.asarray(out).dtype
            for each in (core, *bases.values())):
        raise ValueError(f"a core of {core.dtype} {core.shape} does not fit the design matrix or the bases")
    for a, (column, basis) in enumerate(bases.items()):
        stride //= core.shape[a]
        axes[a] = Axis(column, core.shape[a], stride, NULL)
        if basis is not None:
            axes[a].basis, room, work = data_of(basis), room + stride, work + stride * core.shape[a]
    cdef const number* slab = <const number*>data_of(core)
    threads = threads if coords.shape[0] * work > SERIAL_WORK else 1
    cdef number[:, ::1] scratch = np.empty((threads, room), core.dtype)
    while start < coords.shape[0]:
        stop = min(coords.shape[0], start + threads * (1 + BATCH_WORK // work))
        for e in prange(start, stop, nogil=True, num_threads=team(threads), schedule="guided"):
            contract(slab, axes, count, &coords[e, 0], &scratch[threadid(), 0], &out[e, 0])
        PyErr_CheckSignals()
        start = stop
