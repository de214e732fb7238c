"""The one driver of CP fits: from starts and an objective to the best components."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from hosvd._linalg.bases import random_normal
from hosvd._model.iteration import converge, successive_halving, with_momentum, with_probes
from hosvd._objectives.components import Components, own_parts, with_unit_columns
from hosvd._objectives.loss import Fit, Loss, Origin
from hosvd._objectives.squares import SquaredError
from hosvd._runtime.convergence import Monitor

# The default tolerance of least squares, which leaves its factors with about four digits.
LEAST_SQUARES_TOL = 1e-8
# How the starts after the first are warmed up. The period is odd, so that both kinds of random start meet both.
ORIGINS: tuple[Origin, ...] = ("far", "near", "far")
REVIVAL_SWEEPS = 30  # that revived components get to prove their worth, after their warm-up
# A sweep's squared error is a difference of squared norms. Below this many roundings it has fewer than 8 digits.
ROUGH_ERROR = 1e8


@dataclass
class CPDriver:
    """With `accelerated`, sweeps use momentum; without, they are those of the textbook."""

    loss: Loss
    accelerated: bool
    tol: float
    max_iter: int
    agreement: int | None = None
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def fit(self, starts: Sequence[Components], monitor: Monitor, *, resumed: bool = False) -> Fit:
        """Continue the best start until `monitor` stops. With `resumed`, the first start is an earlier fit."""
        monitor.adaptive = self.loss.adapts
        best = converge(self.best_start(starts, resumed=resumed), monitor)
        if self.has_few_digits(best.error):
            error = self.loss.error_of(best.state)
            best = best._replace(
                error=error, objective=error if best.objective == best.error else best.objective
            )
        monitor.history[-1] = best.error
        return best

    def has_few_digits(self, error: float) -> bool:
        """Whether a sweep's error is too rough to report."""
        return error**2 < ROUGH_ERROR * self.loss.operand.epsilon

    def best_start(self, starts: Sequence[Components], *, resumed: bool = False) -> Iterator[Fit]:
        first: Origin = "fit" if resumed else "far"
        origins = itertools.chain([first], itertools.cycle(ORIGINS))
        runs = [self._steps(start, origin) for start, origin in zip(starts, origins, strict=False)]
        runs = [with_probes(steps, self._revived, self.tol, REVIVAL_SWEEPS) for steps in runs]
        return successive_halving(
            runs, self.loss.operand.epsilon, self.tol, self.max_iter, agreement=self.agreement
        )

    def _revived(self, now: Fit) -> Iterator[Fit] | None:
        """A fit with gaps often comes to rest with a component that does little, while another is missing.

        So if its least useful components explain less than is left unexplained, they start again at random.
        """
        operand = self.loss.operand
        if not now.learnt or not isinstance(self.loss, SquaredError):
            return None
        weights, factors = with_unit_columns(now.state.factors, operand.dtype, now.state.weights)
        parts = own_parts(Components(weights, factors))
        dropped = parts <= max(parts.min(), operand.epsilon * parts.max())
        if operand.relative(parts.min() ** 2 * operand.observed / math.prod(operand.shape)) > now.error:
            return None
        weights[dropped] = 0
        for mode, update in self.loss.updates.items():
            fresh = (
                random_normal(self.rng, factors[mode].shape, factors[mode].dtype) / len(factors[mode]) ** 0.5
            )
            factors[mode] = update.nearest(np.where(dropped, fresh, factors[mode]))
        return self._steps(Components(weights, factors), "near")

    def _steps(self, start: Components, origin: Origin) -> Iterator[Fit]:
        now = self.loss.begin(start, origin)
        if self.accelerated and self.loss.updates:
            yield from with_momentum(self._sweep_ahead, now, self.tol)
        while True:
            yield (now := self.loss.sweep(now))

    def _sweep_ahead(self, now: Fit, before: Fit, momentum: float) -> Fit:
        ahead = self.loss.extrapolated(now.state, before.state, momentum) if momentum else now.state
        return self.loss.sweep(now._replace(state=ahead))
