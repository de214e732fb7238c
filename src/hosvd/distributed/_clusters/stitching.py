"""Joining the clusters' models, each of which has its own order, scales and phases of components.

A component's *atom* is the outer product of its columns in the shared modes, that is, in all modes but the
one cut into slabs. Every slice of a CP model is a linear combination of its atoms, so all clusters estimate
the same atoms. A set of atoms is stored as its factor matrices, one for each shared mode.

`average` chooses a reference set of atoms, aligns every cluster with it, and averages their shared factors.
`repaired` joins their rows of the remaining factor.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
import scipy.linalg

from hosvd._objectives.components import congruences, with_unit_columns
from hosvd._runtime.typing import Array

# These are round numbers. Where a comment names a gain, that was measured by removing the
# heuristic, on the paper's experiment at 20 dB and on variants with silent or collinear sources.

# The most atoms among which the reference is chosen. More would sample more clusters, at a quadratic cost.
MOST_ATOMS = 600
# The number of clusters' models from which the swaps start, if the clusters had no common start. With one
# instead of four, the mean error was nearly three times as large where every source is silent in half the slices.
TRIES = 4
# The weight of the shared slices in matching components. It is small so that it only settles near ties,
# since a source may be silent there.
OVERLAP_WEIGHT = 0.1
# The sine between a candidate atom and the span of the chosen ones is raised to this. Otherwise a near
# duplicate would seem to add much, as a ratio of two rounding errors.
LEAST_SINE = 1e-2
# How much a cluster's disagreement with the reference lowers its weight. From random starts, 1 doubled the median
# error on collinear sources, and 1000 raised the usual error by a tenth. From 30 to 100 it hardly matters.
GAP_PENALTY = 50
# A cluster or a fit has stalled if its error is this many times what other factors reach on the same data. Nearer
# to 1, those that merely stopped a little early would be reported too.
STALLED_RATIO = 1.01
# The squared sine (about 8 degrees) beyond which a cluster's component is not the averaged one. Lower takes
# noise for a wrong component; higher lets wrong components into the stitched model.
DIFFERENT_COMPONENT = 0.02
ROUNDING = 1e-14  # relative differences below this are taken for rounding errors


class Estimate(NamedTuple):
    """A cluster's model: `shared` factors with unit columns, and its `own` factor for the slices `rows`."""

    shared: list[Array]
    own: Array
    rows: slice
    error: float

    @classmethod
    def of(cls, factors: Sequence[Array], mode: int, rows: slice, error: float) -> "Estimate":
        """Normalise a cluster's factors. A model that is not finite becomes zero, with a relative error of 1."""
        if not (np.isfinite(error) and all(np.isfinite(factor).all() for factor in factors)):
            factors = [np.zeros_like(factor) for factor in factors]
            error = 1.0
        lengths, shared = with_unit_columns([*factors[:mode], *factors[mode + 1 :]], factors[0].dtype)
        return cls(shared, factors[mode] * lengths, rows, error)


class Average(NamedTuple):
    """The averaged `shared` factors, and the clusters' `estimates` aligned with them.

    `weights` and `gaps` have the shape (clusters, rank). A gap is the squared sine of the angle between a
    cluster's atom and the averaged one.
    """

    shared: list[Array]
    estimates: list[Estimate]
    weights: Array
    gaps: Array


