"""The thread policy: one pool, OpenMP's, with BLAS kept to one thread beneath it.

Threaded BLAS and OpenMP regions in turn fight over cores, because idle workers spin.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from hosvd._core import machine
from hosvd._core.openmp import RUNTIME
from hosvd._runtime.blas import SerialBlas, openmp_threads
from hosvd._runtime.cgroups import cpu_quota
from hosvd._runtime.options import check_count

# OpenMP aborts the process when it cannot start a thread, so absurd counts are refused. This round number is above
# the cores of any one machine, and below the usual limits on a process.
MAX_THREADS = 1024

_scope_threads: ContextVar[int | None] = ContextVar("threads", default=None)
_forked = RUNTIME.inherited or RUNTIME.process != os.getpid()


def usable_cores() -> frozenset[int]:
    """The cores on which this process's threads may run, even if OpenMP has pinned the present one."""
    if sys.platform != "linux":
        return frozenset(range(os.cpu_count() or 1))
    return RUNTIME.bound_cores or frozenset(os.sched_getaffinity(0))


def default_threads() -> int:
    """OpenMP's own default ignores quotas, and any change of affinity since it was loaded."""
    return int(min(openmp_threads(), len(usable_cores()), cpu_quota()))


def check_threads(threads: int | None) -> None:
    if threads is not None:
        check_count("threads", threads, maximum=MAX_THREADS)


def thread_count() -> int:
    """The number of threads that a kernel may start now."""
    if _forked or not machine.openmp_version():
        return 1
    return _scope_threads.get() or default_threads()


@contextmanager
def thread_scope(threads: int | None = None) -> Iterator[None]:
    """Run one public call on `threads` threads; None keeps an enclosing scope's number, or the default."""
    check_threads(threads)
    token = _scope_threads.set(int(threads or _scope_threads.get() or default_threads()))
    try:
        with SerialBlas():
            yield
    finally:
        _scope_threads.reset(token)


def _after_fork() -> None:
    """A child inherits OpenMP's record of worker threads but not the threads, and would wait for them."""
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
