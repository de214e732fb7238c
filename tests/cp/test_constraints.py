import itertools

import numpy as np
import pytest
from oracles import cp_dense, khatri_rao, normal, relative, with_noise
from scipy.optimize import nnls

from hosvd import CPD, factor_match_score

SHAPE = 12, 10, 8
FACTORS = [np.maximum(normal(np.random.default_rng(size), (size, 3)) + 0.5, 0) for size in SHAPE]
WEIGHTS = np.array([1.0, 5, 2])
X = cp_dense(WEIGHTS, FACTORS)


@pytest.mark.parametrize("method", ["auto", "als"])
@pytest.mark.parametrize("kind", ["f4", "f8"])
def test_nonnegative_fits_are_stationary(method, kind, rng):
    x = with_noise(rng, X, 0.2).astype(kind)
    model = CPD(3, nonnegative=True, method=method).fit(x)
    assert min(factor.min() for factor in model.factors) == 0
    assert factor_match_score(model, (None, FACTORS)) > 0.95
    design = khatri_rao(model.factors[1:]) * model.weights
    best = [nnls(design, row)[0] for row in x.reshape(12, -1)]
    assert relative(model.factors[0], best) < 5e-3
    assert relative(model.project(x), best) < 1e-4


@pytest.mark.parametrize("modes", [0, [1, -1]])
def test_some_modes_may_be_nonnegative(modes, rng):
    signed = 1 if modes == 0 else 0
    x = cp_dense(WEIGHTS, [f - 1 if mode == signed else f for mode, f in enumerate(FACTORS)])
    model = CPD(3, nonnegative=modes).fit(x, mask=rng.random(SHAPE) < 0.7)
    assert model.nonnegative == ((0,) if modes == 0 else (1, 2))
    assert all(model.factors[mode].min() >= 0 for mode in model.nonnegative)
    assert relative(model.to_dense(), x) < 1e-8


def test_negative_data_has_a_nonnegative_model_of_zero():
    model = CPD(2, nonnegative=True).fit(-X)
    assert (model.weights.tolist(), model.relative_error) == ([0, 0], pytest.approx(1))


@pytest.mark.parametrize("method", ["auto", "als"])
@pytest.mark.parametrize(
    "fixed", [modes for count in (1, 2, 3) for modes in itertools.combinations(range(3), count)]
)
def test_fixed_factors_come_back_unchanged_and_in_order(fixed, method, rng):
    init = [factor if mode in fixed else rng.random(factor.shape) for mode, factor in enumerate(FACTORS)]
    for options in {"init": (None, init), "fixed": fixed}, {"fixed": {mode: FACTORS[mode] for mode in fixed}}:
        model = CPD(3, method=method, **options).fit(X)
        assert relative(model.to_dense(), X) < 1e-8
        for mode, (found, true) in enumerate(zip(model.factors, FACTORS, strict=True)):
            if mode in fixed:
                assert np.array_equal(found, true)
                assert not np.shares_memory(found, true)
            else:
                assert relative(found, true / np.linalg.norm(true, axis=0)) < 1e-6


def test_a_complex_fixed_factor_makes_real_data_complex():
    model = CPD(3, fixed={0: FACTORS[0] * 1j}).fit(X)
    assert model.dtype == complex
    assert relative(model.to_dense(), X) < 1e-8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nonnegative": [3]}, "a mode in nonnegative"),
        ({"nonnegative": "all"}, "nonnegative must be"),
        ({"nonnegative": True, "fixed": {0: FACTORS[0] * 1j}}, "real data"),
        ({"nonnegative": True, "fixed": {0: -FACTORS[0]}}, "negative entries"),
        ({"fixed": [0]}, "pass a model as init"),
        ({"fixed": {1: FACTORS[0]}}, r"must have shape \(10, 3\)"),
        ({"fixed": {0: FACTORS[0] * [1, 0, 1]}}, "column of zeros"),
    ],
)
def test_bad_constraints(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        CPD(3, **options).fit(X)
