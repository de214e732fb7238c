"""Behaviour towards the rest of the process: threads, fork, Ctrl-C."""

import math
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from oracles import random_tucker

import hosvd
from hosvd._core import machine
from hosvd._runtime.threads import cpu_quota, thread_count, thread_scope


def blas_threads():
    return [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]


def error_of_a_fit(seed):
    x = random_tucker(np.random.default_rng(seed), (70, 60, 50), 4, noise=0.1)
    return hosvd.HOSVD(4, threads=2).fit(x).relative_error


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_hang():
    expected = error_of_a_fit(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(error_of_a_fit, (0,)).get(120) == pytest.approx(expected)


def test_overlapping_fits_agree_and_restore_blas():
    before, expected = blas_threads(), list(map(error_of_a_fit, range(9)))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(error_of_a_fit, range(9))) == pytest.approx(expected, rel=1e-12)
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
    during = blas_threads()
    release.set()
    other.join()
    assert during.count(1) >= min(2, len(during))
    assert blas_threads() == before


def test_scopes_nest():
    with thread_scope(3), thread_scope():
        assert thread_count() == (3 if machine.openmp_version() else 1)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, math.inf),
        ({"cpu.max": "max 100000\n"}, math.inf),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_container_quotas(files, cores, tmp_path):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path) == cores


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


INTERRUPTED = """
import os, signal, threading, numpy as np, hosvd
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
vast = np.broadcast_to(np.random.default_rng(0).random((300, 1, 1000)), (300, 3000, 1000))
square = np.random.default_rng(0).random((5000, 5000))
for call in (
    lambda: hosvd.HOSVD(5).fit(vast),
    lambda: hosvd.CPD(200, method="als", init="random", tol=0).fit(vast),
    lambda: hosvd.svd(square, precondition=False),
    lambda: hosvd.svd(square * np.logspace(0, -9, 5000)),
):
    threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
    try:
        call()
    except KeyboardInterrupt:
        print("interrupted", flush=True)
os._exit(0)
"""


def test_ctrl_c_ends_calls_that_would_run_for_minutes():
    output = subprocess.check_output([sys.executable, "-c", INTERRUPTED], text=True, timeout=120)
    assert output.split() == ["interrupted"] * 4
