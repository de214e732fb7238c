"""The manager-worker pattern by which a serial solver runs on data that is spread over processes."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, TypeVarTuple

from hosvd.distributed._comm.communicator import Communicator, Result

State = TypeVar("State")
Arguments = TypeVarTuple("Arguments")


class WorkerPool(Generic[State]):
    """The root runs a solver, and all processes evaluate the functions that it asks for on their own `state`.

    Only the root takes decisions, so differences in rounding cannot send two processes down different
    branches.
    """

    def __init__(self, comm: Communicator, state: State) -> None:
        self.comm, self.state = comm, state

    def run_on_root(self, solve: Callable[[], Result]) -> Result:
        """Run `solve` on the root, and return its result on every process.

        Meanwhile the other processes wait here and serve the root's calls of `map_reduce`.
        """
        if self.comm.process == 0:
            result = solve()
            self.comm.broadcast((None, result))
            return result
        while True:
            call: tuple[Any, Any] = self.comm.broadcast(None)
            function, payload = call
            if function is None:
                result = payload
                return result
            self.comm.reduce(function(self.state, *payload))

    def map_reduce(self, function: Callable[[State, *Arguments], Result], *arguments: *Arguments) -> Result:
        """From the root, call `function(state, ...)` on every process and return the sum of the results.

        `function` is pickled, and must return a new array or list; see `Communicator.reduce`.
        """
        self.comm.broadcast((function, arguments))
        result: Result = self.comm.reduce(function(self.state, *arguments))
        return result
