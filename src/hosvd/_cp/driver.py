"""The one driver of CP fits: from starts and an objective to the best components."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hosvd._model.iteration import Run, converge, successive_halving
from hosvd._objectives.components import Components
from hosvd._objectives.loss import Fit, Loss, Origin
from hosvd._runtime.convergence import Monitor, Note

# The default tolerance of a fixed objective, which leaves the factors with about four digits.
TIGHT_TOL = 1e-8
# How the starts after the first are warmed up. The period is odd, so that both kinds of random start meet both.
ORIGINS: tuple[Origin, ...] = ("far", "near", "far")
RESCUE_SWEEPS = 30  # that a second start, made from a fit at rest, gets to prove its worth after any warm-up
# A sweep's squared error is a difference of squared norms. Below this many roundings it has fewer than 8 digits.
ROUGH_ERROR = 1e8


class Entrants(NamedTuple):
    """The starts of a fit, and how they compete. With `resumed`, the first is an earlier fit.

    So many take their sweeps `together`, and a number `agreement` that reach the same minimum end the contest.
    `rescue` may offer a better start for a fit that has come to rest.
    """

    starts: Sequence[Components]
    resumed: bool = False
    together: int = 1
    agreement: int | None = None
    rescue: Callable[[Fit], Components | None] | None = None


@dataclass
class CPDriver:
    """With `accelerated`, sweeps use momentum; without, they are those of the textbook."""

    loss: Loss
    accelerated: bool

    def fit(self, entrants: Entrants, monitor: Monitor) -> Fit:
        """Continue the best start until `monitor` stops."""

        def probe(now: Fit) -> Iterator[Fit] | None:
            if entrants.rescue is None or (start := entrants.rescue(now)) is None:
                return None
            return self._run(start, "near", monitor.tol, lambda _: False).steps(self.loss.sweep_all)

        monitor.adaptive = self.loss.adapts
        steps = self.best_start(entrants, monitor).steps(self.loss.sweep_all)
        best = converge(steps, monitor, probe, RESCUE_SWEEPS)
        if self.has_few_digits(best.error):
            error, is_objective = self.loss.error_of(best.state), best.objective == best.error
            best = best._replace(error=error, objective=error if is_objective else best.objective)
        monitor.history[-1] = best.error
        return best

    def has_few_digits(self, error: float) -> bool:
        """Whether a sweep's error is too rough to report."""
        return error**2 < ROUGH_ERROR * self.loss.operand.epsilon

    def best_start(self, entrants: Entrants, monitor: Monitor) -> Run[Components]:
        first: Origin = "fit" if entrants.resumed else "far"
        origins = zip(entrants.starts, itertools.chain([first], itertools.cycle(ORIGINS)), strict=False)
        # A warm-up's error is no measure of the fit while other starts are ahead of it.
        note = monitor.note if len(entrants.starts) == 1 else lambda _: monitor.cancelled
        runs = [self._run(start, origin, monitor.tol, note) for start, origin in origins]
        return successive_halving(runs, self.loss.sweep_all, monitor, entrants.together, entrants.agreement)

    def _run(self, start: Components, origin: Origin, tol: float, note: Note) -> Run[Components]:
        extrapolate = self.loss.extrapolated if self.accelerated and self.loss.updates else None
        warm_up = self.loss.operand.has_gaps_or_weights
        return Run(lambda: self.loss.begin(start, origin, note), extrapolate, tol, warm_up)
