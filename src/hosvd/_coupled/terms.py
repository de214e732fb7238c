"""What one block adds to a coupled fit: its misfit under its own loss, and normal equations for its factors."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hosvd._coupled.joining import JoinedBlock
from hosvd._fit.objective import Iterate
from hosvd._linalg.equations import NormalEquations
from hosvd._objectives.alternating import squared_error
from hosvd._objectives.base import CPObjective, Residuals
from hosvd._objectives.choice import objective_for
from hosvd._objectives.components import Components
from hosvd._objectives.constraints import Constraints
from hosvd._objectives.multiplicative import Multiplicative, lifted
from hosvd._objectives.prior import product_variance
from hosvd._objectives.reweighted import Reweighted
from hosvd._objectives.updates import LEAST_ENTRY, STEEPEST_FALL
from hosvd._operands.base import ALL_ROWS, Operand
from hosvd._runtime.typing import Array
from hosvd.losses import Loss


class TermMisfit(NamedTuple):
    """A block's loss in the `squares` of its normal equations, and what the factors' variances have `added` to that.

    `error` is relative, and `unit` is as in `Residuals`.
    """

    squares: float
    error: float
    unit: float = 1.0
    added: float = 0.0


class CoupledTerm:
    """A block under a loss. Its models are those of the operand, whose rows are only the block's own."""

    def __init__(self, block: JoinedBlock, loss: Loss) -> None:
        self.block, self.loss, self.operand = block, loss, block.operand
        self.objective: CPObjective = objective_for(self.operand, loss, Constraints.none(len(block.factors)))

    def misfit(self, model: Components) -> TermMisfit:
        objective, operand = self.objective, self.operand
        if isinstance(objective, Reweighted):
            fit = objective.measured(model)
            loss, unit = max(fit.residuals.loss + objective.offset, 0), fit.residuals.unit
            return TermMisfit(loss * objective.scaled(unit).squares_per_loss, fit.error, unit)
        if isinstance(objective, Multiplicative):
            error, loss = objective.misfit(model)
            return TermMisfit(max(loss, 0) * self.squares_per_loss, error)
        squares = operand.cp_distance(model.weights.astype(operand.dtype), model.factors)
        return TermMisfit(squares, operand.relative(squares))

    @property
    def squares_per_loss(self) -> float:
        """For a loss that is not additive: the squares that stand for a loss of 1 on the user's data."""
        if isinstance(self.objective, Multiplicative):
            return self.objective.event / (self.objective.known_dispersion or 1)
        assert isinstance(self.objective, Reweighted)
        return self.objective.noise_for(1)

    @functools.cached_property
    def known_noise(self) -> float | None:
        dispersion = self.objective.known_dispersion
        return dispersion and dispersion * self.squares_per_loss

    @functools.cached_property
    def level(self) -> Components:
        """A constant model from which the loss can set out."""
        operand, size = self.operand, math.sqrt(math.prod(self.operand.shape))
        constant = [np.full((n, 1), n**-0.5, operand.dtype) for n in operand.shape]
        if isinstance(self.objective, Multiplicative):
            caused, exposure = self.objective.shares(constant[0].astype(float), constant, 0)
            return Components(
                np.maximum(caused.sum(0) / (exposure * constant[0]).sum(0), LEAST_ENTRY), constant
            )
        level = self.objective.level * size
        return Components(np.array([max(level, LEAST_ENTRY) if self.loss.nonnegative else level]), constant)

    @functools.cached_property
    def total_squares(self) -> float:
        """What there is to explain, which for least squares is the squared norm."""
        return self.misfit(self.level).squares or 1.0


