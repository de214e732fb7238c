"""What the user sees of a fit: its history, the callback, the progress bar, and a warning if it did not converge."""

from collections.abc import Iterator

from hosvd._fit.checkpoint import Checkpoint
from hosvd._fit.stopping import StoppingRule
from hosvd._runtime.convergence import Callback, asks_to_stop, warn_convergence
from hosvd._runtime.progress import track

LAST_STAGE = "sweeps"


class Monitor:
    """While a start is being sought, `note` the progress. Then iterate over the monitor, and `record` each sweep.

    A fit that only makes a start for another shares that one's `checkpoint`, as a `stage` of another name.
    """

    def __init__(
        self,
        name: str,
        max_iter: int,
        rule: StoppingRule,
        callback: Callback | None = None,
        checkpoint: Checkpoint | None = None,
        stage: str = LAST_STAGE,
    ) -> None:
        self.name, self.max_iter, self.rule, self._callback = name, max_iter, rule, callback
        self.checkpoint, self.stage = checkpoint or Checkpoint(), stage
        self.history = self.checkpoint.history if stage == LAST_STAGE else []
        self.converged = self.cancelled = self._stalled = False
        self._bar: Iterator[int] | None = None

    def __iter__(self) -> Iterator[int]:
        """The number of the iteration that comes next, counted from 1, for as long as the fit is to go on."""
        while not (self.converged or self.cancelled or self._stalled or len(self.history) >= self.max_iter):
            yield len(self.history) + 1
        self._bar = None

    def note(self, error: float) -> bool:
        """Count a round of the search for a start, with the least error so far. Returns whether to stop.

        The search counts for at most half of `max_iter`, so that the chosen start gets its sweeps.
        """
        if len(self.history) < self.max_iter // 2 and not (self.cancelled or self.checkpoint.is_catching_up):
            self._report(min([error, 1.0, *self.history[-1:]]))
        return self.cancelled

    def record(self, error: float, *, converged: bool = False, stalled: bool = False) -> None:
        self.converged, self._stalled = converged, stalled
        self._report(error)

    def conclude(self, error: float, converged: bool | None = None) -> None:
        """Put the model's exact error in place of the last sweep's, and overrule the verdict if one is given.

        A fit that has converged needs its checkpoint no longer.
        """
        self.history[-1:] = [error]
        self.converged = self.converged if converged is None else converged
        if self.converged and self.stage == LAST_STAGE:
            self.checkpoint.remove()

    def _report(self, error: float) -> None:
        if self._bar is None:
            self._bar = iter(track(range(len(self.history), self.max_iter), self.name))
            next(self._bar, None)
        self.history.append(error)
        next(self._bar, None)
        self.cancelled = asks_to_stop(self._callback, len(self.history), error)

    def warn_unless_done(self) -> None:
        if self.converged or self.cancelled:
            return
        reached = f"with a relative error of {self.history[-1]:.6g}, before it met tol={self.rule.tol:g}"
        if len(self.history) < self.max_iter:
            warn_convergence(
                f"{self.name} stopped {reached}, because its error rose instead of falling: the arithmetic or the "
                "consensus is too inexact for this problem"
            )
        else:
            warn_convergence(
                f"{self.name} stopped at max_iter={self.max_iter} {reached}: raise max_iter or tol"
            )
