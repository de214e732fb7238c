"""PARAFAC2: what it finds, the forms of data that it takes, and its model."""

import pickle
import tracemalloc

import matplotlib
import numpy as np
import pandas as pd
import pytest
import xarray
from oracles import relative
from scipy.sparse import coo_array, csr_array

import hosvd
from hosvd import PARAFAC2, Observed, penalties


def planted(rng, lengths, width=12, rank=3, *, overlap=0.3, noise=0.0, signs=1):
    amounts, loadings = (0.3 + rng.random((len(lengths), rank))) * signs, rng.standard_normal((width, rank))
    mixing = np.eye(rank) + overlap * rng.standard_normal((rank, rank))
    clean = [
        np.linalg.qr(rng.standard_normal((length, rank)))[0] @ mixing * amount @ loadings.T
        for length, amount in zip(lengths, amounts, strict=True)
    ]
    return [each + noise * each.std() * rng.standard_normal(each.shape) for each in clean], amounts, loadings


def peaks(rng, count=6, noise=0.01):
    amounts, loadings = 0.3 + rng.random((count, 2)), np.exp(-(((np.arange(20)[:, None] - [6, 12]) / 4) ** 2))
    profiles = [np.exp(-(((np.arange(40 + k)[:, None] - [14, 19] - k) / 3) ** 2)) for k in range(count)]
    clean = [profile * amount @ loadings.T for profile, amount in zip(profiles, amounts, strict=True)]
    return [each + noise * rng.standard_normal(each.shape) for each in clean], amounts, loadings


def match(model, amounts, loadings):
    return hosvd.factor_match_score((None, model.factors[::2]), (None, [amounts, loadings]))


def error(model, slices):
    return relative(np.vstack(model.to_dense()), np.vstack(slices))


def check_normal_form(model, tolerance=1e-10):
    amounts, profiles, loadings = model.factors
    assert np.all(np.diff(model.weights) <= 0)
    assert all(
        np.allclose(np.linalg.norm(f, axis=0), 1, atol=tolerance) for f in (amounts, *profiles, loadings)
    )
    assert all(np.allclose(p.T @ p, profiles[0].T @ profiles[0], atol=tolerance) for p in profiles)


SLICES, AMOUNTS, LOADINGS = planted(np.random.default_rng(1), range(8, 18), noise=0.02)
MODEL = PARAFAC2(3).fit(SLICES)
COLUMNS = pd.Index(list("abcdefghijkl"), name="band")
FRAMES = {
    f"run {k}": pd.DataFrame(each, pd.Index(0.5 * np.arange(len(each)) + k, name="time"), COLUMNS)
    for k, each in enumerate(SLICES)
}


@pytest.mark.parametrize(
    ("lengths", "width"),
    [(range(5, 15), 12), ([300, 5, 400, 200, 90, 150], 6), (range(4, 12), 400), ([6] * 700, 5)],
    ids=["plain", "long", "wide", "many"],
)
@pytest.mark.parametrize("noise", [0, 0.01])
def test_planted_components_are_found_with_their_true_error(lengths, width, noise, rng):
    slices, amounts, loadings = planted(rng, lengths, width, noise=noise)
    model = PARAFAC2(3).fit(slices)
    assert model.converged
    assert match(model, amounts, loadings) > 0.99
    assert model.history[-1] == model.relative_error == pytest.approx(error(model, slices), abs=1e-12)
    assert model.relative_error < noise + 1e-7
    assert model.factors[0].min() > 0
    check_normal_form(model)


@pytest.mark.parametrize("noise", [0, 0.02])
def test_amounts_are_positive_where_their_signs_do_not_matter(noise, rng):
    slices, *_ = planted(rng, [15] * 30, 20, overlap=0, noise=noise)
    assert PARAFAC2(3).fit(slices, [rng.random(each.shape) < 0.8 for each in slices]).factors[0].min() > 0


@pytest.mark.parametrize("count", [20, 600])
def test_amounts_of_both_signs_are_found_where_they_do(count, rng):
    slices, *_ = planted(rng, [8] * count, overlap=0.5, signs=rng.choice([-1, 1], (count, 3)))
    model = PARAFAC2(3).fit(slices)
    assert model.relative_error < 1e-6
    assert relative(model.project(slices), model.factors[0]) < 1e-4


def test_many_amounts_of_a_slice_may_differ_in_sign():
    errors = []
    for rng in map(np.random.default_rng, range(6)):
        slices, *_ = planted(rng, [12] * 30, rank=5, overlap=0.5, signs=rng.choice([-1, 1], (30, 5)))
        errors.append(PARAFAC2(5).fit(slices).relative_error)
    assert sum(error < 1e-6 for error in errors) >= 5  # The search does not find every minimum.