def _reference(estimates: Sequence[Estimate], tries: int) -> list[Array]:
    """Choose as many of the clusters' atoms as each has, whose span captures as much of their models as possible.

    No single cluster need have all the right atoms: it may have stalled, or a source may be silent in its slab. So this
    is a local search, which starts from each of the best `tries` clusters' atoms and swaps one atom at a time.
    """
    rank = estimates[0].own.shape[1]
    # Of many clusters, the one with the least error stands for each run of neighbours.
    runs = np.array_split(np.arange(len(estimates)), min(len(estimates), max(2, MOST_ATOMS // rank)))
    sample = [min((estimates[index] for index in run), key=lambda each: each.error) for run in runs]
    atoms = list(map(np.hstack, zip(*(estimate.shared for estimate in sample), strict=True)))
    cosines = congruences(atoms, atoms)
    # The atoms' inner products with the models' slices, compressed by QR factorisations, which preserve norms.
    overlaps = cosines @ scipy.linalg.block_diag(*(np.linalg.qr(estimate.own).R.T for estimate in sample))

    def captured(chosen: list[int]) -> float:
        own = overlaps[chosen]
        return float(np.vdot(own, _inverse(cosines[np.ix_(chosen, chosen)]) @ own).real)

    def improved(chosen: list[int]) -> list[int]:
        best = captured(chosen)
        for place in range(rank):
            others = chosen[:place] + chosen[place + 1 :]
            # A candidate adds only what its part orthogonal to the other chosen atoms captures.
            inside = cosines[:, others] @ _inverse(cosines[np.ix_(others, others)])
            outside = np.maximum(1 - np.vecdot(cosines[:, others], inside).real, LEAST_SINE**2)
            gains = np.linalg.norm(overlaps - inside @ overlaps[others], axis=1) ** 2 / outside
            trial = [*others[:place], int(gains.argmax()), *others[place:]]
            if (reached := captured(trial)) > best * (1 + 10 * ROUNDING):
                chosen, best = trial, reached
        return chosen

    sets = [list(range(first, first + rank)) for first in range(0, len(cosines), rank)]
    chosen = max(map(improved, sorted(sets, key=captured, reverse=True)[:tries]), key=captured)
    return [factor[:, chosen] for factor in atoms]


def _inverse(cosines: Array) -> Array:
    return np.linalg.pinv(cosines, 100 * ROUNDING, hermitian=True)


def average(estimates: Sequence[Estimate], *, began_alike: bool = False) -> Average:
    """Align the clusters' models, and take a weighted average of their shared factors."""
    reference = _reference(estimates, 1 if began_alike else TRIES)
    aligned: list[Estimate] = []
    for estimate in estimates:
        aligned.append(align(estimate, reference, aligned[-1] if aligned else None))
    # Inverse-variance weights. An atom's variance is taken as the slab's NMSE over the atom's strength.
    # A cluster that fits well can still hold a wrong atom, so its gap to the reference is added to that.
    strengths = np.array([_strengths(estimate) for estimate in aligned])
    noises = np.array([[estimate.error**2] for estimate in aligned])
    penalties = GAP_PENALTY * _gaps(aligned, reference) + ROUNDING
    weights = strengths / (noises + strengths * penalties + 1e-300) + 1e-300
    weights /= weights.sum(0)
    stacks = zip(*(estimate.shared for estimate in aligned), strict=True)
    means = [np.einsum("qir,qr->ir", stack, weights) for stack in stacks]
    shared = with_unit_columns(means, means[0].dtype).factors
    return Average(shared, aligned, weights, _gaps(aligned, shared))


def _strengths(estimate: Estimate) -> Array:
    """Each component's fraction of the model's squared norm, capped at 1."""
    gram = estimate.own.T.conj() @ estimate.own
    squared_norm = (gram * congruences(estimate.shared, estimate.shared)).real.sum()
    strengths: Array = np.minimum(gram.diagonal().real / max(squared_norm, 1e-300), 1)
    return strengths


def _gaps(estimates: Sequence[Estimate], shared: list[Array]) -> Array:
    cosines = np.array([congruences(shared, estimate.shared).diagonal() for estimate in estimates])
    gaps: Array = np.maximum(1 - np.abs(cosines) ** 2, 0)
    return gaps


def align(estimate: Estimate, reference: list[Array], previous: Estimate | None) -> Estimate:
    """The same model, with its components permuted and their phases turned to match the `reference`.

    Components are matched by a linear assignment on the congruences of their atoms. The slices shared with
    the `previous` cluster, which is already aligned, help to settle ties.
    """
    scores = np.abs(congruences(reference, estimate.shared))
    if previous is not None and (overlap := previous.rows.stop - estimate.rows.start) > 0:
        rows = [previous.own[-overlap:], estimate.own[:overlap]]
        left, right = with_unit_columns(rows, rows[0].dtype).factors
        scores *= 1 - OVERLAP_WEIGHT + OVERLAP_WEIGHT * np.abs(left.T.conj() @ right)
    order = scipy.optimize.linear_sum_assignment(scores, maximize=True)[1]
    shared, own = [], estimate.own[:, order]
    for factor, target in zip(estimate.shared, reference, strict=True):
        phases = np.sign(np.vecdot(target.T, factor.T[order]))
        phases[phases == 0] = 1
        shared.append(factor[:, order] * phases.conj())
        own = own * phases
    return estimate._replace(shared=shared, own=own)


def repaired(
    average: Average, refits: Sequence[tuple[Array, float]], rounding: float
) -> tuple[Array, Array, dict[int, str]]:
    """The slab mode's factor, each cluster's weight, and by index the reasons for repairs, as `ClusterReport` has them.

    A cluster's refit is the least-squares factor of its slab for the averaged shared factors, and the relative error of
    that model. It replaces the cluster's own factor in a repair.
    """
    parts, reasons = [], {}
    for index, (estimate, (refit, error)) in enumerate(zip(average.estimates, refits, strict=True)):
        # Noise of relative size `error` explains a difference between the two factors of about that size.
        has_moved = np.linalg.norm(estimate.own - refit) > (error / 2 + rounding) * np.linalg.norm(refit)
        if estimate.error > STALLED_RATIO * error + rounding:
            reasons[index] = "stalled"
        elif has_moved or average.gaps[index].max() > DIFFERENT_COMPONENT:
            reasons[index] = "unidentified"
        parts.append(refit if index in reasons else estimate.own)
    return merge(parts, [each.rows for each in average.estimates]), average.weights.mean(1), reasons


def merge(parts: Sequence[Array], rows: Sequence[slice]) -> Array:
    """The slab mode's factor, with the mean of the clusters' rows where slabs overlap."""
    total = np.zeros((rows[-1].stop, parts[0].shape[1]), parts[0].dtype)
    counts = np.zeros((len(total), 1))
    for part, cut in zip(parts, rows, strict=True):
        total[cut] += part
        counts[cut] += 1
    return total / counts
