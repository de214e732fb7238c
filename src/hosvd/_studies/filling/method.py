"""The steps of `impute`. They are tried with entries held out, and then taken with all that is observed."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from hosvd._runtime.progress import track
from hosvd._runtime.typing import Array
from hosvd._studies.filling import spread
from hosvd._studies.filling.empty_slices import bridge_empty_slices
from hosvd._studies.filling.held_out import Trial, trials_for
from hosvd._studies.filling.kriging import Correlations, kriged
from hosvd._studies.filling.members import Member, ViewFit, best_weights, members_for
from hosvd._studies.filling.views import View, standardised
from hosvd._studies.parallel import on_all_threads

FOLDS = 5
BLOCKS_FOR_A_SLICE = 25  # With so many in each, the slices of a mode are calibrated one by one.
# The residuals' share of signal, and the noise beside it: from a smooth field to mostly noise.
KRIGINGS = ((1, 0.03), (0.7, 0.3), (0.4, 1.0))


class Filling(NamedTuple):
    """The `values` of the gaps, and the size of error to expect in each. `ratios` are held-out errors over theirs."""

    values: Array
    spreads: Array
    ratios: Array
    held_out_error: float


class Guess:
    """The weighted mean of a fit of each `chosen` member, and its residuals on the entries that they have `seen`."""

    def __init__(
        self,
        x: Array,
        seen: Array,
        units: View,
        chosen: Sequence[tuple[float, Member]],
        fits: Sequence[ViewFit],
    ) -> None:
        self.x, self.seen, self.mean = x, seen, np.zeros(x.shape)
        for (weight, _), fit in zip(chosen, fits, strict=True):
            self.mean += weight * fit.values()
        self.spread = spread.residual_spread(x, seen, self.mean, units.learnt(x, seen).size)
        self.residuals = np.where(seen, (x - self.mean) / self.spread, 0).astype(np.float32)
        self.correlations = [Correlations(self.residuals, seen, mode) for mode in range(x.ndim)]

    def correction(self, signal: float, noise: float) -> Array:
        kernels = (each.kernel(signal) for each in self.correlations)
        correction: Array = self.spread * kriged(self.residuals, self.seen, kernels, noise)
        return correction

    def outcome(self, correction: Array | float, entries: Array, modes: Sequence[int]) -> "Outcome":
        """Entries are grouped by how much is known around them, and by their slices in these `modes`."""
        filled = np.where(self.seen, self.x, self.mean + correction)
        bridge_empty_slices(filled, self.seen)
        values = np.maximum(filled[entries], 0 if np.nanmin(self.x) >= 0 else -np.inf)
        indices = np.nonzero(entries)
        groups = np.array([*spread.support(self.seen, entries), *(indices[mode] for mode in modes)], np.int32)
        return Outcome(values, self.spread[entries], groups)


class Outcome(NamedTuple):
    """Of entries that a guess has not seen: their values, the spread of residuals like theirs, and their groups."""

    values: Array
    spreads: Array
    groups: Array


def fill(x: Array, rng: np.random.Generator) -> Filling:
    """`x` is real, of about unit size, and has a gap and two different values."""
    observed = ~np.isnan(x)
    trials = trials_for(observed, rng)
    members = members_for(x, trials, rng)
    units = standardised(x, View(1))
    emphasis = _emphasis(x, units, trials, members)
    weights = best_weights([emphasis * each.errors for each in members])
    chosen = [(weight, each) for weight, each in zip(weights, members, strict=True) if weight]
    blocks = sum(trial.blocks.max() + 1 for trial in trials)
    short = [mode for mode, size in enumerate(x.shape) if BLOCKS_FOR_A_SLICE * size <= blocks]
    kriging, step, tried, spreads = _tried(x, units, trials, chosen, emphasis, short)

    last_first = [each for _, each in chosen[::-1]]  # The last are the slowest.
    rank = int(np.max(last_first[0].fits[0].model.rank))
    refits = on_all_threads(lambda each: each.refitted(x, observed), last_first, "refitting", x.size, rank)
    guess = Guess(x, observed, units, chosen, refits[::-1])
    final = guess.outcome(step * guess.correction(*kriging) if step else 0, ~observed, short)
    # The refits may leave smaller residuals than the trials' fits without erring any less in the gaps.
    return _calibrated(final._replace(spreads=spreads), tried, x, trials)


def _tried(
    x: Array,
    units: View,
    trials: Sequence[Trial],
    chosen: Sequence[tuple[float, Member]],
    emphasis: Array,
    modes: Sequence[int],
) -> tuple[tuple[float, float], float, Outcome, Array]:
    """The best of `KRIGINGS`, the share of its correction to take, and the outcome for the held-out entries.

    Last come the spreads in the real gaps, which a trial knows just as well as it knows those of its own.
    """
    guesses = [
        Guess(x, trial.seen, units, chosen, [each.fits[n] for _, each in chosen])
        for n, trial in enumerate(trials)
    ]

    def judged(arrays: Iterable[Array]) -> Array:
        parts = [each[trial.judged] for each, trial in zip(arrays, trials, strict=True)]
        return np.asarray(emphasis * np.concatenate(parts))

    errors, found = judged(x - guess.mean for guess in guesses), []
    for kriging in track(KRIGINGS, "kriging", "try"):
        changes = judged(corrections := [guess.correction(*kriging) for guess in guesses])
        step = float(np.clip(errors @ changes / (changes @ changes or 1), 0, 1))
        found.append((float(np.linalg.norm(errors - step * changes)), kriging, step, corrections))
        found = [min(found, key=lambda each: each[0])]
    _, kriging, step, corrections = found[0]
    outcomes = (
        guess.outcome(step * correction, trial.held, modes)
        for guess, correction, trial in zip(guesses, corrections, trials, strict=True)
    )
    spreads = np.mean([guess.spread[np.isnan(x)] for guess in guesses], 0)
    return kriging, step, Outcome(*map(np.hstack, zip(*outcomes, strict=True))), spreads


def _emphasis(x: Array, units: View, trials: Sequence[Trial], members: Sequence[Member]) -> Array:
    """What each held-out error is multiplied by, when choices are made.

    With 1, a few large entries would decide. With one over the error's usual size, they would count for too little.
    This lies in between, with a floor so that a variable in tiny units still counts.
    """
    their_units = np.concatenate([np.broadcast_to(units.size, x.shape)[trial.judged] for trial in trials])
    best = min(members, key=lambda each: np.abs(each.errors / their_units).sum())
    sizes = [
        spread.residual_spread(x, trial.seen, fit.values(), units.size)[trial.judged]
        for trial, fit in zip(trials, best.fits, strict=True)
    ]
    usual = np.concatenate(sizes)
    floor = 0.1 / (their_units * np.mean(usual / their_units))
    emphasis: Array = np.sqrt((1 / usual.mean() + floor) / usual)
    return emphasis


def _calibrated(final: Outcome, tried: Outcome, x: Array, trials: Sequence[Trial]) -> Filling:
    """Residuals understate errors, and more so where little is known. The held-out errors say by how much.

    Each is then compared with what those of other blocks predict for it, as an error in a gap will be.
    """
    truth = np.concatenate([x[trial.held] for trial in trials])
    edges = spread.bin_edges(tried.values), spread.bin_edges(tried.spreads)

    held, gaps = (np.vstack([*map(np.searchsorted, edges, each[:2]), each.groups]) for each in (tried, final))
    counts, errors = np.maximum(held.max(1), gaps.max(1)) + 1, np.abs(tried.values - truth)
    sizes = errors / tried.spreads

    def factors_for(groups: Array, taught_by: Array) -> Array:
        typical, factors = spread.group_factors(sizes[taught_by], held[:, taught_by], counts)
        return np.asarray(typical * math.prod(map(np.take, factors, groups)))

    folds = np.concatenate([n + trial.blocks for n, trial in enumerate(trials)]) % FOLDS
    expected = np.array(tried.spreads)
    for fold in range(FOLDS):
        expected[folds == fold] *= factors_for(held[:, folds == fold], folds != fold)
    spreads = final.spreads * factors_for(gaps, folds >= 0)
    relative = float(np.linalg.norm(errors) / (np.linalg.norm(truth) or 1))
    return Filling(final.values, spreads, np.sort(errors / expected), relative)
