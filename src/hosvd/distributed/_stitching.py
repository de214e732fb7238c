"""Joining the clusters' models, each of which has its own order, scales and phases.

An atom is the outer product of a component's columns in the shared modes: all but that of the slabs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.optimize import linear_sum_assignment

from hosvd._cp.components import congruences, with_unit_columns
from hosvd._runtime.typing import Array
from hosvd.distributed._network import rows_within

MOST_ATOMS = 600  # among which the reference is chosen
MOST_PASSES = 4
OVERLAP_SAY = 0.1  # the share of a match's score that rests on the slices that two slabs share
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


def average(estimates: Sequence[Estimate], start: list[Array] | None = None) -> Average:
    """The weighted average of the shared factors. Those of a common `start` may serve as the reference."""
    reference = choose_reference(estimates, start)
    aligned: list[Estimate] = []
    for estimate in estimates:
        aligned.append(align(estimate, reference, aligned[-1] if aligned else None))
    # A component's variance is the noise over its strength in the slab. A cluster that fits well can still
    # hold the wrong atom, so its distance from the reference is added.
    strengths = np.array([_strengths(estimate) for estimate in aligned])
    noises = np.array([[estimate.error**2] for estimate in aligned])
    weights = strengths / (noises + strengths * (_gaps(aligned, reference) + ROUNDING) + 1e-300) + 1e-300
    weights /= weights.sum(0)
    stacks = [np.array(factors) for factors in zip(*(estimate.shared for estimate in aligned), strict=True)]
    means = [np.einsum("qir,qr->ir", stack, weights) for stack in stacks]
    shared = with_unit_columns(means, means[0].dtype).factors
    return Average(shared, aligned, weights, _gaps(aligned, shared))


def _strengths(estimate: Estimate) -> Array:
    """Each component's share of the model's energy; at most 1, though components that cancel exceed it."""
    gram = estimate.own.T.conj() @ estimate.own
    energy = (gram * congruences(estimate.shared, estimate.shared)).real.sum()
    strengths: Array = np.minimum(gram.diagonal().real / max(energy, 1e-300), 1)
    return strengths


def _gaps(estimates: Sequence[Estimate], shared: list[Array]) -> Array:
    cosines = np.array([congruences(shared, estimate.shared).diagonal() for estimate in estimates])
    gaps: Array = np.maximum(1 - np.abs(cosines) ** 2, 0)
    return gaps


def choose_reference(estimates: Sequence[Estimate], start: list[Array] | None) -> list[Array]:
    """The atoms, from any clusters, whose span holds the most of all their models.

    No single cluster need have them all: each may have stalled, or lack a source that is silent in its slab.
    """
    rank = estimates[0].own.shape[1]
    count = min(len(estimates), max(2, MOST_ATOMS // rank))
    runs = np.array_split(np.arange(len(estimates)), count)
    sample = [min((estimates[index] for index in run), key=lambda estimate: estimate.error) for run in runs]
    sets = [estimate.shared for estimate in sample] + ([start] if start else [])
    pool = [np.hstack(factors) for factors in zip(*sets, strict=True)]
    cosines = congruences(pool, pool)
    # Row j holds atom j's inner products with the models' slices, in an orthonormal basis of those.
    triangles = scipy.linalg.block_diag(*(np.linalg.qr(estimate.own).R.T for estimate in sample))
    overlaps = cosines[:, : count * rank] @ triangles

    def fitted(atoms: list[int]) -> Array:
        """Every atom's least-squares coefficients for these."""
        inverse = np.linalg.pinv(cosines[np.ix_(atoms, atoms)], ROUNDING * 100, hermitian=True)
        coefficients: Array = cosines[:, atoms] @ inverse
        return coefficients

    def captured(atoms: list[int]) -> float:
        inverse = np.linalg.pinv(cosines[np.ix_(atoms, atoms)], ROUNDING * 100, hermitian=True)
        return float(np.vdot(overlaps[atoms], inverse @ overlaps[atoms]).real)

    chosen = max((list(range(first, first + rank)) for first in range(0, len(cosines), rank)), key=captured)
    best = captured(chosen)
    for _ in range(MOST_PASSES):
        before = best
        for place in range(rank):
            others = chosen[:place] + chosen[place + 1 :]
            coefficients = fitted(others)
            new_parts = 1 - np.vecdot(cosines[:, others], coefficients).real
            gains = np.linalg.norm(overlaps - coefficients @ overlaps[others], axis=1) ** 2
            trial = [*others[:place], int(np.argmax(gains / np.maximum(new_parts, 1e-4))), *others[place:]]
            if (reached := captured(trial)) > best * (1 + ROUNDING * 10):
                chosen, best = trial, reached
        if best == before:
            break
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
