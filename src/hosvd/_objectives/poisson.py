"""The Poisson likelihood of counts, maximised by EM: the multiplicative updates of Lee and Seung (2001) for a tensor,
as in Chi and Kolda's CP-APR (2012). A sweep costs in proportion to the non-zeros.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from hosvd._core.columns import normalise
from hosvd._objectives.components import Components
from hosvd._objectives.loss import Fit, Loss, Origin
from hosvd._objectives.prior import Posterior, RowPrior
from hosvd._operands.observed.counts import Counts
from hosvd._runtime.convergence import Iterate, Note
from hosvd._runtime.typing import Array

# A multiplicative update cannot move an entry off zero, and takes hundreds of sweeps to bring back a tiny one. So no
# entry falls below this, in columns of length 1. Higher leaves rates where there should be none.
LEAST_ENTRY = 1e-10
# The shape of a Gamma prior counts as that many observed events in each row. It is kept within these, since the
# estimate is unstable where rows are nearly all alike, or nearly all empty.
SHAPES = 1e-2, 1e2


@dataclass
class Poisson(Loss):
    """With `shrink`, the entries of each factor column share a Gamma prior whose mean and spread are learnt."""

    shrink: bool = False

    @functools.cached_property
    def counts(self) -> Counts:
        return Counts(self.operand)

    @property
    def adapts(self) -> bool:
        return self.shrink

    def begin(self, start: Components, origin: Origin, note: Note) -> Fit:
        factors = [
            np.maximum(f, LEAST_ENTRY) if m in self.updates else f for m, f in enumerate(start.factors)
        ]
        return Iterate(Components(np.maximum(start.weights, LEAST_ENTRY), factors), 1.0, math.inf)

    def sweep(self, now: Fit) -> Fit:
        weights, factors, priors = now.state.weights, list(now.state.factors), {}
        if not self.updates:
            caused, exposure = self.counts.shares(weights, factors, 0)
            weights = _ratio(caused.sum(0), (exposure * factors[0]).sum(0))
        for mode in self.updates:
            caused, exposure = self.counts.shares(weights, factors, mode)
            prior = _gamma_prior(caused, exposure, self.counts.unit) if self.shrink else None
            rows = expected_rows(caused, exposure, prior, self.counts.unit)
            weights = np.maximum(normalise(rows), LEAST_ENTRY**2)
            factors[mode] = np.maximum(rows, LEAST_ENTRY, out=rows).astype(self.operand.dtype, copy=False)
            if prior:
                priors[mode] = prior.transformed(np.diag(1 / weights))
        fit = Components(weights, factors)
        squares, deviance = self.counts.distances(weights, factors)
        if squares <= self.operand.epsilon**0.5 * self.operand.squared_norm:
            squares = self.error_of(fit) ** 2 * self.operand.squared_norm
        objective = math.sqrt(max(deviance, 0) / (self.counts.total or 1))
        learnt = Posterior(math.nan, 0, priors, []) if priors else None
        return Iterate(fit, self.operand.relative(squares), objective, learnt)

    def extrapolated(self, now: Components, before: Components, momentum: float) -> Components:
        """Rates grow and decay geometrically, so the step is in proportion to each, which also keeps it positive."""

        def ahead(new: Array, old: Array) -> Array:
            stepped: Array = new / old
            stepped *= momentum
            stepped += 1 - momentum
            stepped *= new
            return stepped

        factors = [ahead(f, before.factors[m]) if m in self.updates else f for m, f in enumerate(now.factors)]
        return Components(ahead(now.weights, before.weights), factors)


def expected_rows(caused: Array, exposure: Array, prior: RowPrior | None, unit: float) -> Array:
    """The most likely rows; or their posterior means, under Gamma priors with these means and variances.

    `unit` is the size of one count.
    """
    if prior is None:
        return _ratio(caused, exposure)
    events = unit * np.maximum(_ratio(prior.mean**2, prior.covariance.diagonal()), SHAPES[0])
    rows: Array = prior.mean * (caused + events) / (prior.mean * exposure + events)
    return rows


def _gamma_prior(caused: Array, exposure: Array, unit: float) -> RowPrior:
    """By the method of moments: the rows' variance is what the counts show beyond that of Poisson noise."""
    mean = _ratio(caused.sum(0), exposure.sum(0))
    expected = mean * exposure
    excess = _ratio(((caused - expected) ** 2 - unit * expected).sum(0), (expected**2).sum(0))
    return RowPrior(mean, np.diag(mean**2 * np.clip(excess, 1 / SHAPES[1], 1 / SHAPES[0])))


def _ratio(above: Array, below: Array) -> Array:
    """Zero where there is nothing below."""
    ratio: Array = above * np.divide(1, below, out=np.zeros(below.shape), where=below > 0)
    return ratio
