"""A loss that suits sparse data, by multiplicative updates, at a cost in proportion to the non-zeros.

For Poisson's loss this is EM (Lee and Seung, 2001; Chi and Kolda, 2012): each count is shared among the components in
proportion to their rates, and each entry of a factor becomes its share over its exposure. Another loss takes the same
step, from the counts that would give Poisson's loss its gradient.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from hosvd._core.columns import normalise
from hosvd._fit.objective import Iterate
from hosvd._linalg.deferred import computed, deferred, reduced
from hosvd._linalg.equations import NormalEquations
from hosvd._linalg.products import row_gram
from hosvd._objectives.base import CPObjective, Fit
from hosvd._objectives.components import Components
from hosvd._objectives.prior import Posterior, RowPrior
from hosvd._objectives.scaled_loss import ScaledLoss
from hosvd._objectives.updates import LEAST_ENTRY
from hosvd._operands.base import CompleteOperand
from hosvd._operands.batches import Flat
from hosvd._operands.counts import SparseCounts
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array
from hosvd.losses import Poisson

# The shape of a Gamma prior counts as that many observed events in each row. It is kept within these, since the
# estimate is unstable where rows are nearly all alike, or nearly all empty.
SHAPES = 1e-2, 1e2
# A penalty may set an entry to zero, where the curvature is infinite. It then counts as this fraction of its column's
# mean.
LEAST_PENALISED = 1e-3


@dataclass
class Multiplicative(CPObjective):
    """With `shrinks`, the entries of each factor column share a Gamma prior whose mean and spread are learnt."""

    counts: SparseCounts

    @property
    def grows(self) -> bool:
        return False

    @functools.cached_property
    def _scaled(self) -> ScaledLoss:
        return ScaledLoss(self.loss, self.operand.scale)

    @functools.cached_property
    def event(self) -> float:
        """The size of one count of average weight, on the operand's scale."""
        return self.operand.scale * (self.known_dispersion or 1) * 2 / self._scaled.slope

    @functools.cached_property
    def _totals(self) -> tuple[float, float]:
        """The sum of the user's counts, and the loss that they have below zero where the model is right."""
        values, weights = self.counts.listed(0)
        (count,) = reduced((np.add, deferred(values) * weights))
        sums = np.array([count / self.operand.scale, np.sum(self._scaled.offsets(values, weights))])
        total, offset = self.operand.collectives.total(sums)
        return total, offset

    def sweep_work(self, rank: int) -> float:
        count = self.operand.collectives.total(len(self.counts.listed(0)[0]))
        return 10 * count * len(self.operand.shape) * (rank + 8) + sum(self.operand.shape) * rank * 100

    def measured(self, start: Components) -> Fit:
        factors = [
            np.maximum(f, LEAST_ENTRY) if m in self.constraints.updates else f
            for m, f in enumerate(start.factors)
        ]
        return Iterate(Components(np.maximum(start.weights, LEAST_ENTRY), factors), 1.0, math.inf)

    def shares(self, rows: Array, factors: list[Array], mode: int) -> tuple[Array, Array]:
        """Each slice's counts, shared among the components in proportion to their rates; and their exposure."""
        counts_for = None if type(self.loss) is Poisson else self._working_counts
        caused = self.counts.shares(rows, factors, mode, counts_for)
        return caused, self.operand.weight_sums(factors, mode).astype(float, copy=False)

    def _working_counts(self, values: Array, rates: Array) -> Array:
        scale = self.operand.scale
        gradient = self.loss.gradient(values / scale, np.maximum(rates, LEAST_ENTRY**2 * values) / scale)
        return np.asarray(rates * np.maximum(1 - gradient / self._scaled.slope, 0))

    def sweep(self, now: Fit) -> Fit:
        weights, factors, learnt, cost = now.state.weights, list(now.state.factors), {}, 0.0
        if not self.constraints.updates:
            caused, exposure = self.shares(factors[0] * weights, factors, 0)
            weights = _ratio(caused.sum(0), (exposure * factors[0]).sum(0))
        unpenalised = self.constraints.unpenalised
        for mode, update in self.constraints.updates.items():
            before = computed(deferred(factors[mode]) * weights)
            if mode not in unpenalised:
                before = lifted(before)
            caused, exposure = self.shares(before, factors, mode)
            prior = _gamma_prior(caused, exposure, self.event) if self.shrinks else self.priors.get(mode)
            rows = _expected_rows(caused, exposure, prior, self.event)
            if mode not in unpenalised:  # Near its minimum, the bound that EM lowers is a sum of squares.
                curvature = exposure / before
                equations = NormalEquations(curvature[:, :, None] * np.eye(len(weights)), curvature * rows)
                rows = update.solve(equations, factors[mode], weights, self.event)
                cost += update.cost(rows, equations, self.event) / self.event * (self.known_dispersion or 1)
            weights = np.maximum(normalise(rows, thread_count()), LEAST_ENTRY**2)
            rows = np.maximum(deferred(rows), LEAST_ENTRY * (mode in unpenalised), out=rows)
            factors[mode] = rows.astype(self.operand.dtype, copy=False)
            if self.shrinks and prior:
                learnt[mode] = prior.transformed(np.diag(1 / weights))
        model = Components(weights, factors)
        error, loss = self.misfit(model)
        objective = self.operand.collectives.agreed(math.sqrt(max(loss + cost, 0) / (self._totals[0] or 1)))
        return Iterate(model, error, objective, Posterior(math.nan, learnt, []) if learnt else None)

    def misfit(self, model: Components) -> tuple[float, float]:
        """The relative error and the loss. Both are taken as if all entries were zero, and corrected at the others."""
        operand, scale, (weights, factors) = self.operand, self.operand.scale, model
        mode = int(np.argmin(operand.shape))
        rows = computed(deferred(factors[mode]) * weights)
        (values, entry_weights), rates = self.counts.listed(mode), self.counts.rates(rows, factors, mode)
        if type(self.loss) is Poisson:
            listed_loss = self._scaled.comparison(Flat(values, 1.0, rates, entry_weights)).sums()[0][0]
        else:
            losses = self.loss.value(values / scale, np.maximum(rates, LEAST_ENTRY**2 * values) / scale)
            listed_loss = np.sum(entry_weights * losses)
        sums = reduced((np.add, deferred(rates) * entry_weights), (np.add, deferred(rates) * values))
        listed_loss, listed_rates, overlap = operand.collectives.total(np.array([listed_loss, *sums]))
        (all_rates,) = reduced((np.add, deferred(rows) * operand.weight_sums(factors, mode)))
        at_zeros = max(all_rates - listed_rates, 0)
        loss = listed_loss + self._totals[1] + self._scaled.slope * at_zeros / scale
        if isinstance(operand, CompleteOperand):
            model_norm = float(weights @ math.prod(row_gram(factor.T) for factor in factors) @ weights)
            squares = operand.collectives.agreed(operand.squared_norm - 2 * overlap + model_norm)
            if squares > operand.epsilon**0.5 * operand.squared_norm:
                return operand.relative(squares), loss
        return self.error_of(model), loss

    def extrapolated(self, now: Components, before: Components, momentum: float) -> Components:
        """Rates grow and decay geometrically, so the step is in proportion to each, which also keeps it positive."""

        def ahead(new: Array, old: Array) -> Array:
            return computed((deferred(new) / old * momentum + (1 - momentum)) * new)

        factors, unpenalised = list(now.factors), self.constraints.unpenalised
        for mode, update in self.constraints.updates.items():
            new, old = factors[mode], before.factors[mode]
            factors[mode] = ahead(new, old) if mode in unpenalised else update._ahead(new, old, momentum)
        return Components(ahead(now.weights, before.weights), factors)


