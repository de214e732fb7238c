"""Behaviour towards the rest of the process: threads, their binding, BLAS and fork."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import threadpoolctl
from oracles import random_tucker
from processes import python_output

import hosvd
from hosvd._core import machine
from hosvd._runtime import blas
from hosvd._runtime.threads import default_threads, thread_count, thread_scope, usable_cores


def blas_threads():
    return [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]


def has_one_limit(pool):
    return pool["internal_api"] == "openblas" and pool["threading_layer"] == "pthreads"


def tensor(seed):
    return random_tucker(np.random.default_rng(seed), (70, 60, 50), 4, noise=0.1)


def error_of_a_fit(x):
    return hosvd.HOSVD(4, threads=2).fit(x).relative_error


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_hang():
    expected = error_of_a_fit(tensor(0))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(error_of_a_fit, (tensor(0),)).get(120) == pytest.approx(expected)


def test_overlapping_fits_agree_and_restore_blas():
    tensors = list(map(tensor, range(9)))
    before, expected = blas_threads(), list(map(error_of_a_fit, tensors))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(error_of_a_fit, tensors)) == pytest.approx(expected, rel=1e-12)
    assert blas_threads() == before


def test_blas_stays_limited_until_the_last_call_leaves_from_another_thread():
    before, entered, release = blas_threads(), threading.Event(), threading.Event()

    def outlast():
        with thread_scope():
            entered.set()
            release.wait()

    other = threading.Thread(target=outlast)
    with thread_scope():
        other.start()
        entered.wait()
    during = [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if has_one_limit(pool)]
    release.set()
    other.join()
    assert during.count(1) >= min(2, len(during))
    assert blas_threads() == before


def test_scopes_nest():
    with thread_scope(3), thread_scope():
        assert thread_count() == (3 if machine.openmp_version() else 1)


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


def test_the_environment_chooses_threads_and_instruction_set():
    slowest = machine.instruction_sets()[0]
    script = "import hosvd; hosvd.show_config()"
    environment = os.environ | {"HOSVD_ISA": slowest, "OMP_NUM_THREADS": "1"}
    lines = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).splitlines()
    shown = {name: value.strip() for name, value in (line.split(":", 1) for line in lines)}
    assert shown["threads"] == "1"
    assert shown["instruction set"].startswith(slowest)
    assert shown["OpenMP"].startswith("yes" if machine.openmp_version() else "NO")


def test_an_unknown_instruction_set_is_refused():
    with pytest.raises(ValueError, match="choose from"):
        machine.use_instruction_set("mmx")
