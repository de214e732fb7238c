"""Independent fits side by side. Small ones gain more from that than from threads within each."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from hosvd._runtime.memory import memory_limit
from hosvd._runtime.progress import progress_scope, track
from hosvd._runtime.tasks import on_a_new_thread
from hosvd._runtime.threads import thread_count, thread_scope

Item = TypeVar("Item")
Result = TypeVar("Result")


# Fits of less work than this, in entries times rank, spend their time in Python, where threads only take turns.
WORK_FOR_A_THREAD = 200_000
BYTES_FOR_AN_ENTRY = 100  # What a fit with gaps may hold, with room to spare.


def on_all_threads(
    fit: Callable[[Item], Result], items: Sequence[Item], description: str, entries: int, rank: int
) -> list[Result]:
    """`fit` of each item, behind one progress bar. Ctrl-C or an error waits only for the fits that have begun."""
    worthwhile = min(
        1 + entries * rank // WORK_FOR_A_THREAD, memory_limit() // (BYTES_FOR_AN_ENTRY * entries + 1)
    )
    workers = max(1, min(thread_count(), len(items), worthwhile))
    threads = thread_count() // workers

    def on_its_share(item: Item) -> Result:
        with thread_scope(threads), progress_scope(False):
            return fit(item)

    if workers == 1:
        return [on_its_share(item) for item in track(items, description, "fit")]
    pool = ThreadPoolExecutor(workers)
    try:
        futures = [pool.submit(on_a_new_thread, partial(on_its_share, item)) for item in items]
        return [future.result() for future in track(futures, description, "fit")]
    finally:
        pool.shutdown(cancel_futures=True)
