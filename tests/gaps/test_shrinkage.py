"""Fits of data with gaps, judged by their error on values that they never saw."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.io
import wire
from oracles import cp_dense, normal, random_cp, random_tucker, relative, with_noise
from scipy.sparse import coo_array

import hosvd
from hosvd import CPD, HOOI, ConvergenceWarning, Observed


@pytest.fixture(scope="module")
def uncentred():
    """Like ratings: far from zero, noisy, and with many rows of which hardly anything is known."""
    rng = np.random.default_rng(0)
    x = cp_dense(np.ones(2), [1.3 + 0.3 * normal(rng, (size, 2)) for size in (150, 40)])
    seen = rng.random(x.shape) < np.geomspace(0.02, 0.8, 150)[:, None]
    seen[0] = False
    return x, x + 0.5 * normal(rng, x.shape), seen


@pytest.mark.parametrize(
    "solver",
    [CPD(2), CPD(6, starts=2), CPD(4, nonnegative=True, starts=2), HOOI(2), HOOI(6, starts=2)],
    ids=lambda solver: type(solver).__name__,
)
def test_rows_with_few_observations_are_predicted_well(solver, uncentred):
    x, noisy, seen = uncentred
    model = solver.fit(noisy, seen)
    predicted = model.to_dense()
    assert relative(predicted[~seen], x[~seen]) < 0.85 * relative(0 * x + noisy[seen].mean(), x)
    assert relative(predicted[0], predicted[seen.any(1)].mean(0)) < 1e-3
    assert model.shrinkage.noise == pytest.approx(0.5, rel=0.1)
    assert model.relative_error == pytest.approx(relative(predicted[seen], noisy[seen]))


@pytest.mark.filterwarnings("ignore:.*(max_iter|cancel)")
@pytest.mark.parametrize(
    "solver",
    [CPD(3, shrink=False, starts=1), CPD(3, method="als"), HOOI(3, shrink=False, starts=1, max_iter=200)],
    ids=lambda solver: type(solver).__name__,
)
def test_plain_least_squares_warns_of_runaway_values(solver, uncentred):
    with pytest.warns(ConvergenceWarning, match="in the gaps reach"):
        assert solver.fit(*uncentred[1:]).shrinkage is None


@pytest.mark.parametrize(
    "solver", [CPD(2, starts=1), HOOI(2, starts=1)], ids=lambda solver: type(solver).__name__
)
def test_project_uses_what_was_learnt_also_after_saving(solver, uncentred, tmp_path):
    x, noisy, seen = uncentred
    model = solver.fit(noisy[1::2], seen[1::2])
    model.save(tmp_path / "model.npz")
    rows = model.project(noisy[::2], mask=seen[::2])
    predicted = (rows * model[0] if isinstance(model, hosvd.CP) else rows @ model[0]) @ model.factors[1].T
    assert relative(predicted, x[::2]) < 0.11
    assert rows[0, 0] == pytest.approx(model.shrinkage.means[0][0])
    assert relative(model.project(noisy[0], mask=seen[0]), rows[0]) < 1e-9
    lone = Observed(coo_array((noisy[100][seen[100]], seen[100].nonzero()), shape=(40,)))
    assert relative(model.project(lone), rows[50]) < 1e-9
    for copy in hosvd.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(copy.project(noisy[::2], mask=seen[::2]), rows)
        assert copy.objective == model.objective


@pytest.mark.parametrize("solver", [CPD, HOOI])
@pytest.mark.parametrize("scale", [1e-200, pytest.param(1e200, marks=pytest.mark.slow)])
def test_scale_changes_nothing(solver, scale, uncentred):
    _, noisy, seen = uncentred
    model, expected = (solver(2, starts=2).fit(x, seen) for x in (scale * noisy, noisy))
    assert relative(model.to_dense(), scale * expected.to_dense()) < 1e-2
    assert (
        relative(
            model.project(scale * noisy, mask=seen) @ model.factors[0].T,
            expected.project(noisy, mask=seen) @ expected.factors[0].T,
        )
        < 0.1
    )


@pytest.mark.parametrize("solver", [CPD, HOOI])
def test_on_well_determined_data_the_error_is_that_of_least_squares(solver, dtype, rng):
    x, seen = random_cp(rng, (20, 18, 16), 3, dtype, noise=0.3)[0], rng.random((20, 18, 16)) < 0.7
    model, plain = solver(3).fit(x, seen), solver(3, shrink=False).fit(x, seen)
    assert model.dtype == dtype
    assert model.relative_error == pytest.approx(plain.relative_error, rel=1e-3)


def test_an_unseen_slice_of_a_mode_left_whole_is_typical(rng):
    x = cp_dense(np.ones(2), [1 + 0.3 * normal(rng, (size, 2)) for size in (12, 11, 6)])
    seen = rng.random(x.shape) < 0.7
    seen[:, :, 2] = False
    predicted = HOOI((2, 2, None)).fit(with_noise(rng, x, 0.02), seen).to_dense()
    assert relative(predicted[:, :, 2], np.delete(x, 2, 2).mean(2)) < 0.02


@pytest.mark.parametrize(
    "seed", [0, pytest.param(1, marks=pytest.mark.slow), pytest.param(2, marks=pytest.mark.slow)]
)
def test_too_high_a_rank_does_no_harm(seed):
    rng = np.random.default_rng(seed)
    x, seen = random_cp(rng, (20, 15, 10), 3)[0], rng.random((20, 15, 10)) < 0.25
    noisy = with_noise(rng, x, 0.05)
    for solver in CPD(7, starts=2), HOOI(6, starts=2):
        assert relative(solver.fit(noisy, seen).to_dense(), x) < 0.04


def test_nearly_as_many_unknowns_as_observations_do_not_fit_the_noise():
    rng = np.random.default_rng(1)
    x, seen = random_cp(rng, (20, 16, 12), 3)[0], rng.random((20, 16, 12)) < 0.33
    noisy = with_noise(rng, x, 0.3)
    right, high = (
        relative(CPD(rank, starts=1).fit(noisy, seen).to_dense()[~seen], x[~seen]) for rank in (3, 25)
    )
    assert high < 1.1 * right


@pytest.mark.slow
def test_a_core_with_more_entries_than_there_are_observations_does_not_fit_the_noise(rng):
    x, seen = random_cp(rng, (12, 11, 10), 2)[0], rng.random((12, 11, 10)) < 0.4
    model = HOOI(9).fit(with_noise(rng, x, 0.05), seen)
    assert relative(model.to_dense()[~seen], x[~seen]) < 0.04
    assert model.shrinkage.noise == pytest.approx(0.05 * x.std(), rel=0.25)


@pytest.mark.parametrize("seed", range(5))
def test_exact_data_stays_exact_however_weak_or_few_its_components(seed):
    rng = np.random.default_rng(seed)
    weak = cp_dense(np.array([1, 1e-2, 1e-4]), random_cp(rng, (15, 14, 13), 3)[1])
    seen = rng.random(weak.shape) < 0.4
    for solver, x in (CPD(3), weak), (HOOI(3), weak), (HOOI(5), random_tucker(rng, weak.shape, 2)):
        assert relative(solver.fit(x, seen).to_dense(), x) < 1e-9


@pytest.mark.slow
def test_ratings(data):
    table = pd.read_csv(data / "movielens-small/ratings.csv")
    coords = np.array([pd.factorize(table[name])[0] for name in ("userId", "movieId")])
    stars, test = table["rating"].to_numpy(), np.random.default_rng(1).random(len(table)) < 0.1
    model = CPD(4, starts=1).fit(
        Observed(coo_array((stars[~test], coords[:, ~test]), shape=coords.max(1) + 1))
    )
    assert np.sqrt(np.mean((model.to_dense(tuple(coords[:, test])) - stars[test]) ** 2)) < 0.86


@pytest.mark.parametrize("solver", [CPD(15), HOOI((8, 5, 8))], ids=lambda solver: type(solver).__name__)
def test_traffic(solver, data):
    x = scipy.io.loadmat(data / "traffic/hangzhou.mat")["tensor"].astype(float)
    seen = (x > 0) & (np.random.default_rng(1).random(x.shape) < 0.05)
    test = (x > 0) & ~seen
    assert relative(solver.fit(x, seen).to_dense()[test], x[test]) < 0.24


@pytest.mark.parametrize("kind", ["gaps", "complex", "weights", "huber", "one start", "MPI"])
def test_overlapping_peaks_are_parted_as_well_as_from_the_truth(kind):
    rng, shape = np.random.default_rng(0), (40, 35, 30)
    peaks = [np.exp(-0.5 * ((np.linspace(0, 1, n)[:, None] - rng.random(5)) / 0.15) ** 2) for n in shape]
    peaks[0] = peaks[0] * np.exp(1j * rng.random(5)) if kind == "complex" else peaks[0]
    truth = np.einsum("ir,jr,kr->ijk", *peaks)
    x, draws = truth + 0.01 * truth.std() * normal(rng, shape, truth.dtype), rng.random(shape)
    given = {"weights": {"entry_weights": 0.5 + draws}, "huber": {}}.get(kind, {"mask": draws < 0.6})
    loss = "huber" if kind == "huber" else "squares"
    best = CPD(5, loss=loss, init=(np.ones(5), peaks)).fit(x, **given)
    if kind == "MPI":
        (found, *_), _ = wire.run(2, lambda _: hosvd.DistributedCPD(5).fit(x, **given))
    else:
        found = CPD(5, loss=loss, starts=1 if kind == "one start" else None).fit(x, **given)
    assert relative(found.to_dense(), truth) < 1.2 * relative(best.to_dense(), truth)


@pytest.mark.parametrize("seed", [63, 368])
def test_a_missing_component_that_lives_in_a_few_slices_does_not_pass_for_their_noise(seed):
    rng = np.random.default_rng(seed)
    factors = [rng.standard_t(2.5, (size, 8)) for size in (80, 120, 23)]
    x = cp_dense(np.ones(8), [factor / np.linalg.norm(factor, axis=0) for factor in factors])
    assert relative(CPD(8).fit(x, mask=rng.random(x.shape) < 0.65).to_dense(), x) < 1e-8


@pytest.mark.parametrize("seed", [19, 21])
def test_spare_components_of_an_exact_fit_are_not_dropped_and_renewed_for_ever(seed):
    rng = np.random.default_rng(seed)
    peaks = [
        np.exp(-(((np.linspace(0, 1, size)[:, None] - rng.random(4)) / 0.2) ** 2)) for size in (10, 60, 4)
    ]
    x = np.einsum("ir,jr,kr", *peaks).astype(np.float32)
    model = CPD(6).fit(x, mask=rng.random(x.shape) < 0.8)
    assert model.converged
    assert relative(model.to_dense(), x) < 1e-3


def test_the_cost_of_a_penalty_is_no_room_for_dropping_a_component():
    rng = np.random.default_rng(3)
    x = np.einsum("ir,jr,kr", *(rng.standard_normal((size, 3)) for size in (7, 12, 4))).astype(np.float32)
    model = CPD(3, penalties={2: hosvd.penalties.Sparse()}).fit(x, rng.random(x.shape) < 0.85)
    assert relative(model.to_dense(), x) < 1e-3
