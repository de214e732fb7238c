"""The processes that share a fit. All that passes between them goes through `World.exchange`."""

from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from typing import Any, Concatenate, Generic, ParamSpec, TypeAlias, TypeVar

Result = TypeVar("Result")
State = TypeVar("State")
Arguments = ParamSpec("Arguments")

# Work that pauses to trade messages: it yields what to send and whom to hear from, and gets what they sent.
Task: TypeAlias = Generator[tuple[Mapping[int, Any], Collection[int]], Mapping[int, Any], Result]


class World:
    """This process alone, which has no one to talk to. A transport overrides `exchange`."""

    rank = 0
    size = 1

    def exchange(self, outgoing: Mapping[int, Any], sources: Collection[int]) -> Mapping[int, Any]:
        """Send one value to each of some ranks, and return the next one from each of `sources`."""
        return {}

    @property
    def _parent(self) -> int:
        return (self.rank - 1) // 2

    @property
    def _children(self) -> range:
        return range(2 * self.rank + 1, min(2 * self.rank + 3, self.size))

    def broadcast(self, value: Any) -> Any:
        """Rank 0's value."""
        if self.rank:
            value = self.exchange({}, [self._parent])[self._parent]
        self.exchange(dict.fromkeys(self._children, value), ())
        return value

    def total(self, value: Any) -> Any:
        """On rank 0, the sum of all ranks' arrays or lists, taken in a fixed order."""
        for child in self._children:
            value += self.exchange({}, [child])[child]
        if self.rank:
            self.exchange({self._parent: value}, ())
        return value

    def everyone(self, value: Result) -> list[Result]:
        """Each rank's value, on every rank."""
        values = dict(self.broadcast(self.total([(self.rank, value)])))
        return [values[rank] for rank in range(self.size)]

    def run(self, tasks: Iterable[Task[Result]]) -> list[Result]:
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


class Team(Generic[State]):
    """Rank 0 runs a solver, and the others compute their shares of what it calls for.

    Since one rank takes every decision, rounding cannot send two of them different ways.
    """

    def __init__(self, world: World, state: State) -> None:
        self.world, self.state = world, state

    def lead(self, solve: Callable[[], Result]) -> Result:
        """On every rank, what `solve` returns on rank 0."""
        if self.world.rank == 0:
            result: Result = solve()
            self.world.broadcast((None, result))
            return result
        while True:
            function, payload = self.world.broadcast(None)
            if function is None:
                result = payload
                return result
            self.world.total(function(self.state, *payload[0], **payload[1]))

    def call(
        self,
        function: Callable[Concatenate[State, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """The sum, over ranks, of the new array or list that `function` gives for each one's state."""
        self.world.broadcast((function, (args, kwargs)))
        result: Result = self.world.total(function(self.state, *args, **kwargs))
        return result
