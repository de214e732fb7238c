"""Under mpiexec or srun: whether the processes are one job, or each runs a job of its own.

Only MPI can tell what the other processes were asked to do, and it starts only once every one of them starts it.
"""

import argparse
import hashlib
import os
import select
import stat
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from hosvd._cli import watchdog
from hosvd._cli.arguments import Parser
from hosvd._runtime.cgroups import cpu_quota
from hosvd._runtime.threads import default_threads

PATIENCE = 30  # seconds for which a process waits for the others, unless --mpi says that they will come
ALONE = "add --no-mpi if each process has a job of its own"


def add_launcher_options(parser: Parser) -> None:
    parser.add_argument(
        "--mpi",
        action=argparse.BooleanOptionalAction,
        help="under mpiexec or srun: all processes share this job or, with --no-mpi, each runs its own "
        "(default: they share it if all have the same arguments and working folder)",
    )


def shared_job(arguments: Sequence[str], mpi: bool | None) -> Any:
    """The communicator of all processes if they share this command, or None if this one runs alone."""
    size = _job_size()
    if mpi is False or size == 1 or (size is None and not mpi and "PMIX_RANK" not in os.environ):
        return None
    if not _can_start_mpi():
        if mpi:
            raise ValueError(
                "--mpi cannot reach the launcher, which serves one MPI program in each of its processes: "
                "give this command an mpiexec or srun of its own"
            )
        return None
    started_here = "mpi4py.MPI" not in sys.modules
    with nullcontext() if mpi else _deadline():
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            if size is None and not mpi and os.environ["PMIX_RANK"] == "0":
                return None  # this may be the only process; if it is not, the others report the error
            raise ImportError(
                f"on several processes hosvd needs mpi4py, which its 'mpi' extra has ({error}); {ALONE}"
            ) from error
        world = MPI.COMM_WORLD
        if world.size < (size or 1):
            raise ValueError(
                f"the launcher started {size} processes that cannot meet: "
                f"use the mpiexec of mpi4py's MPI library, or {ALONE}"
            )
        same_arguments, same_folder = _all_equal(world, *arguments), _all_equal(world, os.getcwd())
        demanded = any(world.allgather(mpi))
    if demanded and not same_arguments:
        raise ValueError("with --mpi all processes must have the same arguments, and they differ")
    if world.size > 1 and same_arguments and (same_folder or demanded):
        return world
    if started_here:  # now, or else each job would wait at its exit for the slowest
        MPI.Finalize()
    return None


def share_of_host() -> int | None:
    """The threads for a job that runs alone beside the launcher's other processes; None without any."""
    neighbours = _first_number("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE") or 1
    if neighbours == 1:
        return None
    return max(1, min(default_threads(), int(min(os.cpu_count() or 1, cpu_quota()) / neighbours)))


def _first_number(*variables: str) -> int | None:
    return next((int(os.environ[name]) for name in variables if os.environ.get(name, "").isdigit()), None)


def _job_size() -> int | None:
    """As MPICH and its kin, Open MPI, or Slurm through PMIx give it. Without PMI, Slurm's tasks cannot meet."""
    slurm = ["SLURM_STEP_NUM_TASKS"] if "PMIX_RANK" in os.environ else []
    return _first_number("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", *slurm)


def _can_start_mpi() -> bool:
    """False if an earlier program of this process has used up the link to the launcher, or has kept it from us.

    The launcher's variables are inherited all the same, and MPI would abort.
    """
    if "mpi4py.MPI" in sys.modules and (mpi := sys.modules["mpi4py.MPI"]):
        return not mpi.Is_finalized()
    if (link := _first_number("PMI_FD")) is None:
        return True
    try:
        # The launcher never speaks first, so a socket with something to read has been closed.
        return stat.S_ISSOCK(os.fstat(link).st_mode) and not select.select([link], [], [], 0)[0]
    except OSError:
        return False


def _all_equal(world: Any, *words: str) -> bool:
    """Digests have one size, and are not unpickled: the other processes may be any MPI program."""
    own = hashlib.sha256(b"\0".join(map(os.fsencode, words))).digest()
    everyones = bytearray(len(own) * world.size)
    world.Allgather(own, everyones)
    return bool(everyones == own * world.size)


@contextmanager
def _deadline() -> Iterator[None]:
    """End this process with an error if the block takes too long.

    Going on alone is no way out: when a process that has begun to start MPI exits, MPICH's launcher kills
    the other programs and reports success.
    """
    message = (
        f"hosvd: error: the launcher's other processes did not all start hosvd tucker or cp within {PATIENCE} s: "
        f"{ALONE}, or --mpi to wait for them"
    )
    command = [sys.executable, "-I", "-S", watchdog.__file__, str(os.getpid()), str(PATIENCE), message]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as guard:
        try:
            yield
        finally:
            guard.kill()
