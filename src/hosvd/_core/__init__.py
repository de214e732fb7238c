"""Compiled kernels: buffers in, buffers out, no policy."""

import os

from hosvd._core import openmp  # noqa: F401  (it must see the process as it was before any kernel was loaded)

# isort: split
from hosvd._core import machine

if _requested := os.environ.get("HOSVD_ISA"):
    machine.use_instruction_set(_requested)
