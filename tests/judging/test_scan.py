import numpy as np
import pytest
from oracles import random_cp
from scipy.ndimage import gaussian_filter1d
from scipy.sparse import coo_array
from tensorly import datasets

from hosvd import CPD, Observed, penalties, rank_scan

X = random_cp(np.random.default_rng(0), (12, 10, 8), 2, noise=0.2)[0]
QUICK = {"starts": 2, "folds": 1}


def test_a_scan_finds_the_true_rank():
    scan = rank_scan(X, [3, 2, 1], starts=2, folds=2)
    assert scan.suggested_rank == 2
    assert scan.held_out_fibres is None
    assert np.all(np.diff(scan.relative_error) < 0)
    assert scan.held_out_error[2] > scan.relative_error[2]
    assert scan.held_out_error[1] == pytest.approx(0.2, rel=0.15)
    assert min(scan.agreement[1], scan.stability[1]) > 0.99 > 0.8 > scan.stability[2]
    assert scan.models[2].relative_error == pytest.approx(CPD(2).fit(X).relative_error)
    assert ["suggested" in line for line in str(scan).splitlines()] == [False, False, True, False]


def test_what_is_held_out_is_not_seen(rng):
    scan = rank_scan(rng.standard_normal((8, 8, 8)), [2], shrink=False, max_iter=30, **QUICK)
    assert scan.relative_error[0] < 0.95 < 1 < scan.held_out_error[0]


def test_a_minor_source_counts_under_shared_noise(rng):
    x = np.einsum("r,ir,jr,kr->ijk", [1, 1, 0.05], *(rng.standard_normal((n, 3)) for n in (12, 20, 10)))
    noise = gaussian_filter1d(rng.standard_normal(x.shape), 1, axis=1)
    assert rank_scan(x + 0.05 * noise / noise.std(), [1, 2, 3], **QUICK).suggested_rank == 3


def test_cancelling_components_are_marked(rng):
    (a, b, c), (p, q, r) = rng.standard_normal((2, 3, 10))
    x = sum(np.einsum("i,j,k", *vectors) for vectors in [(p, b, c), (a, q, c), (a, b, r)])
    scan = rank_scan(x, [1, 2], max_iter=60, **QUICK)
    assert (scan.degenerate.tolist(), scan.suggested_rank) == ([False, True], 1)
    assert "degenerate" in str(scan)


@pytest.mark.parametrize("seed", range(6))
def test_a_matrix_gets_its_singular_vectors(seed):
    x = random_cp(np.random.default_rng(seed), (30, 20), 3, noise=0.05)[0]
    scan = rank_scan(x, [2, 3], folds=1)
    assert (scan.suggested_rank, scan.degenerate.any()) == (3, False)
    np.testing.assert_allclose(scan.models[3].weights, np.linalg.svd(x)[1][:3])


def test_fibres_are_held_out_where_noise_or_gaps_follow_them(rng):
    x = random_cp(rng, (10, 20, 8), 1)[0]
    noise = 0.1 * x.std() * rng.standard_normal(x.shape)
    assert rank_scan(x + gaussian_filter1d(noise, 2, axis=1), [1], **QUICK).held_out_fibres == 1
    seen = np.broadcast_to(rng.random((10, 20, 1)) < 0.8, x.shape)
    assert rank_scan(x + noise, [1], seen, **QUICK).held_out_fibres == 2
    assert rank_scan(x + noise, [1], rng.random(x.shape) < 0.8, **QUICK).held_out_fibres is None


@pytest.mark.parametrize("factor", [1e-100, np.float32(1)], ids=["tiny", "single"])
def test_scale_and_precision_change_nothing(factor):
    scan, expected = (rank_scan(x, [2], **QUICK) for x in ((X * factor).astype(type(factor)), X))
    np.testing.assert_allclose(scan.held_out_error, expected.held_out_error, rtol=1e-2)
    np.testing.assert_allclose(scan.core_consistency, expected.core_consistency, rtol=1e-2)


@pytest.mark.parametrize("x", [np.zeros((3, 3, 3)), np.ones((1, 1)), coo_array((3, 4))])
def test_data_with_nothing_to_find(x):
    assert rank_scan(x, [1, 2], **QUICK).suggested_rank == 1


