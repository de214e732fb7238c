"""What the objectives of CP fits have in common."""

import copy
import functools
import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from hosvd._fit.objective import Iterate, Objective
from hosvd._fit.run import Start
from hosvd._fit.starts import Restart
from hosvd._objectives.abundance import enough_of
from hosvd._objectives.components import Components
from hosvd._objectives.constraints import Constraints, is_mostly_negative
from hosvd._objectives.prior import RowPrior
from hosvd._objectives.shrinkage import first_posterior
from hosvd._objectives.slice_noise import SliceNoise
from hosvd._operands.base import Operand
from hosvd._operands.observed.base import WeightedOperand
from hosvd.losses import Loss

Fit: TypeAlias = Iterate[Components]

# A sweep's squared error is a difference of squared norms. Below this many roundings it has fewer than 8 digits.
ROUGH_ERROR = 1e8
EVEN_WEIGHTS = 1.01  # the largest mean square of weights that count as equal, if their mean is 1


class Residuals(NamedTuple):
    """What an iterate's misfit says, on the operand's scale.

    `noise` is the variance of the residual of an entry of weight 1, as the next sweep's least squares will see it.
    `loss` is the sum of the loss, and `unit` the size by which the data is divided for it. So many
    `filled_sweeps` may still be taken on data whose gaps are filled.
    """

    noise: float
    loss: float = math.inf
    unit: float = 1.0
    filled_sweeps: int = 0


