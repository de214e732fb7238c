import numpy as np
import pytest
import pyttb
from oracles import cp_dense, khatri_rao, random_cp, relative, unfold, with_noise
from scipy.sparse import coo_array
from scipy.special import xlogy

import hosvd
from hosvd import CPD, Observed, factor_match_score

FACTORS = [np.random.default_rng(size).gamma(0.4, size=(size, 3)) for size in (25, 20, 15)]
RATES = cp_dense(np.full(3, 4.0), FACTORS)
COUNTS = np.random.default_rng(0).poisson(RATES)


def deviance(counts, rates):
    return 2 * np.sum(xlogy(counts, counts) - xlogy(counts, rates) - counts + rates)


@pytest.mark.parametrize("form", [np.asarray, coo_array, np.float32])
def test_poisson_finds_a_maximum_of_the_likelihood(form):
    model = CPD(3, loss="poisson").fit(form(COUNTS))
    rates = model.to_dense().astype(float)
    assert factor_match_score(model, (None, FACTORS)) > 0.98
    assert deviance(COUNTS, rates) < deviance(COUNTS, RATES)
    assert model.objective == pytest.approx(np.sqrt(deviance(COUNTS, rates) / COUNTS.sum()), rel=1e-4)
    assert model.relative_error == pytest.approx(relative(rates, COUNTS), rel=1e-4)
    assert (model.loss, model.nonnegative, model.shrinkage) == ("poisson", (0, 1, 2), None)
    assert relative(model.project(form(COUNTS[:5])), model.factors[0][:5]) < 1e-2


@pytest.mark.slow
def test_poisson_is_as_likely_as_pyttbs():
    start = pyttb.ktensor([factor + 0.1 for factor in FACTORS])
    theirs = pyttb.cp_apr(pyttb.tensor(COUNTS * 1.0), 3, init=start, printitn=0)[0].full().data
    assert deviance(COUNTS, CPD(3, loss="poisson").fit(COUNTS).to_dense()) < deviance(COUNTS, theirs) * (
        1 + 1e-4
    )


@pytest.mark.filterwarnings("ignore::hosvd.ConvergenceWarning")
def test_plain_poisson_has_the_iterates_of_em(rng):
    factors = [rng.random(factor.shape) for factor in FACTORS]
    model = CPD(3, loss="poisson", method="als", init=(None, factors), max_iter=3, tol=0).fit(COUNTS)
    for mode in [0, 1, 2] * 3:
        others = khatri_rao(factors[:mode] + factors[mode + 1 :])
        ratios = unfold(COUNTS, mode) / np.maximum(factors[mode] @ others.T, 1e-300)
        factors[mode] = factors[mode] * (ratios @ others) / others.sum(0)
    assert relative(model.to_dense(), cp_dense(np.ones(3), factors)) < 1e-8


@pytest.mark.filterwarnings("ignore:.*in the gaps")
def test_poisson_with_gaps_predicts_better_with_shrinkage(rng):
    seen = rng.random(COUNTS.shape) < 0.35
    seen[0] = False
    model, plain = (CPD(3, loss="poisson", shrink=shrink).fit(COUNTS, seen) for shrink in (True, False))
    errors = [deviance(RATES[1:], np.maximum(each.to_dense()[1:], 1e-9)) for each in (model, plain)]
    assert errors[0] < min(0.8 * errors[1], 0.1 * deviance(RATES, RATES.mean()))
    assert relative(model.factors[0][0], model.shrinkage.means[0]) < 1e-6
    assert relative(model.project(COUNTS, mask=seen), model.factors[0]) < 0.05
    entries = Observed(coo_array((COUNTS[seen], seen.nonzero()), shape=seen.shape))
    assert relative(CPD(3, loss="poisson").fit(entries).to_dense(), model.to_dense()) < 1e-6


def test_poisson_costs_what_the_non_zeros_do(rng):
    x = coo_array((np.ones(300), tuple(rng.integers(20, size=(4, 300)) * 10_000)), shape=(200_000,) * 4)
    model = CPD(2, loss="poisson").fit(x)
    assert np.prod([factor.sum(0) for factor in model.factors], 0) @ model.weights == pytest.approx(300)


@pytest.mark.parametrize("value", [0, 3])
def test_poisson_on_constant_counts(value):
    assert (
        relative(CPD(1, loss="poisson").fit(np.full((4, 3, 2), value)).to_dense(), np.full((4, 3, 2), value))
        < 1e-9
    )


def test_poisson_predicts_held_out_flights_better_than_least_squares(data):
    flights = hosvd.read_tensor(data / "flights/flights.tns").toarray()
    train = np.random.default_rng(1).binomial(flights.astype(int), 0.5)
    errors = [
        deviance(flights - train, np.maximum(solver.fit(coo_array(train)).to_dense(), 1e-3))
        for solver in (CPD(10, loss="poisson"), CPD(10, nonnegative=True, starts=1))
    ]
    assert errors[0] < 0.95 * errors[1]


@pytest.mark.parametrize("kind", ["f4", "f8", "c16"])
@pytest.mark.parametrize("share", [1, 0.4])
def test_huber_ignores_spikes(kind, share, rng):
    clean = random_cp(rng, (20, 18, 16), 3, kind)[0]
    x = with_noise(rng, clean, 0.01) + (30 * clean.std() * (rng.random(clean.shape) < 0.03)).astype(kind)
    seen = rng.random(x.shape) < share
    model = CPD(3, loss="huber").fit(x, seen)
    assert relative(model.to_dense(), clean) < 0.005
    rough = [factor + 0.05 * rng.standard_normal(factor.shape) for factor in model.factors]
    again = CPD(3, loss="huber", init=(model.weights, rough)).fit(x, seen)
    assert again.n_iter < 30
    assert relative(again.to_dense(), clean) < 0.005
    assert (model.shrinkage is None) == (share == 1)
    assert model.relative_error == pytest.approx(relative(model.to_dense()[seen], x[seen]), rel=1e-5)
    assert relative(model.project(x[:4]), model.factors[0][:4]) < 0.01


