"""Turning whole numbers into their residuals from a linear prediction, and back. `loops/prediction.c` has the method.

The first axis is cut into bands, which threads take one at a time.
"""

from cython.parallel cimport prange
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int8_t, int32_t, uint8_t

from hosvd._core.machine cimport active_isa, team
from hosvd._core.strided cimport data_of

import numpy as np


cdef extern from "loops/prediction.h" nogil:
    enum:
        PREDICTION_MAX_AXES
        PREDICTION_MAX_TAPS
        PREDICTION_REACH

    struct prediction_band:
        int32_t* levels
        int32_t* residuals
        const uint8_t* gaps
        ptrdiff_t shape[PREDICTION_MAX_AXES]
        int axes, taps
        const int8_t* offsets
        const int32_t* weights
        int shift
        int32_t top

    struct prediction_loops:
        int (*to_residuals)(const prediction_band*) noexcept nogil
        int (*to_levels)(const prediction_band*) noexcept nogil

    const prediction_loops* prediction_select(int isa, size_t real_bytes)

MAX_AXES, REACH = PREDICTION_MAX_AXES, PREDICTION_REACH


cdef int run_band(const prediction_loops* loops, const prediction_band* whole, Py_ssize_t number, Py_ssize_t bands,
                  bint decodes) noexcept nogil:
    cdef prediction_band band = whole[0]
    cdef Py_ssize_t start = whole.shape[0] * number // bands
    cdef int axis
    band.shape[0] = whole.shape[0] * (number + 1) // bands - start
    for axis in range(1, band.axes):
        start *= band.shape[axis]
    band.levels += start
    band.residuals += start
    if band.gaps:
        band.gaps += start
    return loops.to_levels(&band) if decodes else loops.to_residuals(&band)


cdef int run(levels, residuals, gaps, const int8_t[:, ::1] offsets, const int32_t[:, ::1] weights, int shift,
             int32_t top, Py_ssize_t bands, int threads) except -1:
    if levels.dtype != np.int32 or not levels.flags.carray or not (0 < levels.ndim <= MAX_AXES and levels.size):
        raise TypeError(f"levels must be a C-ordered, writable array of int32 with up to {MAX_AXES} axes")
    if gaps is not None and (gaps.dtype != bool or gaps.shape != levels.shape or not gaps.flags.c_contiguous):
        raise TypeError("gaps must be a C-ordered array of bool, of the levels' shape")
    cdef Py_ssize_t number, taps = offsets.shape[0]
    places = np.asarray(offsets, int)
    if (
        not 0 < taps <= PREDICTION_MAX_TAPS or offsets.shape[1] != levels.ndim or np.abs(places).max() > REACH
        or max(places.tolist()) >= [0] * levels.ndim or weights.shape[0] != 1 << levels.ndim or weights.shape[1] != taps
    ):
        raise ValueError("the neighbours must be near and earlier, with a weight for each kind of border")
    if not (0 <= shift < 31 and top >= 0 and 0 < bands <= len(levels)):
        raise ValueError(f"cannot predict with a shift of {shift}, a top of {top} and {bands} bands")
    cdef const prediction_loops* loops = prediction_select(active_isa(), 4)
    cdef prediction_band whole
    whole.levels, whole.residuals = <int32_t*>data_of(levels), <int32_t*>data_of(residuals)
    whole.gaps = NULL
    if gaps is not None:
        whole.gaps = <const uint8_t*>data_of(gaps)
    whole.axes, whole.taps, whole.shift, whole.top = levels.ndim, taps, shift, top
    whole.offsets, whole.weights = &offsets[0, 0], &weights[0, 0]
    for number in range(whole.axes):
        whole.shape[number] = levels.shape[number]
    cdef bint decodes = levels is residuals
    cdef int failures = 0
    threads = min(threads, bands)
    for number in prange(bands, nogil=True, num_threads=team(threads), schedule="dynamic"):
        failures += run_band(loops, &whole, number, bands, decodes)
    if failures:
        raise MemoryError("no memory is left for the prediction")
    return 0


def to_residuals(levels, gaps, offsets, weights, int shift, int32_t top, Py_ssize_t bands, int threads):
    """The residuals of `levels`, which lie from 0 to `top`. Those in `gaps` are overwritten by their predictions."""
    residuals = np.empty_like(levels)
    run(levels, residuals, gaps, offsets, weights, shift, top, bands, threads)
    return residuals


def to_levels(residuals, offsets, weights, int shift, int32_t top, Py_ssize_t bands, int threads):
    """Overwrite the residuals with their levels."""
    run(residuals, residuals, None, offsets, weights, shift, top, bands, threads)
