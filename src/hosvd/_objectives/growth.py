"""Starts for data with gaps, weights or another loss than squares: a model that is grown from the data's level.

From a random start, rows with few observations fit them by growing without bound, and a common level or a large
variable hides all else. So a start begins as a constant, and gains components in stages. In each, the new components
are held by a ridge that fades, on the scale of what is still unexplained; and the slices' noise is learnt anew.
"""

import functools
import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from hosvd._fit.run import Run
from hosvd._fit.stopping import StoppingRule
from hosvd._linalg.bases import random_normal
from hosvd._linalg.deferred import computed
from hosvd._objectives.abundance import enough_of, is_scarce
from hosvd._objectives.base import CPObjective, Fit
from hosvd._objectives.components import MARGIN, Components, own_parts, with_unit_columns
from hosvd._objectives.constraints import Constraints
from hosvd._objectives.filling import observed_squares
from hosvd._objectives.loss_options import is_squares
from hosvd._objectives.residuals import residual_vectors, residuals_of
from hosvd._objectives.slice_noise import EVEN_RATIO, SliceNoise, residual_inflations
from hosvd._objectives.stages import STAGE_SWEEPS, STAGE_TOL, Stage, settled
from hosvd._objectives.updates import Update
from hosvd._operands.batches import Batch
from hosvd._operands.low_rank import CPValues
from hosvd._operands.observed.base import WeightedOperand
from hosvd._runtime.convergence import Note, negligible_error
from hosvd._runtime.typing import Array

# A new component's columns are a constant plus noise, so that the whole has this cosine with a constant tensor. That
# lets it get hold of data with a common level from few observations, in any number of modes.
LEVEL_COSINE = 0.3
# A level whose square is below this share of the variance is no better a start than chance.
FAINT_LEVEL = 0.05
# The power of the values that some starts are grown on. Of 50 scarce problems with very unequal rows, 8 failed without
# such starts, and 3 with them. A power of a half found about half as many.
TEMPERING = 0.25
FEW_OBSERVATIONS = 2  # for each unknown, as in ratings. With fewer, a model can fit most of the noise.
# Among outliers, residuals below this fraction of the deviation say nothing of a slice's noise.
ROBUST_FLOOR = 1e-3
# Even noise must bring the objective down to this fraction, since it is judged without shrinkage.
FALSE_NOISE = 0.95
HIDDEN_SHARE = 0.1  # of what would be observed of a component if the gaps were spread evenly
MOST_REVISIONS = 4  # of the slices' noise at a time, and of a stage under new noise


