"""Cross-validation of CP fits: what to hold out, and the loss on it."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import orth

from hosvd._cp.checks import check_components
from hosvd._cp.diagnostics.match import recurrence
from hosvd._cp.model import CP
from hosvd._cp.solver import CPD
from hosvd._fit.starts import affordable_starts
from hosvd._objectives.abundance import abundance, is_plentiful
from hosvd._objectives.base import Fit
from hosvd._objectives.components import Components, live_components, long_modes
from hosvd._objectives.constraints import Constraints
from hosvd._objectives.loss_options import is_squares
from hosvd._objectives.reweighted import Reweighted
from hosvd._objectives.scaled_loss import ScaledLoss
from hosvd._operands.base import Operand
from hosvd._operands.low_rank import CPValues
from hosvd._operands.subsets.base import Subsets
from hosvd._operands.subsets.cells import FOLDS, Cells
from hosvd._runtime.progress import progress_scope, track
from hosvd._runtime.typing import Array
from hosvd.losses import Loss

# Folds are run until they have held out this many stored entries, which measures an error to about 0.2%. At least
# two are run, so that no one fit decides a rank's stability.
ENOUGH_HELD_OUT = 100_000
# A small tensor's folds are fitted from this many starts, and a large one's with plentiful data from one. More gave
# the same errors, in up to four times as long.
FOLD_STARTS = 3
# From this correlation of neighbouring residuals on, an entry's neighbours give away much of its noise.
SHARED_NOISE = 0.2
# The data's own gaps count as whole fibres if the other fibres have at most this share of the overall rate of gaps.
GAPS_IN_OTHER_FIBRES = 0.25
# Whole fibres are held out only if each slice has this many, so that it keeps enough to be placed.
LEAST_FIBRES = 4
# A positive model is taken to be at least this fraction of the mean entry, or one entry at which it is zero would
# outweigh all the rest.
LEAST_RATE = 1e-2


def values_of(model: CP, operand: Operand) -> CPValues:
    """A model of the user's data, on the scale of its operand and in double precision."""
    weights, factors = check_components(model, "model")
    return CPValues(weights * operand.scale, factors)


def as_fitted(loss: Loss, operand: Operand, model: CPValues) -> tuple[Reweighted, Fit]:
    """A model as an iterate of its loss's objective, which knows the deviation of its residuals."""
    objective = Reweighted(operand.weighted(), loss, Constraints.none(len(operand.shape)))
    factors = [factor.astype(np.result_type(operand.dtype, float)) for factor in model.factors]
    return objective, objective.measured(Components(model.weights, factors))


def misfit_of(loss: Loss, subsets: Subsets, models: Sequence[CP] = ()) -> ScaledLoss:
    """One misfit by which all these models are judged. An additive loss takes the lowest of their deviations."""
    operand = subsets.operand
    if is_squares(loss):
        return ScaledLoss(loss, 1.0)
    if loss.additive:
        return ScaledLoss(
            loss, min(as_fitted(loss, operand, values_of(m, operand))[1].residuals.unit for m in models)
        )
    mean = subsets.total(Cells.everything(operand.shape)) / operand.observed
    return ScaledLoss(loss, operand.scale, least_model=LEAST_RATE * mean * loss.nonnegative)


def fibre_mode(subsets: Subsets, correlations: Sequence[float]) -> int | None:
    """The mode along which whole fibres should be held out, or None for single entries.

    If neighbours share their noise, single entries would reward a model for fitting it. If the data's own gaps are
    whole fibres, single entries would be easier to predict than those are.
    """
    operand = subsets.operand
    everything = Cells.everything(operand.shape)
    sizes = [int(np.count_nonzero(subsets.counts(everything, mode))) for mode in range(len(operand.shape))]
    allowed = []
    for mode, size in enumerate(sizes):
        others = sizes[:mode] + sizes[mode + 1 :]
        if size > 1 and math.prod(others) >= LEAST_FIBRES * max(others):
            allowed.append(mode)
    if not allowed:
        return None
    if correlations[mode := max(allowed, key=correlations.__getitem__)] >= SHARED_NOISE:
        return mode
    if not operand.has_gaps_or_weights:
        return None
    # Slices with no observation at all are not counted as gaps.
    cells, fibres = subsets.occupancy()
    mode = min(allowed, key=lambda mode: fibres[mode] * sizes[mode])
    gaps_in_fibres, gaps = 1 - cells / (fibres[mode] * sizes[mode]), 1 - cells / math.prod(sizes)
    return mode if gaps_in_fibres < GAPS_IN_OTHER_FIBRES * gaps else None


