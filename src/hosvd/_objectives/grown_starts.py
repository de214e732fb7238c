"""The starts of a CP fit that are grown from the data's level, and the restart of components that shrinkage dropped."""

import functools
import math
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from hosvd._fit.run import Start
from hosvd._fit.starts import Restart, Starts
from hosvd._objectives.abundance import affordable_grown_starts, is_plentiful, is_scarce
from hosvd._objectives.base import CPObjective, Fit
from hosvd._objectives.components import (
    Components,
    is_promising,
    live_components,
    own_parts,
    padded_to,
    singular_form,
    with_unit_columns,
)
from hosvd._objectives.filling import observed_squares
from hosvd._objectives.growth import Growth
from hosvd._objectives.stages import quickened
from hosvd._runtime.convergence import Note, negligible_error
from hosvd._runtime.typing import Array

# In plentiful data, a component that was missing shows its worth within so many sweeps.
QUICK_SWEEPS = 5
# Below this relative error, simpler fits are tried. One gets so many sweeps to do as well, which for an exact fit is
# to come within this multiple of its rounding.
NEARLY_EXACT, EXACT_SWEEPS, EXACT_SLACK = 1e-3, 60, 100


class GrownStarts(Starts[Components]):
    """The `first` is grown at once, or adopted from a `given` model.

    With `learns_noise`, that may show that slices differ in noise. The `objective` then weighs them by it.
    """

    def __init__(
        self,
        objective: CPObjective,
        rank: int,
        rng: np.random.Generator,
        note: Note,
        given: Components | None = None,
        *,
        learns_noise: bool,
        whole_modes: Collection[int] = (),
    ) -> None:
        operand = objective.operand
        is_scalable = objective.loss.additive and operand.has_batches
        scalable = [
            mode for mode in objective.constraints.unpenalised if is_scalable and mode not in whole_modes
        ]
        self.growth = Growth(objective, rank, rng, note, scalable)
        self.first, self.noise = self.growth.first(given, learns_noise)
        self._even = objective
        self.objective = self._weighed().after(self.growth.rescaled(self.first), is_growing=False)
        self.rank, self._is_given = rank, given is not None
        self._may_revise_noise = not self.is_scarce
        self._slackened: set[int] = set()

    def _weighed(self) -> CPObjective:
        return (
            replace(self._even, operand=self.noise.weighed, slice_noise=self.noise)
            if self.noise
            else self._even
        )

    @property
    def is_scarce(self) -> bool:
        return is_scarce(self.objective.operand, self.rank)

    def guesses(self, count: int | None) -> tuple[list[Start[Components]], bool]:
        return [] if self._is_given else [lambda: self._begun(self.first)], False

    def _begun(self, model: Components) -> Fit:
        """Any mixture of a matrix's components fits alike, and shrinkage would crawl towards its singular form."""
        objective, operand = self.objective, self.objective.operand
        now = objective.start(model)()
        is_free_matrix = len(operand.shape) == 2 and objective.constraints.are_absent
        if is_free_matrix and objective.shrinks and operand.collectives.agreed(now.error > NEARLY_EXACT):
            weights, factors = operand.collectives.agreed(
                singular_form(self.growth.rescaled(objective.whole(model)))
            )
            now = objective.begin(with_unit_columns(self.noise.restored(factors), operand.dtype, weights))
        return quickened(objective, now)

    def random(self) -> Start[Components]:
        return lambda: self._begun(self.growth.another())

    @property
    def affordable(self) -> int:
        return affordable_grown_starts(self.objective.operand, self.rank)

    def restarts(self, now: Fit) -> Iterator[Restart[Components]]:
        """A component may lie in the gaps or do little, or shrinkage may have dropped it early on. Those start again.

        Where data is scarce, a strong component may be wrong too, so each gets its turn while that is cheap.
        """
        if now.residuals.filled_sweeps:
            exact = now._replace(objective=math.inf, residuals=now.residuals._replace(filled_sweeps=0))
            yield Restart(lambda: exact, sweeps=1, slack=math.inf)
        yield from self.objective.upright(now)
        operand = self.objective.operand
        # Slices that were weighed down for the misfit of a start must be fitted exactly too.
        rounding = EXACT_SLACK * negligible_error(operand.dtype)
        is_exact = now.error <= rounding and self.objective.reported_error(now) <= rounding
        if now.learnt and now.error < NEARLY_EXACT:
            # The slack is for the error alone. What penalties add to the objective may be far larger.
            share = now.error / now.objective if now.error and now.objective else 1
            yield from self._simpler(now, is_exact * EXACT_SLACK * share)
        if is_exact:
            return
        if self._may_revise_noise and (mended := self.growth.without_false_noise(now.state)):
            (start, self.noise), self._may_revise_noise = mended, False
            self.objective = self._weighed()
            yield Restart(self.objective.start(start), sweeps=1, slack=math.inf, objective=self.objective)
        model = self.growth.rescaled(padded_to(now.state, self.rank))
        if (hidden := self.growth.hidden(model)).any():
            yield Restart(functools.partial(self._renewed, model, hidden))
        parts = own_parts(model.factors, model.weights)
        distance = now.residuals.noise * math.prod(operand.shape)  # as if all entries were observed
        idle = parts**2 * operand.observed <= distance
        may_gain = idle.any() or is_promising(parts, distance)
        count = self.affordable if self.is_scarce else int(parts.min() ** 2 <= distance)
        for weakest in operand.collectives.agreed(np.argsort(parts)[: count * may_gain]):
            dropped = operand.collectives.agreed(idle | (np.arange(len(parts)) == weakest))
            restart = Restart(functools.partial(self._renewed, model, dropped))
            yield restart._replace(sweeps=QUICK_SWEEPS) if is_plentiful(operand, self.rank) else restart

    def _simpler(self, now: Fit, slack: float) -> Iterator[Restart[Components]]:
        """Fits with a component fewer: without the one that is least observed, and then grown afresh.

        With hardly any noise hardly anything is shrunk, so a spare component can live on in the gaps, by itself or as
        the difference of two.
        """
        objective, operand, (weights, factors) = self.objective, self.objective.operand.weighted(), now.state
        live = operand.collectives.agreed(np.flatnonzero(live_components(weights, operand.dtype)))
        if len(live) < 2 or self._is_given or objective.constraints.fixed or not operand.has_batches:
            return
        # Slack is granted once for each size, or a component could be dropped and renewed without end.
        if len(live) in self._slackened:
            slack = 0
        elif slack:
            self._slackened.add(len(live))
        seen = (weights**2 * observed_squares(operand, factors))[live]
        kept = np.delete(live, operand.collectives.agreed(seen.argmin()))
        yield Restart(
            objective.start(Components(weights[kept], [f[:, kept] for f in factors])), QUICK_SWEEPS, slack
        )
        growth = Growth(self._even, len(kept), self.growth.rng, lambda _: False, self.growth.scalable)
        for turn in range(2):
            grown = growth.another() if turn else growth.first(None, True)[0]
            if operand.collectives.agreed(objective.error_of(grown) < math.sqrt(NEARLY_EXACT)):
                yield Restart(objective.start(grown), EXACT_SWEEPS, slack)

    def _renewed(self, model: Components, dropped: Array) -> Fit:
        return self.objective.start(self.growth.renewed(model, dropped))()
