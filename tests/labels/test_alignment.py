"""Whatever carries labels is aligned by name and label, or refused; never by position."""

import numpy as np
import pandas as pd
import pytest
import xarray
from oracles import relative
from scipy.sparse import coo_array

from hosvd import CP, CPD, HOOI, HOSVD, DistributedCPD, Labelled, LabelWarning, Observed, Tucker, factor_match


@pytest.fixture
def seen(x, rng):
    return x.copy(data=rng.random(x.shape) < 0.8)


@pytest.fixture(params=[CPD(2), HOSVD(2)], ids=["cp", "tucker"])
def model(request, x):
    return request.param.fit(x)


@pytest.mark.parametrize(
    "solver", [CPD(2, starts=1, tol=1e-3), HOOI(2, starts=1, tol=1e-3)], ids=["cp", "tucker"]
)
def test_masks_and_weights(solver, x, seen, scramble, rng):
    noisy = (x + 0.01 * rng.standard_normal(x.shape)).where(seen)
    weights = x.copy(data=1 + rng.random(x.shape))
    plain = solver.fit(noisy.values, seen.values, entry_weights=weights.values)
    model = solver.fit(noisy, scramble(seen), entry_weights=scramble(weights))
    assert relative(model.to_dense(), plain.to_dense()) < 1e-9


def test_a_mask_or_weights_may_lack_modes_and_have_more_labels(x, seen, scramble, rng):
    part, solver = (x + 0.01 * rng.standard_normal(x.shape))[1:], CPD(2, starts=1, tol=1e-3)
    mask, weights = seen.isel(day=0, drop=True), pd.Series(np.arange(1.0, 7), x.indexes["day"])
    full = np.broadcast_to(mask.values[1:, :, None], part.shape)
    plain = solver.fit(part.values, full, entry_weights=weights.to_numpy())
    model = solver.fit(part, scramble(mask), entry_weights=weights[::-1])
    assert relative(model.to_dense(), plain.to_dense()) < 1e-9


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda a: a.rename(day="date"), "has the modes .*'date'"),
        (lambda a: a[:, 1:], r"lacks 1 of the 7 labels .* 'wavelength', such as \[250.0\]"),
        (lambda a: a.assign_coords(sample=list("abcdea")), "the label 'a' twice in 'sample'"),
        (lambda a: a.drop_vars("sample")[1:], "5 indices of 'sample' and no labels"),
        (lambda a: a.assign_coords(day=a.indexes["day"].tz_localize("UTC")), "lacks 6 of the 6 labels"),
    ],
)
def test_what_does_not_match_is_refused(change, cause, x, seen):
    with pytest.raises(ValueError, match=f"mask .*{cause}"):
        CPD(2).fit(x, change(seen))
    with pytest.raises(ValueError, match=f"entry_weights .*{cause}"):
        CPD(2).fit(x, entry_weights=change(x))


def test_labels_on_one_side_only_are_refused(x, seen):
    model = CPD(2).fit(x)
    for use in [
        lambda: CPD(2).fit(x.values, seen),
        lambda: CPD(2).fit(x.drop_vars("sample"), seen),
        lambda: CPD(2, init=model).fit(x.values),
        lambda: CPD(2, fixed={0: model.to_frame(0)}).fit(x.values),
        lambda: CPD(2).fit(x.values).project(x),
    ]:
        with pytest.raises(ValueError, match="has none to align them with"):
            use()


def test_repeated_labels_pass_in_the_same_order(x, seen):
    twice = {"sample": list("aabbcc")}
    model = CPD(2, starts=1).fit(x.assign_coords(twice).where(seen.values), seen.assign_coords(twice).T)
    assert relative(model.to_dense(), x.values) < 1e-6


def test_numbers_from_zero_in_another_order_are_not_guessed_at(x, seen):
    with pytest.raises(ValueError, match="either order could be meant"):
        CPD(2).fit(x.assign_coords(sample=np.arange(6)[::-1]), seen.drop_vars("sample"))


