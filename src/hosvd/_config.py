"""What this build has."""

import platform
from importlib.metadata import version

import threadpoolctl

from hosvd._core import machine
from hosvd._runtime.threads import thread_count


def show_config() -> None:
    """Print the versions, OpenMP support, default thread count, instruction set and BLAS libraries in use.

    Include it in any report of a fault or of poor speed. The command ``hosvd info`` prints the same.

    Examples
    --------
    >>> import hosvd
    >>> hosvd.show_config()
    hosvd: ...
    """
    openmp = machine.openmp_version()
    pools = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]
    blas = [f"{p['internal_api']} {p['version']} {p.get('architecture') or ''}".strip() for p in pools]
    rows = {
        "hosvd": version("hosvd"),
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "NumPy": version("numpy"),
        "SciPy": version("scipy"),
        "OpenMP": f"yes ({openmp})" if openmp else "NO: this build runs on one thread",
        "threads": thread_count(),
        "instruction set": f"{machine.instruction_set()} (of {', '.join(machine.instruction_sets())})",
        "BLAS": "; ".join(blas) or "none that threadpoolctl controls",
    }
    for name, value in rows.items():
        print(f"{name + ':':17}{value}")
