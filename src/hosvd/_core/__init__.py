"""Compiled kernels: buffers in, buffers out, no policy."""

from hosvd._core import openmp  # noqa: F401  (it must see the process as it was before any kernel was loaded)
