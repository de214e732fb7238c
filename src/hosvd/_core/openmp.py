"""Loads the kernels' OpenMP runtime, and records two facts that can be seen only around that moment.

A runtime that is told to bind its threads pins the thread that loads it to one core. From then on that
thread's affinity no longer says which cores the process has, either to us or to the next runtime.

GNU's runtime does not survive a fork: the child inherits its record of worker threads but not the
threads, and waits for them for ever.
"""

import ctypes
import importlib
import os
import sys
from pathlib import Path
from typing import NamedTuple

import threadpoolctl

BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
UNBOUND, BOUND_TO_PRIMARY = 0, 2  # values of omp_proc_bind_t under which threads are not spread out
FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, among Linux's flags of a process


class Runtime(NamedTuple):
    bound_cores: frozenset[int] = frozenset()  # the cores over which threads are bound, if they are
    inherited: bool = False  # whether it may have been running in a parent of which this process is a fork
    process: int = os.getpid()  # the one that loaded it


def _loaded_runtimes() -> list[ctypes.CDLL]:
    pools = threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers
    return [pool.dynlib for pool in pools]


def _bound_cores(runtimes: list[ctypes.CDLL]) -> frozenset[int]:
    cores: set[int] = set()
    for runtime in runtimes:
        has_places = hasattr(runtime, "omp_get_num_places")  # since OpenMP 4.5
        if has_places and runtime.omp_get_proc_bind() not in (UNBOUND, BOUND_TO_PRIMARY):
            for place in range(runtime.omp_get_num_places()):
                members = (ctypes.c_int * runtime.omp_get_place_num_procs(place))()
                runtime.omp_get_place_proc_ids(place, members)
                cores.update(members)
    return frozenset(cores)


def _is_a_fork() -> bool:
    try:
        # The main thread's file, since QEMU replaces /proc/self/stat by one without flags.
        after_name = Path(f"/proc/self/task/{os.getpid()}/stat").read_bytes().rpartition(b")")[2]
    except OSError:
        return False
    return bool(int(after_name.split()[6]) & FORKED_WITHOUT_EXEC)


def _load() -> Runtime:
    if sys.platform != "linux":  # elsewhere we read no affinity, and the runtimes are not GNU's
        return Runtime()
    binding, forked = any(name in os.environ for name in BINDING_VARIABLES), _is_a_fork()
    if not binding and not forked:
        return Runtime()
    earlier = _loaded_runtimes()
    # If another package's runtime has pinned this thread, ours must still find all the cores.
    cores = _bound_cores(earlier) if binding else frozenset()
    pinned = os.sched_getaffinity(0)
    if cores:
        os.sched_setaffinity(0, cores)
    importlib.import_module("hosvd._core.machine").openmp_threads()  # LLVM's runtime starts at its first call
    if cores:
        os.sched_setaffinity(0, pinned)
    runtimes = _loaded_runtimes()
    # If no runtime was added, ours was there before. Those of LLVM and Intel restart in a child by themselves.
    shares_gnus = len(runtimes) == len(earlier) and not all(hasattr(r, "__kmpc_fork_call") for r in runtimes)
    return Runtime(
        bound_cores=_bound_cores(runtimes) if binding else frozenset(),
        inherited=forked and shares_gnus,
    )


RUNTIME = _load()
