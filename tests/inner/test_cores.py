"""The cores that a process takes, on hosts and beside libraries that only stand-ins can provide."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import threadpoolctl
from processes import python_output
from sizes import change

from hosvd._cli import launcher
from hosvd._core import machine
from hosvd._runtime import blas
from hosvd._runtime.threads import default_threads, thread_count, thread_scope, usable_cores
from hosvd.distributed._comm.session import Placement, threads_for


@pytest.fixture
def runtime():
    """The kernels' OpenMP runtime: the one whose setting they see."""
    for pool in threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers:
        before = pool.num_threads
        pool.set_num_threads(77)
        is_ours = machine.openmp_threads() == 77
        pool.set_num_threads(before)
        if is_ours:
            return pool
    pytest.skip("needs OpenMP")


def test_limits_of_one_thread_are_set_and_restored_there_and_leave_our_default(runtime, monkeypatch):
    """Stand-ins for MKL, and for two OpenMP builds of OpenBLAS that share our runtime."""
    local = threading.local()

    def set_local(threads):
        before, local.threads = getattr(local, "threads", 0), threads
        return before

    mkl = SimpleNamespace(internal_api="mkl", dynlib=SimpleNamespace(MKL_Set_Num_Threads_Local=set_local))
    openblas = SimpleNamespace(internal_api="openblas", threading_layer="openmp", dynlib=runtime.dynlib)
    found = SimpleNamespace(lib_controllers=[mkl, openblas, openblas])
    monkeypatch.setattr(threadpoolctl.ThreadpoolController, "select", lambda *_, **__: found)
    monkeypatch.setattr(blas, "_limits", blas._limits.__wrapped__)

    def check():
        setting, default = runtime.num_threads, default_threads()
        with thread_scope(), thread_scope():
            assert (local.threads, runtime.num_threads) == (1, 1)
            assert thread_count() == default_threads() == default
        assert (local.threads, runtime.num_threads) == (0, setting)

    check()
    with thread_scope(), ThreadPoolExecutor(1) as pool:
        pool.submit(check).result()


BOUND = """
import ctypes, os, sys
for library in sys.argv[1:]:
    ctypes.CDLL(library).omp_get_max_threads()
import hosvd
from hosvd._runtime import tasks, threads
from hosvd.distributed._comm.session import _own_placement
print(threads.thread_count(), len(_own_placement().cores), len(os.sched_getaffinity(0)))
print(len(tasks.side_by_side(1e9, [lambda: os.sched_getaffinity(0)] * 2)[1]))
"""


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@on_linux
@pytest.mark.parametrize(
    "variable",
    [
        "OMP_PROC_BIND",
        "OMP_PLACES",
        pytest.param("GOMP_CPU_AFFINITY", marks=pytest.mark.slow),
        "second runtime",
    ],
)
def test_binding_pins_the_main_thread_but_loses_no_core(variable, runtime, tmp_path):
    cores = sorted(usable_cores())
    if default_threads() < 2:
        pytest.skip("needs two cores")
    earlier = []
    if variable == "second runtime":  # such as another package's wheel brings
        if runtime.prefix != "libgomp":
            pytest.skip("needs GNU's runtime, which may be loaded twice")
        variable, earlier = "OMP_PROC_BIND", [renamed_copy(runtime.filepath, tmp_path)]
    values = {
        "OMP_PROC_BIND": "spread",
        "OMP_PLACES": "threads",
        "GOMP_CPU_AFFINITY": " ".join(map(str, cores)),
    }
    output = python_output(BOUND, *earlier, **{variable: values[variable]})
    threads, share, pinned, of_helper = map(int, output)
    assert (threads, share, of_helper) == (default_threads(), len(cores), len(cores))
    assert pinned < len(cores) or runtime.prefix != "libgomp"


def renamed_copy(library, folder):
    """The loader takes two libraries for one if they have the same name inside."""
    copy = folder / "libgomp-other.so"
    copy.write_bytes(Path(library).read_bytes().replace(b"libgomp.so.1\0", b"libgomp.so.7\0"))
    return copy


FIRST_IMPORTED_IN_A_CHILD = """
import ctypes, os, signal, sys
for library in sys.argv[1:]:  # another package runs a parallel region
    region = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda data: None)
    ctypes.CDLL(library).GOMP_parallel(region, None, 2, 0)
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(200)
import numpy as np, hosvd
from hosvd._runtime.threads import thread_count
print(thread_count(), hosvd.svd(np.eye(300), threads=2)[1].sum())
"""


@on_linux
def test_a_child_that_is_the_first_to_import_us_does_not_hang(runtime):
    threads = 1 if runtime.prefix == "libgomp" else default_threads()
    for earlier, expected in ([runtime.filepath], threads), ([], default_threads()):
        # QEMU aborts if BLAS starts threads in the child of a process that has some.
        output = python_output(FIRST_IMPORTED_IN_A_CHILD, *earlier, OPENBLAS_NUM_THREADS="1")
        assert output == [str(expected), "300.0"]


def test_an_unknown_instruction_set_is_refused():
    with pytest.raises(ValueError, match="choose from"):
        machine.use_instruction_set("mmx")


def test_separate_jobs_divide_the_cores(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    change(monkeypatch, cpu_quota=lambda: np.inf, default_threads=lambda: 6)
    assert launcher.share_of_host() is None
    for neighbours, threads in (2, 6), (4, 4), (40, 1):
        monkeypatch.setenv("MPI_LOCALNRANKS", str(neighbours))
        assert launcher.share_of_host() == threads


def test_threads_are_divided_among_the_processes_that_share_cores(monkeypatch):
    change(monkeypatch, default_threads=lambda: 8)
    change(monkeypatch, cpu_quota=lambda: np.inf)
    free, elsewhere = Placement("a", frozenset(range(8))), Placement("b", frozenset(range(8)))
    pinned = [Placement("a", frozenset(range(first, first + 4))) for first in (0, 4)]
    assert threads_for(free, [free, free, elsewhere]) == 4
    assert threads_for(free, [free] * 20) == 1
    assert threads_for(pinned[0], pinned) == 4
    change(monkeypatch, cpu_quota=lambda: 4)
    assert threads_for(pinned[0], pinned) == 2
