"""xarray's objects come back with everything but the rounding intact: in memory, by the engine, as netCDF and Zarr."""

import io
import pickle

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray
from xarray.testing import assert_identical

import hosvd

pytestmark = pytest.mark.filterwarnings("ignore:.*does not have a Zarr V3 specification")


@pytest.fixture
def run(waves, rng):
    grid = ("time", "y", "x")
    attrs = {"range": np.float32([-1, 1]), "level": np.int16(3), "note": "é\n", "list": ["a", "bc"]}
    return xarray.Dataset(
        {
            "u": (grid, np.where(waves > 0.95, np.nan, waves).astype("f4"), attrs),
            "counts": (grid[::-1], np.rint(500 * waves.T).astype("i2")),
            "series": ("sample", np.sin(np.arange(5000) / 40)),
            "kind": (grid, (waves > 0).astype("i1"), {"flag_values": np.int8([0, 1])}),
            "wet": (grid, waves > 0.5),
            "area": (("y", "x"), rng.random((20, 36))),
            "names": ("y", [f"row {y}" for y in range(20)]),
            "seen": ("y", pd.date_range("2020", periods=20).where(np.arange(20) != 3)),
            "none": ("nothing", np.zeros(0)),
            "crs": ((), np.int32(0), {"grid_mapping_name": "latitude_longitude"}),
        },
        {
            "time": [cftime.DatetimeNoLeap(1, month, 1) for month in range(1, 13)],
            "x": ("x", np.arange(36, dtype="f4"), {"units": "km"}),
            "lat": (("y", "x"), rng.random((20, 36))),
            "start": np.datetime64("2001-02-03", "ns"),
            "member": "r1",
        },
        {"title": "a run", "step": 0.1},
    )


def assert_rounded(back, data, bound):
    fields = [name for name in ("u", "counts", "series") if name in data]
    for name in fields:
        assert back[name].dtype == data[name].dtype
        np.testing.assert_allclose(back[name].values, data[name].values, rtol=0, atol=bound)
    assert_identical(back.assign({name: back[name].copy(data=data[name].values) for name in fields}), data)


@pytest.mark.parametrize("in_parts", [False, True])
def test_a_dataset_comes_back_every_way(run, in_parts, request, tmp_path):
    if in_parts:
        request.getfixturevalue("small_parts")
    packed = hosvd.compress(run.chunk(time=5) if in_parts else run, tmp_path / "c.npz", max_abs_error=0.01)
    assert list(packed) == ["u", "counts", "series"]
    assert 0.009 < packed["u"].largest_error <= 0.01
    assert packed["u"].labels["x"].tolist() == list(range(36))
    loaded = hosvd.load(tmp_path / "c.npz")
    assert not loaded.to_xarray().u[2:].variable._in_memory
    assert loaded.to_xarray().u.attrs["level"].dtype == np.int16
    for back in (
        packed.to_xarray(),
        pickle.loads(pickle.dumps(loaded.to_xarray())),
        xarray.open_dataset(tmp_path / "c.npz"),
        xarray.open_dataset(io.BytesIO((tmp_path / "c.npz").read_bytes()), engine="hosvd", chunks={}),
        xarray.load_dataset(loaded.to_dense(out=tmp_path / "back.nc")),
        xarray.open_zarr(loaded.to_dense(out=tmp_path / "back.zarr")),
    ):
        assert_rounded(back, run, 0.01)
    assert "u" not in xarray.open_dataset(tmp_path / "c.npz", drop_variables="u")


def test_bounds_by_variable_and_infinities(run):
    run["series"][7] = np.inf
    packed = hosvd.compress(run, max_abs_error={"counts": 5, "series": 1}, max_rms_error={"counts": 1.5})
    assert (packed["u"].largest_error, packed["series"].largest_error) == (0, 0)
    assert 1 < packed["counts"].rms_error <= 1.5
    assert_rounded(packed.to_xarray(), run, 5)
    assert hosvd.compress(run, max_error=0.01, standardize="time")["counts"].standardized == 2


