"""What all solvers share: immutable options, checked once, and the scope in which a fit runs."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from hosvd._fit.checkpoint import Checkpoint
from hosvd._fit.fingerprints import digest
from hosvd._fit.monitor import Monitor
from hosvd._fit.stopping import StoppingRule
from hosvd._labels.labelled import Labelled
from hosvd._operands.base import Operand
from hosvd._runtime.convergence import Callback
from hosvd._runtime.options import check_count, check_flag, check_number
from hosvd._runtime.progress import progress_scope
from hosvd._runtime.threads import check_threads, thread_scope
from hosvd._runtime.typing import Array, PathLike

# These say how long and where a fit runs, not what it fits, so it may go on from its checkpoint with others.
RUN_OPTIONS = (
    "threads",
    "progress",
    "max_iter",
    "tol",
    "callback",
    "checkpoint",
    "checkpoint_seconds",
    "comm",
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Solver:
    threads: int | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        check_threads(self.threads)
        check_flag("progress", self.progress)

    def __eq__(self, other: object) -> bool:
        """Options are compared by value, also those that hold arrays."""
        if type(other) is not type(self):
            return NotImplemented
        return all(_same(getattr(self, field.name), getattr(other, field.name)) for field in fields(self))

    def __hash__(self) -> int:
        return hash((type(self), *(value for value in vars(self).values() if isinstance(value, str))))

    def _with(self, **options: Any) -> Self:
        """A copy with other options, which have been checked already."""
        solver = object.__new__(type(self))
        vars(solver).update(vars(self), **options)
        return solver

    @contextmanager
    def _scope(self) -> Iterator[None]:
        with thread_scope(self.threads), progress_scope(self.progress):
            yield


@dataclass(frozen=True, eq=False, kw_only=True)
class IterativeSolver(Solver):
    max_iter: int = 1000
    tol: float | None = None
    callback: Callback | None = None
    checkpoint: PathLike | None = None
    checkpoint_seconds: float = 300

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("max_iter", self.max_iter)
        if self.tol is not None:
            check_number("tol", self.tol)
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be a function of (iteration, error), got {self.callback!r}")
        if self.checkpoint is not None and not isinstance(self.checkpoint, str | os.PathLike):
            raise TypeError(f"checkpoint must be the name of a file, got {self.checkpoint!r}")
        check_number("checkpoint_seconds", self.checkpoint_seconds)

    def _rule(self, default: StoppingRule) -> StoppingRule:
        """A user's `tol` is the only test."""
        return default if self.tol is None else StoppingRule(self.tol, default.dtype, default.adaptive)

    def _monitor(
        self, default: StoppingRule, rng: np.random.Generator, *data: Operand | Array, name: str | None = None
    ) -> Monitor:
        """That of a fit of this `data`, with any checkpoint. Call it before the starts draw from `rng`."""
        name, checkpoint = name or type(self).__name__, None
        if self.checkpoint is not None:
            options = {"solver or network": name} | self._digests()
            checkpoint = Checkpoint(self.checkpoint, self.checkpoint_seconds, options, rng, data)
        return Monitor(name, self.max_iter, self._rule(default), self.callback, checkpoint)

    def _digests(self) -> dict[str, str]:
        return {f.name: digest(getattr(self, f.name)) for f in fields(self) if f.name not in RUN_OPTIONS}


def _same(first: Any, second: Any) -> bool:
    if getattr(first, "_modes", None) != getattr(second, "_modes", None):
        return False
    if isinstance(first, Labelled):
        return np.array_equal(first.data, second.data)
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return np.array_equal(first, second)
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(_same(first[key], second[key]) for key in first)
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return bool(first == second)
