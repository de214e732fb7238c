"""Any loss, by iteratively reweighted least squares (Nelder and Wedderburn, 1972; Holland and Welsch, 1977).

Each sweep replaces the loss by the weighted squared error that has the same slope and curvature at the present model,
and takes a sweep of ALS on that. So constraints, penalties, shrinkage and MPI need not know the loss.
"""

import copy
import functools
import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hosvd._core.losses import BINS
from hosvd._fit.objective import Iterate
from hosvd._objectives.abundance import enough_of
from hosvd._objectives.alternating import Step, alternate
from hosvd._objectives.base import CPObjective, Fit, Residuals
from hosvd._objectives.components import Components
from hosvd._objectives.deviation import deviation, resolution, signal_size
from hosvd._objectives.loss_options import built_in_name, has_link
from hosvd._objectives.prior import plain_noise
from hosvd._objectives.scaled_loss import ScaledLoss
from hosvd._objectives.shrinkage import shrunk_sweep
from hosvd._operands.low_rank import CPValues
from hosvd._operands.observed.base import WeightedOperand

# A step stands if the loss falls by this share of what the squared error promised. Otherwise it is halved.
SUFFICIENT_GAIN = 0.25
MOST_HALVINGS = 30
# While a model grows, what it still lacks must not pass for outliers. So the deviation of the noise begins where it
# makes only the largest OPENING_OUTLIERS of the entries stand out. Starts take turns at that share, since a few peaks
# are signal and many spikes are not. The deviation stays above GROWING_DEVIATION times the size of the signal that has
# been found, and later above LEAST_DEVIATION times that.
OPENING_OUTLIERS = 0.05, 0.25, 0.25, 0.05
GROWING_DEVIATION = 0.2
LEAST_DEVIATION = 1e-4
LOST_SIZE = 1e-24  # relative to the data's norm; the fit's floors on weights and variances lie just below


class LossSums(NamedTuple):
    """A model's loss, its working `distance` and its squared error; and the `unit` that its residuals call for."""

    loss: float
    distance: float
    squares: float
    unit: float