class LinearisedTerm:
    """A block during one sweep, for which any other loss than squares is replaced by a weighted squared error."""

    def __init__(
        self,
        term: CoupledTerm,
        weights: Array,
        factors: Sequence[Array],
        variances: Sequence[Array] | None,
        unit: float,
    ) -> None:
        self.term, self.block, self.weights, self.operand = term, term.block, weights, term.operand
        self.factors, objective = self.block.parts(factors), term.objective
        self.counts = objective if isinstance(objective, Multiplicative) else None
        # Multiplicative updates know nothing of the variances of the other rows.
        self.variances = self.block.parts(variances) if variances and not self.counts else None
        if isinstance(objective, Reweighted):
            model = Components(weights, self.factors)
            self.operand = objective.working(Iterate(model, 1.0, math.inf, residuals=Residuals(0, 0, unit)))
        self._known: dict[int, NormalEquations] = {}
        self._last_mode = 0

    @property
    def has_row_grams(self) -> bool:
        return self.operand.has_gaps_or_weights or self.counts is not None

    @functools.cached_property
    def _totals(self) -> list[Array]:
        return slice_totals(self.operand)

    def take(self, number: int, factor: Array, variances: Array | None, lengths: Array) -> None:
        """A new factor, whose columns were divided by their `lengths`."""
        modes = [mode for mode, own in enumerate(self.block.factors) if own == number]
        for mode in modes:
            self.factors[mode], self.weights = self.block.part(factor, mode), self.weights * lengths
            if self.variances and variances is not None:
                self.variances[mode] = self.block.part(variances, mode)
            self._last_mode = mode
        # A mode's equations do not depend on its own factor, so those of the last one serve the weights too.
        self._known = {m: known for m, known in self._known.items() if [m] == modes and not self.counts}

    def _data(self, mode: int, rows: slice) -> NormalEquations:
        """The equations for some of the block's rows times the weights."""
        size = self.operand.shape[mode]
        if self.has_row_grams and not self.counts and len(range(size)[rows]) < size:
            return self.operand.normal_equations(self.factors, mode, rows)
        if mode not in self._known:
            self._known[mode] = (
                self._bound(mode) if self.counts else self.operand.normal_equations(self.factors, mode)
            )
        grams, rhs = self._known[mode].grams, self._known[mode].rhs[rows]
        return NormalEquations(grams[rows, :, None] * np.eye(rhs.shape[1]) if self.counts else grams, rhs)

    def _bound(self, mode: int) -> NormalEquations:
        """Equations whose solution is the multiplicative update. They hold only their Gram matrices' diagonals."""
        assert self.counts
        before = self.factors[mode] * np.maximum(self.weights, LEAST_ENTRY**2)
        before = before if before.all() else lifted(before)
        caused, exposure = self.counts.shares(before, self.factors, mode)
        return NormalEquations(exposure / before, caused / before)

    def equations(self, mode: int, run: slice, size: int, weight: float) -> NormalEquations:
        """This `weight` times those for a `run` of the rows of the whole factor, which has so many in all."""
        (start, stop, _), own, rank = run.indices(size), self.block.rows[mode], len(self.weights)
        rows = run if own is None else slice(*np.searchsorted(own, [start, stop]))
        if own is not None and rows.start == rows.stop:
            return NormalEquations(np.zeros((1, rank, rank)), np.zeros((stop - start, rank)))
        data = self._data(mode, rows)
        grams = data.grams
        if self.variances:
            totals = self._totals[mode][rows if self.has_row_grams else slice(1), None, None]
            grams = grams + totals * np.diag(
                product_variance(self.factors, self.variances, self._totals, but=mode)
            )
        grams = grams * np.outer(weight * self.weights, self.weights.conj())
        rhs = data.rhs * (weight * self.weights.conj())
        if own is None:
            return NormalEquations(grams, rhs)
        whole = NormalEquations(
            *(np.zeros((stop - start, *each.shape[1:]), each.dtype) for each in (grams, rhs))
        )
        whole.grams[own[rows] - start], whole.rhs[own[rows] - start] = grams, rhs
        return whole

    def finish(self, *, nonnegative: bool) -> TermMisfit:
        """Give the block the best weights for its factors, and measure it."""
        mode, rank, operand = self._last_mode, len(self.weights), self.operand
        if self.counts:
            bound, factor = self._bound(mode), self.factors[mode]
            curvature = (bound.grams * factor**2).sum(0)
            scales = NormalEquations(np.diag(curvature)[None], (bound.rhs * factor).sum(0)[None])
        else:
            runs = operand.row_blocks(mode, rank) if self.has_row_grams else [ALL_ROWS]
            parts = (self._data(mode, rows).for_scales(self.factors[mode][rows]) for rows in runs)
            scales = functools.reduce(NormalEquations.__add__, parts)
        if self.variances:
            total = self._totals[0].sum()
            scales.variance = total * product_variance(self.factors, self.variances, self._totals)[None]
        weights = (scales.solve_nonnegative(self.weights[None]) if nonnegative else scales.solve())[0]
        if self.term.loss.nonnegative:
            weights = np.maximum(weights, np.maximum(STEEPEST_FALL * self.weights, LEAST_ENTRY**2))
        self.weights, model = weights, Components(weights, self.factors)
        added = 0.0 if scales.variance is None else float(scales.variance[0] @ np.abs(weights) ** 2)
        if self.counts or operand is not self.term.operand:
            return self.term.misfit(model)._replace(added=added)
        squares = squared_error(operand, model, scales.value(weights))
        return TermMisfit(squares, operand.relative(squares), added=added)


def slice_totals(operand: Operand) -> list[Array]:
    """The sum of the entries' weights in each slice of each mode."""
    if operand.has_gaps_or_weights:
        return operand.weighted().all_slice_weights
    return [np.full(size, operand.observed / size) for size in operand.shape]
