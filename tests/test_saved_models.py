"""The files in saved/, one of each kind and format version, open whole. Never write one of them again."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracles import relative

import hosvd
import hosvd.tags

SAVED = Path(__file__).parent / "saved"

# The data of the files of version 2: counts near a tensor of rank 1, of which a fifth are hidden.
RATES = np.einsum("i,j,k", [1.0, 2, 3, 4], [2, 1, 3], [3, 1, 2, 4, 2])
X = RATES + np.arange(60).reshape(RATES.shape) % 3 - 1
SEEN = np.arange(60).reshape(X.shape) % 11 > 1


def contents(path):
    with np.load(path) as members:
        arrays = dict(members)
    return json.loads(arrays.pop("hosvd").tobytes()), arrays


def test_there_is_a_file_of_each_kind_and_version(tmp_path):
    paths = list(SAVED.glob("*.npz"))
    public = [
        getattr(module, name) for module in (hosvd, hosvd.distributed, hosvd.tags) for name in module.__all__
    ]
    assert {type(hosvd.load(path)) for path in paths} == {each for each in public if hasattr(each, "save")}
    hosvd.HOSVD(1).fit(X).save(tmp_path / "new.npz")
    latest, headers = contents(tmp_path / "new.npz")[0]["version"], [contents(path)[0] for path in paths]
    began = {"compressed": 2, "compressed-dataset": 3, "parafac2": 3, "coupled-cp": 3}
    for kind in {header["kind"] for header in headers}:
        versions = {header["version"] for header in headers if header["kind"] == kind}
        assert versions == set(range(began.get(kind, 1), latest + 1)), kind


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.npz")), ids=lambda path: path.stem)
def test_nothing_is_lost_by_opening_and_saving(path, tmp_path):
    hosvd.load(path).save(tmp_path / "again.npz")
    (header, arrays), (new_header, new_arrays) = contents(path), contents(tmp_path / "again.npz")
    assert new_header["kind"] == header["kind"]
    assert {name: new_header["fields"][name] for name in header["fields"]} == header["fields"]
    for name, array in arrays.items():
        np.testing.assert_array_equal(new_arrays[name], array, strict=True)


def test_files_of_format_version_1_open():
    x = np.arange(24.0).reshape(2, 3, 4)
    tucker, cp = hosvd.load(SAVED / "tucker-1.npz"), hosvd.load(SAVED / "cp-1.npz")
    assert (tucker.rank, tucker.whole_modes, tucker.masked, tucker.converged) == ((2, 3, 2), (1,), True, True)
    assert tucker.singular_values[0][0] == pytest.approx(np.linalg.norm(x.reshape(2, -1), 2))
    assert relative(tucker.to_dense(), x) < 1e-9
    assert (cp.rank, cp.nonnegative, cp.dtype) == (1, (0, 2), np.float32)
    assert cp.history[-1] == cp.relative_error == pytest.approx(relative(cp.to_dense(), x), rel=1e-5)


@pytest.mark.parametrize("kind", ["tucker", "cp", "distributed-cp"])
def test_files_of_version_1_are_plain_least_squares(kind):
    model = hosvd.load(SAVED / f"{kind}-1.npz")
    assert model.shrinkage is None
    assert model.objective == model.relative_error
    assert kind == "tucker" or model.loss == "squares"


@pytest.mark.parametrize(
    ("name", "loss", "objective", "noise"),
    [
        ("cp", "squares", 0.1362528, 0.902141),
        ("cp-poisson", "poisson", 0.1157655, np.nan),
        ("tucker", None, 0.1420654, 0.9101826),
    ],
)
def test_shrunk_models_of_version_2(name, loss, objective, noise):
    model = hosvd.load(SAVED / f"{name}-2.npz")
    assert getattr(model, "loss", None) == loss
    assert (model.objective, model.shrinkage.noise) == pytest.approx(
        (objective, noise), rel=1e-5, nan_ok=True
    )
    assert model.history[-1] == model.relative_error
    assert model.relative_error == pytest.approx(relative(model.to_dense() * SEEN, X * SEEN))
    assert relative(model.project(X, mask=SEEN), model.factors[0]) < 0.01
    unseen = model.project(X[0], mask=np.zeros(X[0].shape, bool))
    assert relative(unseen, model.shrinkage.means[0]) < 1e-9
    assert relative(unseen, model.factors[0].mean(0)) < 0.05


def test_a_nonnegative_tucker_model_of_version_3():
    model = hosvd.load(SAVED / "tucker-nonnegative-3.npz")
    assert (model.nonnegative, model.rank, model.whole_modes) == (True, (1, 3, 1), (1,))
    assert model.relative_error == pytest.approx(relative(model.to_dense() * SEEN, X * SEEN))
    assert not model.project(-X).any()


def test_a_parafac2_model_of_version_3():
    model, slices = hosvd.load(SAVED / "parafac2-3.npz"), [X[0], X[1, :2], X[2]]
    assert (model.shape, model.nonnegative, model.converged) == ((3, (3, 2, 3), 5), (0, 2), True)
    assert model.to_frame("row").loc["b"].index.tolist() == [0, 1]
    assert model.relative_error == pytest.approx(relative(np.vstack(model.to_dense()), np.vstack(slices)))
    assert relative(model.project(slices), model.factors[0]) < 1e-3


def test_a_coupled_model_of_version_3():
    """The last well is only in the second block, which is symmetric."""
    model = hosvd.load(SAVED / "coupled-cp-3.npz")
    assert model.modes == (("well", "day", "nm"), ("well", "well"))
    assert [block.loss for block in model.blocks] == ["poisson", "squares"]
    assert relative(model.to_dense()[0], RATES) < 0.05
    assert model.predict({"well_0": "b", "well_1": "d"}, 1).item() == pytest.approx(8, rel=0.02)


def test_a_distributed_model_of_version_2():
    model = hosvd.load(SAVED / "distributed-cp-2.npz")
    assert (model.loss, model.shrinkage, model.converged) == ("squares", None, True)
    assert model.objective == model.relative_error == pytest.approx(relative(model.to_dense(), X))
    assert [cluster.slices for cluster in model.report.clusters] == [range(0, 3), range(2, 5)]


def test_a_labelled_model_of_version_2():
    model = hosvd.load(SAVED / "cp-labelled-2.npz")
    assert {name: labels.tolist() for name, labels in model.labels.items()} == {
        "well": ["007", "NA", "é", "=1"],
        "day": pd.date_range("2024-03-30", periods=3, tz="Europe/Oslo").tolist(),
        "nm": [250, 250.5, 251, 251.5, 252],
    }
    assert model.relative_error == pytest.approx(relative(model.to_dense(), X))
    found = model.predict({"nm": 251.5, "well": "NA", "day": model.labels["day"][2]})
    assert found.item() == pytest.approx(RATES[1, 2, 3], rel=0.02)


def test_a_compressed_array_of_version_2():
    """Its four parts have transformed factors, whole modes, gaps, exact values and both precisions."""
    t, v, y = np.ogrid[:48, :2, :90]
    rough = (t * 7919 + y * y * 104_729) % 1009 / 1009
    x = (
        np.select(
            [t < 12, t < 24, t < 36],
            [np.sin(t / 5 + y / 9), rough, np.exp(-((y - 40) ** 2)) * t + rough[0] / 1e4],
            y == 3,
        )
        * 10.0**v
        + 1000 * v
    )
    known = np.broadcast_to((t > 3) | (y > 9), x.shape)
    field = hosvd.load(SAVED / "compressed-2.npz")
    back = np.asarray(field)
    assert (field.dtype, field.chunks, field.dims) == (np.float32, (12, 2, 90), ("time", "variable", "y"))
    assert list(field.labels["variable"]) == ["u", "p"]
    np.testing.assert_array_equal(np.isnan(back), ~known)
    errors = [np.sqrt(np.nanmean((back - x)[:, i] ** 2)) / x[:, i][known[:, i]].std() for i in (0, 1)]
    np.testing.assert_allclose(errors, field.slice_errors, rtol=1e-3)
    assert np.nanmax(np.abs(back - x)) == pytest.approx(field.largest_error, rel=1e-2)
    assert field.relative_error == pytest.approx(2.445041e-05, rel=1e-6)


def fields_of_version_3():
    t, y, x = np.ogrid[:5, :12, :300]
    rough = (t * 7919 + y * y * 104_729 + x**3) % 1009 / 1009
    wave = np.sin((x + 20 * y + 9 * t * t) ** 2 / 20_000) + rough / 50
    return {
        "wave": (280 + wave).astype("f4"),
        "rain": np.where(x + y > 40, np.maximum(wave[:1] - 0.5, 0) ** 2 * (t + 1), np.nan),
        "low rank": rough[0] * (1 + 1j * t),
        "steps": np.uint8([0, 17, 200])[np.digitize(wave, [-0.5, 0.5])],
        "exact": ((x + 3 * y + t) ** 2 / 64).astype("f2"),
    }


def test_a_compressed_dataset_of_version_3():
    """Its fields have cosines in panels, residuals, stored factors, gaps, predictors, a table and exact bits."""
    packed = hosvd.load(SAVED / "compressed-dataset-3.npz")
    back, bounds = packed.to_xarray(), {"wave": 0.02, "rain": 1e-4, "low rank": 0.01, "steps": 0, "exact": 0}
    for name, values in fields_of_version_3().items():
        np.testing.assert_allclose(back[name], values, rtol=0, atol=bounds[name], strict=True)
        assert np.nanmax(np.abs(back[name] - values)) == pytest.approx(packed[name].largest_error, rel=0.01)
    assert (back.title, back.wave.units, back.label.item()) == ("waves", "K", "é")
    assert back.time.to_index().equals(pd.date_range("2024", periods=5))


def test_a_compressed_array_of_version_3():
    field, x = hosvd.load(SAVED / "compressed-3.npz"), fields_of_version_3()["wave"]
    assert (field.dims, field.standardized, field.to_xarray().name) == (("time", "y", "x"), 0, "wave")
    np.testing.assert_allclose(np.std(field - x, (1, 2)) / x.std((1, 2)), field.slice_errors, rtol=0.01)


@pytest.mark.parametrize(("name", "score"), [("blend", 0.627853), ("svd", 3), ("timed", 0.604169)])
def test_a_tag_model_of_version_2(name, score):
    found = hosvd.load(SAVED / f"tags-{name}-2.npz").recommend({"user": "u1", "item": 4}, k=1)
    assert (found["tag"][0], found["score"][0]) == ("word 0", pytest.approx(score, rel=1e-4))
