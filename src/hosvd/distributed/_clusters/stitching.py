"""Joining the clusters' models, each of which has its own order, scales and phases.

An atom is the outer product of a component's columns in the shared modes: all but that of the slabs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.optimize import linear_sum_assignment

from hosvd._objectives.components import congruences, with_unit_columns
from hosvd._runtime.typing import Array
from hosvd.distributed._consensus.network import rows_within

MOST_ATOMS = 600  # among which the reference is chosen
MOST_PASSES = 4
TRIES = 4  # sets of atoms to improve, where the clusters began apart
OVERLAP_SAY = 0.1  # the share of a match's score that rests on the slices that two slabs share
LEAST_SINE = 1e-2  # a slab shorter than the rank has dependent columns, yet may identify them
SEVERITIES = (1, 1e2, 1e4, 1e8)  # how much disagreement counts; the sample picks one
ROUNDING = 1e-14


class Estimate(NamedTuple):
    """A cluster's model: `shared` factors with columns of length 1, and its `own` for the slab's `rows`."""

    shared: list[Array]
    own: Array
    rows: slice
    error: float

    @classmethod
    def of(cls, factors: Sequence[Array], mode: int, rows: slice, error: float) -> "Estimate":
        if not (np.isfinite(error) and all(np.isfinite(factor).all() for factor in factors)):
            factors, error = [np.zeros_like(factor) for factor in factors], 1.0
        lengths, shared = with_unit_columns([*factors[:mode], *factors[mode + 1 :]], factors[0].dtype)
        return cls(shared, factors[mode] * lengths, rows, error)


class Average(NamedTuple):
    """The `shared` factors of all, and the clusters' estimates in their order and phases.

    `weights` and `gaps`, the squared sines between a cluster's atoms and the average's, have a row for each
    cluster and a column for each component.
    """

    shared: list[Array]
    estimates: list[Estimate]
    weights: Array
    gaps: Array


class ModelSample:
    """The models of some clusters, spread along the mode. They stand in for the data in judging atoms."""

    def __init__(self, estimates: Sequence[Estimate]) -> None:
        count = min(len(estimates), max(2, MOST_ATOMS // estimates[0].own.shape[1]))
        runs = np.array_split(np.arange(len(estimates)), count)
        chosen = [min((estimates[index] for index in run), key=lambda each: each.error) for run in runs]
        self.atoms = _joined([estimate.shared for estimate in chosen])
        self._triangles = scipy.linalg.block_diag(*(np.linalg.qr(estimate.own).R.T for estimate in chosen))

    def overlaps(self, atoms: list[Array]) -> Array:
        """Each atom's inner products with the models' slices, in an orthonormal basis of those."""
        products: Array = congruences(atoms, self.atoms) @ self._triangles
        return products

    def captured(self, atoms: list[Array]) -> float:
        """The squared norm of the models within the span of these atoms."""
        overlaps = self.overlaps(atoms)
        return float(np.vdot(overlaps, _inverse(congruences(atoms, atoms)) @ overlaps).real)


def _joined(sets: Sequence[list[Array]]) -> list[Array]:
    return [np.hstack(factors) for factors in zip(*sets, strict=True)]


def _inverse(cosines: Array) -> Array:
    return np.linalg.pinv(cosines, 100 * ROUNDING, hermitian=True)


def average(estimates: Sequence[Estimate], start: list[Array] | None = None) -> Average:
    """The weighted average of the shared factors. Those of a common `start` may serve as the reference."""
    sample = ModelSample(estimates)
    pool = _joined([sample.atoms, start]) if start else sample.atoms
    reference = choose_reference(sample, pool, estimates[0].own.shape[1], 1 if start else TRIES)
    aligned: list[Estimate] = []
    for estimate in estimates:
        aligned.append(align(estimate, reference, aligned[-1] if aligned else None))
    strengths, gaps = np.array([_strengths(estimate) for estimate in aligned]), _gaps(aligned, reference)
    noises = np.array([[estimate.error**2] for estimate in aligned])
    stacks = [np.array(factors) for factors in zip(*(estimate.shared for estimate in aligned), strict=True)]

    def weighted(severity: float) -> tuple[list[Array], Array]:
        # An atom's variance is its slab's NMSE over its strength there. A cluster that fits well can still
        # hold a wrong atom, so its gap to the reference is added.
        weights = strengths / (noises + strengths * (severity * gaps + ROUNDING) + 1e-300) + 1e-300
        weights /= weights.sum(0)
        means = [np.einsum("qir,qr->ir", stack, weights) for stack in stacks]
        return with_unit_columns(means, means[0].dtype).factors, weights

    trials = [weighted(severity) for severity in SEVERITIES]
    scores = np.array([sample.captured(shared) for shared, _ in trials])
    shared, weights = trials[int(np.argmax(scores >= scores.max() * (1 - ROUNDING)))]
    return Average(shared, aligned, weights, _gaps(aligned, shared))


def _strengths(estimate: Estimate) -> Array:
    """Each component's share of the model's squared norm, as far as the slab tells it apart from the others."""
    gram = estimate.own.T.conj() @ estimate.own
    squared_norm = (gram * congruences(estimate.shared, estimate.shared)).real.sum()
    (columns,) = with_unit_columns([estimate.own], gram.dtype).factors
    cosines = columns.T.conj() @ columns + LEAST_SINE**2 * np.eye(len(gram))
    sines = 1 / np.linalg.inv(cosines).diagonal().real  # squared, between each column and the others' span
    strengths: Array = np.minimum(gram.diagonal().real / max(squared_norm, 1e-300), 1) * sines
    return strengths


def _gaps(estimates: Sequence[Estimate], shared: list[Array]) -> Array:
    cosines = np.array([congruences(shared, estimate.shared).diagonal() for estimate in estimates])
    gaps: Array = np.maximum(1 - np.abs(cosines) ** 2, 0)
    return gaps


def choose_reference(sample: ModelSample, pool: list[Array], rank: int, tries: int) -> list[Array]:
    """The atoms of the `pool` that capture the most: its best few sets of `rank`, improved one atom at a time.

    No single cluster need have them all: each may have stalled, or lack a source that is silent in its slab.
    """
    cosines, overlaps = congruences(pool, pool), sample.overlaps(pool)

    def captured(atoms: list[int]) -> float:
        return float(np.vdot(overlaps[atoms], _inverse(cosines[np.ix_(atoms, atoms)]) @ overlaps[atoms]).real)

    def improved(chosen: list[int]) -> list[int]:
        best = captured(chosen)
        for _ in range(MOST_PASSES):
            before = best
            for place in range(rank):
                others = chosen[:place] + chosen[place + 1 :]
                # What each atom would add is its part outside the span of the others.
                inside = cosines[:, others] @ _inverse(cosines[np.ix_(others, others)])
                outside = np.maximum(1 - np.vecdot(cosines[:, others], inside).real, LEAST_SINE**2)
                gains = np.linalg.norm(overlaps - inside @ overlaps[others], axis=1) ** 2 / outside
                trial = [*others[:place], int(gains.argmax()), *others[place:]]
                if (reached := captured(trial)) > best * (1 + 10 * ROUNDING):
                    chosen, best = trial, reached
            if best == before:
                break
        return chosen

    sets = [list(range(first, first + rank)) for first in range(0, len(cosines), rank)]
    chosen = max(map(improved, sorted(sets, key=captured, reverse=True)[:tries]), key=captured)
    return [factor[:, chosen] for factor in pool]


def align(estimate: Estimate, reference: list[Array], previous: Estimate | None) -> Estimate:
    """The same model, with its components in the reference's order and its shared columns in their phases."""
    scores = np.abs(congruences(reference, estimate.shared))
    if previous is not None and previous.rows.stop > estimate.rows.start:
        common = slice(estimate.rows.start, previous.rows.stop)
        rows = [each.own[rows_within(common, each.rows)] for each in (previous, estimate)]
        left, right = with_unit_columns(rows, rows[0].dtype).factors
        scores *= 1 - OVERLAP_SAY + OVERLAP_SAY * np.abs(left.T.conj() @ right)
    order = linear_sum_assignment(scores, maximize=True)[1]
    shared, own = [], estimate.own[:, order]
    for factor, target in zip(estimate.shared, reference, strict=True):
        phases = np.sign(np.vecdot(target.T, factor.T[order]))
        phases[phases == 0] = 1
        shared.append(factor[:, order] * phases.conj())
        own = own * phases
    return estimate._replace(shared=shared, own=own)


def merge(parts: Sequence[Array], rows: Sequence[slice]) -> Array:
    """The slab mode's factor, with the mean of the clusters' rows where slabs overlap."""
    total = np.zeros((rows[-1].stop, parts[0].shape[1]), parts[0].dtype)
    counts = np.zeros((len(total), 1))
    for part, cut in zip(parts, rows, strict=True):
        total[cut] += part
        counts[cut] += 1
    return total / counts
