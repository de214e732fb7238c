"""The manager-worker pattern by which a serial solver runs on data that is spread over processes."""

from collections.abc import Callable
from typing import Concatenate, Generic, ParamSpec, TypeVar

from hosvd.distributed._comm.communicator import Communicator, Result

State = TypeVar("State")
Arguments = ParamSpec("Arguments")


class WorkerPool(Generic[State]):
    """Process 0 runs a solver, and the others compute their shares of what it calls for.

    Since one process takes every decision, rounding cannot send two of them different ways.
    """

    def __init__(self, comm: Communicator, state: State) -> None:
        self.comm, self.state = comm, state

    def run_on_root(self, solve: Callable[[], Result]) -> Result:
        """On every process, what `solve` returns on process 0."""
        if self.comm.process == 0:
            result: Result = solve()
            self.comm.broadcast((None, result))
            return result
        while True:
            function, payload = self.comm.broadcast(None)
            if function is None:
                result = payload
                return result
            self.comm.reduce(function(self.state, *payload[0], **payload[1]))

    def map_reduce(
        self,
        function: Callable[Concatenate[State, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """The sum, over processes, of the new array or list that `function` gives for each one's state."""
        self.comm.broadcast((function, (args, kwargs)))
        result: Result = self.comm.reduce(function(self.state, *args, **kwargs))
        return result