@dataclass(frozen=True)
class CrossValidation:
    """The folds that are held out in turn, and the misfit by which predictions of them are judged.

    Losses are divided by `unit`, so that they are on the scale of a model's squared `objective`. `blind` is the loss of
    predicting zeros, on that scale. A positive model cannot do that, and a constant takes its place.
    """

    subsets: Subsets
    folds: Sequence[Cells]
    misfit: ScaledLoss
    unit: float
    blind: float

    @classmethod
    def of(
        cls,
        subsets: Subsets,
        along: int | None,
        misfit: ScaledLoss,
        count: int | None,
        rng: np.random.Generator,
    ) -> Self:
        """Folds that would hold out nothing or everything, as in a tiny tensor, are left out."""
        operand = subsets.operand
        size = max(min(operand.stored, operand.observed), 1)
        count = count or max(2, math.ceil(FOLDS * ENOUGH_HELD_OUT / size))
        folds = Cells.random_folds(operand.shape, along, rng)
        usable = (fold for fold in folds if 0 < subsets.counts(fold, 0).sum() / operand.observed < 1)
        chosen = list(itertools.islice(usable, count))
        count = sum(subsets.counts(fold, 0).sum() for fold in chosen)
        total = sum(map(subsets.total, chosen)) if misfit.loss.nonnegative or misfit.loss.sparse else 0.0
        level = np.array([total / (count or 1) * misfit.loss.nonnegative])
        constant = CPValues(level, [np.ones((size, 1)) for size in operand.shape])
        blind = sum(float(subsets.misfits(constant, misfit, fold, 0).sum()) for fold in chosen)
        unit = (
            blind if misfit.loss.additive else total / operand.scale if misfit.loss.sparse else count
        ) or 1.0
        return cls(subsets, chosen, misfit, unit, blind / unit)

    def relative_loss(self, model: CP, folds: Sequence[Cells] | None = None) -> float:
        """A model's loss on some of the folds, or by default on all, in units of `unit`."""
        values = values_of(model, self.subsets.operand)
        losses = (self.subsets.misfits(values, self.misfit, fold, 0).sum() for fold in folds or self.folds)
        return float(sum(losses)) / self.unit

    def run(self, solvers: Sequence[CPD], models: Sequence[CP]) -> tuple[list[float], list[float]]:
        """Each solver's held-out loss, and the stability of the model that it made of all the data."""
        if not self.folds:
            return [math.nan] * len(models), [math.nan] * len(models)
        losses = [0.0] * len(models)
        scores: list[list[Array]] = [[] for _ in models]
        # Least squares weighs all slices of complete data alike, so the fits that judge it must too.
        learns_noise = self.subsets.operand.has_gaps_or_weights or not is_squares(self.misfit.loss)
        for fold in track(self.folds, "held out", "fold"):
            with progress_scope(False):
                training = self.subsets.only(~fold)
                for row, solver in enumerate(solvers):
                    # A start from the fit of all the data would be quicker, but that fit has seen the fold.
                    fit = _for_folds(solver, self.subsets.operand, training)._fit(
                        training, learns_noise=learns_noise
                    )
                    losses[row] += self.relative_loss(fit, [fold])
                    scores[row].append(_recurrence_scores(models[row], fit))
                del training  # so that two copies of the data are never held at once
        return losses, [float(np.median(each, 0).min()) for each in scores]


def _for_folds(solver: CPD, operand: Operand, training: Operand) -> CPD:
    """The solver with fewer starts, if it would try many only because they are cheap and not because data is scarce."""
    rank = solver.rank
    if solver.method != "auto" or (operand.has_gaps_or_weights and abundance(operand, rank) < 1):
        return solver
    if training.has_gaps_or_weights and training.observed >= ENOUGH_HELD_OUT and is_plentiful(training, rank):
        return replace(solver, starts=1)
    return (
        replace(solver, starts=FOLD_STARTS)
        if affordable_starts(training.sweep_work(rank)) >= FOLD_STARTS
        else solver
    )


def _recurrence_scores(model: CP, fit: CP) -> Array:
    """How well each component of `model` recurs in `fit`.

    Of a matrix, only the spaces that the components span are determined. There the scores are the cosines of
    the principal angles between those spaces, multiplied over the two modes.
    """
    if len(modes := long_modes(model.shape)) > 2:
        return recurrence(model, fit).scores
    scores = np.ones(model.rank)
    for mode in modes:
        first, second = (orth(m.factors[mode] * live_components(m.weights, m.dtype)) for m in (model, fit))
        cosines = np.linalg.svd(first.T.conj() @ second, compute_uv=False)
        scores *= np.pad(np.minimum(cosines, 1), (0, model.rank - len(cosines)))
    return scores
