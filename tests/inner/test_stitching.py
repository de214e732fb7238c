"""Joining the estimates of clusters, given such as no fit can be made to reach."""

import numpy as np
import pytest
from oracles import normal, relative

from hosvd.distributed._clusters.stitching import Estimate, align, average, merge

ROWS = [slice(0, 12), slice(8, 20), slice(16, 28)]


@pytest.fixture(params=[float, complex])
def truth(request, rng):
    factors = [normal(rng, (size, 4), request.param) for size in (7, 6, 28)]
    return [factor / np.linalg.norm(factor, axis=0) for factor in factors]


def seen_by(rows, factors, rng, error=0.0):
    """A cluster's estimate, in an order and with scales and phases of its own."""
    first, second = normal(rng, (2, 4), factors[0].dtype)
    scaled = [factors[0] * first, factors[1] * second, factors[2][rows] / (first * second)]
    order = rng.permutation(4)
    return Estimate.of([factor[:, order] for factor in scaled], 2, rows, error)


def spoiled(factors, component, rng, by=10.0):
    first = factors[0].copy()
    first[:, component] += by * normal(rng, len(first), first.dtype)
    return [first / np.linalg.norm(first, axis=0), *factors[1:]]


def assert_has_atoms(shared, truth, error=1e-9):
    cosines = np.abs((truth[0].T.conj() @ shared[0]) * (truth[1].T.conj() @ shared[1]))
    assert cosines.max(1).min() > 1 - error


def test_order_scale_and_phase_are_undone_and_shared_rows_come_once(truth, rng):
    joined = average([seen_by(rows, truth, rng) for rows in ROWS])
    merged = merge([estimate.own for estimate in joined.estimates], ROWS)
    expected = np.einsum("ir,jr,kr->ijk", *truth)
    assert relative(np.einsum("ir,jr,kr->ijk", *joined.shared, merged), expected) < 1e-12
    np.testing.assert_allclose(joined.weights.sum(0), 1)


def test_sources_that_are_silent_or_collinear_in_the_overlap_are_matched(truth, rng):
    truth[2][8:12, 0] = 0
    truth[2][8:12, 1] = truth[2][8:12, 2]
    first, second = average([seen_by(rows, truth, rng) for rows in ROWS[:2]]).estimates
    np.testing.assert_allclose(first.own[8:], second.own[:4], atol=1e-12)


def test_the_overlap_tells_apart_what_the_shared_factors_cannot(truth, rng):
    for factor in truth[:2]:
        factor[:, 1:] = factor[:, :1]
    first, second = (seen_by(rows, truth, rng) for rows in ROWS[:2])
    np.testing.assert_allclose(align(second, first.shared, first).own[:4], first.own[8:], atol=1e-12)


def test_a_cluster_that_fits_well_with_a_wrong_atom_has_no_say_in_it(truth, rng):
    wrong = seen_by(ROWS[0], spoiled(truth, 0, rng, 0.2), rng, error=1e-16)
    joined = average([wrong, *(seen_by(rows, truth, rng, error=1e-3) for rows in np.repeat(ROWS[1:], 2))])
    assert joined.weights[0].min() < 1e-3
    assert_has_atoms(joined.shared, truth, 1e-6)


def test_a_cluster_that_fits_badly_weighs_less(truth, rng):
    errors = [0.01, 0.01, 0.3]
    weights = average([seen_by(ROWS[0], truth, rng, error) for error in errors]).weights
    np.testing.assert_allclose(weights[2] / weights[0], 1 / 900, rtol=1e-6)


def test_no_cluster_need_have_every_source(truth, rng):
    estimates = []
    for component, rows in enumerate(ROWS):
        factors = spoiled(truth, component, rng)
        factors[2] = factors[2] * (np.arange(4) != component)
        estimates.append(seen_by(rows, factors, rng))
    assert_has_atoms(average(estimates).shared, truth)


def test_a_cluster_that_diverged_is_ignored(truth, rng):
    lost = Estimate.of([truth[0] * np.nan, truth[1], truth[2][ROWS[0]]], 2, ROWS[0], np.nan)
    assert_has_atoms(average([lost, *(seen_by(rows, truth, rng) for rows in ROWS[1:])]).shared, truth)
