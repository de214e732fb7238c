"""Collective operations among the processes of a fit, all built on one point-to-point `exchange`."""

from collections.abc import Collection, Generator, Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

Result = TypeVar("Result")

# A generator that pauses whenever it must communicate. It yields the arguments of `Communicator.exchange`,
# and is resumed with the messages that arrived. `Communicator.interleave` drives such tasks.
Task: TypeAlias = Generator[tuple[Mapping[int, Any], Collection[int]], Mapping[int, Any], Result]


class Communicator:
    """A group of `size` processes, of which this one has the index `process` (its MPI rank).

    Process 0 is the root. Collective operations must be called by all processes, and pass their messages
    along a binary tree. This base class is a group of one; `MpiCommunicator` overrides `exchange`.
    """

    process = 0
    size = 1

    def exchange(self, outgoing: Mapping[int, Any], sources: Collection[int]) -> Mapping[int, Any]:
        """Send `outgoing[p]` to each process p, and return the next message from each of `sources`."""
        return {}

    @property
    def _parent(self) -> int:
        return (self.process - 1) // 2

    @property
    def _children(self) -> range:
        return range(2 * self.process + 1, min(2 * self.process + 3, self.size))

    def broadcast(self, value: Any) -> Any:
        """Return the root's `value` on every process."""
        if self.process:
            value = self.exchange({}, [self._parent])[self._parent]
        self.exchange(dict.fromkeys(self._children, value), ())
        return value

    def reduce(self, value: Any) -> Any:
        """Return, on the root, the sum of all processes' values: arrays are added, lists concatenated.

        The order of the additions is fixed, so results repeat. `value` is overwritten, and the other
        processes get only a partial sum.
        """
        for child in self._children:
            value += self.exchange({}, [child])[child]
        if self.process:
            self.exchange({self._parent: value}, ())
        return value

    def all_gather(self, value: Result) -> list[Result]:
        """Return the list of all processes' values on every process."""
        values = dict(self.broadcast(self.reduce([(self.process, value)])))
        return [values[process] for process in range(self.size)]

    def interleave(self, tasks: Iterable[Task[Result]]) -> list[Result]:
        """Run tasks in lockstep, with one `exchange` for all of them in each step, and return their results.

        Running them one after another would leave the peers of the later ones idle. Messages are told apart
        by their sender alone, so no two tasks may talk to the same process.
        """
        running = dict(enumerate(tasks))
        results = {}
        received: Any = None
        while running:
            outgoing: dict[int, Any] = {}
            sources: list[int] = []
            for index, task in list(running.items()):
                try:
                    sends, expected = task.send(received)
                except StopIteration as stop:
                    results[index] = stop.value
                    del running[index]
                else:
                    outgoing |= sends
                    sources += expected
            received = self.exchange(outgoing, sources)
        return [results[index] for index in sorted(results)]
