"""The objective of a coupled fit. A factor's normal equations are the weighted sum of those of the blocks that have it.

Unless they are given, the blocks' weights are one over the variances of their noise, which are learnt together with a
prior for each factor's rows, by variational Bayes as in `_objectives/shrinkage.py`. The factors' variances then count
as noise, so a small table that the model could fit exactly does not take all the weight.
"""

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from hosvd._core.columns import normalise
from hosvd._core.tuning import ROW_GRAM_ENTRIES
from hosvd._coupled.terms import CoupledTerm, LinearisedTerm, TermMisfit, slice_totals
from hosvd._fit.objective import Iterate, Objective
from hosvd._linalg.equations import NormalEquations
from hosvd._objectives.alternating import solve_factor
from hosvd._objectives.components import Components, normalised
from hosvd._objectives.loss_options import has_link, is_squares
from hosvd._objectives.prior import Posterior, RowPrior, learnt_rows
from hosvd._objectives.slice_noise import LEAST_RELATIVE_NOISE
from hosvd._objectives.updates import Positive, Update, positive_step
from hosvd._operands.base import ALL_ROWS
from hosvd._operands.collectives import Collectives
from hosvd._runtime.typing import Array

# A sweep that is not sure to descend is halved if it raises the weighted misfit, up to so many times. An objective
# that adapts may raise it by this fraction.
MOST_HALVINGS = 10
TOLERATED_RISE = 0.01


class Coupling(NamedTuple):
    """A factor for each name, with columns of length 1; and a row of weights for each block, on its operand's scale."""

    weights: Array
    factors: list[Array]


Fit: TypeAlias = Iterate[Coupling]  # Its `residuals` are a `TermMisfit` for each block.


