"""The communicator for MPI, on which an error in one process cannot leave the others waiting."""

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

from hosvd.distributed._comm.communicator import Communicator

DATA, FAILURE = 0, 1
POLL_SECONDS = 0.02  # seconds for which a process polls before it begins to sleep
SLEEP_SECONDS = 2e-4


class _PeerFailed(BaseException):
    """Another process has failed."""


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


class MpiCommunicator(Communicator):
    """Messages are pickles with their arrays out of band, which keeps memory order and has no size limit."""

    def __init__(self, mpi_comm: MPI.Intracomm, interrupts: _Interrupts) -> None:
        self.mpi_comm, self.interrupts = pkl5.Intracomm(mpi_comm), interrupts
        self.process, self.size = mpi_comm.rank, mpi_comm.size
        self.sent, self.received = [0] * self.size, 0
        self.sending: list[pkl5.Request] = []

    def _send(self, value: Any, process: int, tag: int) -> None:
        self.sending.append(self.mpi_comm.isend(value, process, tag))
        self.sent[process] += 1

    def exchange(self, outgoing: Mapping[int, Any], sources: Collection[int]) -> Mapping[int, Any]:
        self.interrupts.held = True
        for process, value in outgoing.items():
            self._send(value, process, DATA)
        received: dict[int, Any] = {}
        started = time.monotonic()
        while True:
            self.interrupts.deliver()
            for process in sources:
                if process not in received and (message := self.mpi_comm.improbe(process, DATA)) is not None:
                    self.received += 1
                    received[process] = message.recv()
            if pkl5.Request.testall(self.sending)[0] and len(received) == len(sources):
                self.sending.clear()
                self.interrupts.held = False
                self.interrupts.deliver()
                return received
            if self.mpi_comm.Iprobe(MPI.ANY_SOURCE, FAILURE):
                raise _PeerFailed
            # A large message may move only while its sender polls.
            _pause(sleep=time.monotonic() - started > POLL_SECONDS and not outgoing)

    def announce_failure(self) -> None:
        for process in range(self.size):
            if process != self.process:
                self._send(None, process, FAILURE)

    def close(self, error: BaseException | None) -> list[bytes | None]:
        """Take in every message that is under way, so that MPI can shut down. Returns each process's error."""
        packed = None if error is None else _packed(error)
        reports = MPI.Intracomm.alltoall(self.mpi_comm, [(packed, count) for count in self.sent])
        for _ in range(sum(count for _, count in reports) - self.received):
            self.mpi_comm.recv(source=MPI.ANY_SOURCE, tag=MPI.ANY_TAG)
        pkl5.Request.waitall(self.sending)
        self.mpi_comm.Free()
        return [packed for packed, _ in reports]


def _pause(sleep: bool) -> None:
    """Let a process that shares this core go on."""
    if sleep or not hasattr(os, "sched_yield"):
        time.sleep(SLEEP_SECONDS if sleep else 0)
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
def mpi_communicator(mpi_comm: MPI.Intracomm) -> Iterator[Communicator]:
    """A private copy of `mpi_comm`. If the block raises on any process, it raises on all."""
    with _Interrupts() as interrupts:
        comm = MpiCommunicator(mpi_comm.Dup(), interrupts)
        try:
            try:
                interrupts.held = False
                yield comm
            finally:
                interrupts.held = True
        except _PeerFailed:
            pass
        except BaseException as error:
            comm.announce_failure()
            comm.close(error)
            raise
        errors = comm.close(None)
    for process, packed in enumerate(errors):
        if packed is not None:
            remote = pickle.loads(packed)
            remote.add_note(f"This error was raised on process {process}.")
            raise remote