def lifted(rows: Array) -> Array:
    """The rows of a penalised mode, without their zeros."""
    positive: Array = np.maximum(rows, LEAST_PENALISED * rows.mean(0) + LEAST_ENTRY**3)
    return positive


def _expected_rows(caused: Array, exposure: Array, prior: RowPrior | None, event: float) -> Array:
    """The most likely rows; or their posterior means, under Gamma priors with these means and variances."""
    if prior is None:
        return _ratio(caused, exposure)
    events = event * np.maximum(_ratio(prior.mean**2, prior.covariance.diagonal()), SHAPES[0])
    rows: Array = prior.mean * (caused + events) / (prior.mean * exposure + events)
    return rows


def _gamma_prior(caused: Array, exposure: Array, event: float) -> RowPrior:
    """By the method of moments: the rows' variance is what the counts show beyond that of Poisson noise."""
    exposure = np.broadcast_to(exposure, caused.shape)
    mean = _ratio(caused.sum(0), exposure.sum(0))
    expected = mean * exposure
    excess = _ratio(((caused - expected) ** 2 - event * expected).sum(0), (expected**2).sum(0))
    return RowPrior(mean, np.diag(mean**2 * np.clip(excess, 1 / SHAPES[1], 1 / SHAPES[0])))


def _ratio(above: Array, below: Array) -> Array:
    """Zero where there is nothing below."""
    return computed(deferred(above) * np.divide(1, below, out=np.zeros(below.shape), where=below > 0))