def test_new_samples(model, x, scramble):
    new = scramble(x.assign_coords(sample=list("uvwxyz")))
    rows = model.project(new, "sample")
    assert list(rows.index) == list(new["sample"].values)
    assert relative(rows.sort_index().to_numpy(), model.factors[0]) < 1e-9
    lone = model.project(scramble(x.isel(day=2)), "day")
    assert isinstance(lone, pd.Series)
    assert relative(lone.to_numpy(), model.factors[2][2]) < 1e-9
    assert type(model.project(x.values[:2], "sample")) is np.ndarray


def test_slices_as_tables_and_in_a_list(model, x, scramble):
    table = x[1].to_pandas().iloc[::-1]
    for new in table, table.T, table.rename_axis(index=None, columns=None):
        assert relative(model.project(new).to_numpy(), model.factors[0][1]) < 1e-9
    slices = [scramble(x[0]), x[1], scramble(x[2])]
    assert relative(model.project(slices).to_numpy(), model.factors[0][:3]) < 1e-9
    assert HOSVD(2).fit([x[1], scramble(x[0]), scramble(x[2])]).relative_error < 1e-12
    with pytest.raises(ValueError, match="lacks 7 of the 7 labels"):
        model.project(table.T.rename_axis(index=None, columns=None))


def test_the_mask_of_new_samples_moves_with_them(model, x, seen, scramble):
    new = scramble(x.where(seen))
    for mask in scramble(seen), new.notnull().values:
        assert relative(model.project(new, mask=mask).sort_index().to_numpy(), model.factors[0]) < 1e-9
    assert relative(model.project(x.where(seen).values[0], mask=seen[0].T), model.factors[0][0]) < 1e-9


def test_new_samples_that_do_not_match(model, x):
    with pytest.raises(ValueError, match=r"new lacks 3 of the 7 labels .* 'wavelength'"):
        model.project(x.assign_coords(wavelength=x["wavelength"] + 3))
    with pytest.raises(ValueError, match="that is mode='sample'"):
        model.project(x.isel(day=0))
    wider = x.reindex(wavelength=np.arange(249.0, 258), fill_value=5)
    with pytest.warns(LabelWarning, match=r"left out 2 labels of 'wavelength'.*249.0, 257.0") as caught:
        assert relative(model.project(wider).to_numpy(), model.factors[0]) < 1e-9
    assert caught[0].filename == __file__


def test_floats_match_apart_from_rounding(x):
    model = CPD(2).fit(x.assign_coords(wavelength=np.arange(-0.3, 0.35, 0.1)))
    typed = np.array([-0.3, -0.2, -0.1, 0, 0.1, 0.2, 0.3])
    for labels in typed, typed.astype(np.float32):
        new = x.assign_coords(wavelength=labels)[:, ::-1]
        assert relative(model.project(new).to_numpy(), model.factors[0]) < 1e-9
    with pytest.raises(ValueError, match="lacks 7"):
        model.project(x.assign_coords(wavelength=typed + 1e-6))


@pytest.mark.parametrize("wrap", [Observed, coo_array])
def test_entries_need_not_have_every_label(wrap, model, x):
    part = x[:2, :1:-1].T
    new = Labelled(wrap(coo_array(part.values)), {dim: part.indexes[dim] for dim in part.dims})
    present = np.broadcast_to(np.arange(7)[:, None] > 1, (2, 7, 6))
    expected = model.project(x.values[:2] * present, mask=present if wrap is Observed else None)
    assert relative(model.project(new).to_numpy(), expected) < 1e-9


def test_fixed_factors(x):
    model = CPD(2).fit(x)
    frame = model.to_frame("wavelength")
    for factor in frame[::-1], frame[::-1].T, frame[::-1].rename_axis(None), xarray.DataArray(frame[::-1]).T:
        np.testing.assert_array_equal(CPD(2, fixed={"wavelength": factor}).fit(x).factors[1], frame)
    swapped = model.to_frame("day")[[1, 0]]
    assert CPD(2, fixed={"wavelength": frame, "day": swapped}).fit(x).relative_error < 1e-9
    with pytest.raises(ValueError, match=r"fixed\['sample'\] has the modes .* neither is 'sample'"):
        CPD(2, fixed={"sample": model.to_frame("day")}).fit(x)
    with pytest.raises(ValueError, match=r"fixed\['wavelength'\] lacks 1 of the 7 labels"):
        CPD(2, fixed={"wavelength": frame.iloc[1:]}).fit(x)


