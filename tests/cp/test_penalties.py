import numpy as np
import pytest
from oracles import cp_dense, normal, orthonormality, relative, with_noise

from hosvd import CPD, factor_match_score
from hosvd.penalties import Orthogonal, Smooth, Sparse, Unimodal

RNG = np.random.default_rng(0)
PEAKS = np.exp(-0.5 * ((np.arange(60)[:, None] - [15, 30, 43]) / 5) ** 2)
FACTORS = [RNG.random((12, 3)) ** 2, PEAKS, RNG.random((10, 3)) ** 2]
CLEAN = cp_dense(np.ones(3), FACTORS)
X = with_noise(RNG, CLEAN, 0.6)
MASKS = {"complete": None, "gaps": RNG.random(X.shape) < 0.6}


def is_unimodal(column):
    steps = np.diff(column)
    return np.all(steps[: column.argmax()] >= 0) and np.all(steps[column.argmax() :] <= 0)


def roughness(factor):
    return np.linalg.norm(np.diff(factor, 2, axis=0))


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize(
    ("penalty", "holds"),
    [
        (Unimodal(), lambda factor: all(map(is_unimodal, factor.T))),
        (Smooth(), lambda factor: roughness(factor) < 3 * roughness(PEAKS / np.linalg.norm(PEAKS, axis=0))),
        (Sparse(), lambda factor: np.mean(factor[PEAKS < 0.01] == 0) > 0.45),
    ],
    ids=["unimodal", "smooth", "sparse"],
)
def test_a_penalty_that_suits_the_data_helps_at_any_scale(penalty, holds, nonnegative, mask):
    solver = CPD(3, nonnegative=nonnegative, penalties={1: penalty}, starts=2)
    model, plain = solver.fit(X, MASKS[mask]), CPD(3, starts=2).fit(X, MASKS[mask])
    assert holds(model.factors[1])
    assert not nonnegative or min(factor.min() for factor in model.factors) >= 0
    assert relative(model.to_dense(), CLEAN) < relative(plain.to_dense(), CLEAN)
    assert factor_match_score(model, (None, FACTORS)) > 0.9
    assert model.objective >= model.relative_error
    assert relative(solver.fit(1e-7 * X, MASKS[mask]).to_dense(), 1e-7 * model.to_dense()) < 1e-2


@pytest.mark.parametrize("penalty", [Unimodal(), Smooth(), Sparse()], ids=repr)
def test_exact_data_stays_exact(penalty):
    assert relative(CPD(3, penalties={1: penalty}).fit(CLEAN).to_dense(), CLEAN) < 1e-8


def test_strength():
    weak, strong = (
        CPD(3, penalties={1: Sparse(strength), 0: Smooth(0)}).fit(X).factors[1] for strength in (0.5, 2)
    )
    assert np.count_nonzero(strong) < 0.8 * np.count_nonzero(weak)
    weak, strong = (CPD(3, penalties={-2: Smooth(strength)}).fit(X).factors[1] for strength in (0.1, 3))
    assert roughness(strong) < 0.7 * roughness(weak)


def test_smoothing_bridges_a_slice_that_was_never_seen():
    seen = np.broadcast_to((np.arange(60) != 30)[:, None], X.shape)
    assert relative(CPD(3, penalties={1: Smooth()}).fit(X, seen).to_dense()[:, 30], CLEAN[:, 30]) < 0.2


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("rank", [3, pytest.param(5, marks=pytest.mark.slow)])
def test_orthogonal(gaps, rank, dtype, rng):
    factors = [
        np.linalg.qr(normal(rng, (12, 3), dtype)).Q,
        normal(rng, (11, 3), dtype),
        normal(rng, (10, 3), dtype),
    ]
    clean = cp_dense(np.array([3, 2, 1]), factors).astype(dtype)
    x, seen = with_noise(rng, clean, 0.1), rng.random(clean.shape) < (0.7 if gaps else 1)
    model = CPD(rank, penalties={0: Orthogonal()}).fit(x, seen)
    assert orthonormality(model.factors[0]) < 1e-4
    assert model.relative_error < relative(clean[seen], x[seen])
    assert factor_match_score(model, (None, factors)) > 0.98


@pytest.mark.parametrize("shrink", [True, False])
@pytest.mark.parametrize("unseen", [2, 4])
def test_orthogonal_columns_of_which_some_rows_were_never_seen_are_exact(unseen, shrink, rng):
    x = cp_dense(np.ones(3), [np.linalg.qr(normal(rng, (12, 3))).Q, *rng.random((2, 8, 3))])
    seen = np.broadcast_to(np.arange(12)[:, None, None] >= unseen, x.shape)
    model = CPD(3, penalties={0: Orthogonal()}, shrink=shrink, starts=1).fit(x, seen)
    assert orthonormality(model.factors[0]) < 1e-12
    assert model.relative_error < 1e-7
    assert np.abs(model.to_dense()).max() < 3 * np.abs(x).max()


@pytest.mark.parametrize("mask", MASKS)
def test_orthogonal_and_nonnegative_columns_are_clusters(mask, rng):
    clusters = np.eye(3)[np.arange(12) % 3] * (0.5 + rng.random((12, 1)))
    x = with_noise(rng, cp_dense(np.ones(3), [clusters, *FACTORS[1:]]), 0.3)
    model = CPD(3, nonnegative=True, penalties={0: Orthogonal()}).fit(x, MASKS[mask])
    assert orthonormality(model.factors[0]) < 1e-12
    assert np.array_equal(model.factors[0] @ model.factors[0].T > 0, clusters @ clusters.T > 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalties": Smooth()}, "penalties must map"),
        ({"penalties": {1: Smooth}}, "penalties must map"),
        ({"penalties": {1: [Smooth(), Sparse()]}}, "one penalty each"),
        ({"penalties": {3: Smooth()}}, "a mode in penalties"),
        ({"penalties": {2: Smooth(), -1: Sparse()}}, "twice"),
        ({"penalties": {1: Smooth()}, "fixed": {1: PEAKS}}, "fixed"),
        ({"penalties": {1: Unimodal()}, "fixed": {0: FACTORS[0] * 1j}}, "Unimodal needs real"),
        ({"penalties": {2: Orthogonal()}, "rank": 11}, "too few"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        CPD(**{"rank": 3} | options).fit(X)
    with pytest.raises(ValueError, match="strength"):
        Smooth(-1)
