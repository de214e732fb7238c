"""The thread policy: one pool, OpenMP's, with BLAS kept to one thread beneath it.

Threaded BLAS and OpenMP regions in turn fight over cores, because idle workers spin.
"""

import functools
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the guard finds it)
import threadpoolctl

from hosvd._core import machine
from hosvd._runtime.options import check_count

# OpenMP aborts the process when it cannot start a thread.
MAX_THREADS = 1024

_scope_threads: ContextVar[int | None] = ContextVar("threads", default=None)


@functools.cache
def cpu_quota(cgroup: Path = Path("/sys/fs/cgroup")) -> float:
    """The cores' worth of time that a container allows, which OpenMP ignores."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = " ".join((cgroup / name).read_text() for name in names).split()
        except OSError:
            continue
        if quota not in ("max", "-1"):
            return math.ceil(int(quota) / int(period))
    return math.inf


def default_threads() -> int:
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else math.inf
    return int(min(machine.openmp_threads(), affinity, cpu_quota()))


def check_threads(threads: int | None) -> None:
    if threads is not None:
        check_count("threads", threads, maximum=MAX_THREADS)


def thread_count() -> int:
    """The number of threads that a kernel may start now."""
    if _guard.forked or not machine.openmp_version():
        return 1
    return _scope_threads.get() or default_threads()


@contextmanager
def thread_scope(threads: int | None = None) -> Iterator[None]:
    """Run one public call on `threads` threads; None keeps an enclosing scope's number, or the default."""
    check_threads(threads)
    token = _scope_threads.set(int(threads or _scope_threads.get() or default_threads()))
    _guard.enter()
    try:
        yield
    finally:
        _guard.leave()
        _scope_threads.reset(token)


@functools.cache
def _shared_blas_pools() -> list[Any]:
    """MKL and OpenMP builds of OpenBLAS share our pool and go serial inside a region, so need no limit."""
    pools = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    return [p for p in pools if p.internal_api != "mkl" and getattr(p, "threading_layer", "") != "openmp"]


class _BlasGuard:
    """BLAS limits are process-wide, so the first call to enter sets them and the last to leave lifts them."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.calls = 0
        self.original: list[int] = []
        self.forked = False

    def enter(self) -> None:
        with self.lock:
            self.calls += 1
            if self.calls == 1:
                self.original = [pool.num_threads for pool in _shared_blas_pools()]
                self.set_limits([1] * len(self.original))

    def leave(self) -> None:
        with self.lock:
            self.calls = max(self.calls - 1, 0)
            if self.calls == 0:
                self.set_limits(self.original)

    def set_limits(self, limits: list[int]) -> None:
        for pool, limit in zip(_shared_blas_pools(), limits, strict=False):
            # From threadpoolctl 3.8 the public setter ignores every thread but the first to call it.
            getattr(pool, "_real_set_num_threads", pool.set_num_threads)(limit)

    def after_fork(self) -> None:
        """A child inherits OpenMP's record of worker threads but not the threads, and would wait for them."""
        self.forked = True
        self.lock = threading.Lock()
        if self.calls:
            self.calls = 0
            self.set_limits(self.original)


_guard = _BlasGuard()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_guard.after_fork)
