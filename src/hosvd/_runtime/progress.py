"""Progress bars. A public call opens a scope; any loop beneath it may then show a bar."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

_shown: ContextVar[bool] = ContextVar("progress", default=False)


@contextmanager
def progress_scope(shown: bool) -> Iterator[None]:
    token = _shown.set(shown)
    try:
        yield
    finally:
        _shown.reset(token)


def track(items: Iterable[Item], description: str, unit: str = "it") -> Iterable[Item]:
    """`items`, behind a bar if the enclosing scope asks for progress."""
    if not _shown.get():
        return items
    from tqdm import tqdm  # slow to import

    return tqdm(items, desc=description, unit=unit, leave=None)
