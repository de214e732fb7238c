"""What all solvers share: immutable options, checked once, and the scope in which a fit runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from hosvd._runtime.convergence import Callback, Monitor
from hosvd._runtime.options import check_count, check_flag, check_number
from hosvd._runtime.progress import progress_scope
from hosvd._runtime.threads import check_threads, thread_scope
from hosvd._runtime.typing import DType


@dataclass(frozen=True, kw_only=True)
class Solver:
    threads: int | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        check_threads(self.threads)
        check_flag("progress", self.progress)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        with thread_scope(self.threads), progress_scope(self.progress):
            yield


@dataclass(frozen=True, kw_only=True)
class IterativeSolver(Solver):
    max_iter: int = 1000
    tol: float = 1e-8
    callback: Callback | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("max_iter", self.max_iter)
        check_number("tol", self.tol)
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be a function of (iteration, error), got {self.callback!r}")

    def _monitor(self, dtype: DType) -> Monitor:
        return Monitor(type(self).__name__, self.max_iter, self.tol, dtype, self.callback)
