import itertools

import numpy as np
import pytest
from oracles import cp_dense, khatri_rao, normal, relative, with_noise
from scipy.optimize import nnls
from scipy.sparse import coo_array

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


@pytest.mark.parametrize("weights", [[2, -1, 3], [2j, -1, 1 + 1j]])
def test_with_every_mode_fixed_the_weights_take_any_sign_or_phase(weights):
    x = cp_dense(np.array(weights), FACTORS)
    assert relative(CPD(3, fixed=dict(enumerate(FACTORS))).fit(x).weights, weights) < 1e-10
    assert CPD(3, fixed=dict(enumerate(FACTORS)), nonnegative=True).fit(x.real).weights.min() == 0


def test_a_fixed_mode_keeps_its_constraint_for_new_samples(rng):
    model = CPD(3, nonnegative=True, fixed={0: FACTORS[0]}).fit(X)
    assert model.project(X + 5 * normal(rng, SHAPE)).min() == 0


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, coo_array])
def test_amounts_of_overlapping_peaks_in_single_precision(form, nonnegative, rng):
    peaks = np.exp(-0.5 * ((np.linspace(0, 1, 60)[:, None] - np.linspace(0.3, 0.7, 8)) / 0.15) ** 2)
    amounts = rng.random((20, 8))
    x = form(cp_dense(np.ones(8), [amounts, peaks, peaks[::2]]).astype("f4"))
    model = CPD(8, fixed={1: peaks, 2: peaks[::2]}, nonnegative=nonnegative).fit(x)
    assert model.dtype == np.float32
    assert relative(model.factors[0] * model.weights, amounts) < 1e-3
    assert relative(model.project(x) * model.weights, amounts) < 1e-3