@dataclass
class CPObjective(Objective[Components]):
    """A loss on some data, under constraints.

    With `accelerated`, sweeps use momentum; without, they are those of the textbook. With `shrinks`, they learn a prior
    for each mode's rows. Otherwise a mode may have a fixed one in `priors`, on rows that include the weights, which is
    weighed against noise of the given `root_dispersion` or else that of the residuals. `slice_noise` says how the
    user's data was weighed to give the operand.
    """

    operand: Operand
    loss: Loss
    constraints: Constraints
    _: KW_ONLY
    accelerated: bool = True
    shrinks: bool = False
    priors: Mapping[int, RowPrior] = field(default_factory=dict)
    root_dispersion: float | None = None  # whose square may not fit in a float
    slice_noise: SliceNoise | None = None

    @property
    def adapts(self) -> bool:
        return self.shrinks or any(update.adapts for update in self.constraints.updates.values())

    @property
    def has_momentum(self) -> bool:
        return self.accelerated and bool(self.constraints.updates)

    @functools.cached_property
    def known_dispersion(self) -> float | None:
        """The loss's own. Counts that were divided by a total vary less: their least value stands for one event."""
        operand, dispersion = self.operand, self.loss.dispersion
        if not (dispersion and self.loss.sparse):
            return dispersion
        values = (batch.values for batch in operand.batches())
        least = min((each.min(where=each > 0, initial=np.inf) for each in values), default=np.inf)
        return dispersion * min(1.0, *operand.collectives.collected([float(least / operand.scale)]))

    @property
    def known_root_dispersion(self) -> float:
        return math.sqrt(self.known_dispersion or 0)

    @functools.cached_property
    def counts_unseen(self) -> bool:
        """Whether unobserved entries would weigh what their slices do.

        Weights of single entries often fall where the model peaks. Shrinkage that missed that would flatten the peaks.
        """
        data = (self.slice_noise or self).operand.weighted()
        if not (self.loss.additive and data.has_batches and data.has_weights):
            return self.loss.additive
        data = enough_of(data, 0)
        squares = sum(float(np.square(batch.weights).sum(dtype=float)) for batch in data.batches())
        return bool(data.collectives.total(squares) < EVEN_WEIGHTS * data.observed)

    @property
    @abstractmethod
    def grows(self) -> bool:
        """Whether a start should be grown from the data's level. Otherwise random factors serve as they are."""

    @property
    def level(self) -> float:
        """A constant model from which sweeps can set out, on the operand's scale."""
        return 0.0

    @abstractmethod
    def measured(self, start: Components) -> Fit:
        """A start with its error and its residuals."""

    def begin(self, start: Components) -> Fit:
        """The iterate from which sweeps begin."""
        now = self._first(start)
        if not (
            self.shrinks and now.residuals
        ):  # Multiplicative updates have no noise, and priors of their own.
            return now
        return now._replace(
            learnt=first_posterior(self.operand, self.constraints, start, now.residuals.noise)
        )

    def _first(self, start: Components) -> Fit:
        """As much of `measured` as the first sweep needs."""
        return self.measured(start)

    def working(self, now: Fit) -> WeightedOperand:
        """The weighted least-squares problem that stands in for the loss at this iterate."""
        return self.operand.weighted()

    def filling(self, now: Fit) -> Fit:
        """The iterate as one whose sweeps fill the gaps, if that is quicker."""
        return now

    def opened(self, level: Fit, turn: int = 0) -> Fit:
        """The fit of the data's level, as one from which the start with this number is to grow."""
        return level

    def after(self, found: Components, *, is_growing: bool) -> Self:
        """The objective once a start has `found` so much of the signal. A robust loss judges outliers by that."""
        return self

    def without_outliers(self, model: Components) -> Components:
        """A grown model, with no weight in components that only hold a few outliers."""
        return model

    def start(self, model: Components) -> Start[Components]:
        return lambda: self.begin(self.constraints.impose(model))

    def upright(self, now: Fit) -> Iterator[Restart[Components]]:
        """A peak at an end is unimodal either way up, and noise decides which fits better. Upright is what is meant."""
        constraints, collectives = self.constraints, self.operand.collectives
        modes = [
            mode
            for mode in constraints.unsigned
            if mode not in constraints.nonnegative and constraints.signed
        ]
        if not modes:
            return
        model = self.whole(now.state)
        upside_down = collectives.agreed(
            np.any([is_mostly_negative(model.factors[mode]) for mode in modes], 0)
        )
        for column in np.eye(len(upside_down), dtype=bool)[upside_down]:
            turned = functools.partial(self.begin, constraints.impose(model, column))
            yield Restart(turned, slack=self.unknowns(1) / self.operand.observed)

    def with_priors(self, priors: Mapping[int, RowPrior]) -> Self:
        """The objective under other fixed priors. Unlike `replace`, this keeps what it has found out about the data."""
        other = copy.copy(self)
        other.priors = priors
        return other

    def sweep_work(self, rank: int) -> float:
        return self.operand.sweep_work(rank)

    def unknowns(self, rank: int) -> int:
        return rank * sum(self.operand.shape[mode] for mode in self.constraints.updates)

    def extrapolated(self, now: Components, before: Components, momentum: float) -> Components:
        factors = list(now.factors)
        for mode, update in self.constraints.updates.items():
            factors[mode] = update._ahead(factors[mode], before.factors[mode], momentum)
        weights = now.weights + momentum * (now.weights - before.weights)
        return Components(np.maximum(weights, 0) if self.constraints.updates else weights, factors)

    def error_of(self, fit: Components) -> float:
        """The relative error summed entry by entry, which keeps the digits that a sweep's error may lose."""
        operand = self.operand
        return operand.relative(operand.cp_distance(fit.weights.astype(operand.dtype), fit.factors))

    def has_few_digits(self, error: float) -> bool:
        """Whether a sweep's error is too rough to report."""
        return error**2 < ROUGH_ERROR * self.operand.epsilon

    def reported_error(self, now: Fit) -> float:
        return (
            replace(self, operand=self.slice_noise.operand).error_of(now.state)
            if self.slice_noise
            else now.error
        )

    def whole(self, state: Components) -> Components:
        return Components(state.weights, self.operand.collectives.gathered(state.factors))

    def finished(self, best: Fit) -> Fit:
        """With whole factors, and with the error and the objective of the data as it was given."""
        state = self.whole(best.state)
        if not (noise := self.slice_noise):
            return best._replace(state=state)
        learnt = best.learnt and best.learnt._replace(levels=noise.levels)
        return Iterate(
            state, self.reported_error(best), best.objective * noise.objective_ratio(noise.weighed), learnt
        )