@pytest.mark.parametrize(("count", "rank", "noise"), [(6, 3, 0), (10, 4, 0), (20, 4, 0.3), (10, 3, 0.3)])
def test_signs_are_found_in_few_slices_and_in_much_noise(count, rank, noise):
    for rng in map(np.random.default_rng, range(8)):
        signs = rng.choice([-1, 1], (count, rank))
        slices, amounts, loadings = planted(rng, [25] * count, 20, rank, noise=noise, signs=signs)
        found = PARAFAC2(rank).fit(slices).factors
        score = hosvd.factor_match_score((None, [abs(found[0]), found[2]]), (None, [abs(amounts), loadings]))
        assert score > 1 - noise / 10 - 1e-6


@pytest.mark.parametrize("modes", [True, [0], [1], [2], [0, 2], [1, 2]], ids=str)
def test_any_modes_may_be_nonnegative(modes, rng):
    slices, amounts, loadings = peaks(rng)
    model = PARAFAC2(2, nonnegative=modes).fit(slices)
    assert all(np.vstack(model.factors[mode]).min() >= 0 for mode in model.nonnegative)
    assert len(model.nonnegative) == (3 if modes is True else len(modes))
    assert match(model, amounts, loadings) > 0.99
    assert model.relative_error == pytest.approx(error(model, slices))
    assert relative(model.project(slices), model.factors[0]) < 0.01
    check_normal_form(model, 1e-3)


def test_profiles_meet_both_constraints_where_the_data_resists(rng):
    scattered = [csr_array(rng.random((length, 100)) < 0.05) for length in range(40, 50)]
    check_normal_form(PARAFAC2(4, nonnegative=True, starts=1).fit(scattered), 1e-3)
    negative = [-np.abs(each) for each in peaks(rng)[0]]
    assert PARAFAC2(2, nonnegative=True, starts=1).fit(negative).relative_error == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("name", ["Smooth", "Sparse", "Unimodal"])
def test_penalties_act_on_the_loadings(name, rng):
    slices, amounts, loadings = peaks(rng, noise=0.1)
    plain, model = (
        PARAFAC2(2, nonnegative=True, penalties=chosen, starts=2).fit(slices)
        for chosen in (None, {2: getattr(penalties, name)()})
    )
    measure = {
        "Smooth": lambda factor: np.linalg.norm(np.diff(factor, 2, 0)),
        "Sparse": np.count_nonzero,
        "Unimodal": lambda factor: np.count_nonzero(np.diff(np.diff(factor, axis=0) > 1e-12, axis=0)),
    }[name]
    assert measure(model.factors[2]) < measure(plain.factors[2])
    assert match(model, amounts, loadings) > 0.97
    assert model.objective >= model.relative_error == pytest.approx(error(model, slices))


@pytest.mark.parametrize("seed", [25, 28])
def test_orthogonal_loadings_of_one_slice_with_spare_components(seed):
    rng = np.random.default_rng(seed)
    x = (rng.standard_normal((12, 2)) @ rng.standard_normal((2, 12)))[None].astype(np.float32)
    solver = PARAFAC2(4, penalties={2: penalties.Orthogonal()})
    assert solver.fit(x, entry_weights=rng.random(x.shape) + 0.2).relative_error < 1e-3


def test_a_penalty_on_the_amounts():
    amounts = (
        PARAFAC2(3, penalties={"slice": penalties.Orthogonal()}, starts=1, tol=1e-4).fit(FRAMES).factors[0]
    )
    assert np.allclose(amounts.T @ amounts, np.eye(3))


def test_gaps_are_predicted_in_any_form(rng):
    slices, *_ = planted(rng, range(10, 20), 20, 2)
    masks = [rng.random(each.shape) < 0.7 for each in slices]
    pairs = list(zip(slices, masks, strict=True))
    holed = [np.where(seen, each, np.nan) for each, seen in pairs]
    listed = [Observed(coo_array((each[seen], seen.nonzero()), each.shape)) for each, seen in pairs]
    weights = [seen * rng.uniform(0.5, 2, seen.shape) for seen in masks]
    solver = PARAFAC2(2, starts=2)
    for x, given in (holed, {"mask": masks}), (holed, {"entry_weights": weights}), (listed, {}):
        model = solver.fit(x, **given)
        assert error(model, slices) < 1e-6
        assert relative(model.project(x, **given), model.factors[0]) < 1e-5


def test_weights_count():
    spoilt = [each + 5 * (np.arange(12) == 0) for each in SLICES]
    model = PARAFAC2(3, starts=2).fit(spoilt, entry_weights=[np.where(np.arange(12), 1, 1e-8)] * 10)
    assert relative(np.vstack(model.to_dense())[:, 1:], np.vstack(SLICES)[:, 1:]) < 0.025


