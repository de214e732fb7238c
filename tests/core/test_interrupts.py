"""Ctrl-C ends long calls, and leaves nothing running."""

import signal
import threading

import numpy as np
import pytest
from processes import python_output

from hosvd._core.tuning import WORTH_A_THREAD
from hosvd._runtime.tasks import side_by_side
from hosvd._runtime.threads import thread_count, thread_scope

INTERRUPTED = """
import signal, threading, numpy as np, hosvd
from hosvd._linalg import bases, eigen, triangle
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
vast = np.broadcast_to(np.random.default_rng(0).random((300, 1, 1000)), (300, 3000, 1000))
square = np.random.default_rng(0).random((5000, 5000))
definite = square + square.T + 5000 * np.eye(5000)

def for_ever(call):
    while True:
        call()

for call in (
    lambda: hosvd.HOSVD(5).fit(vast),
    lambda: hosvd.CPD(200, method="als", init="random", tol=0).fit(vast),
    lambda: hosvd.svd(square, precondition=False),
    lambda: hosvd.svd(square * np.logspace(0, -9, 5000)),
    lambda: eigen.eigenpairs(definite),
    lambda: triangle.pivoted_cholesky(definite, 0),
    lambda: bases.complete(square[:, :2500], 5000),
):
    timer = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    try:
        timer.start()
        for_ever(call)
    except KeyboardInterrupt:
        timer.join()
        print(threading.active_count())
"""


def test_ctrl_c_ends_long_calls_and_the_process_can_exit():
    assert python_output(INTERRUPTED) == ["1"] * 7


def test_calls_side_by_side_are_all_over_when_one_is_interrupted():
    interrupted, finished = threading.Event(), []

    def interrupt():
        interrupted.set()
        signal.default_int_handler(signal.SIGINT, None)

    def outlast():
        interrupted.wait()
        finished.append(np.linalg.qr(np.ones((300, 300))))

    with thread_scope(2):
        if thread_count() == 1:
            pytest.skip("needs OpenMP")
        with pytest.raises(KeyboardInterrupt):
            side_by_side(WORTH_A_THREAD, [interrupt, outlast])
    assert len(finished) == 1
