"""A mode product that skips the matrix's zeros, keeps the array in C order, and can work in place."""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t

from hosvd._core.machine cimport active_isa, task_count, team
from hosvd._core.strided cimport cache_aligned, ceil_div, data_of

import math

import numpy as np

from hosvd._core import tuning


cdef extern from "loops/banded.h" nogil:
    enum:
        BANDED_GROUP
        BANDED_TILE

    struct banded_product:
        const void* source "in"
        void* out
        ptrdiff_t outer, inner, in_size, out_size, groups
        const int32_t* starts
        const int32_t* inputs
        const int32_t* outputs
        const void* weights

    struct banded_loops:
        void (*multiply)(const banded_product*, ptrdiff_t, ptrdiff_t, void*) noexcept nogil

    const banded_loops* banded_select(int isa, size_t real_bytes)


class Banded:
    """A real matrix whose rows are in groups, each with the columns in which any of its rows is not 0."""

    def __init__(self, matrix):
        self.shape, self.dtype, used = matrix.shape, matrix.dtype, matrix != 0
        # Sorting brings rows with the same zeros together. The last row fills up the last group.
        order = np.arange(len(matrix)) if used.all() else np.lexsort(np.packbits(used, axis=1).T)
        padding = ceil_div(len(order), BANDED_GROUP) * BANDED_GROUP - len(order)
        self.outputs = np.append(order, [order[len(order) - 1]] * padding).astype(np.int32)
        grouped = matrix[self.outputs].reshape(-1, BANDED_GROUP, matrix.shape[1])
        groups, inputs = np.nonzero(grouped.any(1))
        self.starts = np.searchsorted(groups, np.arange(len(grouped) + 1)).astype(np.int32)
        self.inputs, self.weights = inputs.astype(np.int32), np.ascontiguousarray(grouped[groups, :, inputs])

    def times(self, array, int mode, bint overwrite, int threads):
        """The matrix times each fibre along `mode`. With `overwrite`, the result may take the place of `array`."""
        if array.dtype != self.dtype or array.dtype not in (np.float32, np.float64) or not array.flags.carray:
            raise TypeError(f"expected a C-ordered, writable array of {self.dtype}, got one of {array.dtype}")
        if not 0 <= mode < array.ndim or array.shape[mode] != self.shape[1] or not array.size:
            raise ValueError(f"a matrix of shape {self.shape} does not fit mode {mode} of the shape {array.shape}")
        shape = (*array.shape[:mode], self.shape[0], *array.shape[mode + 1:])
        result = array if overwrite and shape == array.shape else np.empty(shape, array.dtype)
        cdef const banded_loops* loops = banded_select(active_isa(), array.itemsize)
        cdef banded_product product = banded_product(
            source=data_of(array), out=data_of(result), outer=math.prod(shape[:mode]),
            inner=math.prod(shape[mode + 1:]), in_size=self.shape[1], out_size=self.shape[0],
            groups=len(self.starts) - 1,
            starts=<int32_t*>data_of(self.starts), inputs=<int32_t*>data_of(self.inputs),
            outputs=<int32_t*>data_of(self.outputs), weights=data_of(self.weights))
        # A tile stays within a run of fibres that lie side by side, unless such runs are short.
        cdef Py_ssize_t fibres = product.outer * product.inner, run = product.inner if product.inner >= 16 else fibres
        cdef Py_ssize_t per_run = ceil_div(run, BANDED_TILE), tiles = fibres // run * per_run, tile, start = 0, first
        cdef Py_ssize_t stop, batch = max(threads, tuning.BANDED_BATCH // max(self.weights.size * BANDED_TILE, 1))
        cdef Py_ssize_t pitch = BANDED_TILE * sum(self.shape) * array.itemsize
        threads = min(threads, tiles) if result.size > tuning.NORM_SERIAL_ENTRIES else 1
        space = np.zeros(threads * pitch + 64, np.uint8)
        cdef char* scratch = cache_aligned(data_of(space))
        cdef Py_ssize_t chunk = ceil_div(min(batch, tiles), task_count(tiles, threads))
        while start < tiles:
            stop = min(start + batch, tiles)
            for tile in prange(start, stop, nogil=True, num_threads=team(threads), schedule="dynamic", chunksize=chunk):
                first = tile % per_run * BANDED_TILE
                loops.multiply(&product, tile // per_run * run + first, min(<Py_ssize_t>BANDED_TILE, run - first),
                               scratch + threadid() * pitch)
            PyErr_CheckSignals()
            start = stop
        return result
