"""Opening a fit on one process or on many: the communicator, the threads and the progress bar."""

import dataclasses
import numbers
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

from hosvd._model.solver import Solver
from hosvd._runtime.cgroups import cpu_quota
from hosvd._runtime.progress import progress_scope
from hosvd._runtime.threads import default_threads, thread_scope, usable_cores
from hosvd.distributed._comm.communicator import Communicator

# The options in which processes may differ.
PER_PROCESS = ("comm", "threads", "progress", "callback", "rng", "checkpoint")


class Placement(NamedTuple):
    """Where a process runs."""

    host: str
    cores: frozenset[int]


def check_communicator(mpi_comm: Any) -> None:
    mpi = sys.modules.get("mpi4py.MPI")  # importing it would start MPI
    if mpi_comm is not None and not (mpi and isinstance(mpi_comm, mpi.Intracomm) and mpi_comm):
        raise TypeError(
            f"comm must be None or an mpi4py communicator such as MPI.COMM_WORLD, got {mpi_comm!r}"
        )


@contextmanager
def checking_options(solver: Solver, mpi_comm: Any) -> Iterator[None]:
    """Wraps a solver's checks of its options. With several processes, their error is kept for `session` to raise.

    A process that raised in the constructor would never call `fit`, and the others would wait there forever.
    """
    check_communicator(mpi_comm)
    try:
        yield
    except (TypeError, ValueError) as error:
        if mpi_comm is None or mpi_comm.size == 1:
            raise
        solver.__dict__["_refusal"] = error


def threads_for(own: Placement, placements: Sequence[Placement]) -> int:
    """A process's share of the cores on which it may run, and of its host's quota."""
    neighbours = [placement for placement in placements if placement.host == own.host]
    rivals = sum(not placement.cores.isdisjoint(own.cores) for placement in neighbours)
    return max(1, int(min(default_threads(), len(own.cores) / rivals, cpu_quota() / len(neighbours))))


def _own_placement() -> Placement:
    return Placement(socket.gethostname(), usable_cores())


def _plain_options(solver: Solver) -> dict[str, Any]:
    """The options that all processes must agree on. Arrays are left out, since only the root's are used."""

    def comparable(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: comparable(item) for key, item in value.items()}
        if isinstance(value, tuple):
            return tuple(map(comparable, value))
        return value if value is None or isinstance(value, str | numbers.Number) else ...

    names = [field.name for field in dataclasses.fields(solver) if field.name not in (*PER_PROCESS, "init")]
    return {"solver": type(solver).__name__} | {name: comparable(getattr(solver, name)) for name in names}


def open_communicator(mpi_comm: Any) -> AbstractContextManager[Communicator]:
    """A context with the communicator for an mpi4py one, or for this process alone if that is None."""
    if mpi_comm is None:
        return nullcontext(Communicator())
    from hosvd.distributed._comm.mpi import mpi_communicator

    return mpi_communicator(mpi_comm)


@contextmanager
def session(solver: Solver, mpi_comm: Any) -> Iterator[Communicator]:
    """The context of one fit: it checks that the processes made the same call, and sets their threads."""
    with open_communicator(mpi_comm) as comm:
        if "_refusal" in vars(solver):
            raise vars(solver)["_refusal"]
        options = _plain_options(solver)
        for name, value in comm.broadcast(options).items():
            if options[name] != value:
                raise ValueError(
                    f"{name} is {value!r} on process 0 but {options[name]!r} on process {comm.process}: "
                    "all processes must make the same call"
                )
        placements = comm.all_gather(_own_placement())
        threads = solver.threads or (
            threads_for(placements[comm.process], placements) if comm.size > 1 else None
        )
        with thread_scope(threads), progress_scope(solver.progress and comm.process == 0):
            yield comm