def test_a_data_array_keeps_its_name_attributes_and_coordinates(run, tmp_path):
    hosvd.compress(run.u, tmp_path / "u.npz", max_error=0)
    field = hosvd.load(tmp_path / "u.npz")
    assert_identical(field.to_xarray(), run.u)
    assert_identical(xarray.open_dataarray(tmp_path / "u.npz"), run.u)
    assert_identical(
        xarray.load_dataarray(field.to_dense(np.s_[3, ::-2], out=tmp_path / "u.nc")), run.u[3, ::-2]
    )
    with pytest.raises(ValueError, match="integers and slices"):
        field.to_dense([1, 2], out=tmp_path / "u.nc")
    for array in run.lat, run.area.rename(None), run.u.stack(cell=["y", "x"]):
        hosvd.compress(array, buffer := io.BytesIO(), max_error=0)
        assert_identical(hosvd.load(buffer).to_xarray(), array)


def test_what_pandas_holds_and_netcdf_cannot(tmp_path):
    data = xarray.Dataset(
        {"kind": ("row", pd.Categorical(["a", "b", "a"])), "things": ("row", np.array([1, "b", None]))},
        {
            "row": pd.MultiIndex.from_tuples([(1, "p"), (1, "q"), (2, "p")]).get_level_values(1),
            "bins": pd.interval_range(0, 2),
        },
        {"nested": {"a": [1, (2, None)]}},
    )
    hosvd.compress(data, tmp_path / "c.npz", max_error=0.1)
    assert_identical(hosvd.load(tmp_path / "c.npz").to_xarray(), data)
    stacked = xarray.Dataset({"v": (("a", "b"), np.eye(2))}, {"a": [1, 2], "b": ["p", "q"]}).stack(
        both=["a", "b"]
    )
    hosvd.compress(stacked, tmp_path / "c.npz", max_error=0.1).to_dense(out=tmp_path / "c.nc")
    assert_identical(xarray.load_dataset(tmp_path / "c.npz"), stacked)
    assert_identical(xarray.load_dataset(tmp_path / "c.nc"), stacked.reset_index("both"))


@pytest.mark.parametrize("bound", [0, 0.0149, 0.1])
@pytest.mark.parametrize("number", [np.float32, np.float64])
@pytest.mark.parametrize("decoded", [True, False])
def test_packed_values_stay_packed_and_within_the_bound(waves, bound, number, decoded, tmp_path):
    packing = {"dtype": "i2", "scale_factor": number(0.01), "add_offset": number(280), "_FillValue": -999}
    heat = xarray.DataArray(np.where(waves > 0.9, np.nan, 280 + 5 * waves), name="heat")
    heat.to_netcdf(tmp_path / "in.nc", encoding={"heat": packing})
    with xarray.open_dataarray(tmp_path / "in.nc", mask_and_scale=decoded) as given:
        field = hosvd.compress(given, max_abs_error=bound if decoded else int(100 * bound))
    assert field.compressed_bytes < field.stored_bytes / 3
    assert field.stored_bytes == 2 * waves.size
    back, true = (
        xarray.load_dataarray(path) for path in (field.to_dense(out=tmp_path / "out.nc"), tmp_path / "in.nc")
    )
    assert {key: back.encoding[key] for key in packing} == packing
    np.testing.assert_allclose(back.astype(float), true, rtol=0, atol=bound if decoded else 1.001 * bound)


@pytest.mark.parametrize(
    "encoding", [{"_FillValue": 0.0}, {"dtype": "i2", "scale_factor": 0.5}, {"dtype": "f2"}]
)
def test_an_encoding_that_would_change_values_is_dropped(rng, encoding, tmp_path):
    x = xarray.DataArray(rng.standard_normal((50, 60)) * 300, name="noise")
    x.encoding = encoding
    back = xarray.load_dataarray(hosvd.compress(x, max_abs_error=9).to_dense(out=tmp_path / "x.nc"))
    np.testing.assert_allclose(back, x, rtol=0, atol=9)


