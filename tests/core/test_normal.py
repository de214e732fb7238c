import operator

import numpy as np
import pytest
from oracles import normal, relative, tolerance
from scipy.optimize import nnls

from hosvd._core.columns import normalise, split_phases
from hosvd._linalg.equations import NormalEquations
from hosvd._linalg.products import row_gram
from hosvd._runtime.threads import thread_scope


def equations(gamma, psi):
    return NormalEquations(gamma.reshape(-1, *gamma.shape[-2:]).astype(np.result_type(gamma, float)), psi)


def solve_normal(gamma, psi):
    return equations(gamma, psi).solve().astype(psi.dtype)


def solve_nonnegative(gamma, psi, start=None):
    return equations(gamma, psi).solve_nonnegative(start)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("per_row", [False, True])
def test_regular_systems(per_row, threads, dtype, rng):
    design = normal(rng, (500, 6, 40) if per_row else (6, 40), dtype) * np.logspace(-4, 4, 6)[:, None]
    gamma, expected = design @ design.conj().mT, normal(rng, (500, 6), dtype) / np.logspace(-4, 4, 6)
    psi = (expected[:, None] @ gamma)[:, 0].astype(dtype)
    with thread_scope(threads):
        found = solve_normal(gamma, psi)
    assert max(map(relative, found.T, expected.T)) < tolerance(dtype)


@pytest.mark.parametrize("rank", [1, 2, 5, 16, 33, 70])
@pytest.mark.parametrize("count", [2, 11])
def test_a_row_is_solved_alike_beside_any_others(count, rank, isa, rng):
    design, variance = normal(rng, (count, rank, 2 * rank)), rng.random((count, rank))
    design[1::3, 0] = variance[1::3, 0] = 0  # These rows are singular.
    gamma = design @ design.mT
    whole = gamma + variance[:, None] * np.eye(rank)
    psi = (normal(rng, (count, 1, rank)) @ whole)[:, 0]
    found = NormalEquations(gamma, psi, variance).solve()
    prior = NormalEquations(row_gram(design[0])[None], psi[:1])
    lazy, formed = (
        join(NormalEquations(gamma, psi, variance), prior)
        for join in (NormalEquations.with_prior, operator.add)
    )
    assert np.array_equal(lazy.solve(), formed.solve())
    assert np.array_equal(lazy.curvature(), formed.curvature())
    assert np.array_equal(lazy.grams, formed.grams)
    assert relative((found[:, None] @ whole)[:, 0], psi) < 1e-13
    assert np.array_equal(
        NormalEquations(gamma[::-1].copy(), psi[::-1], variance[::-1].copy()).solve(), found[::-1]
    )


@pytest.mark.parametrize("per_row", [False, True])
def test_singular_systems_get_a_short_solution(per_row, dtype, rng):
    design = normal(rng, (7, 3), dtype)
    design[2] = 0
    gamma, data = row_gram(design), normal(rng, (4, 3), dtype)
    found = solve_normal(np.array([gamma] * 4) if per_row else gamma, data @ design.conj().T)
    assert relative(found @ design, data) < tolerance(dtype, 1e4)
    assert np.linalg.norm(found) < 2 * np.linalg.norm(data @ np.linalg.pinv(design))


@pytest.mark.parametrize("kind", ["f4", "f8"])
def test_nonnegative_solutions_are_scipys(kind, rng):
    design, data = rng.random((5, 30)), normal(rng, (20, 30)) + 0.5
    expected = [nnls(design.T, row)[0] for row in data]
    found = solve_nonnegative(design @ design.T, (data @ design.T).astype(kind))
    assert relative(found, expected) < (1e-4 if kind == "f4" else 1e-9)


@pytest.mark.parametrize("per_row", [False, True])
@pytest.mark.parametrize("count", [6, 12, 40])
def test_nonnegative_amounts_of_overlapping_peaks(count, per_row, rng):
    peaks = np.exp(-0.5 * ((np.linspace(0, 1, 60) - np.linspace(0.2, 0.8, count)[:, None]) / 0.1) ** 2)
    data = rng.random((30, count)) @ peaks + 1e-2 * normal(rng, (30, 60))
    expected = np.array([nnls(peaks.T, row, maxiter=10_000)[0] for row in data])
    gamma = np.array([peaks @ peaks.T] * 30) if per_row else peaks @ peaks.T
    for start in None, rng.random(expected.shape):
        found = solve_nonnegative(gamma, data @ peaks.T, start)
        assert relative(found @ peaks, expected @ peaks) < 1e-7
        assert count > 12 or relative(found, expected) < 1e-6


@pytest.mark.parametrize("per_row", [False, True])
@pytest.mark.parametrize(("rank", "length"), [(1, 3), (3, 9), (7, 2), (12, 30), (25, 12), (40, 90)])
def test_nonnegative_rows_are_optimal_whatever_their_neighbours(rank, length, per_row, isa, rng):
    count = 21
    designs = rng.random((count if per_row else 1, rank, length)) ** 3 * np.logspace(-3, 3, rank)[:, None]
    designs[::2, rank // 2] *= rank == 1
    data = normal(rng, (count, length)) + rng.random((count, 1)) * 3
    gammas, psi = designs @ designs.mT, (designs @ data[..., None])[..., 0]
    start = rng.random(psi.shape) * (rng.random(psi.shape) < 0.5)
    found = NormalEquations(gammas, psi).solve_nonnegative(start)
    assert found.min() >= 0
    for i, design in enumerate(np.broadcast_to(designs, (count, rank, length))):
        least = nnls(design.T, data[i], maxiter=10_000)[1]
        assert np.linalg.norm(found[i] @ design - data[i]) <= least + 1e-6
        alone = NormalEquations(gammas[i * per_row][None], psi[i][None]).solve_nonnegative(start[i][None])
        assert np.array_equal(alone[0], found[i])


def test_phases(dtype, rng):
    matrix = normal(rng, (4, 9), dtype).T
    matrix[:, 1], matrix[:2, 2] = 0, [-10, 10.0001]
    turned, phases = split_phases(matrix)
    assert relative(turned * phases, matrix) < tolerance(dtype)
    assert phases[1:3].tolist() == [1, -1]
    for column in turned.T[[0, 3]]:
        assert column[np.abs(column).argmax()] == pytest.approx(np.abs(column).max(), rel=1e-6)


def test_normalise(dtype, rng):
    before = normal(rng, (9, 4), dtype)
    matrix = before.copy()
    assert relative(normalise(matrix), np.linalg.norm(before, axis=0)) < tolerance(dtype)
    assert relative(matrix, before / np.linalg.norm(before, axis=0)) < tolerance(dtype)


@pytest.mark.parametrize("per_row", [False, True])
def test_the_equations_for_scales_give_the_expected_error_of_scaled_columns(per_row, dtype, rng):
    count, rank = 20_000, 4
    design = normal(rng, (count if per_row else 1, rank, 5), np.result_type(dtype, float))
    psi, rows = normal(rng, (2, count, rank), dtype)
    whole = NormalEquations(design @ design.conj().mT, psi, rng.random((len(design), rank)))
    scales, variances = rng.random(rank), rng.random((count, rank))
    with thread_scope(3):
        found = whole.for_scales(rows, variances)
    scaled = rows * scales
    squares = np.sum(np.abs(scaled[:, None] @ design) ** 2) - 2 * np.vdot(scaled, psi).real
    spread = np.sum(whole.variance * np.abs(scaled) ** 2 + whole.curvature() * variances * scales**2)
    assert found.value(scales) == pytest.approx(squares)
    assert found.variance[0] @ scales**2 == pytest.approx(spread)
