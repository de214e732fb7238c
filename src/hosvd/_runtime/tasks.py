"""Running a few short calls that release the GIL at the same time, on threads of their own."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from hosvd._core.openmp import RUNTIME
from hosvd._core.tuning import WORTH_A_THREAD
from hosvd._runtime.blas import SerialBlas
from hosvd._runtime.threads import thread_count

Result = TypeVar("Result")


def side_by_side(work: float, calls: Sequence[Callable[[], Result]]) -> list[Result]:
    """The results of `calls`, each of about this much work, taken at once if there is a thread for each.

    No call is ever left running, so Ctrl-C waits for them: each must take well under a second.
    """
    if work < WORTH_A_THREAD or not 1 < len(calls) <= thread_count():
        return [call() for call in calls]
    with ThreadPoolExecutor(len(calls) - 1) as pool:
        others = [pool.submit(on_a_new_thread, call) for call in calls[1:]]
        return [calls[0](), *(other.result() for other in others)]


def on_a_new_thread(call: Callable[[], Result]) -> Result:
    """A thread inherits the affinity of its parent, which OpenMP may have pinned, but not its limits on BLAS."""
    with SerialBlas():  # first, since LLVM's runtime pins a thread when that first calls it
        if sys.platform == "linux" and RUNTIME.bound_cores:
            os.sched_setaffinity(0, RUNTIME.bound_cores)
        return call()
