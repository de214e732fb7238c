import tracemalloc
import warnings

import numpy as np
import pytest
import tensorly
from oracles import cp_dense, khatri_rao, normal, random_cp, relative, tolerance, unfold, with_noise

from hosvd import CPD, ConvergenceWarning, factor_match_score


def plain_als(x, factors, sweeps):
    factors = list(factors)
    for mode in [*range(x.ndim)] * sweeps:
        others = khatri_rao(factors[:mode] + factors[mode + 1 :])
        factors[mode] = np.linalg.lstsq(others, unfold(x, mode).T)[0].T
    return cp_dense(np.ones(factors[0].shape[1]), factors)


@pytest.mark.parametrize("shape", [(9, 8), (9, 8, 7), (6, 5, 4, 3, 4)])
def test_als_has_the_textbook_iterates(shape, dtype, rng):
    x, start = normal(rng, shape, dtype), [normal(rng, (size, 3), dtype) for size in shape]
    with pytest.warns(ConvergenceWarning):
        model = CPD(3, method="als", init=(None, start), max_iter=4, tol=0).fit(x)
    assert relative(model.to_dense(), plain_als(x, start, 4)) < tolerance(dtype, 1000)
    assert model.relative_error == pytest.approx(relative(model.to_dense(), x), rel=tolerance(dtype))


@pytest.mark.parametrize("kind", [float, complex])
@pytest.mark.parametrize(
    ("shape", "rank"),
    [
        ((20, 20, 20), 6),
        ((8, 7, 6, 5), 4),
        ((7, 7, 7), 9),
        ((3, 15, 15), 10),
        ((4, 4, 4), 5),
        ((5, 1, 6, 7), 3),
    ],
)
def test_defaults_recover_exact_tensors(shape, rank, kind):
    for seed in range(6):
        x, factors = random_cp(np.random.default_rng(seed), shape, rank, kind)
        model = CPD(rank).fit(x)
        assert model.converged
        assert relative(model.to_dense(), x) < 1e-10
        assert factor_match_score(model, (None, factors)) > 0.9999


@pytest.mark.slow
@pytest.mark.parametrize("kind", [float, complex])
@pytest.mark.parametrize(
    ("shape", "rank", "needed"), [((20, 20, 20), 6, 100), ((8, 7, 6, 5), 4, 100), ((7, 7, 7), 9, 95)]
)
def test_a_hundred_exact_tensors(shape, rank, needed, kind):
    tensors = (random_cp(np.random.default_rng(seed), shape, rank, kind)[0] for seed in range(100))
    assert sum(relative(CPD(rank).fit(x).to_dense(), x) < 1e-9 for x in tensors) >= needed


def test_collinear_components_are_told_apart(rng):
    x, factors = random_cp(rng, (30, 30, 30), 5, noise=1e-4, cosine=0.98)
    assert factor_match_score(CPD(5).fit(x), (None, factors)) > 0.999


def test_weights_a_billion_apart(rng):
    factors = random_cp(rng, (10, 9, 8), 3)[1]
    assert factor_match_score(CPD(3).fit(cp_dense(np.logspace(0, -9, 3), factors)), (None, factors)) > 0.9999


def test_a_rank_above_the_true_one_leaves_the_rest_at_zero(rng):
    x, factors = random_cp(rng, (12, 10, 8), 3)
    model = CPD(14).fit(x)
    assert model.relative_error < 1e-13
    assert not model.weights[3:].any()
    assert factor_match_score((None, [f[:, :3] for f in model.factors]), (None, factors)) > 0.9999
    assert relative(model.project(x)[:, :3], model.factors[0][:, :3]) < 1e-10


@pytest.mark.filterwarnings("ignore:components")
@pytest.mark.parametrize("options", [{}, {"method": "als"}, {"init": "random"}, {"init": "svd"}], ids=str)
def test_singular_normal_equations_do_no_harm(options, rng):
    assert CPD(9, **options).fit(normal(rng, (2, 3, 2))).relative_error < 1e-9


