"""The processes that share a fit. All that passes between them goes through `Communicator.exchange`."""

from collections.abc import Collection, Generator, Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

Result = TypeVar("Result")

# Work that pauses to trade messages: it yields what to send and whom to hear from, and gets what they sent.
Task: TypeAlias = Generator[tuple[Mapping[int, Any], Collection[int]], Mapping[int, Any], Result]


class Communicator:
    """This process alone, which has no one to talk to. A subclass overrides `exchange`."""

    process = 0
    size = 1

    def exchange(self, outgoing: Mapping[int, Any], sources: Collection[int]) -> Mapping[int, Any]:
        """Send one value to each of some processes, and return the next one from each of `sources`."""
        return {}

    @property
    def _parent(self) -> int:
        return (self.process - 1) // 2

    @property
    def _children(self) -> range:
        return range(2 * self.process + 1, min(2 * self.process + 3, self.size))

    def broadcast(self, value: Any) -> Any:
        """Process 0's value."""
        if self.process:
            value = self.exchange({}, [self._parent])[self._parent]
        self.exchange(dict.fromkeys(self._children, value), ())
        return value

    def reduce(self, value: Any) -> Any:
        """On process 0, the sum of all processes' arrays or lists, taken in a fixed order."""
        for child in self._children:
            value += self.exchange({}, [child])[child]
        if self.process:
            self.exchange({self._parent: value}, ())
        return value

    def all_gather(self, value: Result) -> list[Result]:
        """Each process's value, on every process."""
        values = dict(self.broadcast(self.reduce([(self.process, value)])))
        return [values[process] for process in range(self.size)]

    def interleave(self, tasks: Iterable[Task[Result]]) -> list[Result]:
        """Advance tasks side by side, so that none holds up another's peers. No two may share a peer."""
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