@pytest.mark.parametrize("ranks", [3, [], [0, 1]])
def test_bad_ranks(ranks):
    with pytest.raises((ValueError, TypeError), match="ranks"):
        rank_scan(X, ranks)


@pytest.mark.parametrize("folds", [0, 6, 2.5])
def test_bad_folds(folds):
    with pytest.raises((ValueError, TypeError), match="folds"):
        rank_scan(X, [1], folds=folds)


def test_a_scan_keeps_a_complex_fixed_factor(rng):
    x, factors = random_cp(rng, (6, 5, 4), 2)
    model = rank_scan(x, [2], fixed={0: factors[0] * 1j}, **QUICK).models[2]
    assert np.array_equal(model.factors[0], factors[0] * 1j)
    assert model.relative_error < 1e-9


def test_a_scan_takes_weights(rng):
    weights = rng.random(X.shape)
    expected = CPD(2).fit(X, entry_weights=weights).relative_error
    assert rank_scan(X, [2], entry_weights=weights, **QUICK).relative_error[0] == pytest.approx(
        expected, rel=1e-3
    )


def test_hubers_loss_sees_past_the_outliers(rng):
    x = random_cp(rng, (16, 14, 12), 2, noise=0.05)[0]
    scan = rank_scan(x + 30 * x.std() * (rng.random(x.shape) < 0.02), [1, 2, 3], loss="huber", **QUICK)
    assert scan.suggested_rank == 2
    assert scan.core_consistency[1] > 90


def test_sparse_counts_in_a_space_too_large_to_list(rng):
    counts = coo_array(rng.poisson(20 * np.einsum("ir,jr,kr->ijk", *rng.random((3, 12, 2)) ** 3)))
    spread = coo_array((counts.data, tuple(1000 * each for each in counts.coords)), shape=(12_000,) * 3)
    scan = rank_scan(spread, [1, 2, 3], loss="poisson", **QUICK)
    assert scan.suggested_rank == 2
    assert scan.held_out_error[1] == pytest.approx(scan.models[2].objective, rel=0.2)


def of_rank_three(kind, rng):
    """Data of many kinds with three components, and the options that suit it."""
    shape = {"matrix": (40, 30), "thin": (20, 18, 2)}.get(kind, (20, 18, 16))
    x = random_cp(rng, shape, 3, complex if kind == "complex" else float, noise=0.1 * (kind != "exact"))[0]
    if kind == "observed":
        seen = rng.random(shape) < 0.3
        return Observed(coo_array((x[seen], seen.nonzero()), shape=shape)), {}
    if kind not in ("weak", "shared noise", "Smooth", "Unimodal"):
        return x, {}
    peaks = np.exp(-0.5 * ((np.arange(40)[:, None] - [12, 20, 28]) / 4) ** 2)
    weights = [1, 0.5, 0.02 if kind == "weak" else 0.5]
    x = np.einsum("r,ir,jr,kr->ijk", weights, rng.random((15, 3)), peaks, rng.random((20, 3)) ** 2)
    noise = (0.005 if kind == "weak" else 0.2) * x.std() * rng.standard_normal(x.shape)
    noise = gaussian_filter1d(noise, 2, axis=1) if kind == "shared noise" else noise
    shaped = {1: getattr(penalties, kind)()} if hasattr(penalties, kind) else None
    return x + noise, {"nonnegative": True, "penalties": shaped}


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["exact", "complex", "matrix", "thin", "observed", "weak", "shared noise", "Smooth", "Unimodal"]
)
def test_planted_ranks(kind, rng):
    x, options = of_rank_three(kind, rng)
    assert rank_scan(x, range(1, 6), **options).suggested_rank == 3


@pytest.mark.slow
def test_real_ranks(data):
    assert rank_scan(np.load(data / "amino/amino.npy"), range(1, 6), nonnegative=True).suggested_rank == 3
    signalling = np.asarray(datasets.load_IL2data().tensor)
    assert rank_scan(signalling, range(1, 5), np.isfinite(signalling), nonnegative=True).suggested_rank >= 3
    assert rank_scan(datasets.load_covid19_serology().tensor, range(1, 5)).suggested_rank == 2