def test_a_matrix_gets_its_svd(rng):
    x = normal(rng, (9, 7), complex)
    assert relative(CPD(4).fit(x).weights, np.linalg.svd(x, compute_uv=False)[:4]) < 1e-10


def test_normal_form(dtype, rng):
    weights, factors = CPD(3).fit(random_cp(rng, (9, 8, 7), 3, dtype, noise=0.1)[0])
    assert weights.dtype == np.finfo(dtype).dtype
    assert weights[0] > weights[1] > weights[2] > 0
    assert relative([np.linalg.norm(factor, axis=0) for factor in factors], np.ones((3, 3))) < tolerance(
        dtype
    )
    for factor in factors[:2]:
        assert relative(factor[np.abs(factor).argmax(0), range(3)], np.abs(factor).max(0)) < tolerance(dtype)


@pytest.mark.parametrize("method", ["auto", "als"])
def test_a_warm_start_is_used_and_left_alone(method, rng):
    x, factors = random_cp(rng, (9, 8, 7), 3, noise=0.05, cosine=0.8)
    best = CPD(3).fit(x)
    for init in (
        best,
        tensorly.cp_tensor.CPTensor(tuple(best)),
        (-best.weights, [2 * f for f in best.factors]),
    ):
        again = CPD(3, method=method, init=init).fit(x)
        assert again.n_iter <= 8
        assert again.relative_error <= best.relative_error * (1 + 1e-9)
    solver = CPD(3, init=(None, factors))
    factors[0][:] = np.nan
    assert solver.fit(x).relative_error == pytest.approx(best.relative_error, rel=1e-6)


@pytest.mark.filterwarnings("ignore::hosvd.ConvergenceWarning")
def test_several_starts_rescue_plain_als():
    tensors = [random_cp(np.random.default_rng(seed), (6, 5, 4), 2)[0] for seed in range(12)]
    assert max(CPD(2, method="als", init="random", starts=6).fit(x).relative_error for x in tensors) < 1e-8


@pytest.mark.filterwarnings("ignore::hosvd.ConvergenceWarning")
def test_rng(rng):
    x = normal(rng, (6, 5, 4))
    first, same, fresh = (
        CPD(2, method="als", init="random", max_iter=1, rng=seed).fit(x).weights
        for seed in (5, np.random.default_rng(5), None)
    )
    assert np.array_equal(first, same)
    assert not np.array_equal(first, fresh)


