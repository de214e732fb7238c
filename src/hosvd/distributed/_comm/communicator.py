"""Collective operations among the processes of a fit, all built on one point-to-point `exchange`."""

import operator
import pickle
from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Mapping
from typing import Any, TypeAlias, TypeVar, cast

Result = TypeVar("Result")

# A generator that pauses whenever it must communicate. It yields the arguments of `Communicator.transfer`,
# and is resumed with the messages that arrived. `Communicator.interleave` drives such tasks.
Task: TypeAlias = Generator[tuple[Mapping[int, Any], Collection[int]], Mapping[int, Any], Result]


class Communicator:
    """A group of `size` processes, of which this one has the index `process` (its MPI rank).

    Process 0 is the root. Collective operations must be called by all processes. This base class is a group of
    one; `MpiCommunicator` overrides `transfer`.

    `traffic` holds the rounds, messages and bytes that this process has sent, under the `stage` that was set
    at the time.
    """

    def __init__(self, process: int = 0, size: int = 1) -> None:
        self.process, self.size = process, size
        self._parent, self._children = (process - 1) // 2, range(size)[2 * process + 1 : 2 * process + 3]
        self.stage = "input"
        self.traffic: dict[str, list[int]] = {}

    def transfer(self, outgoing: Mapping[int, Any], sources: Collection[int]) -> Mapping[int, Any]:
        """Send `outgoing[p]` to each process p, and return the next message from each of `sources`."""
        return {}

    def exchange(self, outgoing: Mapping[int, Any], sources: Collection[int]) -> Mapping[int, Any]:
        """A `transfer` that is counted in `traffic`."""
        if outgoing:
            counts = self.traffic.setdefault(self.stage, [0, 0, 0])
            counts[0] += 1
            counts[1] += len(outgoing)
            counts[2] += sum(map(message_bytes, outgoing.values()))
        return self.transfer(outgoing, sources)

    def broadcast(self, value: Result | None) -> Result:
        """Return the root's `value` on every process. It travels down a binary tree."""
        if self.process:
            value = self.exchange({}, [self._parent])[self._parent]
        self.exchange(dict.fromkeys(self._children, value), ())
        return cast(Result, value)

    def reduce(self, value: Any, add: Callable[[Any, Any], Any] = operator.iadd) -> Any:
        """Return, on the root, the sum of all processes' values: arrays are added, lists concatenated.

        The order of the additions is fixed, so results repeat. `value` is overwritten, and the other
        processes get only a partial sum.
        """
        for child in self._children:
            value = add(value, self.exchange({}, [child])[child])
        if self.process:
            self.exchange({self._parent: value}, ())
        return value

    def all_reduce(self, value: Any, add: Callable[[Any, Any], Any] = operator.iadd) -> Any:
        """The result of `reduce`, with the same bits on every process."""
        return self.broadcast(self.reduce(value, add))

    def all_gather(self, value: Result) -> list[Result]:
        """Return the list of all processes' values on every process.

        This is Bruck's algorithm. Each round doubles the run of values that a process knows, from its own onwards,
        so it receives each value once and no process carries more than another.
        """
        values = [value]
        while (known := len(values)) < self.size:
            to, source = (self.process - known) % self.size, (self.process + known) % self.size
            values += self.exchange({to: values[: self.size - known]}, [source])[source]
        return values[self.size - self.process :] + values[: self.size - self.process]

    def all_to_all(self, message_for: Callable[[int], Result]) -> list[Result]:
        """Send `message_for(p)` to each process p, one at a time, and return what each has sent to this one."""
        received = {self.process: message_for(self.process)}
        for shift in range(1, self.size):
            to, source = (self.process + shift) % self.size, (self.process - shift) % self.size
            received[source] = self.exchange({to: message_for(to)}, [source])[source]
        return [received[process] for process in range(self.size)]

    def interleave(self, tasks: Mapping[int, Task[Result]]) -> dict[int, Result]:
        """Run tasks in lockstep, with one `transfer` for all of them in each step, and return their results.

        Running them one after another would leave the peers of the later ones idle. A task talks to those with the
        same key on other processes, and counts its own messages.
        """
        results = {}
        inboxes: dict[int, Any] = dict.fromkeys(tasks)
        while inboxes:
            outgoing: dict[int, dict[int, Any]] = defaultdict(dict)
            sources = {}
            for key, inbox in inboxes.items():
                try:
                    sends, sources[key] = tasks[key].send(inbox)
                except StopIteration as stop:
                    results[key] = stop.value
                else:
                    for peer, value in sends.items():
                        outgoing[peer][key] = value
            received = self.transfer(outgoing, {peer for peers in sources.values() for peer in peers})
            inboxes = {key: {peer: received[peer][key] for peer in peers} for key, peers in sources.items()}
        return results


def message_bytes(value: Any) -> int:
    """The size of a value as it is sent: its pickle, and the arrays that travel beside it."""
    buffers: list[pickle.PickleBuffer] = []
    header = pickle.dumps(value, 5, buffer_callback=buffers.append)
    return len(header) + sum(memoryview(buffer).nbytes for buffer in buffers)
