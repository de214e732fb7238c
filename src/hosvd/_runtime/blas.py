"""Holding NumPy's and SciPy's BLAS to one thread, and giving them their threads back.

Most libraries have one limit for the whole process. MKL has one for each calling thread, and so has an
OpenMP build of OpenBLAS, which simply follows OpenMP's setting for that thread.
"""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is found below)
import threadpoolctl

from hosvd._core import machine

Limit: TypeAlias = Callable[[int], int]  # sets a library's number of threads, and returns the one before


class Limits(NamedTuple):
    of_process: list[Limit]
    of_thread: list[Limit]


def _exchange(get: Callable[[], int], put: Callable[[int], Any], threads: int) -> int:
    before = get()
    put(threads)
    return before


@functools.cache
def _limits() -> Limits:
    """Which of the two kinds threadpoolctl sets depends on its version, so a thread's limits are set directly."""
    limits = Limits([], [])
    for pool in threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers:
        library = pool.dynlib
        if pool.internal_api == "mkl":
            limits.of_thread.append(library.MKL_Set_Num_Threads_Local)
        elif getattr(pool, "threading_layer", "") == "openmp" and _follows_openmp(pool):
            get, put = library.omp_get_max_threads, library.omp_set_num_threads
            limits.of_thread.append(functools.partial(_exchange, get, put))
        elif pool.internal_api == "openblas":
            # From threadpoolctl 3.8 its own setter ignores every thread but the first to call it.
            get, put = (pool._get_symbol(f"openblas_{verb}_num_threads") for verb in ("get", "set"))
            limits.of_process.append(functools.partial(_exchange, get, put))
        else:
            limits.of_process.append(functools.partial(_exchange, pool.get_num_threads, pool.set_num_threads))
    return limits


def _follows_openmp(pool: Any) -> bool:
    """On Windows a library does not pass on the functions of its OpenMP runtime."""
    return pool.internal_api == "openblas" and hasattr(pool.dynlib, "omp_set_num_threads")


class _Hold:
    """Limits that the first call to enter sets to one thread, and the last to leave restores."""

    def __init__(self) -> None:
        self.calls = 0
        self.original: list[tuple[Limit, int]] = []

    def enter(self, limits: list[Limit]) -> None:
        self.calls += 1
        if self.calls == 1:
            self.original = [(limit, limit(1)) for limit in limits]

    def leave(self) -> None:
        self.calls -= 1
        if self.calls == 0:
            self.restore()

    def restore(self) -> None:
        while self.original:  # backwards, since two libraries may share one setting
            limit, threads = self.original.pop()
            limit(threads)


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.hold = _Hold()
        self.openmp_threads = 0  # OpenMP's setting from before the hold


_lock, _process, _thread = threading.Lock(), _Hold(), _ThreadState()


def openmp_threads() -> int:
    """OpenMP's number of threads as the user set it. Limiting a BLAS that shares our runtime lowers it."""
    return _thread.openmp_threads if _thread.hold.calls else machine.openmp_threads()


class SerialBlas:
    """A block in which BLAS has one thread. Blocks may nest, and may overlap in several Python threads."""

    def __enter__(self) -> None:
        limits, _thread.openmp_threads = _limits(), openmp_threads()
        with _lock:
            _process.enter(limits.of_process)
            _thread.hold.enter(limits.of_thread)

    def __exit__(self, *error: object) -> None:
        with _lock:
            _thread.hold.leave()
            _process.leave()


def _after_fork() -> None:
    """Only the thread that forked lives on in the child, so the calls of all others will never leave."""
    global _lock
    _lock = threading.Lock()
    _process.calls = _thread.hold.calls
    if not _process.calls:
        _process.restore()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
