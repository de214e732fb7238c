import io
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.sparse import coo_array

import hosvd
from hosvd import CPD, bootstrap, factor_match

LABELS = {"sample": [f"s{number}" for number in range(20)], "nm": np.arange(8.0), "dye": list("abcdef")}


def planted(rng, noise=0.2, shape=(20, 8, 6)):
    truth = hosvd.CP(np.ones(2), [rng.standard_normal((size, 2)) for size in shape])
    return truth.to_dense() + noise * rng.standard_normal(shape), truth


def widths(found, mode):
    low, high = found.interval(mode)
    return np.mean(high - low)


@pytest.mark.parametrize("kind", [float, complex])
def test_the_aligned_model_undoes_order_scale_and_phase(rng, kind):
    def draw(*shape):
        return rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if kind is complex else 0)

    first = factor_match(*[(None, [draw(size, 3) for size in (5, 6, 7)])] * 2).aligned
    a, b = draw(2, 3)
    second = hosvd.CP(first.weights, [first.factors[0] * a, first.factors[1] * b, first.factors[2] / (a * b)])
    match = factor_match(first, (second.weights[::-1], [factor[:, ::-1] for factor in second.factors]))
    aligned = pickle.loads(pickle.dumps(match)).aligned
    for found, expected in zip(
        [aligned.weights, *aligned.factors], [first.weights, *first.factors], strict=True
    ):
        np.testing.assert_allclose(found, expected)
    assert len(match) == 3


def test_the_aligned_model_is_the_same_tensor(rng):
    a, b, c = rng.standard_normal((3, 6, 3))
    second = hosvd.CP(np.ones(3), [a[:4], -b, c])
    aligned = factor_match((None, [a[:, 2:], b[:, 2:], c[:, 2:]]), second, skip=0).aligned
    np.testing.assert_allclose(aligned.to_dense(), second.to_dense())
    np.testing.assert_allclose(aligned.factors[1][:, 0], b[:, 2] / np.linalg.norm(b[:, 2]))


def test_the_aligned_model_takes_the_order_of_the_labels(rng):
    model = CPD(2).fit(hosvd.Labelled(planted(rng)[0], LABELS))
    frames = [model.to_frame(mode)[::-1] for mode in model.dims[::-1]]
    aligned = factor_match(model, (model.weights, frames)).aligned
    pd.testing.assert_frame_equal(aligned.to_frame("dye"), model.to_frame("dye"))


def test_intervals_hold_the_truth_as_often_as_promised(rng):
    inside = []
    for _ in range(12):
        x, truth = planted(rng, shape=(30, 14, 12))
        found = bootstrap(CPD(2), x, resamples=30)
        aligned = factor_match(found.model, truth).aligned
        scores = aligned.factors[0] * aligned.weights / found.model.weights
        bounds = [found.interval(mode, 0.8) for mode in range(3)]
        pairs = zip(bounds, [scores, *aligned.factors[1:]], strict=True)
        inside.append([np.mean((low <= true) & (true <= high)) for (low, high), true in pairs])
    np.testing.assert_allclose(np.mean(inside, 0), 0.8, atol=0.09)


@pytest.mark.parametrize(
    ("shape", "noise", "share"), [((3, 3), 0.2, 1), ((2, 2), 0.02, 1), ((8, 6), 0.7, 0.08), ((8, 6), 4, 0.7)]
)
def test_scores_from_little_evidence_are_covered_and_no_more(rng, shape, noise, share):
    inside, excess = [], []
    for _ in range(3):
        x, truth = planted(rng, noise, (150, *shape))
        solver = CPD(2, fixed={1: truth.factors[1], 2: truth.factors[2]})
        found = bootstrap(solver, x, mask=rng.random(x.shape) < share, resamples=30)
        scores, (low, high) = truth.factors[0] / found.model.weights, found.interval(0, 0.9)
        inside.append(np.mean((low <= scores) & (scores <= high)))
        excess.append(np.mean(high - low) / np.mean(abs(scores - found.model.factors[0])))
    assert 0.82 < np.mean(inside) < 0.96
    assert np.mean(excess) < 6  # It is 4.1 for Gaussian errors.


def test_the_principal_axes_of_a_matrix_are_covered(rng):
    inside = []
    for _ in range(12):
        axes = np.linalg.qr(rng.standard_normal((10, 2))).Q
        scores = rng.standard_normal((100, 2)) * [8, 4]
        found = bootstrap(CPD(2), scores @ axes.T + 0.2 * rng.standard_normal((100, 10)), resamples=30)
        truth, (low, high) = factor_match(found.model, (None, [scores, axes])).aligned, found.interval(1, 0.9)
        inside.append(np.mean((low <= truth.factors[1]) & (truth.factors[1] <= high)))
    assert np.mean(inside) > 0.8


