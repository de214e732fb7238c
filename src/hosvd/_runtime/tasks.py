"""Running LAPACK calls, which cannot be interrupted or shared out, on threads of their own."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import TypeVar

from hosvd._runtime.threads import thread_count

Result = TypeVar("Result")

# In multiplications: where a call may outlast Ctrl-C's second, and where a thread repays its start.
LONG_CALL = 1e9
WORTH_A_THREAD = 1e8


def _start(call: Callable[[], Result]) -> Future[Result]:
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()  # an abandoned call must not hold up the exit
    return future


def _finish(future: Future[Result]) -> Result:
    while not wait([future], timeout=0.1).done:  # on Windows, only a timed wait sees Ctrl-C
        pass
    return future.result()


def interruptible(work: float, call: Callable[[], Result]) -> Result:
    """`call()`, which releases the GIL, such that Ctrl-C returns at once and leaves it to run out."""
    return call() if work < LONG_CALL else _finish(_start(call))


def side_by_side(work: float, calls: Sequence[Callable[[], Result]]) -> list[Result]:
    """The results of `calls`, each of about this much work, taken at once if there is a thread for each."""
    if work < WORTH_A_THREAD or thread_count() < len(calls):
        return [interruptible(work, call) for call in calls]
    others = [_start(call) for call in calls[1:]]
    return [interruptible(work, calls[0]), *map(_finish, others)]
