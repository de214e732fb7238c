"""The MPI transport. No rank waits without listening for an alarm, so an error on one cannot hang another."""

import os
import pickle
import signal
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from mpi4py import MPI
from mpi4py.util import pkl5

from hosvd.distributed._world import World

DATA, ALARM = 0, 1
PATIENCE = 0.02  # seconds for which a rank polls before it begins to nap
NAP = 2e-4


class _Alarm(BaseException):
    """Another rank has failed."""


class _Interrupts:
    """Holds Ctrl-C back while messages are handled: one that is half sent or half received hangs both ends."""

    def __init__(self) -> None:
        self.handler: Any = signal.getsignal(signal.SIGINT)
        self.active = callable(self.handler) and threading.current_thread() is threading.main_thread()
        self.held, self.pending = True, False

    def __enter__(self) -> Self:
        if self.active:
            signal.signal(signal.SIGINT, self._receive)
        return self

    def __exit__(self, *error: object) -> None:
        if self.active:
            signal.signal(signal.SIGINT, self.handler)
        self.deliver()

    def _receive(self, number: int, frame: object) -> None:
        self.pending = True
        if not self.held:
            self.deliver()

    def deliver(self) -> None:
        if self.pending:
            held, self.held, self.pending = (
                self.held,
                True,
                False,
            )  # if it raises, the job is wound up in peace
            self.handler(signal.SIGINT, None)
            self.held = held


class MpiWorld(World):
    """Messages are pickles with their arrays out of band, which keeps memory order and has no size limit."""

    def __init__(self, comm: MPI.Intracomm, interrupts: _Interrupts) -> None:
        self.comm, self.interrupts = pkl5.Intracomm(comm), interrupts
        self.rank, self.size = comm.rank, comm.size
        self.sent, self.received = [0] * self.size, 0
        self.sending: list[pkl5.Request] = []

    def _send(self, value: Any, rank: int, tag: int) -> None:
        self.sending.append(self.comm.isend(value, rank, tag))
        self.sent[rank] += 1

    def exchange(self, outgoing: Mapping[int, Any], sources: Collection[int]) -> Mapping[int, Any]:
        self.interrupts.held = True
        for rank, value in outgoing.items():
            self._send(value, rank, DATA)
        received: dict[int, Any] = {}
        started = time.monotonic()
        while True:
            self.interrupts.deliver()
            for rank in sources:
                if rank not in received and (message := self.comm.improbe(rank, DATA)) is not None:
                    self.received += 1
                    received[rank] = message.recv()
            if pkl5.Request.testall(self.sending)[0] and len(received) == len(sources):
                self.sending.clear()
                self.interrupts.held = False
                self.interrupts.deliver()
                return received
            if self.comm.Iprobe(MPI.ANY_SOURCE, ALARM):
                raise _Alarm
            # A large message may move only while its sender polls.
            _pause(nap=time.monotonic() - started > PATIENCE and not outgoing)

    def raise_alarm(self) -> None:
        for rank in range(self.size):
            if rank != self.rank:
                self._send(None, rank, ALARM)

    def close(self, error: BaseException | None) -> list[bytes | None]:
        """Take in every message that is under way, so that MPI can shut down. Returns each rank's error."""
        packed = None if error is None else _packed(error)
        reports = MPI.Intracomm.alltoall(self.comm, [(packed, count) for count in self.sent])
        for _ in range(sum(count for _, count in reports) - self.received):
            self.comm.recv(source=MPI.ANY_SOURCE, tag=MPI.ANY_TAG)
        pkl5.Request.waitall(self.sending)
        self.comm.Free()
        return [packed for packed, _ in reports]


def _pause(nap: bool) -> None:
    """Let a rank that shares this core go on."""
    if nap or not hasattr(os, "sched_yield"):
        time.sleep(NAP if nap else 0)
    else:
        os.sched_yield()


def _packed(error: BaseException) -> bytes:
    """The error as a pickle that opens, if need be as the nearest of its base classes."""
    try:
        pickle.loads(packed := pickle.dumps(error))
    except Exception:
        kinds = (ValueError, TypeError, OSError, MemoryError, LookupError, ArithmeticError)
        kind = next((kind for kind in kinds if isinstance(error, kind)), RuntimeError)
        return pickle.dumps(kind(f"{type(error).__name__}: {error}"))
    return packed


@contextmanager
def mpi_world(comm: MPI.Intracomm) -> Iterator[World]:
    """A private copy of `comm`. If the block raises on any rank, it raises on all."""
    with _Interrupts() as interrupts:
        world = MpiWorld(comm.Dup(), interrupts)
        try:
            try:
                interrupts.held = False
                yield world
            finally:
                interrupts.held = True
        except _Alarm:
            pass
        except BaseException as error:
            world.raise_alarm()
            world.close(error)
            raise
        errors = world.close(None)
    for rank, packed in enumerate(errors):
        if packed is not None:
            remote = pickle.loads(packed)
            remote.add_note(f"This error was raised on rank {rank}.")
            raise remote
