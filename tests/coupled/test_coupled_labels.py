"""Joining blocks by name and label, and what a coupled model can do."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from oracles import cp_dense, normal, relative, with_noise
from scipy.sparse import coo_array

import hosvd
from hosvd import CoupledCP, CoupledCPD, Labelled, Observed

RNG = np.random.default_rng(0)
A, B, C, D = (normal(RNG, (size, 2)) for size in (16, 6, 5, 7))
NAMES = [f"s{k:02}" for k in range(16)]
X = xr.DataArray(cp_dense(np.ones(2), [A, B, C]), {"subject": NAMES}, ("subject", "gene", "time"))
Y = pd.DataFrame(A @ D.T, pd.Index(NAMES, name="subject"), list("abcdefg"))
SOLVER = CoupledCPD(2, starts=1)


@pytest.fixture(scope="module")
def model():
    return SOLVER.fit([X.copy(data=with_noise(RNG, X.values, 0.01))[:12], Y.rename_axis(columns="assay")])


def listed(frame):
    entries = coo_array(frame.to_numpy())
    return Labelled(Observed(entries), {"subject": frame.index, "assay": frame.columns})


@pytest.mark.parametrize(
    "form", [lambda frame: frame, lambda frame: frame.T, listed], ids=["frame", "T", "listed"]
)
def test_what_a_block_lacks_is_predicted_from_the_others(form, sizes):
    sizes(ROW_GRAM_ENTRIES=12)
    shuffled = Y.iloc[RNG.permutation(np.arange(3, 16))]
    model = SOLVER.fit([X[10::-1], form(shuffled)])
    assert list(model.labels["subject"]) == list(model.to_frame("subject").index) == NAMES
    table = model.blocks[1].to_dense()
    assert relative(model.blocks[0].to_dense(), X.values) < 1e-6
    assert relative(table if len(table) == 16 else table.T, Y.to_numpy()) < 1e-6


def test_masks_move_with_their_blocks():
    holed = Y[::-1].mask(RNG.random(Y.shape) < 0.2)
    for mask in holed.notna(), holed.notna().to_numpy():
        assert relative(SOLVER.fit([X, holed], mask=[None, mask]).to_dense()[1], Y.to_numpy()) < 1e-6
    with pytest.raises(ValueError, match=r"block 1 has NaN.*mask"):
        SOLVER.fit([X, holed])


def test_labels_that_all_blocks_agree_on_keep_their_order():
    model = SOLVER.fit([X[::-1], Y[::-1], (A @ C.T)[::-1]], [None, None, ("subject", "other")])
    assert list(model.labels["subject"]) == NAMES[::-1]
    assert model.relative_error < 1e-6


def test_axes_without_names_are_not_joined():
    model = SOLVER.fit([Y, Y.iloc[:, :3]])
    assert [len(factor) for factor in model.factors.values()] == [16, 7, 3]


def test_modes_rename_those_of_a_labelled_block_or_put_them_in_order():
    flows = xr.DataArray(A @ A.T, {"from": NAMES, "to": NAMES}, ("from", "to"))[::-1, 2:]
    model = SOLVER.fit([X, flows], [("time", "subject", "gene"), ("subject", "subject")])
    assert relative(model.to_dense()[0], X.values.transpose(2, 0, 1)) < 1e-6
    assert relative(model.to_dense()[1], A @ A.T) < 1e-6


def test_labels_that_never_meet_are_pointed_out():
    with pytest.warns(hosvd.LabelWarning, match="block 1 shares no label of 'subject'"):
        CoupledCPD(1, starts=1, tol=1e-3).fit([X, Y.rename(str.upper)])


@pytest.mark.parametrize(
    ("blocks", "modes", "message"),
    [
        (X.values, None, "list of one or more"),
        ([], None, "list of one or more"),
        ([X, Y.to_numpy()], None, "block 1 has no names"),
        ([X, Y], [None], "each of the 2 blocks"),
        ([X, Y], [None, "ab"], "tuple of names for block 1"),
        ([X, Y], [None, ("subject",)], "1 names for block 1"),
        ([X, Y], [None, ("assay", "subject")], "in its order"),
        ([X, Y], [None, ("patient", "assay")], "shares none of its modes"),
        ([X, Y.to_numpy()[:9]], [None, ("subject", "assay")], "block 1 has 9 indices of 'subject'"),
        ([X, Y[1:], Y.to_numpy()], [None, None, ("subject", "k")], "block 2 has no labels"),
        ([X, Y.iloc[[0, 1, 1]]], None, "'s01' twice"),
    ],
)
def test_blocks_that_cannot_be_joined(blocks, modes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        SOLVER.fit(blocks, modes)


def test_predictions_and_new_subjects(model):
    found = model.predict({"subject": ["s15", "new"], "gene": 2, "time": 1}, block=0)
    assert found.tolist() == pytest.approx([X.values[15, 2, 1], X.values[:, 2, 1].mean()], abs=0.03)
    rows = model.blocks[1].project(Y.rename_axis(columns="assay")[:2], "subject")
    assert relative(rows.to_numpy(), model.factors["subject"][:2]) < 0.01
    with pytest.raises(ValueError, match="one of"):
        model.to_frame(0)


def test_it_survives_a_file_and_a_pickle(model, tmp_path):
    model.save(tmp_path / "model.npz")
    for again in hosvd.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert (repr(again), again.modes, again.objective) == (repr(model), model.modes, model.objective)
        np.testing.assert_equal(again.to_dense(), model.to_dense())
        assert again.to_frame("assay").equals(model.to_frame("assay"))
        assert repr(again.blocks) == repr(model.blocks)
        np.testing.assert_equal(vars(again.blocks[1].shrinkage), vars(model.blocks[1].shrinkage))


@pytest.mark.parametrize(
    "damage",
    [
        lambda fields, arrays: fields["blocks"].pop(),
        lambda fields, arrays: fields["blocks"][1].update(factors=[0, 9]),
        lambda fields, arrays: fields["labels"].pop(),
        lambda fields, arrays: arrays.update(block1_weights=np.array(["a", "b"])),
        lambda fields, arrays: arrays.update(factor_0=arrays["factor_0"][1:]),
    ],
)
def test_a_damaged_file_is_refused(model, damage, tmp_path):
    model.save(path := tmp_path / "model.npz")
    with np.load(path) as members:
        arrays = dict(members)
    header = json.loads(arrays.pop("hosvd").tobytes())
    damage(header["fields"], arrays)
    np.savez(path, hosvd=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    with pytest.raises(ValueError, match="damaged"):
        hosvd.load(path)


def test_a_model_built_by_hand_must_agree_on_its_factors():
    first, modes = hosvd.CP([1, 2], [A, B]), [("i", "j"), ("i", "k")]
    assert CoupledCP([first, hosvd.CP([3, 4], [A, C])], modes).weights.tolist() == [[1, 2], [3, 4]]
    with pytest.raises(ValueError, match="factor of 'i'"):
        CoupledCP([first, hosvd.CP([3, 4], [-A, C])], modes)


def test_its_plot_has_a_panel_for_each_name(model):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    figure = hosvd.plot.factors(model)
    assert [panel.get_xlabel() for panel in figure.axes] == ["subject", "gene", "time", "assay"]
    np.testing.assert_equal(figure.axes[1].lines[1].get_ydata(), model.factors["gene"][:, 1])
    assert len(hosvd.plot.convergence(model).axes[0].lines[0].get_ydata()) == model.n_iter
    pyplot.close("all")
