"""Split halves, and the influence of slices."""

import numpy as np
import pytest
import tlviz
from oracles import random_cp
from scipy.sparse import coo_array

from hosvd import CP, CPD, HOOI, Observed, influence, split_half

X, FACTORS = random_cp(np.random.default_rng(0), (21, 10, 8), 2, noise=0.2)
SEEN = np.random.default_rng(1).random(X.shape) < 0.8
MODEL = CPD(2).fit(X)


@pytest.mark.filterwarnings("ignore::hosvd.ConvergenceWarning")
def test_halves_agree_only_on_real_components():
    found = split_half(CPD(2), X)
    assert found.score > 0.98
    assert sorted(np.concatenate(found.halves)) == list(range(21))
    assert sorted(map(len, found.halves)) == [10, 11]
    for model, half in zip(found.models, found.halves, strict=True):
        assert model.relative_error == pytest.approx(CPD(2).fit(X[half]).relative_error)
    assert split_half(CPD(3), X).match.scores.min() < 0.7


def test_halves_with_gaps_ignore_what_is_hidden():
    masked = split_half(CPD(2), np.where(SEEN, X, np.nan), -2, SEEN)
    listed = split_half(CPD(2), Observed(coo_array((X[SEEN], SEEN.nonzero()), shape=X.shape)), 1)
    assert masked.models[0].shape == (21, 5, 8)
    assert masked.score == pytest.approx(listed.score, abs=0.01)
    assert masked.score > 0.9


def test_groups_stay_together():
    keys = np.arange(21) // 3
    first, second = split_half(CPD(1), X, groups=keys).halves
    assert not set(keys[first]) & set(keys[second])
    assert split_half(CPD(1), X, groups=["b"] * 4 + ["a"] * 17).halves[0].tolist() == [0, 1, 2, 3]


def test_given_factors_are_split_too_and_fixed_ones_not_scored():
    found = split_half(CPD(2, init=MODEL, fixed={-3: FACTORS[0], 1: FACTORS[1]}), X)
    assert np.array_equal(found.models[1].factors[0], FACTORS[0][found.halves[1]])
    first, second = (model.factors[2] for model in found.models)
    np.testing.assert_allclose(found.match.scores, abs(np.sum(first * second, 0)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: split_half(MODEL, X), "must be a CPD"),
        (lambda: split_half(HOOI(2), X), "must be a CPD"),
        (lambda: split_half(CPD(1), X[:1]), "two slices"),
        (lambda: split_half(CPD(1), X, groups=[0] * 21), "two groups"),
        (lambda: split_half(CPD(1), X, groups=[0, 1]), "21 slices"),
        (lambda: split_half(CPD(2, init=MODEL, fixed=[1, 2]), X), "nothing to compare"),
        (lambda: split_half(CPD(2, fixed={0: FACTORS[1]}), X), "10 rows"),
        (lambda: split_half(CPD(1), X, 3), "mode"),
        (lambda: influence(MODEL, X[:5]), "shape"),
        (lambda: influence(MODEL, X, "sample"), "no names"),
        (lambda: influence(HOOI(2).fit(X), X), "model"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("mode", [0, -1])
@pytest.mark.parametrize("form", [np.asarray, coo_array])
def test_influence_agrees_with_tlviz(mode, form):
    found = influence(MODEL, form(X), mode)
    np.testing.assert_allclose(found.leverage, tlviz.outliers.compute_leverage(MODEL.factors[mode]))
    squares = tlviz.outliers.compute_slabwise_sse(MODEL.to_dense(), X, normalise=False, mode=mode % 3)
    np.testing.assert_allclose(found.residual**2 * X.size / X.shape[mode], squares)


def test_residuals_are_means_over_what_is_observed():
    seen = SEEN & (np.arange(21) != 3)[:, None, None]
    expected = np.sqrt(np.ma.array((X - MODEL.to_dense()) ** 2, mask=~seen).mean((1, 2)).filled(0))
    np.testing.assert_allclose(influence(MODEL, np.where(seen, X, np.nan), mask=seen).residual, expected)


def test_an_idle_component_gives_no_leverage():
    assert influence(CP([1.0, 0], FACTORS), X).leverage.sum() == pytest.approx(1)


def test_counts_are_judged_by_their_deviance(rng):
    counts = rng.poisson(np.einsum("i,j,k", np.geomspace(20, 2000, 6), *rng.random((2, 20)) + 0.5))
    np.testing.assert_allclose(influence(CPD(1, loss="poisson").fit(counts), counts).residual, 1, atol=0.15)