@dataclass
class Reweighted(CPObjective):
    operand: WeightedOperand
    least_deviation: float = 0.0

    @property
    def adapts(self) -> bool:
        return super().adapts or self.loss.additive

    @property
    def grows(self) -> bool:
        return True

    @functools.cached_property
    def _mean(self) -> float:
        """That of the user's data."""
        sums = sum(
            float(np.vdot(batch.weights.astype(float), batch.values).real) for batch in self.operand.batches()
        )
        return float(
            self.operand.collectives.total(sums)
            / (self.operand.all_slice_weights[0].sum() or 1)
            / self.operand.scale
        )

    @functools.cached_property
    def level(self) -> float:
        with np.errstate(all="ignore"):
            level = 0.0 if self.loss.additive else float(self.loss.link(np.array([self._mean]))[0])
        return level * self.operand.scale if math.isfinite(level) else 0.0

    @functools.cached_property
    def _usual_curvature(self) -> float:
        x, m = (
            np.array([0.0 if self.loss.additive else self._mean]),
            np.array([self.level / self.operand.scale]),
        )
        with np.errstate(all="ignore"):
            curvature = float(np.ravel(self.loss.curvature(x, m))[0])
        return curvature if 0 < curvature < math.inf else 2.0

    @functools.cached_property
    def offset(self) -> float:
        if built_in_name(self.loss):
            return 0.0
        offsets = self.scaled(self.operand.scale).offsets
        sums = (np.sum(offsets(batch.values, batch.weights)) for batch in self.operand.batches())
        return float(self.operand.collectives.total(float(sum(sums))))

    @functools.cached_property
    def _resolution(self) -> float:
        return resolution(self.operand)

    def scaled(self, unit: float) -> ScaledLoss:
        return ScaledLoss(self.loss, unit, self._usual_curvature)

    def noise_for(self, root_dispersion: float) -> float:
        """The variance of working values of weight 1, for the dispersion of data in the user's units."""
        return self.scaled(root_dispersion * self.operand.scale).squares_per_loss

    def working(self, now: Fit) -> WeightedOperand:
        return self.operand.changed(
            functools.partial(self.scaled(now.residuals.unit).working, CPValues(*now.state))
        )

    def measured(self, start: Components, share: float = 0.5) -> Fit:
        sums = self._sums(start, self.operand.scale if not self.loss.additive else 1.0, share)
        if self.loss.additive:
            if sums.unit < LOST_SIZE and not start.weights.any():
                self._check_range()
            sums = self._sums(start, sums.unit, share)
        return self._iterate(Step(start, 0.0), sums, sums.unit)._replace(objective=math.inf)

    def opened(self, level: Fit, turn: int = 0) -> Fit:
        share = 1 - OPENING_OUTLIERS[turn % len(OPENING_OUTLIERS)]
        return self.measured(level.state, share) if self.loss.additive else level

    def after(self, found: Components, *, is_growing: bool) -> Self:
        if not self.loss.additive:
            return self
        other, size = copy.copy(self), signal_size(self.operand, CPValues(*found))
        other.least_deviation = size * (GROWING_DEVIATION if is_growing else LEAST_DEVIATION)
        return other

    def without_outliers(self, model: Components) -> Components:
        """The loss of an outlier is bounded, so such a component gains far less than its size would promise.

        It also gains less than Schwarz's price of its unknowns.
        """
        if not self.loss.additive:
            return model
        final, (weights, factors) = self.after(model, is_growing=False), model
        unit, observed = final.measured(model).residuals.unit, self.operand.observed
        # A sample is enough to show that most components gain far more.
        sample = copy.copy(final)
        sample.operand = enough_of(self.operand, len(weights))
        judges = [final] if sample.operand is self.operand else [sample, final]
        losses = [judge._sums(model, unit).loss for judge in judges]
        for column, weight in enumerate(model.weights):
            squares = (weight / unit) ** 2 * observed / math.prod(self.operand.shape)
            least_gain = min(self.unknowns(1) * math.log(observed), squares / 2)
            fewer, found = np.where(np.arange(len(weights)) == column, 0, weights), []
            for judge, loss in zip(judges, losses, strict=True):
                found.append(judge._sums(Components(fewer, factors), unit).loss)
                if not (fewer.any() and found[-1] - loss <= least_gain):
                    break
            else:
                weights, losses = fewer, found
        return Components(weights, factors)

    def _check_range(self) -> None:
        """Refuse data with nothing between its few largest entries and others that are too small to be fitted."""
        counts = np.zeros(3, int)
        for batch in self.operand.batches():
            counts += np.histogram(np.abs(batch.values), [1e-300, LOST_SIZE, 1e-10, np.inf])[0]
        lost, between, large = self.operand.collectives.total(counts)
        if lost > large and not between:
            raise ValueError(
                f"some entries of x are over {1 / LOST_SIZE:g} times the size of the others, too far to be fitted as "
                "outliers: if they are fill values, hide them with mask"
            )

    def sweep(self, now: Fit) -> Fit:
        working, unit = self.working(now), now.residuals.unit
        # A warm-up's priors are weighed against the whole misfit, not only against the noise that is known to be in it.
        root = self.root_dispersion or (None if self.priors else self.known_root_dispersion)
        noise = self.noise_for(root) if root else (now.learnt or now.residuals).noise
        if now.learnt:
            step = shrunk_sweep(
                working, self.constraints, now.state, now.learnt, noise, counts_unseen=self.counts_unseen
            )
        else:
            step = alternate(working, self.constraints, [now.state], [noise], self.priors)[0]
        del working
        sums = self._sums(step.model, unit)
        if not sums.loss <= now.residuals.loss:
            step, sums = self._shortened(now.state, step, sums, unit)
        return self._iterate(step, sums, unit)

    def _shortened(self, start: Components, step: Step, sums: LossSums, unit: float) -> tuple[Step, LossSums]:
        """The step, halved until the loss does about what the squared error promised. Priors may ask for a rise."""
        before = self._sums(start, unit)
        promised = step.squares / self.scaled(unit).squares_per_loss - before.distance
        allowed, rounding = (
            promised + (1 - SUFFICIENT_GAIN) * abs(promised),
            self.operand.epsilon**0.5 * before.loss,
        )
        for _ in range(MOST_HALVINGS):
            if self.operand.collectives.agreed(sums.loss - before.loss <= allowed + abs(rounding)):
                break
            step, allowed = step._replace(model=self.extrapolated(step.model, start, -0.5)), allowed / 2
            sums = self._sums(step.model, unit)
        return step, sums

    def _sums(self, model: Components, unit: float, share: float = 0.5) -> LossSums:
        operand, scaled, values = self.operand, self.scaled(unit), CPValues(*model)
        added, histogram = np.zeros(3), np.zeros((BINS * self.loss.additive, 2))
        for batch in operand.batches():
            sums, counts = scaled.sums(values, batch)
            added += sums
            histogram += counts
        if self.loss.additive:
            rounding = (
                operand.epsilon * float(np.linalg.norm(model.weights)) / math.sqrt(math.prod(operand.shape))
            )
            least = max(self.least_deviation, self._resolution / 2, rounding, LOST_SIZE**2)
            found = deviation(operand.collectives.total(histogram), share, operand.dtype.kind == "c")
            unit = operand.collectives.agreed(max(found, least))
        loss, distance, squared_error = operand.collectives.total(added).tolist()
        return LossSums(loss, distance, squared_error, unit)

    def _iterate(self, step: Step, sums: LossSums, unit: float) -> Fit:
        """`sums` were taken at this `unit`."""
        operand, loss, ratio = self.operand, self.loss, self.scaled(unit).squares_per_loss
        total = sums.loss + self.offset + step.added / ratio
        if not built_in_name(loss) and total < -(operand.epsilon**0.5) * (operand.observed + self.offset):
            raise ValueError(
                f"the value of {loss!r} must not be negative: add a constant to it, or give it a link"
            )
        # The divergence of the posterior counts against a known dispersion, or else against the one that fits best.
        total = max(total, 0) + 2 * (self.known_dispersion or 0) * step.divergence
        if loss.additive:
            objective = operand.relative(total * unit**2)
        else:
            objective = math.sqrt(
                max(total, 0) / (operand.observed * ((self._mean or 1) if loss.sparse else 1))
            )
        objective *= 1 if loss.dispersion else math.exp(min(step.divergence / operand.observed, 500))
        noise = plain_noise(sums.distance * ratio, self.unknowns(len(step.model.weights)), operand.observed)
        # The loss is kept in the new unit, as if it were a square. The next sweep need only beat that to stand.
        residuals = Residuals(noise, sums.loss * (unit / sums.unit) ** 2, sums.unit)
        error = 1.0 if has_link(loss) else operand.relative(sums.squares)  # See `reported_error`.
        return Iterate(step.model, error, operand.collectives.agreed(objective), step.posterior, residuals)

    def reported_error(self, now: Fit) -> float:
        """With a link, the error on the data's scale takes a pass of its own, which most sweeps can do without."""
        if not has_link(self.loss):
            return super().reported_error(now)
        if built_in_name(self.loss):
            return self.operand.relative(self._sums(now.state, self.operand.scale).squares)
        operand, model, squares = self.operand, CPValues(*now.state), 0.0
        with np.errstate(over="ignore", invalid="ignore"):
            for batch in operand.batches():
                means = self.loss.inverse_link(batch.predicted(model) / operand.scale) * operand.scale
                squares += batch.squared_error(means)
        return operand.relative(operand.collectives.total(squares))

    def finished(self, best: Fit) -> Fit:
        """Only for an additive loss has the noise a size in the data's units. For others, it is the dispersion."""
        if best.learnt and not self.loss.additive:
            dispersion = math.nan if self.loss.dispersion else best.learnt.noise / self.noise_for(1)
            best = best._replace(
                learnt=best.learnt._replace(noise=dispersion * self.operand.scale * self.operand.scale)
            )
        if ((state := self.without_outliers(best.state)).weights != best.state.weights).any():
            best = best._replace(state=state, error=self.measured(state).error)
        return super().finished(best._replace(error=self.reported_error(best)))
