"""CPD and its diagnostics on sparse input, against the dense tensor."""

import numpy as np
import pytest
from oracles import cp_dense, normal, relative
from scipy.sparse import coo_array

import hosvd
from hosvd import CPD

pytestmark = pytest.mark.filterwarnings("ignore::hosvd.ConvergenceWarning")


def planted(rng, shape, rank, dtype=float, noise=0.0):
    """Sparse, non-negative if real, and with noise on the non-zeros only."""
    factors = [normal(rng, (size, rank), dtype) * (rng.random((size, rank)) < 0.4) for size in shape]
    factors = factors if np.dtype(dtype).kind == "c" else list(map(np.abs, factors))
    x = cp_dense(np.ones(rank), factors)
    return (x * (1 + noise * rng.standard_normal(shape))).astype(dtype), factors


def true_error(model, x):
    wide = np.result_type(x, float)
    return relative(
        cp_dense(model.weights, [factor.astype(wide) for factor in model.factors]), x.astype(wide)
    )


@pytest.mark.parametrize("shape", [(30, 20), (20, 15, 12), (9, 8, 7, 6)])
@pytest.mark.parametrize("init", ["svd", "random", "given"])
def test_als_takes_the_dense_steps(rng, dtype, shape, init):
    x = planted(rng, shape, 5, dtype, noise=0.3)[0]
    start = (None, [normal(rng, (size, 3), dtype) for size in shape]) if init == "given" else init
    solver = CPD(3, method="als", init=start, max_iter=4, tol=0)
    model, expected = solver.fit(coo_array(x)), solver.fit(x)
    assert relative(model.to_dense(), expected.to_dense()) < np.finfo(dtype).eps ** 0.5
    assert abs(model.relative_error - true_error(model, x)) < 1e-7


@pytest.mark.parametrize("noise", [0, 1e-5, 0.1])
def test_defaults_find_planted_factors(rng, dtype, noise):
    x, factors = planted(rng, (150, 30, 20), 4, dtype, noise)
    model = CPD(4).fit(coo_array(x))
    assert hosvd.factor_match_score(model, (None, factors)) > 0.99
    assert abs(model.relative_error - true_error(model, x)) < 1e-7
    assert model.relative_error < 1.1 * noise + 1e-6


@pytest.mark.parametrize("method", ["auto", "als"])
@pytest.mark.parametrize("constraint", ["nonnegative", "one fixed", "all fixed"])
def test_constraints(rng, method, constraint):
    x, factors = planted(rng, (20, 15, 12), 3, noise=0.1)
    options = {
        "nonnegative": {"nonnegative": True},
        "one fixed": {"fixed": {1: factors[1]}},
        "all fixed": {"fixed": dict(enumerate(factors))},
    }
    solver = CPD(3, method=method, **options[constraint])
    model, expected = solver.fit(coo_array(x)), solver.fit(x)
    assert relative(model.to_dense(), expected.to_dense()) < 1e-4
    assert relative(model.project(coo_array(x[:, :, :5]), 2), model.project(x[:, :, :5], 2)) < 1e-9
    assert relative(model.project(coo_array(x.sum(0))), model.project(x.sum(0))) < 1e-9


@pytest.mark.parametrize("options", [{}, {"nonnegative": True}, {"method": "als"}], ids=str)
def test_a_tensor_of_mostly_empty_slices(rng, options):
    x, factors = planted(rng, (30, 25, 20), 2)
    places = [np.sort(rng.choice(50_000, size, replace=False)) for size in x.shape]
    entries = coo_array(x)
    coords = tuple(rows[at] for rows, at in zip(places, entries.coords, strict=True))
    model = CPD(2, **options).fit(coo_array((entries.data, coords), shape=(50_000,) * 3))
    assert model.shape == (50_000,) * 3
    assert relative(model.to_dense(coords), entries.data) < 1e-6
    found = [factor[rows] for factor, rows in zip(model.factors, places, strict=True)]
    assert hosvd.factor_match_score((None, found), (None, factors)) > 0.9999


def test_the_error_of_components_that_cancel():
    e, f = np.eye(2)
    x = cp_dense(np.ones(3), [np.stack(columns, 1) for columns in ([f, e, e], [e, f, e], [e, e, f])])
    factors = [np.stack([(e + f / 200) / np.hypot(1, 1 / 200), e], 1)] * 3
    model = CPD(2, fixed=dict(enumerate(factors))).fit(coo_array(x))
    assert np.abs(model.weights).min() > 190
    assert model.relative_error == pytest.approx(true_error(model, x), abs=1e-8)


def test_diagnostics(rng):
    x = planted(rng, (20, 15, 12), 2, noise=0.1)[0]
    model = CPD(2).fit(x)
    assert hosvd.core_consistency(model, coo_array(x)) == pytest.approx(hosvd.core_consistency(model, x))
    scan, expected = (hosvd.rank_scan(tensor, [1, 2], starts=2, folds=1) for tensor in (coo_array(x), x))
    np.testing.assert_allclose(scan.relative_error, expected.relative_error, rtol=1e-5)
    np.testing.assert_allclose(scan.core_consistency, expected.core_consistency, rtol=1e-3)


def test_a_complex_model_takes_real_slices(rng):
    x = planted(rng, (9, 8, 7), 2, complex)[0]
    model = CPD(2).fit(x)
    assert relative(model.project(coo_array(x.real)), model.project(x.real)) < 1e-9
