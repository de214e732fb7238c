"""Reading the next block while the present one is worked on."""

import contextvars
import functools
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from hosvd._runtime.tasks import on_a_new_thread

Place = TypeVar("Place")
Block = TypeVar("Block")


def read_ahead(read: Callable[[Place], Block], places: Iterable[Place]) -> Generator[Block]:
    """`map(read, places)`, one step ahead on another thread. Reads never overlap, so they need not be thread-safe.

    Closing the generator waits for the read that is under way. That must happen before the user can close the file.
    """
    context = contextvars.copy_context()  # which holds the number of threads that the user allows
    with ThreadPoolExecutor(1, "hosvd-reader") as reader:
        pending: list[Future[Block]] = []
        try:
            for place in places:
                pending.append(reader.submit(context.run, on_a_new_thread, functools.partial(read, place)))
                if len(pending) > 1:
                    yield pending.pop(0).result()
            if pending:
                yield pending.pop().result()
        finally:
            reader.shutdown(cancel_futures=True)