@pytest.mark.parametrize(("kind", "share"), [(float, 0.1), (complex, 0.4)])
@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 5), marks=pytest.mark.slow)], ids=str)
def test_most_values_may_be_missing(kind, share, seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        x = random_cp(rng, (20, 20, 20), 3, kind)[0]
        assert relative(CPD(3).fit(x, mask=rng.random(x.shape) < share).to_dense(), x) < 1e-9


def test_a_fit_with_gaps_resumes_where_it_stopped(rng):
    x, seen = random_cp(rng, (12, 10, 8), 3, noise=0.05, cosine=0.8)[0], rng.random((12, 10, 8)) < 0.6
    best = CPD(3).fit(x, mask=seen)
    again = CPD(3, init=best).fit(x, mask=seen)
    assert again.n_iter <= 5
    assert again.history[0] <= best.relative_error * (1 + 1e-9)


@pytest.mark.parametrize("seed", [1, pytest.param(4, marks=pytest.mark.slow)])
def test_under_four_noisy_values_for_each_unknown_are_enough(seed):
    rng = np.random.default_rng(seed)
    x = random_cp(rng, (30, 30, 30), 4)[0]
    model = CPD(4).fit(with_noise(rng, x, 0.05), mask=rng.random(x.shape) < 0.05)
    assert relative(model.to_dense(), x) < 0.06


def test_values_that_run_away_in_the_gaps_are_warned_of():
    x = np.array([[1e-3, 1], [1, np.nan], [1.1e-3, 1]])
    solver = CPD(1, shrink=False, init=(None, [[[1], [1 / 1.05e-3], [1]], [[1.05e-3], [1]]]))
    with pytest.warns(ConvergenceWarning, match="in the gaps"):
        assert solver.fit(x, mask=np.isfinite(x)).to_dense((1, 1)) > 900


def test_a_rank_too_high_does_not_spoil_the_gaps():
    for seed in range(6):
        rng = np.random.default_rng(seed)
        x = random_cp(rng, (12, 10, 8), 1)[0]
        assert relative(CPD(3).fit(x, mask=rng.random(x.shape) < 0.5).to_dense(), x) < 1e-12


def test_components_that_cancel_are_named():
    x = np.zeros((2, 2, 2))
    x[0, 0, 1] = x[0, 1, 0] = x[1, 0, 0] = 1  # of rank 3, yet a limit of tensors of rank 2
    with pytest.warns(ConvergenceWarning) as caught:
        CPD(2, max_iter=50).fit(x)
    assert "components 0 and 1 largely cancel" in str(caught[-1].message)


def test_components_that_cancel_in_the_data_itself_are_no_cause_to_warn(rng):
    factors = random_cp(rng, (9, 8, 7), 2, cosine=0.98)[1]
    model = CPD(2).fit(cp_dense(np.array([1, -0.5]), factors))
    assert relative(model.weights, [1, 0.5]) < 1e-9


def test_a_high_order_takes_memory_in_proportion_to_the_tensor(rng):
    x, factors = random_cp(rng, (5,) * 7, 5)
    tracemalloc.start()
    model = CPD(5, threads=1).fit(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert factor_match_score(model, (None, factors)) > 0.9999
    assert peak < 20 * x.nbytes


def test_the_best_minimum_of_real_data_is_found_from_every_seed():
    kinetic = tensorly.datasets.load_kinetic()
    for seed in range(2):
        model = CPD(4, rng=seed).fit(kinetic.tensor, mask=~kinetic.missing_values_position)
        assert model.relative_error == pytest.approx(0.028604, abs=1e-5)  # The next minimum is 0.0289.


def test_amino_acids(data):
    model = CPD(3).fit(np.load(data / "amino/amino.npy"))
    assert model.relative_error == pytest.approx(0.025049, abs=1e-6)
    assert sorted(model.factors[1].argmax(0) + 250) == [286, 305, 358]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 0}, "rank must be at least 1"),
        ({"rank": (2, 2, 2)}, "rank must be an integer"),
        ({"rank": 10**9}, "choose a smaller rank"),
        ({"method": "nls"}, "method must be one of"),
        ({"starts": 0}, "starts"),
        ({"rng": -1}, "rng"),
        ({"init": "hosvd"}, "init must be one of"),
        ({"init": 3}, "init must be a CP model"),
        ({"init": (np.ones(3), [np.ones((3, 3))] * 3)}, "init has 3 components"),
        ({"init": (None, [np.ones((4, 2))] * 3)}, "init has shape"),
        ({"init": (np.ones(2), [np.ones((3, 2)), np.ones((3, 1))])}, "one column in each"),
        ({"init": (None, [np.full((3, 2), np.nan)] * 3)}, "factor 0 of init has NaN"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        CPD(**{"rank": 2} | options).fit(np.ones((3, 3, 3)))


@pytest.mark.parametrize("seed", [0, 2, 4])
def test_a_core_that_noise_has_cut_short_does_not_decide_alone(seed):
    rng = np.random.default_rng(seed)
    x, factors = random_cp(rng, (40, 40, 40), 5, noise=0.1, cosine=0.9)
    noise = normal(rng, x.shape) * x
    x = x + 0.23 * np.linalg.norm(x) / np.linalg.norm(noise) * noise
    with warnings.catch_warnings(action="ignore"):
        assert (
            CPD(5).fit(x).relative_error
            <= CPD(5, method="als", init=(None, factors)).fit(x).relative_error + 1e-6
        )