@dataclass
class CoupledObjective(Objective[Coupling]):
    """`block_weights` multiply the terms' squares. Without them, the fit `shrinks`, and a block counts by its
    `independent_share` over the variance of its noise.

    A warm-up updates only the `free` factors, and `has_ridge` to keep rows with few observations in place.
    """

    terms: Sequence[CoupledTerm]
    sizes: Sequence[int]
    updates: Sequence[Update]
    block_weights: Array | None
    _: KW_ONLY
    shrinks: bool = False
    independent_share: Array | float = 1.0
    free: Collection[int] | None = None
    has_ridge: bool = False

    collectives = Collectives()

    def __post_init__(self) -> None:
        self.counts = np.array([float(term.operand.observed) for term in self.terms])
        self.totals = np.array([term.total_squares for term in self.terms])
        self.evidence = self.counts * self.independent_share
        self.dtype = self.terms[0].operand.dtype
        self.uses: list[list[tuple[int, int]]] = [[] for _ in self.sizes]
        for k, term in enumerate(self.terms):
            for mode, number in enumerate(term.block.factors):
                self.uses[number].append((k, mode))
        self.repeats = [
            max(term.block.factors.count(n) for term in self.terms) for n in range(len(self.sizes))
        ]

    @property
    def adapts(self) -> bool:
        is_robust = any(term.loss.additive and not is_squares(term.loss) for term in self.terms)
        return self.shrinks or self.has_ridge or is_robust or any(update.adapts for update in self.updates)

    @property
    def has_momentum(self) -> bool:
        return True

    @functools.cached_property
    def seen(self) -> list[Array]:
        """For each factor, the rows that have an observation in some block."""
        seen = [np.zeros(size, bool) for size in self.sizes]
        for term in self.terms:
            for number, rows, totals in zip(*term.block[1:], slice_totals(term.operand), strict=True):
                seen[number][ALL_ROWS if rows is None else rows] |= totals > 0
        return seen

    def row_blocks(self, mode: int, rank: int) -> list[slice]:
        """Runs of the rows of the factor with this number."""
        size, step = self.sizes[mode], max(1, ROW_GRAM_ENTRIES // rank**2)
        return [slice(start, min(size, start + step)) for start in range(0, size, step)]

    def model_of(self, state: Coupling, k: int) -> Components:
        return Components(state.weights[k], self.terms[k].block.parts(state.factors))

    def measured(self, state: Coupling) -> list[TermMisfit]:
        return [term.misfit(self.model_of(state, k)) for k, term in enumerate(self.terms)]

    def begin(self, start: Coupling) -> Fit:
        learnt = None
        if self.shrinks:
            pairs, epsilon = zip(start.factors, self.seen, strict=True), self.terms[0].operand.epsilon
            priors = {n: RowPrior.of_known(factor, seen, epsilon) for n, (factor, seen) in enumerate(pairs)}
            learnt = Posterior(math.nan, priors, [np.zeros(factor.shape) for factor in start.factors])
        return self._iterate(start, self.measured(start), learnt, 0)._replace(objective=math.inf)

    def noises(self, misfits: Sequence[TermMisfit]) -> Array:
        """The variance of each block's noise. Relative to its size, none is taken to be far below the largest.

        Otherwise one exact block would hold the shared factors so tightly that the others could not turn them.
        """
        shares = np.array([each.squares + each.added for each in misfits]) / self.totals
        others = np.array([np.delete(shares, k).max(initial=0) for k in range(len(shares))])
        shares += LEAST_RELATIVE_NOISE**2 * np.minimum(others, 1) + self.terms[0].operand.epsilon ** 2
        learnt = shares * self.totals / self.counts
        return np.array([term.known_noise or own for term, own in zip(self.terms, learnt, strict=True)])

    def sweep(self, now: Fit) -> Fit:
        noises = self.noises(now.residuals)
        weights = self.independent_share / noises if self.block_weights is None else self.block_weights
        factors, learnt, nats = list(now.state.factors), now.learnt, 0.0
        learnt = learnt and learnt._replace(priors=dict(learnt.priors), variances=list(learnt.variances))
        blocks = [
            LinearisedTerm(term, own, factors, learnt and learnt.variances, misfit.unit)
            for term, own, misfit in zip(self.terms, now.state.weights, now.residuals, strict=True)
        ]
        for number in range(len(factors)) if self.free is None else self.free:
            users = sorted({k for k, _ in self.uses[number]})
            relative = weights / weights[users].max()
            # The prior is weighed against the noise of the most trusted block.
            noise = float((relative * noises)[users].max())
            equations_of = functools.partial(self._equations, blocks, relative, number)
            factors[number], lengths, cost = self._solved(
                number, equations_of, factors[number], noise, learnt
            )
            # Where a factor's blocks count by less than their noise, so does its prior.
            nats += cost * (noise * weights[users].max() if self.block_weights is None else 1)
            for k in users:
                blocks[k].take(number, factors[number], learnt and learnt.variances[number], lengths)
        misfits = [block.finish(nonnegative=self._is_nonnegative(block.term)) for block in blocks]
        state = Coupling(np.array([block.weights for block in blocks]), factors)
        return self._iterate(*self._shortened(now, state, misfits, weights), learnt, nats)

    def _is_nonnegative(self, term: CoupledTerm) -> bool:
        return all(self.updates[number].nonnegative for number in term.block.factors)

    def _equations(
        self, blocks: Sequence[LinearisedTerm], weights: Array, number: int, run: slice
    ) -> NormalEquations:
        parts = (
            blocks[k].equations(mode, run, self.sizes[number], weights[k]) for k, mode in self.uses[number]
        )
        return functools.reduce(NormalEquations.__add__, parts)

    def _solved(
        self,
        number: int,
        equations_of: "functools.partial[NormalEquations]",
        previous: Array,
        noise: float,
        learnt: Posterior | None,
    ) -> tuple[Array, Array, float]:
        """A new factor, the lengths that its columns had, and its cost in nats. `learnt` is brought up to date."""
        update, seen, (size, rank) = self.updates[number], self.seen[number], previous.shape
        prior = None
        if learnt:
            prior = learnt.priors[number].equations(noise, int(seen.sum()))
        elif self.has_ridge:
            prior = RowPrior(np.zeros(rank), np.eye(rank) / size).equations(noise)
        solved = solve_factor(
            self,
            number,
            equations_of,
            update,
            previous,
            np.ones(rank),
            noise,
            prior,
            with_curvature=bool(learnt),
        )
        rows, nats = solved.rows, solved.cost / (2 * noise)
        if (repeats := self.repeats[number]) > 1:
            # Each of the factor's modes has made the whole correction by itself, so only their mean is taken.
            rows = update._ahead(rows, previous, 1 / repeats - 1)
        if learnt:
            assert solved.curvature is not None
            found = learnt_rows(rows, noise / solved.curvature, seen, fills_unseen=not update.couples_rows)
            rows, learnt.variances[number], lengths, learnt.priors[number], _ = found
            nats += found.divergence
        else:
            lengths, rows = normalised(rows, previous, normalise)
        rows = update.nearest(rows) if isinstance(update, Positive) else rows
        return rows.astype(self.dtype, copy=False), lengths, nats

    def _shortened(
        self, now: Fit, state: Coupling, misfits: list[TermMisfit], weights: Array
    ) -> tuple[Coupling, list[TermMisfit]]:
        """Only least squares on factors that occur once in a block is sure to descend."""
        if max(self.repeats) == 1 and all(is_squares(term.loss) for term in self.terms):
            return state, misfits
        before = weights @ [each.squares + each.added for each in now.residuals]
        rounding = self.terms[0].operand.epsilon ** 0.5
        for _ in range(MOST_HALVINGS):
            if weights @ [each.squares for each in misfits] <= before * (
                1 + rounding + TOLERATED_RISE * self.adapts
            ):
                break
            state = self.extrapolated(state, now.state, -0.5)
            misfits = [
                new._replace(added=old.added) for new, old in zip(self.measured(state), misfits, strict=True)
            ]
        return state, misfits

    def _iterate(
        self, state: Coupling, misfits: list[TermMisfit], learnt: Posterior | None, nats: float
    ) -> Fit:
        squares = np.array([each.squares + each.added for each in misfits])
        if self.block_weights is None:  # Minus the logarithm of the likelihood, less a constant.
            logs = self.evidence * np.log(self.noises(misfits) * self.counts / self.totals)
            known = [term.known_noise for term in self.terms]
            parts = zip(squares, known, logs, strict=True)
            nats += sum(own / noise if noise else log for own, noise, log in parts) / 2
            mean = nats / self.evidence.sum()
            objective = math.exp(mean) if mean < 0 else 1 + mean
        else:
            objective = math.sqrt(self.block_weights @ squares / (self.block_weights @ self.totals))
            objective *= math.exp(min(nats / self.counts.sum(), 500))
        return Iterate(state, self.overall([each.error for each in misfits]), objective, learnt, misfits)

    def overall(self, errors: Sequence[float]) -> float:
        """The root mean square of the blocks' relative errors, in which given weights count."""
        shares = None if self.block_weights is None else self.block_weights * self.totals
        return math.sqrt(np.average(np.square(errors), weights=shares))

    def errors(self, now: Fit, *, exact: bool = False) -> list[float]:
        """Each block's relative error. Under a link, that takes a pass of its own."""
        errors = [each.error for each in now.residuals]
        for k, term in enumerate(self.terms):
            if has_link(term.loss):
                errors[k] = term.objective.reported_error(Iterate(self.model_of(now.state, k), 1.0, math.inf))
            elif exact and term.objective.has_few_digits(errors[k]):
                errors[k] = term.objective.error_of(self.model_of(now.state, k))
        return errors

    def reported_error(self, now: Fit) -> float:
        return self.overall(self.errors(now))

    def finished(self, best: Fit) -> Fit:
        errors = self.errors(best, exact=True)
        misfits = [each._replace(error=error) for each, error in zip(best.residuals, errors, strict=True)]
        return best._replace(error=self.overall(errors), residuals=misfits)

    def extrapolated(self, now: Coupling, before: Coupling, momentum: float) -> Coupling:
        pairs = zip(self.updates, now.factors, before.factors, strict=True)
        weights = now.weights + momentum * (now.weights - before.weights)
        for k, term in enumerate(self.terms):
            if term.loss.nonnegative:
                weights[k] = positive_step(now.weights[k], before.weights[k], momentum)
            elif self._is_nonnegative(term):
                weights[k] = np.maximum(weights[k], 0)
        return Coupling(weights, [update._ahead(new, old, momentum) for update, new, old in pairs])
