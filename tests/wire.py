"""Jobs whose processes are threads, on a transport that keeps what it carries. They need no MPI, and start at once."""

import functools
import io
import pickle
import queue
import sys
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import pytest
from sizes import change, modules_with

from hosvd import DistributedCPD
from hosvd.distributed._comm.communicator import Communicator

COMM = object()  # for a function that runs alone unless it is given a `comm`


class Message(NamedTuple):
    sender: int
    receiver: int
    stage: str
    packed: bytes


class PeerFailed(BaseException):
    pass


class Wire(Communicator):
    def __init__(self, process, size, inboxes, log):
        super().__init__(process, size)
        self.inboxes, self.log = inboxes, log

    def transfer(self, outgoing, sources):
        for receiver, value in outgoing.items():
            packed = pickle.dumps(value, 5)
            self.log.append(Message(self.process, receiver, self.stage, packed))
            self.inboxes[self.process][receiver].put(packed)
        received = {source: self.inboxes[source][self.process].get(timeout=60) for source in sources}
        if None in received.values():
            raise PeerFailed
        return {source: pickle.loads(packed) for source, packed in received.items()}


def unlock_cached_properties(patch):
    """In Python 3.11 all instances share the lock of a cached property, and some of ours wait for messages."""
    modules_with("cached_property")  # imports those that the package loads late
    modules = [each for name, each in sys.modules.items() if name.startswith("hosvd.")]
    for owner in {each for module in modules for each in vars(module).values() if isinstance(each, type)}:
        for member in vars(owner).values():
            if isinstance(member, functools.cached_property):
                patch.setattr(member, "lock", nullcontext(), raising=False)


def run(size, job):
    """Call `job(process)` on so many processes, whose solvers need no `comm`. Returns the results and messages."""
    inboxes = [[queue.SimpleQueue() for _ in range(size)] for _ in range(size)]
    log, local = [], threading.local()

    def main(process):
        local.process = process
        try:
            return job(process)
        except BaseException:
            for inbox in inboxes[process]:
                inbox.put(None)
            raise

    def communicator(_):
        return nullcontext(Wire(local.process, size, inboxes, log))

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(size) as pool:
        change(patch, open_communicator=communicator, check_communicator=lambda _: None)
        unlock_cached_properties(patch)
        futures = [pool.submit(main, process) for process in range(size)]
    for future in futures:
        if not isinstance(future.exception(), PeerFailed):
            future.result()
    return [future.result() for future in futures], log


def numbers_in(messages):
    """Every floating-point number in these messages, with complex ones as two."""
    found = [np.empty(0)]

    class Collector(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, float | np.ndarray) and np.asarray(value).dtype.kind in "fc":
                found.extend([np.ravel(np.real(value)), np.ravel(np.imag(value))])

    for message in messages:
        Collector(io.BytesIO(), 5).dump(pickle.loads(message.packed))
    return np.concatenate(found)


def entries_sent(x, messages):
    """How many non-zeros of `x` were in the messages, with any sign and times any power of two."""
    sent, entries = (np.frexp(np.abs(values))[0] for values in (numbers_in(messages), x[x != 0]))
    return int(np.isin(entries, sent).sum())


def bytes_into_each(messages):
    totals = defaultdict(int)
    for message in messages:
        totals[message.receiver] += len(message.packed)
    return totals


def busiest_in_a_sweep(processes, x, rank):
    """The most bytes that any process receives in one sweep."""
    totals = []
    for sweeps in 1, 2:
        solver = DistributedCPD(rank, method="als", init="random", tol=0, max_iter=sweeps)
        _, messages = run(processes, lambda _, solver=solver: solver.fit(x))
        totals.append(bytes_into_each(message for message in messages if message.stage == "polish"))
    return max(totals[1][process] - totals[0][process] for process in range(processes))
