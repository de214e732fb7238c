"""Holding back Ctrl-C and requests to terminate until a place where it is safe to stop.

Python raises KeyboardInterrupt wherever it happens to be. In one of h5py's finalisers the exception is lost, in Zarr
it leaves threads writing, and in MPI half a message. SIGTERM by default ends the process with no cleaning up at all.
"""

import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

ENDING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class HeldSignals:
    """While `held` is set, these signals wait for `deliver` or the end of the block. Only the main thread gets any."""

    def __init__(self, numbers: Iterable[int]) -> None:
        in_main = threading.current_thread() is threading.main_thread()
        found = {number: signal.getsignal(number) for number in numbers if in_main}
        self.handlers: dict[int, Any] = {n: h for n, h in found.items() if h not in (signal.SIG_IGN, None)}
        self.held = True
        self.pending: dict[int, None] = {}  # a set that keeps its order
        self.fatal: int | None = None

    def __enter__(self) -> Self:
        for number in self.handlers:
            signal.signal(number, self._receive)
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self.handlers.items():
            if signal.getsignal(number) == self._receive:  # a handler may have put another in its place
                signal.signal(number, handler)
        for number in [self.fatal] if self.fatal else self.pending:
            signal.raise_signal(number)

    def _receive(self, number: int, frame: object) -> None:
        self.pending[number] = None
        if not self.held:
            self.deliver()

    def deliver(self) -> None:
        """Run the handlers of the signals that wait. One without a handler unwinds the block, then ends the process."""
        while self.pending:
            del self.pending[number := next(iter(self.pending))]
            # If the handler raises, `held` stays set, so a second signal cannot disturb the cleaning up.
            held, self.held = self.held, True
            if self.handlers[number] == signal.SIG_DFL:
                self.fatal = number
                raise SystemExit(128 + number)
            self.handlers[number](number, None)
            self.held = held


class _Writing(threading.local):
    signals: HeldSignals | None = None
    committed = False


_writing = _Writing()


@contextmanager
def writing_scope() -> Iterator[None]:
    """A block that writes outputs, and that a signal stops only at a `stopping_point`. Nested scopes act as one."""
    if _writing.signals is not None:
        yield
        return
    with HeldSignals(ENDING) as signals:
        _writing.signals, _writing.committed = signals, False
        try:
            yield
        finally:
            _writing.signals = None


def stopping_point(*, last: bool = False) -> None:
    """Stop here if a signal waits. The `last` point precedes the first rename, so that all outputs are new or none."""
    if _writing.signals is not None and not _writing.committed:
        _writing.signals.deliver()
        _writing.committed = last


@contextmanager
def stoppable() -> Iterator[None]:
    """A block of a `writing_scope` that may wait for ever, as on a pipe, and so must stop at once."""
    if (signals := _writing.signals) is None:
        yield
        return
    try:
        signals.held = False
        signals.deliver()
        yield
    finally:
        signals.held = True