class Growth:
    """Makes starts for an objective. `note` is told of each stage, and may end the growth.

    Slices may be rescaled along the `scalable` modes.
    """

    def __init__(
        self,
        objective: CPObjective,
        rank: int,
        rng: np.random.Generator,
        note: Note,
        scalable: Collection[int],
    ) -> None:
        self.rank, self.rng, self.note, self.scalable = rank, rng, note, scalable
        self._is_robust = objective.loss.additive and not is_squares(objective.loss)
        self._whole, self._turn = objective.operand.weighted(), 0
        # Penalties wait, since they would take all that a rough model misses for noise, and hold on to its first shape.
        sample = enough_of(self._whole, rank)
        self._objective = replace(
            objective,
            operand=sample,
            constraints=objective.constraints.without_penalties,
            shrinks=False,
            slice_noise=None,
        )
        self._noise = SliceNoise.even(sample)
        self._fits_noise = self._whole.observed < FEW_OBSERVATIONS * objective.unknowns(rank)

    def first(self, given: Components | None, learns_noise: bool) -> tuple[Components, SliceNoise]:
        """A start that is grown or `given`, and the slices' noise. Later starts are grown under that noise too."""
        if given is not None:
            self._slice_levels = None
            return self._keeping_noise(self._adopted(given, learns_noise=learns_noise))
        centred = self._centred() if self._slice_levels and not is_scarce(self._whole, self.rank) else None
        stage = self._adopted(centred, learns_noise=learns_noise) if centred else self._level
        stage = self._grown(stage, learns_noise=learns_noise)
        if stage.objective.operand.observed < self._whole.observed:
            first, stage = stage, self._completed(stage)
            stage = self._relearnt(stage) if learns_noise and stage is not first else stage
        if learns_noise and is_scarce(self._whole, self.rank) and (rival := self._standardised()):
            stage = rival if self._whole.collectives.agreed(rival.evidence() < stage.evidence()) else stage
        return self._keeping_noise(stage)

    def _completed(self, stage: Stage) -> Stage:
        """The fit once the residual's singular vectors have replaced components that do little.

        For a start on a sample, this costs far less than sweeps on all the data would take to find a missing component.
        """
        operand = stage.objective.operand
        for _ in range(0 if stage.objective.constraints.fixed else self.rank):
            objective, fit, noise = stage
            (weights, factors), distance = fit.state, fit.residuals.noise * math.prod(operand.shape)
            parts = own_parts(factors, weights)
            if operand.collectives.agreed(parts.min() > MARGIN * math.sqrt(distance)) or self.note(1.0):
                break
            others = np.arange(len(weights)) != operand.collectives.agreed(parts.argmin())
            new = self._along_residual(objective.working(fit), fit.state, 1)
            start = _joined(Components(weights[others], [factor[:, others] for factor in factors]), new)
            fit = settled(objective, objective.measured(start), start.weights)
            goal = stage.fit.objective * (1 - STAGE_TOL - objective.unknowns(1) / operand.observed)
            if not operand.collectives.agreed(fit.objective < goal):
                break
            stage = Stage(objective, fit._replace(state=objective.without_outliers(fit.state)), noise)
        return stage

    def _standardised(self) -> Stage | None:
        """A start that is grown on slices of one size, if some are much larger, and then learns their noise.

        In scarce data a large slice can draw components that fit its noise, which its residuals then never show.
        Over 200 such problems with variables in their own units, the error was 3% higher without this rival, and in
        five of them about twice as high.
        """
        if self._fits_noise or not is_squares(self._objective.loss):
            return None
        stage, levels = self._level, self._slice_levels
        stage = stage._replace(fit=stage.objective.measured(levels)) if levels else stage
        stage = self._revised(stage, tolerated=1)
        if not any(own is not None and own.max() > EVEN_RATIO for own in stage.noise.levels):
            return None
        return self._relearnt(self._grown(stage, learns_noise=False))

    def _relearnt(self, stage: Stage) -> Stage:
        """The fit under the noise that its residuals show, settled again for as long as that changes."""
        objective, fit, noise = self._revised(stage)
        for _ in range(MOST_REVISIONS):
            if noise is stage.noise:
                break
            stage = Stage(objective, settled(objective, fit, fit.state.weights), noise)
            objective, fit, noise = self._revised(stage)
        return Stage(objective, fit, noise)

    def _keeping_noise(self, stage: Stage) -> tuple[Components, SliceNoise]:
        if stage.noise is not self._noise:
            self._objective, self._noise = (
                replace(self._objective, operand=stage.objective.operand),
                stage.noise,
            )
            vars(self).pop("_level", None)
        return stage.model, SliceNoise(self._whole, stage.noise.levels)

    def without_false_noise(self, model: Components) -> tuple[Components, SliceNoise] | None:
        """A finished model and its slices' noise, learnt afresh, if it is likelier once it is fitted under even noise.

        The misfit of a start that lacks a component passes for noise, and the slices that are weighed down for that
        stay misfitted.
        """
        if not self._noise or self._is_robust:
            return None
        own, even = self._objective, replace(self._objective, operand=self._noise.operand)
        value = own.measured(self.rescaled(model)).error * self._noise.objective_ratio(own.operand.weighted())
        fit = settled(even, even.measured(model), model.weights)
        stage = self._completed(Stage(even, fit, SliceNoise.even(self._noise.operand)))
        if not self._whole.collectives.agreed(stage.fit.error < FALSE_NOISE * value):
            return None
        return self._keeping_noise(self._revised(stage))

    def another(self) -> Components:
        """A start that differs from the first as much as it can.

        Where their sizes can be told, it is grown on slices of one size, so that a few large ones cannot hold a
        component. Every other such start has centred components, which suit data without a level better. One start in
        four is grown on changed values instead.
        """
        self._turn += 1
        objective, fit, noise = stage = self._level
        may_change = is_squares(objective.loss) and self._whole.has_batches and not self._fits_noise
        if may_change and self._turn % 4 == 2:
            return self._centred() or self._tempered()
        if not (self._is_robust or self._fits_noise):
            # Slices in their own units have their own levels too, so half of the starts measure sizes from those.
            if noise and self._turn % 2:
                stage = Stage(objective, settled(objective, fit, fit.state.weights), noise)
            stage = self._revised(stage, tolerated=1)
        return self._grown(stage, learns_noise=False).model

    def _on(self, operand: WeightedOperand, rank: int, turn: int) -> "Growth":
        objective = replace(self._objective, operand=operand)
        other = Growth(objective, rank, self.rng, lambda _: self.note(1.0), self.scalable)
        other._turn, other._slice_levels = turn, None
        return other

    def _centred(self) -> Components | None:
        """Where the slices of a mode have levels of their own: those, and a start for the data less them.

        Other components could borrow from levels that dwarf them, and sweeps would take long to sort that out.
        """
        if (levels := self._slice_levels) is None:
            return None
        centred = self._noise.operand.changed(
            lambda batch: (computed(residuals_of(CPValues(*levels), batch)), batch.weights)
        )
        return _joined(levels, self._on(centred, self.rank - 1, self._turn).another())

    def _tempered(self) -> Components:
        """A start from a root of the data with its signs, in which a few huge entries do not hide all the others.

        The root of one component is again one component, with the same signs, and those are what is hard to find.
        The entries count alike, since weights that fall where the data peaks hide those peaks from other starts.
        """
        objective, data = self._objective, self._objective.operand.weighted()

        def roots(batch: Batch) -> tuple[Array, Array]:
            are_alike = batch.weights.dtype == bool or not data.has_weights
            weights = batch.weights if are_alike else np.sign(batch.weights)
            return np.sign(batch.values) * np.abs(batch.values) ** TEMPERING / batch.scale, weights

        other = self._on(data.changed(roots), self.rank, self._turn // 4)
        model = other._grown(other._level, learns_noise=False).model
        return Stage(objective, objective.sweep(objective.measured(model)), self._noise).model

    @functools.cached_property
    def _slice_levels(self) -> Components | None:
        """The means of one mode's slices, if they lie much further apart than the entries within a slice do."""
        objective, level, _ = self._level
        is_free = not (objective.constraints.fixed or objective.constraints.unsigned)
        if (
            not (is_free and is_squares(objective.loss) and self.rank > 1 and self.scalable)
            or self._fits_noise
        ):
            return None
        constant = dict(enumerate(level.state.factors))

        def fitted(mode: int) -> Fit:
            others = {other: column for other, column in constant.items() if other != mode}
            return replace(objective, constraints=Constraints({mode: Update()}, others, frozenset())).sweep(
                level
            )

        best = min(
            map(fitted, self.scalable), key=lambda fit: objective.operand.collectives.agreed(fit.error)
        )
        are_apart = 0 < EVEN_RATIO**2 * best.residuals.noise < level.residuals.noise
        return best.state if objective.operand.collectives.agreed(are_apart) else None

    def rescaled(self, model: Components) -> Components:
        """A model of the data, as one of the data with even noise."""
        return with_unit_columns(
            self._noise.restored(model.factors, power=-1), self._whole.dtype, model.weights
        )

    def hidden(self, model: Components) -> Array:
        """Which components of a `rescaled` model lie almost wholly in the gaps, where nothing holds them."""
        data = self._objective.operand.weighted()
        if not (data.has_batches and data.has_gaps_or_weights):
            return np.zeros(len(model.weights), bool)
        data = enough_of(data, 0)
        usual = data.observed / math.prod(data.shape)
        flags: Array = data.collectives.agreed(observed_squares(data, model.factors) < HIDDEN_SHARE * usual)
        return flags & (model.weights > 0)

    def renewed(self, model: Components, dropped: Array) -> Components:
        """One stage, in which new components take the place of some in a `rescaled` model."""
        self._turn += 1
        pairs = zip(self._drawn(len(dropped)).factors, model.factors, strict=True)
        start = Components(model.weights * ~dropped, [np.where(dropped, new, old) for new, old in pairs])
        objective = self._objective.after(model, is_growing=True)
        fit = settled(objective, objective.measured(start), start.weights)
        return Stage(objective, fit._replace(state=objective.without_outliers(fit.state)), self._noise).model

    @functools.cached_property
    def _level(self) -> Stage:
        """The best constant."""
        objective, operand = self._objective, self._objective.operand
        constant = [np.full((size, 1), size**-0.5, operand.dtype) for size in operand.shape]
        bounded = (
            objective.constraints.nonnegative
            if len(objective.constraints.nonnegative) == len(constant)
            else ()
        )
        held = replace(objective, constraints=Constraints({}, dict(enumerate(constant)), frozenset(bounded)))
        start = held.measured(
            Components(np.array([held.level * math.sqrt(math.prod(operand.shape))]), constant)
        )
        run = Run(held, lambda: start, StoppingRule(STAGE_TOL, operand.dtype, True))
        fit = run.until_converged(1 if is_squares(held.loss) else STAGE_SWEEPS)
        model = objective.constraints._replace(fixed={}).impose(
            with_unit_columns(constant, operand.dtype, fit.state.weights)
        )
        return Stage(objective, fit._replace(state=model), self._noise)

    def _grown(self, stage: Stage, *, learns_noise: bool) -> Stage:
        objective, fit, noise = stage
        if objective.constraints.fixed:  # Then the components are given, and none is the level.
            return self._adopted(self._drawn(self.rank), learns_noise=learns_noise)
        operand, fit = objective.operand, objective.opened(fit, self._turn)
        is_faint = fit.state.weights[0] ** 2 < FAINT_LEVEL * fit.residuals.noise * math.prod(operand.shape)
        if operand.collectives.agreed(is_faint) and not objective.loss.nonnegative:
            fit = fit._replace(state=self._new(objective, None, self._next_rank(0)))
        while True:
            stage = Stage(objective, settled(objective, fit, fit.state.weights), noise)
            rank = len(fit.state.weights)
            # Among outliers, the misfit of a rough model would pass for the noise of the slices that it misses.
            may_revise = learns_noise and (rank == self.rank or not self._is_robust)
            objective, fit, noise = self._relearnt(stage) if may_revise else stage
            is_stopped = self.note(fit.error if objective.operand is self._whole else 1.0)
            is_done = is_stopped or fit.error <= negligible_error(operand.dtype)
            wider = self.rank if is_done else self._next_rank(rank)
            if wider > rank:
                objective = objective.after(fit.state, is_growing=True)
                fit = fit._replace(state=_joined(fit.state, self._new(objective, fit.state, wider - rank)))
            if is_done or wider == rank:
                return Stage(objective, fit._replace(state=objective.without_outliers(fit.state)), noise)

    def _next_rank(self, rank: int) -> int:
        """After the level, all other components come at once.

        Where spare ones could fit outliers or all of the noise, the rank doubles instead, so that they come last.
        """
        return min(self.rank, max(1, 2 * rank)) if self._is_robust or self._fits_noise else self.rank

    def _adopted(self, model: Components, *, learns_noise: bool) -> Stage:
        """A model that is no better than the level gives only the directions of its components."""
        objective, level, _ = self._level
        fit, rank = objective.measured(model) if model.weights.any() else level, len(model.weights)
        if not objective.operand.collectives.agreed(fit.residuals.noise < level.residuals.noise):
            weights = np.full(rank, level.state.weights[0] / rank if objective.loss.nonnegative else 0.0)
            fit = settled(
                objective,
                objective.opened(objective.measured(Components(weights, model.factors))),
                np.zeros(rank),
            )
        stage = Stage(objective, fit, self._noise)
        if not learns_noise:
            return stage
        # Its residuals show roughly under what noise it was fitted, and only then can its leverages be told.
        stage = self._revised(stage, knows_leverage=False)
        return self._revised(stage) if stage.noise else stage

    def _new(self, objective: CPObjective, found: Components | None, count: int) -> Components:
        """Components to add to those `found`: singular vectors of the residual at their turn, and otherwise random.

        Singular vectors would follow outliers, or the noise of few observations.
        """
        operand = objective.operand.weighted()
        if self._turn != (found is not None) or self._fits_noise or not is_squares(objective.loss):
            return self._drawn(count)
        return self._along_residual(operand, found, count)

    def _along_residual(self, operand: WeightedOperand, found: Components | None, count: int) -> Components:
        new = self._drawn(count)
        if operand.is_spread:  # Singular vectors would make the processes trade entries.
            return new
        model = CPValues(*found) if found else CPValues.zeros(operand.shape, operand.dtype)
        for factor, vectors in zip(new.factors, residual_vectors(operand, model, count), strict=True):
            factor[:, : vectors.shape[1]] = vectors
        return self._objective.constraints.impose(with_unit_columns(new.factors, operand.dtype, new.weights))

    def _drawn(self, count: int) -> Components:
        """New components, without weight."""
        operand = self._whole
        mean = 0 if self._turn % 2 else (LEVEL_COSINE ** (-2 / len(operand.shape)) - 1) ** -0.5
        dtype = np.result_type(operand.dtype, float)
        factors = [mean + random_normal(self.rng, (size, count), dtype) for size in operand.shape]
        start = Components(np.zeros(count), with_unit_columns(factors, operand.dtype).factors)
        return self._objective.constraints.impose(start)

    def _revised(self, stage: Stage, tolerated: float = EVEN_RATIO, *, knows_leverage: bool = True) -> Stage:
        """The same fit, of the data as its residuals say to rescale it. Those of an exact fit say nothing."""
        objective, fit, noise = stage
        if not (self.scalable and fit.error > objective.operand.epsilon**0.5):
            return stage
        density = objective.operand.observed / math.prod(objective.operand.shape)
        inflations = (
            residual_inflations(CPValues(*fit.state), fit.residuals.noise, density) if knows_leverage else ()
        )
        for _ in range(MOST_REVISIONS):
            floor = ROBUST_FLOOR * fit.residuals.unit if self._is_robust else None
            is_rough = len(fit.state.weights) < self.rank and tolerated > 1
            revised = noise.revised(
                CPValues(*fit.state),
                self.scalable,
                tolerated,
                floor,
                is_rough=is_rough,
                inflations=inflations,
            )
            if revised is None:
                break
            factors, noise = revised.restored(noise.restored(fit.state.factors), power=-1), revised
            del objective  # and with it any earlier copy of the data
            objective = replace(stage.objective, operand=noise.rescaled)
            fit = objective.measured(with_unit_columns(factors, objective.operand.dtype, fit.state.weights))
        return Stage(objective, fit, noise)


def _joined(first: Components, second: Components) -> Components:
    factors = [np.hstack(pair) for pair in zip(first.factors, second.factors, strict=True)]
    return Components(np.concatenate([first.weights, second.weights]), factors)
