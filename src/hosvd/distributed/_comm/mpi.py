"""The communicator for MPI, on which an error in one process cannot leave the others waiting.

A process that fails sends a FAILURE message to all others, and every wait also looks for such a message.
"""

import os
import pickle
import signal
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mpi4py import MPI
from mpi4py.util import pkl5

from hosvd._core.tuning import POLL_SECONDS, SLEEP_SECONDS
from hosvd._runtime.signals import HeldSignals
from hosvd.distributed._comm.communicator import Communicator

DATA, FAILURE = 0, 1  # message tags


class _PeerFailed(BaseException):
    """Another process has failed. Not an `Exception`, so that no ordinary handler catches it on its way out."""


class MpiCommunicator(Communicator):
    """Sends pickles whose arrays travel as separate buffers, which keeps their memory order and has no size limit.

    Messages sent and received are counted, so that `close` knows how many are still in flight.
    """

    def __init__(self, mpi_comm: MPI.Intracomm, interrupts: HeldSignals) -> None:
        super().__init__(mpi_comm.rank, mpi_comm.size)
        self.mpi_comm, self.interrupts = pkl5.Intracomm(mpi_comm), interrupts
        self.sent, self.received = [0] * self.size, 0
        self.sending: list[pkl5.Request] = []

    def _send(self, value: Any, process: int, tag: int) -> None:
        self.sending.append(self.mpi_comm.isend(value, process, tag))
        self.sent[process] += 1

    def transfer(self, outgoing: Mapping[int, Any], sources: Collection[int]) -> Mapping[int, Any]:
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
            # MPI may advance a large message only while its sender polls, so a sender never sleeps.
            _pause(sleep=time.monotonic() - started > POLL_SECONDS and not outgoing)

    def announce_failure(self) -> None:
        for process in range(self.size):
            if process != self.process:
                self._send(None, process, FAILURE)

    def close(self, error: BaseException | None) -> list[bytes | None]:
        """Receive every message still in flight, so that MPI can shut down. Return each process's pickled error."""
        packed = None if error is None else _packed(error)
        reports = MPI.Intracomm.alltoall(self.mpi_comm, [(packed, count) for count in self.sent])
        for _ in range(sum(count for _, count in reports) - self.received):
            self.mpi_comm.recv(source=MPI.ANY_SOURCE, tag=MPI.ANY_TAG)
        pkl5.Request.waitall(self.sending)
        self.mpi_comm.Free()
        return [packed for packed, _ in reports]


def _pause(sleep: bool) -> None:
    """Yield the core, in case another process shares it."""
    if sleep or not hasattr(os, "sched_yield"):
        time.sleep(SLEEP_SECONDS if sleep else 0)
    else:
        os.sched_yield()


def _packed(error: BaseException) -> bytes:
    """Pickle an error. One that does not survive pickling is replaced by a built-in base class of it."""
    try:
        pickle.loads(packed := pickle.dumps(error))
    except Exception:
        kinds = (ValueError, TypeError, OSError, MemoryError, LookupError, ArithmeticError)
        kind = next((kind for kind in kinds if isinstance(error, kind)), RuntimeError)
        return pickle.dumps(kind(f"{type(error).__name__}: {error}"))
    return packed


@contextmanager
def mpi_communicator(mpi_comm: MPI.Intracomm) -> Iterator[Communicator]:
    """A communicator on a duplicate of `mpi_comm`. If the `with` block raises on any process, it raises on all."""
    # A message that is half sent or half received would hang both ends.
    with HeldSignals([signal.SIGINT]) as interrupts:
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
