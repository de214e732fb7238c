import numpy as np
import pytest
import tlviz
from oracles import normal, random_cp

from hosvd import CPD, core_consistency, factor_match, factor_match_score, k_rank, kruskal_condition

X, FACTORS = random_cp(np.random.default_rng(0), (12, 10, 8), 3, noise=0.2)


def test_the_match_score_ignores_order_scale_and_phase(rng):
    factors = random_cp(rng, (6, 5, 4), 3, complex)[1]
    disguised = [f[:, [2, 0, 1]] * normal(rng, 3, complex) * 1e80 for f in factors]
    assert factor_match_score((None, factors), (None, disguised)) == pytest.approx(1)
    assert factor_match_score((None, factors), (None, [f[:, :2] for f in disguised])) == pytest.approx(1)
    assert factor_match_score((None, factors), (None, [f.conj() for f in factors])) < 0.5
    assert factor_match_score((None, factors), ([1, 2, 4], factors), weights=True) == pytest.approx(1.75 / 3)
    with pytest.raises(ValueError, match="same shape"):
        factor_match_score((None, factors), (None, FACTORS))


def test_the_pairing_and_its_scores(rng):
    shuffled = [f[:, [2, 0, 1]] for f in FACTORS]
    shuffled[0] = normal(rng, (5, 3))
    shuffled[1][:, 0] += normal(rng, 10)
    match = factor_match((None, FACTORS), (None, shuffled), skip=-3)
    assert (match.first.tolist(), match.second.tolist()) == ([0, 1, 2], [1, 2, 0])
    a, b = FACTORS[1][:, 2], shuffled[1][:, 0]
    np.testing.assert_allclose(match.scores, [1, 1, abs(a @ b) / np.linalg.norm(a) / np.linalg.norm(b)])
    assert factor_match_score((None, FACTORS), (None, shuffled), skip=[0, 1]) == pytest.approx(1)
    with pytest.raises(ValueError, match="every mode"):
        factor_match((None, FACTORS), (None, shuffled), skip=[0, 1, 2])


def test_tlviz_takes_our_model_and_agrees():
    model = CPD(3).fit(X)
    theirs = tlviz.factor_tools.factor_match_score(model, (None, FACTORS), consider_weights=False)
    assert factor_match_score(model, (None, FACTORS)) == pytest.approx(theirs)
    assert tlviz.model_evaluation.relative_sse(model, X) == pytest.approx(model.relative_error**2)
    assert core_consistency(model, X) == pytest.approx(tlviz.model_evaluation.core_consistency(model, X))


@pytest.mark.filterwarnings("ignore::hosvd.ConvergenceWarning")
@pytest.mark.parametrize("kind", [float, complex])
def test_core_consistency_falls_past_the_true_rank(kind, rng):
    x = random_cp(rng, (12, 10, 8), 3, kind, noise=0.2, cosine=0.5)[0]
    seen = rng.random(x.shape) < 0.8
    assert core_consistency(CPD(3).fit(x, seen), np.where(seen, x, np.nan), seen) > 95
    assert core_consistency(CPD(6).fit(x), x) < 70


def test_core_consistency_with_a_rank_above_a_dimension(rng):
    x, factors = random_cp(rng, (3, 9, 9), 5)
    assert core_consistency((None, factors), x) == pytest.approx(100)


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        (np.eye(40), 40),
        ([[1, 0, 1], [0, 1, 1]], 2),
        ([[1, 0, 2j], [0, 1, 0], [0, 0, 0]], 1),
        ([[1, 0], [1, 0]], 0),
        ([[1, 0, 1, 0], [0, 1, 1, 0], [0, 0, 0, 1e-30]], 2),
    ],
)
def test_k_rank(matrix, expected):
    assert k_rank(matrix) == expected


def test_too_many_subsets_are_refused(rng):
    with pytest.raises(ValueError, match="subsets"):
        k_rank(normal(rng, (20, 40)))


@pytest.mark.parametrize(
    ("shape", "rank", "holds"), [((5, 5, 20), 6, True), ((3, 3, 20), 6, False), ((2, 2, 2), 1, True)]
)
def test_kruskals_condition(shape, rank, holds, rng):
    check = kruskal_condition((None, random_cp(rng, shape, rank)[1]))
    assert bool(check) is check.holds is holds
    assert check.k_ranks == tuple(min(size, rank) for size in shape)
