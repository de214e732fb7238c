"""What every loss promises, whether it is built in or a user's. A new one needs only a row in `SAMPLES`."""

import dataclasses
import pickle
import re

import numpy as np
import pytest
import wire
from oracles import cp_dense, relative
from scipy.sparse import coo_array
from scipy.special import expit

import hosvd
from hosvd import CPD, DistributedCPD, Observed, losses, penalties


class LogMean(losses.Loss):
    """Gamma's deviance, of a model of the logarithms."""

    domain = "positive values"

    def value(self, x, m):
        return 2 * (x * np.exp(-m) + m - np.log(x) - 1)

    def gradient(self, x, m):
        return 2 * (1 - x * np.exp(-m))

    def curvature(self, x, m):
        return np.full(x.shape, 2.0)

    def link(self, mean):
        return np.log(mean)

    def inverse_link(self, m):
        return np.exp(m)

    def in_domain(self, x):
        return x > 0


class Likelihood(losses.Loss):
    """Poisson's negative log-likelihood, which is itself negative at most counts."""

    nonnegative = sparse = True

    def value(self, x, m):
        return m - x * np.log(m + 1e-300)

    def gradient(self, x, m):
        return 1 - x / (m + 1e-300)

    def curvature(self, x, m):
        return 1 / np.maximum(m, 1e-3)


class PseudoHuber(losses.Loss):
    additive = True

    def value(self, x, m):
        return 2 * np.hypot(1, x - m) - 2

    def gradient(self, x, m):
        return 2 * (m - x) / np.hypot(1, x - m)

    def curvature(self, x, m):
        return 2 / np.hypot(1, x - m)


class Symmetric(penalties.ColumnPenalty):
    def column(self, target, curvature, noise):
        weighted = curvature * target
        return (weighted + weighted[::-1]) / (curvature + curvature[::-1])


RNG = np.random.default_rng(0)
FACTORS = [0.1 + RNG.random((size, 2)) ** 2 for size in (24, 20, 16)]
FACTORS[1] += FACTORS[1][::-1]
SIGNAL = cp_dense(np.full(2, 4.0), FACTORS)
ODDS = cp_dense([8.0, -8.0], FACTORS)
NOISY = SIGNAL + 0.1 * RNG.standard_normal(SIGNAL.shape)
COUNTS = RNG.poisson(SIGNAL).astype(float)
SEEN = RNG.random(SIGNAL.shape) < 0.7
# The data, its means, the relative error that a fit must reach, and a value outside the domain.
SAMPLES = {
    losses.Squares(): (NOISY, SIGNAL, 0.02, None),
    losses.Huber(): (NOISY + 50 * (RNG.random(SIGNAL.shape) < 0.03), SIGNAL, 0.02, None),
    losses.Poisson(): (COUNTS, SIGNAL, 0.15, -1),
    losses.Bernoulli(): (RNG.binomial(1, expit(ODDS)).astype(float), expit(ODDS), 0.15, 0.5),
    losses.Gamma(): (RNG.gamma(10, SIGNAL / 10), SIGNAL, 0.1, 0),
    LogMean(): (RNG.gamma(10, np.exp(ODDS / 4) / 10), np.exp(ODDS / 4), 0.15, -2),
    Likelihood(): (COUNTS, SIGNAL, 0.15, None),
    PseudoHuber(): (NOISY, SIGNAL, 0.02, None),
}


@pytest.fixture(scope="module", params=SAMPLES, ids=repr)
def loss(request):
    return request.param


@pytest.fixture(scope="module")
def model(loss):
    return CPD(2, loss=loss).fit(SAMPLES[loss][0], SEEN)


def assert_near_the_means(model, loss):
    _, means, error, _ = SAMPLES[loss]
    assert relative(model.to_dense(), means) < error


def test_every_built_in_loss_has_a_sample():
    assert set(losses.__all__) - {"Loss"} <= {type(loss).__name__ for loss in SAMPLES}


def test_the_gradient_is_the_slope_of_the_value(loss):
    x, means = (each.ravel() for each in SAMPLES[loss][:2])
    m, step = loss.link(np.clip(means, 0.05, 0.95)), 1e-6
    slope = (loss.value(x, m + step) - loss.value(x, m - step)) / (2 * step)
    np.testing.assert_allclose(loss.gradient(x, m), slope, rtol=1e-4, atol=1e-5)
    assert (loss.curvature(x, m) >= 0).all()
    np.testing.assert_allclose(loss.link(loss.inverse_link(m)), m, atol=1e-12)


def test_a_fit_with_gaps_finds_the_means(model, loss):
    assert model.converged
    assert_near_the_means(model, loss)


@pytest.mark.parametrize("form", ["dense", "float32", "listed", "sparse"])
def test_each_form_of_data(loss, form):
    x = SAMPLES[loss][0]
    data = {
        "dense": x,
        "float32": x.astype(np.float32),
        "listed": Observed(coo_array((x[SEEN], SEEN.nonzero()), shape=x.shape)),
        "sparse": coo_array(x),
    }[form]
    if form == "sparse" and not (loss.sparse or loss == losses.Squares()):
        with pytest.raises(ValueError, match="not supported for sparse"):
            CPD(2, loss=loss).fit(data)
    else:
        assert_near_the_means(CPD(2, loss=loss, starts=1, tol=1e-3).fit(data), loss)


