"""Behaviour towards the rest of the process: threads, their binding, BLAS and fork."""

import multiprocessing
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl
from oracles import random_tucker
from processes import config, python_output, threads_in_use

import hosvd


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


def within_a_fit(call, **options):
    hosvd.HOOI(2, callback=lambda *_: call() or True, **options).fit(tensor(0)[:9, :8, :7])


def test_blas_stays_limited_until_the_last_call_leaves_from_another_thread():
    before, entered, release = blas_threads(), threading.Event(), threading.Event()
    other = threading.Thread(target=within_a_fit, args=[lambda: entered.set() or release.wait()])
    within_a_fit(lambda: other.start() or entered.wait())
    during = [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if has_one_limit(pool)]
    release.set()
    other.join()
    assert during.count(1) >= min(2, len(during))
    assert blas_threads() == before


def test_a_call_within_another_keeps_its_threads():
    seen = []
    within_a_fit(lambda: within_a_fit(lambda: seen.append(threads_in_use())), threads=3)
    assert seen == [3 if config()["OpenMP"].startswith("yes") else 1]


def test_the_environment_chooses_threads_and_instruction_set():
    slowest = re.search(r"\(of (\w+)", config()["instruction set"])[1]
    script = "import hosvd; hosvd.show_config()"
    environment = os.environ | {"HOSVD_ISA": slowest, "OMP_NUM_THREADS": "1"}
    lines = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).splitlines()
    shown = {name: value.strip() for name, value in (line.split(":", 1) for line in lines)}
    assert shown["threads"] == "1"
    assert shown["instruction set"].startswith(slowest)
    assert shown["OpenMP"] == config()["OpenMP"]


def test_a_joblib_worker_fits_its_map_as_the_array_that_it_was(rng):
    """A fit that went block by block would round differently."""
    joblib = pytest.importorskip("joblib")
    x, solver = rng.random((120, 100, 100)), hosvd.HOSVD(3, threads=1)
    kind, model = joblib.Parallel(2)(joblib.delayed(call)(x) for call in (type, solver.fit))
    assert kind is np.memmap
    np.testing.assert_array_equal(model.core, solver.fit(x).core)


def test_a_team_that_shrinks_on_crowded_cores_changes_no_bit():
    """A limit makes OpenMP start fewer threads than a region asks for, and does so every time."""
    script = Path(__file__).with_name("crowded_fits.py").read_text("utf-8")
    (*whole, many), (*shrunk, few) = (
        python_output(script, OMP_DYNAMIC="false", OMP_THREAD_LIMIT=limit) for limit in ("3", "1")
    )
    assert whole == shrunk != []
    assert int(many) >= int(few) + 2 or sys.platform != "linux" or config()["OpenMP"].startswith("NO")
