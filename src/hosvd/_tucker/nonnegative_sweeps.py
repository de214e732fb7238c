"""The objective of a non-negative Tucker model: exact updates of each factor, then coordinate descent on the core.

With gaps, shrinkage is variational Bayes as in `completion.py`, where each mode's average variance stands in for that
of the rows that an entry meets. The core has no prior: the factors' variances hold it.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from hosvd._core import kronecker
from hosvd._core.columns import normalise
from hosvd._fit.objective import Iterate, Objective
from hosvd._linalg.equations import NormalEquations
from hosvd._linalg.products import expand, in_double, matmul, row_gram, unfold
from hosvd._objectives.alternating import solve_factor
from hosvd._objectives.components import normalised, with_unit_columns
from hosvd._objectives.prior import (
    LEAST_VARIANCE,
    Posterior,
    RowPrior,
    learnt_noise,
    learnt_rows,
    plain_noise,
    variational_objective,
)
from hosvd._objectives.slice_noise import SliceNoise
from hosvd._objectives.updates import Update
from hosvd._operands.base import CompleteOperand
from hosvd._operands.dense.operand import DenseOperand
from hosvd._operands.low_rank import TuckerValues
from hosvd._operands.observed.base import WeightedOperand
from hosvd._runtime.threads import thread_count
from hosvd._runtime.typing import Array, Bases
from hosvd._tucker.completion import as_given, error_as_given

Fit: TypeAlias = Iterate[TuckerValues]

NONNEGATIVE = Update(nonnegative=True)
# The core gets up to so many passes in a sweep, and no more once one brings less than this share of their gain.
CORE_PASSES, LEAST_SHARE = 50, 0.002


def along(vector: Array, mode: int, order: int) -> Array:
    """The vector, shaped to multiply the slices of a mode."""
    return vector.reshape(-1, *[1] * (order - mode - 1))


class Metric(NamedTuple):
    """The Gram matrix of a core: the Kronecker product of `grams`, times the weights of the `slices` of whole modes."""

    grams: Bases
    slices: Array | float = 1.0

    def times(self, core: Array, but: int | None = None) -> Array:
        return expand(core * self.slices, [None if m == but else gram for m, gram in enumerate(self.grams)])

    def improved(self, core: Array, slope: Array) -> tuple[Array, Array]:
        """A better non-negative core, and its slope: minus half the gradient of a quadratic with this matrix."""
        whole = [mode for mode, gram in enumerate(self.grams) if gram is None]
        axes = whole + [mode for mode in range(core.ndim) if mode not in whole]
        slope = slope / np.where(self.slices, self.slices, 1)
        rows, slopes = (np.array(each.transpose(axes), float, order="C") for each in (core, slope))
        shape, grams = (math.prod(rows.shape[: len(whole)]), -1), [g for g in self.grams if g is not None]
        kronecker.improve(
            grams, slopes.reshape(shape), rows.reshape(shape), CORE_PASSES, LEAST_SHARE, thread_count()
        )
        back = [axes.index(mode) for mode in range(core.ndim)]
        return rows.transpose(back), slopes.transpose(back) * self.slices


@dataclass
class NonnegativeSweeps(Objective[TuckerValues]):
    """What the objectives for all kinds of data share. A factor is None where its mode is left whole."""

    @property
    def has_momentum(self) -> bool:
        return True

    def begin(self, start: TuckerValues) -> Fit:
        return Iterate(start, 1.0, math.inf)

    def extrapolated(self, now: TuckerValues, before: TuckerValues, momentum: float) -> TuckerValues:
        factors = [
            None if new is None or old is None else NONNEGATIVE._ahead(new, old, momentum)
            for new, old in zip(now.bases, before.bases, strict=True)
        ]
        return TuckerValues(NONNEGATIVE._ahead(now.core, before.core, momentum), factors)


@dataclass
class CompleteSweeps(NonnegativeSweeps):
    """The data is the `operand` or, if there are `bases`, that core expanded in them. Those must be orthonormal.

    `left_out` is the squared norm of what they miss, of which the model is taken to explain nothing.
    """

    operand: CompleteOperand
    bases: Bases | None = None
    left_out: float = 0.0

    def _within(self, factor: Array | None, mode: int) -> Array | None:
        basis = self.bases[mode] if self.bases else None
        return factor if factor is None or basis is None else basis.T @ factor

    def fitted_core(self, core: Array, factors: Bases) -> TuckerValues:
        """A start for these factors."""
        inner = [self._within(factor, mode) for mode, factor in enumerate(factors)]
        metric = Metric([None if factor is None else row_gram(factor.T) for factor in factors])
        slope = self.operand.project(inner) - metric.times(core)
        return TuckerValues(metric.improved(core, slope)[0], factors)

    def sweep(self, now: Fit) -> Fit:
        operand, core, factors = self.operand, now.state.core, list(now.state.bases)
        inner = [self._within(factor, mode) for mode, factor in enumerate(factors)]
        grams = [None if factor is None else row_gram(factor.T) for factor in factors]
        for mode, factor in enumerate(factors):
            if factor is None:
                continue
            inner[mode] = grams[mode] = None
            rhs = operand.times_core(core.astype(operand.dtype, copy=False), inner, mode)
            rhs = rhs if not self.bases or (basis := self.bases[mode]) is None else matmul(basis, rhs)
            gram = unfold(expand(core, grams), mode) @ unfold(core, mode).T
            rows = NormalEquations(gram[None], rhs).solve_nonnegative(factor)
            lengths, rows = normalised(rows.astype(operand.dtype, copy=False), factor, normalise)
            core = core * along(lengths, mode, core.ndim)
            factors[mode], inner[mode], grams[mode] = rows, self._within(rows, mode), row_gram(rows.T)
        projection, metric = operand.project(inner), Metric(grams)
        core, slope = metric.improved(core, projection - metric.times(core))
        model, total = TuckerValues(core, factors), operand.squared_norm + self.left_out
        squares = total - float(np.vdot(core, projection + slope))
        if squares <= operand.epsilon**0.5 * total:  # That difference has lost half of its digits.
            squares = self._distance(model)
        return self._iterate(model, squares)

    def _distance(self, model: TuckerValues) -> float:
        operand, core = self.operand, model.core.astype(self.operand.dtype)
        if self.bases is None:
            return operand.tucker_distance(core, model.bases)
        # Both tensors are written in orthonormal bases that hold them both.
        own: list[Array | None] = [None] * core.ndim
        others = list(own)
        for mode, (basis, factor) in enumerate(zip(self.bases, model.bases, strict=True)):
            if basis is None or factor is None:
                others[mode] = factor
            else:
                own[mode], others[mode] = np.hsplit(
                    np.linalg.qr(np.hstack([basis, factor]), "r"), [basis.shape[1]]
                )
        joint = DenseOperand(expand(operand.project([None] * core.ndim), own))
        return joint.tucker_distance(core, others) + self.left_out

    def finished(self, best: Fit) -> Fit:
        return self._iterate(best.state, self._distance(best.state))

    def _iterate(self, model: TuckerValues, squares: float) -> Fit:
        total = self.operand.squared_norm + self.left_out
        error = math.sqrt(squares / total) if total else 0.0
        return Iterate(model, error, error)


@dataclass
class WeightedSweeps(NonnegativeSweeps):
    """With gaps, the core's Gram matrix is no Kronecker product. It would be one if each entry's weight were the
    product of its slices' shares of the weight, so that one gives a direction, along which the best step is taken.
    """

    operand: WeightedOperand
    shrinks: bool
    slice_noise: SliceNoise | None = None  # how the user's data was rescaled to give the operand

    @property
    def adapts(self) -> bool:
        return self.shrinks

    @functools.cached_property
    def _total_weight(self) -> float:
        return float(self.operand.all_slice_weights[0].sum())

    def _metric(self, factors: Bases, variances: Sequence[Array] | None = None) -> Metric:
        """That of an average observation. With the factors' `variances`, it is the expected one."""
        grams: list[Array | None] = []
        slices: Array | float = 1.0
        for mode, (factor, weights) in enumerate(zip(factors, self.operand.all_slice_weights, strict=True)):
            shares = weights / self._total_weight
            if factor is None:
                grams.append(None)
                slices = slices * along(shares, mode, len(factors))
            else:
                gram = row_gram(factor.T * np.sqrt(shares))
                grams.append(gram + np.diag(shares @ variances[mode]) if variances else gram)
        return Metric(grams, slices)

    def fitted_core(self, core: Array, factors: Bases) -> TuckerValues:
        return TuckerValues(self._core(core, factors, None)[0], factors)

    def begin(self, start: TuckerValues) -> Fit:
        if not self.shrinks:
            return super().begin(start)
        operand, (core, factors) = self.operand, start
        squares = min(operand.tucker_distance(core.astype(operand.dtype), factors), operand.squared_norm)
        given = {mode: factor for mode, factor in enumerate(factors) if factor is not None}
        noise = plain_noise(squares, core.size + sum(f.size for f in given.values()), operand.observed)
        priors = {
            mode: RowPrior.of_known(factor, operand.all_slice_weights[mode], operand.epsilon)
            for mode, factor in given.items()
        }
        variances = [np.zeros(0 if factor is None else factor.shape) for factor in factors]
        return Iterate(start, operand.relative(squares), math.inf, Posterior(noise, priors, variances))

    def sweep(self, now: Fit) -> Fit:
        operand, core, factors = self.operand, now.state.core, list(now.state.bases)
        learnt: Posterior | None = now.learnt
        if learnt:
            learnt = Posterior(max(learnt.noise, LEAST_VARIANCE), dict(learnt.priors), list(learnt.variances))
        divergence = 0.0
        for mode, factor in enumerate(factors):
            if factor is None:
                continue
            rows, variances = self._rows(core, factors, mode, learnt)
            if learnt:
                found = learnt_rows(rows, variances, operand.all_slice_weights[mode])
                rows, learnt.variances[mode], lengths, learnt.priors[mode], _ = found
                divergence += found.divergence
            else:
                lengths, rows = normalised(rows, factor, normalise)
            core, factors[mode] = (
                core * along(lengths, mode, core.ndim),
                rows.astype(operand.dtype, copy=False),
            )
        core, squares, added = self._core(core, factors, learnt and learnt.variances)
        if learnt:
            learnt = learnt._replace(noise=learnt_noise(squares, added, learnt.noise, operand.observed))
        objective = variational_objective(operand, squares + added, divergence)
        return Iterate(TuckerValues(core, factors), operand.relative(squares), objective, learnt)

    def _rows(self, core: Array, factors: Bases, mode: int, learnt: Posterior | None) -> tuple[Array, Array]:
        """A mode's best rows and, with shrinkage, the variances of their entries."""
        operand, weights = self.operand, self.operand.all_slice_weights[mode]
        others = [None if other == mode else factor for other, factor in enumerate(factors)]
        prior, variances, working = None, np.empty(0), core.astype(operand.dtype, copy=False)
        if learnt:
            known, expected = (
                unfold(metric.times(core, but=mode), mode) @ unfold(core, mode).T
                for metric in (self._metric(factors), self._metric(factors, learnt.variances))
            )
            prior = learnt.priors[mode].equations(learnt.noise, int(np.count_nonzero(weights)))
            variances = learnt.noise / (np.outer(weights, expected.diagonal()) + prior.curvature())

        def equations_of(rows: slice) -> NormalEquations:
            equations = operand.tucker_equations(working, others, mode, rows)
            if learnt:
                equations.grams += weights[rows, None, None] * (expected - known)
            return equations

        previous, ones = np.asarray(factors[mode]), np.ones(core.shape[mode])
        return solve_factor(
            operand, mode, equations_of, NONNEGATIVE, previous, ones, 0, prior
        ).rows, variances

    def _core(
        self, core: Array, factors: Bases, variances: Sequence[Array] | None
    ) -> tuple[Array, float, float]:
        """A better core, its squared error, and what the factors' `variances` add to that."""
        operand, known, expected = self.operand, self._metric(factors), self._metric(factors, variances)

        def spread(point: Array) -> Array:
            return np.asarray((expected.times(point) - known.times(point)) * self._total_weight)

        def distance(point: Array) -> float:
            return operand.tucker_distance(point.astype(operand.dtype), factors)

        slope = in_double(
            operand.projected_residual(TuckerValues(core.astype(operand.dtype), factors), factors)
        )
        whole_slope = slope - spread(core)
        step = expected.improved(core, whole_slope / self._total_weight)[0] - core
        # The squared error is a parabola along the step, of which its slope and both ends tell all.
        before, fall = distance(core), float(np.vdot(slope, step))
        bend = max(distance(core + step) - before + 2 * fall, 0)
        whole_fall, whole_bend = float(np.vdot(whole_slope, step)), bend + float(np.vdot(step, spread(step)))
        length = 1.0 if whole_fall >= whole_bend else whole_fall / whole_bend if whole_fall > 0 else 0.0
        core = core + length * step
        return (
            core,
            max(before - length * (2 * fall - length * bend), 0),
            max(float(np.vdot(core, spread(core))), 0),
        )

    def finished(self, best: Fit) -> Fit:
        operand, (core, factors) = self.operand, best.state
        error = operand.relative(operand.tucker_distance(core.astype(operand.dtype), factors))
        best = best._replace(error=error, objective=best.objective if self.shrinks else error)
        return as_given(best, operand, self.slice_noise)

    def reported_error(self, now: Fit) -> float:
        return error_as_given(now, self.slice_noise)


def normal_form(fit: Fit) -> tuple[Array, list[Array | None], dict[int, RowPrior]]:
    """The core, factors and priors, with columns of length 1 in descending order of their slices of the core."""
    core, factors, priors = fit.state.core, list(fit.state.bases), {}
    lengths = {}
    for mode, factor in enumerate(factors):
        if factor is not None:
            lengths[mode], (factors[mode],) = with_unit_columns([factor], factor.dtype)
            core = core * along(lengths[mode], mode, core.ndim)
    for mode, own in lengths.items():
        order = np.argsort(-np.linalg.norm(unfold(core, mode), axis=1), kind="stable")
        core, factors[mode] = core.take(order, mode), np.asarray(factors[mode]).take(order, 1)
        if fit.learnt:
            change = np.diag(1 / np.where(own, own, 1))[:, order]
            priors[mode] = fit.learnt.priors[mode].transformed(change)
    return core, factors, priors
