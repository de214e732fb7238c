"""Opening a fit on one process or on many: the transport, the threads and the progress bar."""

import dataclasses
import numbers
import os
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

from hosvd._model.solver import Solver
from hosvd._runtime.progress import progress_scope
from hosvd._runtime.threads import cpu_quota, default_threads, thread_scope
from hosvd.distributed._world import World

PER_RANK = ("comm", "threads", "progress", "callback", "rng")  # options in which ranks may differ


class Seat(NamedTuple):
    """Where a rank runs."""

    host: str
    cores: frozenset[int]


@contextmanager
def checking_options(solver: Solver, comm: Any) -> Iterator[None]:
    """Among several ranks a refusal waits for the fit, since one that left now would leave the others waiting."""
    mpi = sys.modules.get("mpi4py.MPI")  # importing it would start MPI
    if comm is not None and not (mpi and isinstance(comm, mpi.Intracomm) and comm):
        raise TypeError(f"comm must be None or an mpi4py communicator such as MPI.COMM_WORLD, got {comm!r}")
    try:
        yield
    except (TypeError, ValueError) as error:
        if comm is None or comm.size == 1:
            raise
        solver.__dict__["_refusal"] = error


def threads_for(own: Seat, seats: Sequence[Seat]) -> int:
    """A rank's share of the cores on which it may run, and of its host's quota."""
    neighbours = [seat for seat in seats if seat.host == own.host]
    rivals = sum(not seat.cores.isdisjoint(own.cores) for seat in neighbours)
    return max(1, int(min(default_threads(), len(own.cores) / rivals, cpu_quota() / len(neighbours))))


def _own_seat() -> Seat:
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return Seat(socket.gethostname(), frozenset(cores))


def _plain_options(solver: Solver) -> dict[str, Any]:
    """The options, with arrays left out, since only rank 0's are used."""

    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(plain, value))
        return value if value is None or isinstance(value, str | numbers.Number) else ...

    names = [field.name for field in dataclasses.fields(solver) if field.name not in (*PER_RANK, "init")]
    return {"solver": type(solver).__name__} | {name: plain(getattr(solver, name)) for name in names}


def transport(comm: Any) -> AbstractContextManager[World]:
    if comm is None:
        return nullcontext(World())
    from hosvd.distributed._mpi import mpi_world

    return mpi_world(comm)


@contextmanager
def session(solver: Solver, comm: Any) -> Iterator[World]:
    with transport(comm) as world:
        if "_refusal" in vars(solver):
            raise vars(solver)["_refusal"]
        options = _plain_options(solver)
        for name, value in world.broadcast(options).items():
            if options[name] != value:
                raise ValueError(
                    f"{name} is {value!r} on rank 0 but {options[name]!r} on rank {world.rank}: "
                    "all ranks must make the same call"
                )
        seats = world.everyone(_own_seat())
        threads = solver.threads or (threads_for(seats[world.rank], seats) if world.size > 1 else None)
        with thread_scope(threads), progress_scope(solver.progress and world.rank == 0):
            yield world