def test_padding_with_masked_rows_changes_nothing():
    padded = np.ma.masked_all((10, 20, 12))
    for k, each in enumerate(SLICES):
        padded[k, 1 : len(each) + 1] = each
    for found, expected in zip(PARAFAC2(3).fit(padded).to_dense(), MODEL.to_dense(), strict=True):
        assert np.allclose(found, np.pad(expected, ((1, 19 - len(expected)), (0, 0))))


@pytest.mark.parametrize("lengths", [range(8, 18), [300] * 5], ids=["short", "long"])
def test_sparse_slices_give_the_model_of_dense_ones(lengths, rng):
    slices = [each * (np.abs(each) > each.std() / 3) for each in planted(rng, lengths, rank=2)[0]]
    assert error(PARAFAC2(2).fit(list(map(csr_array, slices))), PARAFAC2(2).fit(slices).to_dense()) < 1e-3


def test_sparse_slices_are_not_made_dense_and_memory_is_linear(rng):
    peaks = []
    for count in 1000, 4000:
        x = coo_array(
            (np.ones(8 * count), rng.integers([count, 4, 5000], size=(8 * count, 3)).T), (count, 4, 5000)
        )
        tracemalloc.start()
        PARAFAC2(2, starts=1, tol=0.1).fit(x)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < min(5 * peaks[0], 4e7)


def test_labels_are_aligned_kept_and_saved(tmp_path):
    shuffled = {name: frame.iloc[:, ::-1] if name == "run 3" else frame for name, frame in FRAMES.items()}
    shuffled["run 4"] = xarray.DataArray(FRAMES["run 4"]).T
    fitted = PARAFAC2(3).fit(shuffled)
    fitted.save(tmp_path / "m.npz")
    for model in fitted, hosvd.load(tmp_path / "m.npz"), pickle.loads(pickle.dumps(fitted)):
        assert error(model, MODEL.to_dense()) < 1e-9
        assert model.dims == ("slice", "time", "band")
        assert model.to_frame("time").loc["run 3"].index.equals(FRAMES["run 3"].index)
        assert model.to_frame("band").index.equals(COLUMNS)
        found = model.predict({"slice": ["run 3", "run 0"], "time": [4.0, 3.0], "band": "c"})
        assert found.tolist() == pytest.approx([MODEL.to_dense(3)[2, 2], MODEL.to_dense(0)[6, 2]])
    assert np.allclose(fitted.project(shuffled).loc[list(FRAMES)], fitted.to_frame(0), atol=1e-3)
    assert relative(fitted.project(shuffled["run 3"]).to_numpy(), MODEL.factors[0][3]) < 1e-3
    assert MODEL.to_frame(1).loc[2].shape == (10, 3)
    with pytest.raises(ValueError, match=r"'run 3' has the time 0\.0 0 times"):
        fitted.predict({"slice": "run 3", "time": 0.0, "band": "c"})
    with pytest.raises(ValueError, match="no band 'z'"):
        fitted.predict({"slice": "run 3", "time": 4.0, "band": "z"})
    with pytest.raises(ValueError, match="has labels, but the model has none"):
        MODEL.project(FRAMES)


def test_a_table_and_a_labelled_tensor():
    table = pd.concat(FRAMES, names=["run"]).stack().rename("value").reset_index()
    x = hosvd.from_table(table, ["run", "time", "band"], "value", absent="missing")
    cube = table.set_index(["run", "time", "band"])["value"].to_xarray()
    listed, padded = PARAFAC2(3).fit(x), PARAFAC2(3).fit(cube, cube.notnull())
    assert listed.shape == MODEL.shape
    for model in listed, padded:
        assert relative(model.predict(table).to_numpy(), np.vstack(MODEL.to_dense()).ravel()) < 1e-6
    turned = cube[:2, :, ::-1].transpose("band", "run", "time")
    assert relative(padded.project(turned, mask=turned.notnull()).to_numpy(), padded.factors[0][:2]) < 1e-3
    assert relative(listed.project(x).to_numpy(), listed.factors[0]) < 1e-3


@pytest.mark.parametrize("seed", [7014, 7023, 7029])
def test_new_slices_may_have_amounts_of_any_signs(seed):
    rng = np.random.default_rng(seed)
    count, rank = rng.integers(6, 30), rng.integers(2, 6)
    slices = planted(rng, rng.integers(10, 30, count), 15, rank, signs=rng.choice([-1, 1], (count, rank)))[0]
    model = PARAFAC2(rank).fit(slices)
    np.testing.assert_allclose(model.project(slices), model.factors[0], atol=1e-5)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_new_slices_have_the_same_signs_at_any_scale(unit, rng):
    slices = [unit * each for each in planted(rng, [9] * 12, signs=rng.choice([-1, 1], (12, 3)))[0]]
    model = PARAFAC2(3).fit(slices)
    np.testing.assert_allclose(model.project(slices), model.factors[0], atol=1e-5)