def test_a_users_penalty(loss):
    model = CPD(2, loss=loss, penalties={1: Symmetric()}, starts=2).fit(SAMPLES[loss][0])
    np.testing.assert_allclose(model.factors[1], model.factors[1][::-1], atol=1e-6)
    assert_near_the_means(model, loss)


@pytest.mark.parametrize("options", [{}, {"fixed": {2: FACTORS[2]}, "penalties": {1: Symmetric()}}])
def test_on_several_processes(loss, options):
    solver = DistributedCPD(2, loss=loss, starts=1, tol=1e-3, **options)
    (first, second), _ = wire.run(2, lambda _: solver.fit(SAMPLES[loss][0], SEEN))
    np.testing.assert_array_equal(first.to_dense(), second.to_dense())
    assert_near_the_means(first, loss)


@pytest.mark.parametrize(
    "loss", [loss for loss, sample in SAMPLES.items() if sample[3] is not None], ids=repr
)
def test_the_first_value_outside_the_domain_is_named(loss):
    x, hidden = SAMPLES[loss][0].copy(), np.zeros(SIGNAL.shape, bool)
    hidden[3, 2, 1] = hidden[7, 0, 0] = True
    x[hidden] = SAMPLES[loss][3]
    for data in x, np.asfortranarray(x):
        with pytest.raises(ValueError, match=re.escape(loss.domain) + r".*\(3, 2, 1\)"):
            CPD(2, loss=loss).fit(data)
    assert_near_the_means(CPD(2, loss=loss, starts=1, tol=1e-3).fit(x, ~hidden), loss)


def test_projecting_the_fitted_slices_gives_their_rows(model, loss):
    assert relative(model.project(SAMPLES[loss][0], 0, mask=SEEN), model.factors[0]) < 0.08


def test_influence_finds_a_slice_that_was_shuffled(model, loss):
    original = NOISY if loss.additive else SAMPLES[loss][0]  # Spikes count in full there.
    x = original.copy()
    strongest = np.abs(model.factors[0]).sum(1).argmax()
    x[strongest] = np.random.default_rng(0).permutation(x[strongest].ravel()).reshape(x.shape[1:])
    before, after = (hosvd.influence(model, each, 0, mask=SEEN).residual for each in (original, x))
    assert (after - before).argmax() == strongest


@pytest.mark.parametrize("loss", [losses.Bernoulli(), losses.Gamma(), LogMean(), Likelihood()], ids=repr)
def test_a_scan_finds_the_rank(loss):
    assert hosvd.rank_scan(SAMPLES[loss][0], [1, 2], loss=loss, starts=2, folds=1).suggested_rank == 2


def test_saving_and_pickling(model, loss, tmp_path):
    model.save(tmp_path / "model.npz")
    loaded = hosvd.load(tmp_path / "model.npz")
    if type(loss).__name__ not in losses.__all__:
        with pytest.raises(ValueError, match=r"dataclasses\.replace"):
            loaded.project(SAMPLES[loss][0], 0)
        loaded = dataclasses.replace(loaded, loss=loss)
    for copy in loaded, pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(copy.to_dense(), model.to_dense())
        assert copy.loss == model.loss


def test_a_curvature_below_zero_is_refused():
    class Concave(PseudoHuber):
        def curvature(self, x, m):
            return -super().curvature(x, m)

    with pytest.raises(ValueError, match=r"curvature .* must be positive"):
        CPD(2, loss=Concave()).fit(NOISY)


def test_a_curvature_that_vanishes_far_from_the_data():
    class LogCosh(losses.Loss):
        def value(self, x, m):
            return np.logaddexp(x - m, m - x) - np.log(2)

        def gradient(self, x, m):
            return np.tanh(m - x)

        def curvature(self, x, m):
            return 1 - np.tanh(m - x) ** 2

    rng = np.random.default_rng(0)
    clean = 100 * np.einsum("ir,jr,kr->ijk", *rng.random((3, 10, 2)))
    model = CPD(2, loss=LogCosh()).fit(clean + rng.standard_normal(clean.shape))
    assert relative(model.to_dense(), clean) < 0.02


def test_a_gradient_of_the_wrong_sign_is_refused():
    class Uphill(Likelihood):
        def gradient(self, x, m):
            return -super().gradient(x, m)

    with pytest.raises(ValueError, match=r"gradient .* wrong sign"):
        CPD(1, loss=Uphill()).fit(np.arange(1.0, 13).reshape(3, 4))


def test_a_value_that_is_nan_at_zero_is_refused():
    class Careless(Likelihood):
        def value(self, x, m):
            return x * np.log(x / m) - x + m

    with pytest.raises(ValueError, match="NaN for 1 entries"):
        CPD(1, loss=Careless()).fit(np.arange(12.0).reshape(3, 4))