def test_a_labelled_start(x, scramble):
    turned, cp = scramble(x), CPD(2).fit(x)
    frames = cp.weights, [cp.to_frame(dim) for dim in cp.dims]
    for init in cp, frames:
        model = CPD(2, init=init, fixed=x.dims).fit(turned)
        assert model.relative_error < 1e-9
        np.testing.assert_array_equal(model.to_frame("day").sort_index(), cp.factors[2])
    assert DistributedCPD(2, init=cp, method="als").fit(turned).history[0] < 1e-9
    tucker = HOSVD((2, 2, 1)).fit(x)
    refined = HOOI((1, 2, 2), init=tucker).fit(turned)
    assert refined.history[0] == pytest.approx(tucker.relative_error)
    with pytest.raises(ValueError, match="only one mode may be wholly new"):
        CPD(2, init=cp).fit(x.assign_coords(sample=list("uvwxyz"), wavelength=-1 - x["wavelength"].values))


@pytest.mark.parametrize("names", [["nm"], ["nm", "band"]])
def test_other_coordinates_label_a_dimension_without_its_own(x, names):
    coords = {"nm": x["wavelength"].values, "band": list("uuuvvvv")}
    x = x.drop_vars("wavelength").assign_coords({name: ("wavelength", coords[name]) for name in names})
    model = HOSVD(2).fit(x)
    assert relative(model.project(x.sortby("nm", ascending=False)).to_numpy(), model.factors[0]) < 1e-9


@pytest.fixture
def frames(x, rng):
    return [pd.DataFrame(rng.random((len(index), 2)), index, ["p", "q"]) for index in x.indexes.values()]


def test_models_built_from_frames_go_by_label(frames):
    a, b, c = frames
    expected = np.einsum("r,ir,jr,kr->ijk", [2, 5], a, b, c)
    core = xarray.DataArray(np.zeros((2, 2, 2)), [(dim, ["p", "q"]) for dim in "ijk"])
    core[0, 0, 0], core[1, 1, 1] = 2, 5
    given = [a[::-1], b[["q", "p"]], c]
    for model in CP(pd.Series({"q": 5, "p": 2}), given), Tucker(core, given):
        assert relative(model.to_dense()[::-1], expected) < 1e-12
        first = model.predict({frame.index.name: frame.index[0] for frame in frames})
        assert first[0] == pytest.approx(expected[0, 0, 0])
    with pytest.raises(ValueError, match="give them the same names"):
        CP(pd.Series({"p": 2, "r": 5}), frames)
    with pytest.raises(TypeError, match="list of labelled vectors"):
        CPD(2, fixed={"sample": [row for _, row in a.iterrows()]})


def test_a_start_takes_the_order_of_fixed_components(x, frames):
    exact = x.copy(data=np.einsum("r,ir,jr,kr->ijk", [2, 5], *frames))
    solver = CPD(
        2, init=(pd.Series({"p": 2, "q": 5}), frames), fixed={"sample": frames[0][["q", "p"]]}, method="als"
    )
    assert solver.fit(exact).history[0] < 1e-9


def test_components_go_by_name(x):
    model = CPD(2).fit(x)
    first, second, third = (model.to_frame(dim).set_axis(["trp", "tyr"], axis=1) for dim in x.dims)
    swapped = second[["tyr", "trp"]]
    pair = pd.Series(model.weights, ["trp", "tyr"])[::-1], [first, swapped, third]
    assert factor_match(model, pair, weights=True).score == pytest.approx(1)
    assert CPD(2, init=pair, fixed=["wavelength", "day"]).fit(x).relative_error < 1e-6
    with pytest.raises(ValueError, match="give them the same names"):
        CPD(2, fixed={"wavelength": swapped, "day": third.rename(columns={"trp": "Trp"})}).fit(x)
    with pytest.raises(ValueError, match="unclear which order factor 2 of init has"):
        CPD(2, init=(None, [first, swapped, third.to_numpy()]))


def test_both_axes_of_a_frame_may_share_a_name(x):
    assert HOSVD(2).fit(x[0].to_pandas().corr()).dims == ("day_0", "day_1")
