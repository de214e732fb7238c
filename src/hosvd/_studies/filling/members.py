"""The models among which `impute` chooses, and their weights."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy

from hosvd._cp.model import CP
from hosvd._cp.solver import CPD
from hosvd._model.base import Model
from hosvd._runtime.typing import Array, Shape
from hosvd._studies.filling.held_out import Trial
from hosvd._studies.filling.views import View, views
from hosvd._studies.parallel import on_all_threads
from hosvd._tucker.hooi import HOOI

# Each rank, with the number of views, the best so far, that may try it.
CP_RANKS = {2: 5, 4: 5, 8: 4, 16: 4, 32: 2, 64: 1}
TUCKER_RANKS = (16, 24, 32)
EXACT = 1e-5  # an error, beside the data's spread, that single precision hardly lowers
# Fits are cut short, since a mean of many rough ones predicts better than a few finished ones do in the same time.
# On exact data the error keeps falling by more than this fraction, so those fits go on.
LEAST_GAIN, MOST_SWEEPS = 3e-3, 60
RIDGE = 0.02


class Means:
    """Its model is zero, which in a standardised view is each slice's mean: the best guess at pure noise."""

    rank = 1

    def fit(self, x: Array, seen: Array) -> Model:
        return CP(np.zeros(1), tuple(np.ones((size, 1), x.dtype) for size in x.shape))


class ViewFit(NamedTuple):
    """A model of the data in a view."""

    view: View
    model: Model

    def values(self) -> Array:
        return self.view.undone(self.model.to_dense())


class Member(NamedTuple):
    """A solver in one view. It has a fit for each trial, and their errors on the held-out entries."""

    view: View
    solver: Means | CPD | HOOI
    fits: list[ViewFit]
    errors: Array

    @property
    def error(self) -> float:
        return float(np.abs(self.errors).mean())

    def refitted(self, x: Array, seen: Array) -> ViewFit:
        """A CP fit depends on the luck of its start, so it goes on from one that was judged."""
        solver = (
            replace(self.solver, init=self.fits[0].model) if isinstance(self.solver, CPD) else self.solver
        )
        return _rough_fit(solver, self.view, x, seen)


def _rough_fit(solver: Means | CPD | HOOI, view: View, x: Array, seen: Array) -> ViewFit:
    """A CP fit is stopped from outside, since one that converges goes on to look for a better minimum."""
    errors = [math.inf]

    def has_slowed(_: int, error: float) -> bool:
        errors.append(error)
        return error < EXACT / 10 or 0 < abs(errors[-2] - error) < LEAST_GAIN * error

    if isinstance(solver, CPD):
        solver = replace(solver, tol=0, max_iter=MOST_SWEEPS, callback=has_slowed)
    view = view.learnt(x, seen)
    return ViewFit(view, solver.fit(view.of(x), seen))


def members_for(x: Array, trials: Sequence[Trial], rng: np.random.Generator) -> list[Member]:
    """CP models of doubling ranks in each view, and Tucker models in the best standardised one.

    A CP model can give an unusual slice components of its own, which say nothing where that slice is unknown. A Tucker
    model of standardised slices describes it through the others.
    """

    def member(job: tuple[View, Means | CPD | HOOI]) -> Member:
        view, solver = job
        fits = [_rough_fit(solver, view, x, trial.seen) for trial in trials]
        errors = [(fit.values() - x)[trial.judged] for fit, trial in zip(fits, trials, strict=True)]
        return Member(view, solver, fits, np.concatenate(errors))

    known, climbing = np.count_nonzero(trials[0].seen), [(view, math.inf) for view in views(x)]
    members = [member((view, Means())) for view, _ in climbing if view.mode is not None]
    for rank, most_views in CP_RANKS.items():
        climbing = sorted(climbing, key=lambda pair: pair[1])[:most_views]
        # A given start spares the search for one.
        starts = [(None, [rng.random((size, rank)) for size in x.shape]) for _ in climbing]
        jobs: list[tuple[View, Any]] = [
            (view, CPD(rank, init=start)) for (view, _), start in zip(climbing, starts, strict=True)
        ]
        members += (rung := on_all_threads(member, jobs, f"CP of rank {rank}", x.size, rank))
        if min(each.error for each in rung) < EXACT * np.nanstd(x):
            return members
        # The time grows with the square of the rank, and so does the gain that earns a view the next one.
        asked = (rank / max(CP_RANKS)) ** 2 if rank > 4 else -math.inf
        gains = [1 - each.error / (before or 1) for each, (_, before) in zip(rung, climbing, strict=True)]
        climbing = [(each.view, each.error) for each, gain in zip(rung, gains, strict=True) if gain > asked]
        if not climbing or rank * sum(x.shape) > known:
            break
    if x.ndim > 2:  # A matrix's Tucker models are its CP models.
        view = min((each for each in members if each.view.mode is not None), key=lambda each: each.error).view
        ranks = [_tucker_ranks(x.shape, rank) for rank in TUCKER_RANKS]
        # But for the smallest, a model must have two values for each unknown.
        ranks[1:] = [each for each in ranks[1:] if 2 * (math.prod(each) + np.dot(each, x.shape)) < known]
        ranks.reverse()  # slowest first
        jobs = [(view, HOOI(each, starts=1, tol=LEAST_GAIN, max_iter=MOST_SWEEPS)) for each in ranks]
        members += on_all_threads(member, jobs, "Tucker", x.size, max(TUCKER_RANKS))[::-1]
    return members


def _tucker_ranks(shape: Shape, rank: int) -> Shape:
    """Long modes get the `rank`, and short ones up to two thirds of their length. The core is at most its cube."""
    ranks = [min(rank, math.ceil(size * rank / 48)) for size in shape]
    while math.prod(ranks) > rank**3:
        ranks[ranks.index(max(ranks))] -= 1
    return tuple(min(each, math.prod(ranks) // each) for each in ranks)


def best_weights(errors: Sequence[Array]) -> Array:
    """The weights, not negative and of sum 1, whose mean of these errors is least.

    A ridge in proportion to each one's own error shares the weight among those that are about as good.
    """
    gram = np.array(errors) @ np.array(errors).T
    sizes = np.sqrt(np.maximum(gram.diagonal(), 1e-30 * gram.max() + 1e-200))
    root = np.linalg.cholesky(gram / np.outer(sizes, sizes) + RIDGE * np.eye(len(gram)))
    # For G = L Lᵀ, the minimum of wᵀ G w - 2 sum(w) over w >= 0 is a multiple of the weights.
    weights: Array = scipy.optimize.nnls(root.T, np.linalg.solve(root, sizes.min() / sizes))[0] / sizes
    weights[weights < 0.02 * weights.sum()] = 0  # not worth a refit
    weights /= weights.sum()
    return weights
