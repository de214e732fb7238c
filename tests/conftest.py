import functools
import gc
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from processes import threads_in_use
from sizes import change

from hosvd._core import machine

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# A team shrinks while other processes crowd the cores. A test that asks for more threads than the default looks for
# races, and must get them all.
machine.fix_teams_above(threads_in_use())


def pytest_collection_finish():
    """The libraries and the tests themselves stay until the end, and would slow down every search for garbage."""
    gc.freeze()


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
def sizes(monkeypatch):
    """Lets a small input take the route of a large one, as in `sizes(ROW_GRAM_ENTRIES=40)`."""
    return functools.partial(change, monkeypatch)


@pytest.fixture
def block_bytes(sizes):
    """Call it with a size: every array on disk is then streamed, however small, in blocks of about that many bytes.

    Blocks of data with gaps or weights are a quarter of the size.
    """
    return lambda size: sizes(LOADED_BYTES=0, SMALLEST_BLOCK=int(size))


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


@pytest.fixture
def every_isa(isa):
    """For a result of one instruction set that another must read: a loop over this switches to each in turn."""
    return map(machine.use_instruction_set, machine.instruction_sets())