def test_copies_of_a_sample_are_no_new_evidence_if_grouped(rng):
    x, _ = planted(rng)
    single = widths(bootstrap(CPD(2), x, resamples=60), 1)
    copies = np.tile(x, (4, 1, 1))
    assert widths(bootstrap(CPD(2), copies, resamples=60), 1) < 0.65 * single
    grouped = bootstrap(CPD(2), copies, resamples=60, groups=np.arange(80) % 20)
    assert widths(grouped, 1) == pytest.approx(single, rel=0.01)


def test_every_kind_of_data_and_any_number_of_threads(rng):
    x, _ = planted(rng)
    solver, seen, weights = CPD(2, shrink=False), rng.random(x.shape) < 0.9, 0.5 + rng.random((8, 1))
    observed = hosvd.Observed(coo_array((x[seen], np.nonzero(seen)), shape=x.shape))
    for one, other in [
        ({"x": x}, {"x": coo_array(x)}),
        ({"x": x, "mask": seen, "entry_weights": weights}, {"x": observed, "entry_weights": weights}),
    ]:
        first = bootstrap(replace(solver, threads=1), **one, mode=-1, resamples=20)
        second = bootstrap(replace(solver, threads=2), **other, mode=-1, resamples=20)
        np.testing.assert_allclose(first.factors[0], second.factors[0], atol=2e-3)
        assert widths(first, 2) == pytest.approx(widths(second, 2), rel=0.5)


def test_sparse_counts_may_be_listed_as_events_or_in_a_narrow_type(rng):
    x = rng.poisson(abs(planted(rng)[0]))
    places = np.indices(x.shape).reshape(3, -1).repeat(x.ravel(), 1)
    events = coo_array((np.ones(x.sum()), tuple(places)), shape=x.shape)
    narrow = coo_array((255 // x.max() * x).astype(np.uint8))
    first, *others = (bootstrap(CPD(1), each, resamples=5) for each in (coo_array(x), events, narrow))
    for found in others:
        np.testing.assert_allclose(found.factors[0], first.factors[0], atol=1e-4)
    assert events.nnz == x.sum()


@pytest.mark.parametrize("unit", [np.float32(1e37), 1e307])
def test_weights_may_be_huge_and_hide_anything(rng, unit):
    x, weights = planted(rng)[0], np.ones((20, 8, 6), type(unit))
    x[0, 0, 0], weights[0, 0, 0], weights[:, 1] = np.inf, 0, 2
    first, second = (bootstrap(CPD(2), x, entry_weights=w, resamples=3) for w in (weights, unit * weights))
    np.testing.assert_allclose(first.factors[0], second.factors[0], atol=1e-4)


def test_options_by_name_the_frame_and_the_plot(rng):
    sources = [rng.random((len(labels), 2)) for labels in LABELS.values()]
    x = hosvd.Labelled(hosvd.CP(np.ones(2), sources).to_dense() + 0.02 * rng.random((20, 8, 6)), LABELS)
    known = pd.DataFrame(sources[2], pd.Index(LABELS["dye"], name="dye"))[::-1]
    found = bootstrap(CPD(2, nonnegative=["nm"], fixed={"dye": known}), x, "sample", resamples=20)
    np.testing.assert_allclose(found.interval("dye"), [sources[2]] * 2)
    frame, (low, high) = found.to_frame("nm", 0.9), found.interval("nm", 0.9)
    assert low.min() >= 0
    assert frame.loc[3.0, 1].tolist() == [found.model.factors[1][3, 1], low[3, 1], high[3, 1]]
    np.testing.assert_allclose(np.median(found.factors[0], 0), found.model.factors[0], atol=0.02)
    figure = Figure()
    hosvd.plot.factors(found, level=0.9, axes=figure.subplots(3)).savefig(io.BytesIO(), dpi=30)
    band = figure.axes[1].collections[1].get_paths()[0].vertices[:, 1]
    assert set(band) == {*low[:, 1], *high[:, 1]}
    whiskers = np.array(figure.axes[0].collections[0].get_segments())[..., 1]
    np.testing.assert_array_equal(whiskers.T, np.array(found.interval(0, 0.9))[..., 0])


def test_complex_loadings(rng):
    x = planted(rng, 0.05)[0] * np.exp(1j * np.arange(8))[:, None]
    found = bootstrap(CPD(2), x, resamples=20)
    low, high = (bound.view(float) for bound in found.interval(1))
    assert np.mean((low <= (parts := found.model.factors[1].copy().view(float))) & (parts <= high)) > 0.9
    assert np.max(high - low) < 0.05


def test_refits_that_do_not_converge_give_one_warning(rng):
    with pytest.warns(hosvd.ConvergenceWarning) as caught:
        bootstrap(CPD(2, max_iter=1, method="als"), planted(rng)[0], resamples=10)
    assert len(caught) == 2
    assert "10 of 10 refits" in str(caught[1].message)


@pytest.mark.parametrize(
    ("solver", "options", "cause"),
    [
        (hosvd.HOOI(2), {}, "must be a CPD"),
        (CPD(1), {"groups": [1] * 20}, "two groups"),
        (CPD(1), {"resamples": 1}, "resamples"),
    ],
)
def test_the_cause_is_named(rng, solver, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        bootstrap(solver, planted(rng)[0], **options)
