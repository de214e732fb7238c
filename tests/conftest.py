import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from hosvd._core import machine, tuning

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of outside data sets, which is not part of the repository."""
    folder = SHARED / "data"
    if not folder.is_dir():
        missing = pytest.fail if os.environ.get("CI") == "true" and SHARED.is_dir() else pytest.skip
        missing("needs ../shared/data")
    return folder


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def block_bytes(monkeypatch):
    """Call it with a size: every array on disk is then streamed, however small, in blocks of about that many bytes.

    Blocks of data with gaps or weights are a quarter of the size.
    """

    def use(size):
        monkeypatch.setattr(tuning, "LOADED_BYTES", 0)
        monkeypatch.setattr(tuning, "SMALLEST_BLOCK", int(size))

    return use


@pytest.fixture(params=["float32", "float64", "complex64", "complex128"])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture(params=machine.instruction_sets())
def isa(request):
    """Runs a test once for each instruction set that this processor has."""
    before = machine.instruction_set()
    machine.use_instruction_set(request.param)
    yield request.param
    machine.use_instruction_set(before)