@pytest.mark.parametrize(("kind", "fill"), [("f4", 1e9), ("f8", 1e20), ("f4", 9.97e36), ("f8", -1e30)])
def test_a_fill_value_is_ignored_or_refused(kind, fill, rng):
    clean = random_cp(rng, (14, 12, 10), 2)[0]
    x = with_noise(rng, clean, 0.02).astype(kind)
    x[3, 4, 5] = fill
    if abs(fill) < 1e24:
        assert relative(CPD(2, loss="huber").fit(x).to_dense(), clean) < 0.01
    else:
        with pytest.raises(ValueError, match="fill values"):
            CPD(2, loss="huber").fit(x)


@pytest.mark.parametrize(("noise", "spikes"), [(1e-5, 0), (0, 0.02)])
def test_huber_finds_narrow_peaks_on_a_quiet_ground(noise, spikes, rng):
    peaks = [np.exp(-0.5 * (np.arange(30)[:, None] - tops) ** 2) for tops in ([6.3, 15, 23], [22, 7, 14.6])]
    clean = cp_dense(np.ones(3), [0.1 + rng.random((12, 3)), *peaks])
    x = with_noise(rng, clean, noise) + 10 * rng.random(clean.shape) * (rng.random(clean.shape) < spikes)
    model = CPD(3, loss="huber").fit(x)
    assert relative(model.to_dense(), clean) < 1e-4
    assert relative(model.project(x[:4]), model.factors[0][:4]) < 1e-4


def test_huber_loses_little_without_outliers_and_keeps_exact_data_exact(rng):
    clean = cp_dense(np.ones(3), [np.maximum(factor - 0.2, 0) for factor in FACTORS])  # mostly zeros
    assert relative(CPD(3, loss="huber").fit(clean).to_dense(), clean) < 1e-9
    x = with_noise(rng, clean, 0.2)
    errors = [
        relative(CPD(3, loss=loss).fit(1e-30 * x).to_dense(), 1e-30 * clean) for loss in ("huber", "squares")
    ]
    assert errors[0] < 1.1 * errors[1]


@pytest.mark.parametrize(
    ("options", "x", "message"),
    [
        ({"loss": "l1"}, COUNTS, "loss must be one of"),
        ({"loss": "poisson"}, [[1, 2], [-3, 4]], r"has -3 at index \(1, 0\)"),
        ({"loss": "poisson"}, coo_array([[1, 2], [-3, 4]]), r"has -3 at index \(1, 0\)"),
        ({"loss": "poisson"}, coo_array(([1, -3], ([0, 30_000], [0, 5]))), r"has -3 at index \(30000, 5\)"),
        ({"loss": "poisson"}, COUNTS * 1j, "poisson.*complex"),
        ({"loss": "poisson"}, [[1, np.nan]], "NaN"),
        ({"loss": "poisson", "fixed": {0: -FACTORS[0]}}, COUNTS, "negative entries"),
    ],
)
def test_bad_input(options, x, message):
    with pytest.raises(ValueError, match=message):
        CPD(3, **options).fit(x)


@pytest.mark.parametrize("size", [1e9, 1e12])
def test_huge_counts_that_are_nearly_exact(size, rng):
    counts = np.round(size * np.einsum("i,j,k->ijk", *(0.5 + rng.random((3, 6)))))
    assert relative(CPD(1, loss="poisson").fit(counts).to_dense(), counts) < 1e-6


@pytest.mark.parametrize("value", [0, 1])
def test_bernoulli_on_constant_data_in_single_precision(value):
    model = CPD(2, loss="bernoulli").fit(np.full((6, 5, 4), value, np.float32))
    np.testing.assert_allclose(model.to_dense(), value, atol=1e-4)


@pytest.mark.parametrize(("loss", "exponent"), [("huber", 200), ("poisson", 200), ("gamma", 130)])
@pytest.mark.parametrize("sign", [-1, 1])
def test_a_loss_at_a_far_scale(loss, exponent, sign, rng):
    means, scale = np.einsum("i,j,k->ijk", *(0.2 + rng.random((3, 10)))), 10.0 ** (sign * exponent)
    x, seen = scale * means * rng.gamma(100, 0.01, means.shape), rng.random(means.shape) < 0.8
    model = CPD(1, loss=loss).fit(x, seen)
    assert relative(model.to_dense() / scale, means) < 0.04
    assert relative(model.project(x, mask=seen), model.factors[0]) < 0.01


@pytest.mark.parametrize(("loss", "scale"), [("gamma", 1e200), ("gamma", 1e-200), ("poisson", 1e-300)])
def test_a_scale_beyond_the_loss_is_refused(loss, scale, rng):
    with pytest.raises(ValueError, match="other units"):
        CPD(1, loss=loss).fit(scale * (1 + rng.random((4, 4, 4))))


@pytest.mark.parametrize("seed", [3, 26])
def test_new_rows_settle_although_the_median_of_their_noise_flips(seed):
    rng = np.random.default_rng(seed)
    model = hosvd.CP(np.ones(2), [rng.standard_normal((size, 2)) for size in (5, 6, 12)], loss="huber")
    x = model.to_dense() + 0.01 * rng.standard_normal(model.shape) + 5 * (rng.random(model.shape) < 0.04)
    np.testing.assert_allclose(model.project(x), model.factors[0], atol=0.02)