def test_new_slices_of_other_lengths(rng):
    slices, amounts, loadings = planted(rng, [*range(8, 18), 3, 50])
    model = PARAFAC2(3).fit(slices[:10])
    found = np.vstack([model.factors[0], model.project(slices[10:11]), model.project(slices[11])])
    assert hosvd.factor_match_score((None, [found, model.factors[2]]), (None, [amounts, loadings])) > 1 - 1e-9
    assert not model.project(np.zeros((4, 12))).any()


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize(
    ("shape", "rank"), [((1, 1, 1), 1), ((1, 5, 4), 2), ((4, 3, 1), 2), ((3, 4, 2), 4), ((2, 30, 3), 2)]
)
@pytest.mark.parametrize("value", [0.0, 3.0])
def test_constant_slices_and_spare_components(shape, rank, value, nonnegative):
    model = PARAFAC2(rank, nonnegative=nonnegative).fit(np.full(shape, value))
    assert np.allclose(model.to_dense(), value, atol=1e-4)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([], {}, "empty"),
        (np.ones((3, 3)), {}, "one matrix"),
        ([[1, 2], [3, 4]], {}, "one matrix"),
        (np.ones((2, 2, 2, 2)), {}, "three modes"),
        ([np.ones((3, 3)), np.ones((3, 4))], {}, r"x\[1\] has shape \(3, 4\).*transpose"),
        ([np.ones((3, 3)), np.ones((0, 3))], {}, r"x\[1\] is empty"),
        ([np.ones((3, 3)), np.ones((1, 3))], {}, "slice 1 of x has 1 observed rows"),
        ([np.ones((3, 3)), np.diag([1, 1, np.nan])], {}, r"NaN at index \(1, 2, 2\)"),
        ([np.ones((3, 3)), csr_array(np.eye(3))], {}, "mixes dense and sparse"),
        ([np.ones((3, 3), complex)], {}, "only real"),
        (SLICES, {"mask": [None]}, "one item for each of the 10"),
        (SLICES, {"mask": [np.ones((8, 12), bool)] * 10}, r"x\[1\], mask has shape"),
        ([FRAMES["run 0"], FRAMES["run 1"].iloc[:, 1:]], {}, "lacks 1 of the 12"),
        ([FRAMES["run 0"].iloc[:, 1:], FRAMES["run 1"]], {}, "the first slice"),
    ],
)
def test_bad_slices(x, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        PARAFAC2(2).fit(x, **options)


def test_what_does_not_serve_this_model_says_so():
    cube = np.ones((4, 4, 4))
    for call, message in [
        (lambda: PARAFAC2(2, penalties={1: penalties.Smooth()}).fit(cube), "mode 1 of PARAFAC2"),
        (lambda: hosvd.CPD(2).fit(SLICES), "use hosvd.PARAFAC2"),
        (lambda: hosvd.CPD(2).fit(list(FRAMES.values())), "use hosvd.PARAFAC2"),
        (lambda: hosvd.CPD(2).fit(list(map(csr_array, SLICES))), "use hosvd.PARAFAC2"),
        (lambda: hosvd.rank_scan(SLICES, [1, 2]), "PARAFAC2"),
        (lambda: hosvd.split_half(PARAFAC2(2), SLICES), "must be a CPD.*PARAFAC2"),
        (lambda: hosvd.bootstrap(PARAFAC2(2), SLICES), "must be a CPD.*PARAFAC2"),
        (lambda: hosvd.influence(MODEL, SLICES), "must be a CP .*PARAFAC2Model"),
        (lambda: MODEL.project([np.ones((5, 3))]), "3 columns, but the model has 12"),
        (lambda: MODEL.predict({}), "no labels"),
        (lambda: hosvd.PARAFAC2Model([1.0], ([[1.0]], [[[1.0, 2]]], [[1.0]])), "a column in all factors"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_the_plot_has_each_slice_over_its_own_rows():
    matplotlib.use("agg")
    model = PARAFAC2(3).fit(FRAMES)
    lines = hosvd.plot.factors(model).axes[1].lines
    assert len(lines) == 30
    assert np.array_equal(lines[4].get_xydata().T, [FRAMES["run 1"].index, model.factors[1][1][:, 1]])
    assert len(hosvd.plot.convergence(MODEL).axes[0].lines[0].get_xdata()) == MODEL.n_iter


def test_features_of_ragged_samples_with_gaps():
    holed = [np.where(np.eye(*each.shape), np.nan, each) for each in SLICES[:2]]
    found = hosvd.sklearn.TensorFeatures(PARAFAC2(3)).fit(SLICES).transform([*holed, SLICES[2]])
    assert relative(found, MODEL.factors[0][:3] * MODEL.weights) < 0.02