def test_other_variables_and_other_files_are_never_replaced(run, tmp_path):
    packed = hosvd.compress(run[["u", "area"]], max_error=0.1)
    (tmp_path / "notes.nc").write_text("notes")
    for name in "all.nc", "all.zarr":
        packed.to_dense(out=tmp_path / name)
    for name in "all.nc", "all.zarr", "notes.nc":
        with pytest.raises(ValueError, match="would be lost"):
            packed["u"].to_dense(out=tmp_path / name)
    with xarray.open_dataset(tmp_path / "all.nc") as opened, pytest.raises(ValueError, match="input is read"):
        hosvd.compress(opened, tmp_path / "all.nc", max_error=0.1)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, TypeError, "give a bound"),
        ({"max_error": {"v": 0.1}}, ValueError, r"names \['v'\]"),
        ({"max_abs_error": {"u": -1}}, ValueError, "max_abs_error"),
        ({"max_error": 0.1, "mask": True}, TypeError, "where"),
        ({"max_error": 0.1, "standardize": 0}, ValueError, "dimensions"),
    ],
)
def test_bad_options(run, options, error, message):
    with pytest.raises(error, match=message):
        hosvd.compress(run, **options)


def test_an_attribute_that_needs_pickle_is_refused_before_the_work(run, tmp_path):
    with pytest.raises(TypeError, match="without pickle"):
        hosvd.compress(run.assign_attrs(owner=object()), tmp_path / "c.npz", max_error=0.1)
    assert not list(tmp_path.iterdir())


def test_records_and_a_long_double_attribute_are_saved(tmp_path):
    data = xarray.Dataset(
        {"rows": ("n", np.ones(3, [("mass", "f4"), ("tag", "S3")]))}, attrs={"g": np.longdouble(0.5)}
    )
    hosvd.compress(data, tmp_path / "c.npz", max_error=0)
    assert hosvd.load(tmp_path / "c.npz").to_xarray().identical(data)


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020", periods=20, tz="Europe/Oslo"),
        pd.period_range("2020", periods=20, freq="M"),
        pd.interval_range(0, 20),
        pd.CategoricalIndex(list("ab") * 10),
    ],
)
def test_the_engine_gives_back_the_types_of_pandas(index, waves, tmp_path):
    data = xarray.Dataset({"u": (("t", "y", "x"), waves), "v": ("y", index.array)}, {"y": index})
    hosvd.compress(data, tmp_path / "c.npz", max_error=0)
    assert_identical(xarray.load_dataset(tmp_path / "c.npz", engine="hosvd"), data)


@pytest.mark.filterwarnings("ignore:Duplicate dimension names")
def test_a_field_may_have_a_dimension_twice(rng):
    kernel = rng.random((70, 70))
    field = hosvd.compress(xarray.Dataset({"kernel": (("level", "level"), kernel)}), max_error=0)["kernel"]
    np.testing.assert_array_equal(field, kernel)


def test_a_small_classic_file_of_the_same_variables_is_replaced(tmp_path):
    data = xarray.Dataset({"u": (("y", "x"), np.eye(2))}, attrs={"title": "x" * 5000})
    for attrs in {}, data.attrs:
        data.drop_attrs().assign_attrs(attrs).to_netcdf(tmp_path / "x.nc", format="NETCDF3_CLASSIC")
        hosvd.compress(data, max_error=0).to_dense(out=tmp_path / "x.nc")
        assert_identical(xarray.load_dataset(tmp_path / "x.nc"), data)


DAYS = pd.date_range("2024-01-01", periods=2)


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
@pytest.mark.parametrize(
    ("labels", "stored"),
    [
        (DAYS.to_period("D"), DAYS),
        (DAYS.date, DAYS),
        (DAYS.tz_localize("UTC").tz_convert("Europe/Rome"), DAYS),
        (pd.interval_range(0, 2), ["(0, 1]", "(1, 2]"]),
        (pd.CategoricalIndex(["b", "a"]), ["b", "a"]),
        (pd.CategoricalIndex([20, 10]), [20, 10]),
        (pd.Index([1, "X"]), ["1", "X"]),
    ],
)
def test_labels_of_pandas_are_written_in_types_that_files_have(tmp_path, labels, stored, suffix):
    x = xarray.DataArray(np.ones((2, 3)), {"a": ("a", labels, {"note": "kept"})}, ("a", "b"), name="u")
    field = hosvd.compress(x, max_abs_error=0.1)
    field.to_dense(out=tmp_path / f"back{suffix}")
    back = xarray.load_dataset(tmp_path / f"back{suffix}")
    assert (back.indexes["a"].tolist(), back["a"].attrs) == (list(stored), {"note": "kept"})
    assert field.to_xarray().indexes["a"].tolist() == list(labels)
