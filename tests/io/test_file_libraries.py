"""What netCDF4, h5py, zarr and xarray can write is read as they mean it, with its coordinates and attributes."""

import os
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import dask.array
import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray
import zarr

import hosvd
from hosvd import read_tensor

X = np.arange(120.0).reshape(4, 5, 6)
CLASSIC = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
DAYS = pd.date_range("2020-02-27", periods=4)

pytestmark = pytest.mark.filterwarnings("ignore:::zarr")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def as_read(x):
    """As the solvers and `compress` see it, with NaN in the gaps."""
    return np.asarray(hosvd.compress(x, max_error=0))


def new_netcdf(format="NETCDF4", dims=("t", "y", "x")):
    file = netCDF4.Dataset("x.nc", "w", format=format)
    for dim, size in zip(dims, (None, 5, 6), strict=True):
        file.createDimension(dim, size)
    return file


def field():
    coords = {
        "time": DAYS,
        "site": list("abcde"),
        "x": ("x", np.arange(6) / 2, {"units": "km"}),
        "depth": (("site", "x"), X[0]),
        "height": 2.0,
    }
    return xarray.DataArray(X, coords, ("time", "site", "x"), "u", {"units": "K"})


def test_netcdf4_is_not_plain_hdf5():
    with new_netcdf() as file:
        file.createVariable("y", "f8", ("t", "y", "x"))[:4] = X
        file.createVariable("t", "i4", ("t",))[:] = [3, 4, 5, 6, 7]
        packing = "zlib" if sys.platform == "win32" else "zstd"  # netCDF4's wheel has no plug-ins there
        file.createGroup("run").createVariable("u", "f8", ("t", "x"), compression=packing)[:] = X[0]
    np.testing.assert_array_equal(read_tensor("x.nc"), [*X, np.full((5, 6), np.nan)])
    inner = read_tensor("x.nc", variable="/run/u")
    assert (inner.name, list(inner.labels["t"]), inner[...].tolist()) == ("u", [3, 4, 5, 6, 7], X[0].tolist())


@pytest.mark.parametrize("format", CLASSIC)
def test_classic_netcdf_is_read_whole_or_not_at_all(format, tmp_path):
    with new_netcdf(format, dims := ("durée", "y", "x")) as file:
        file.setncatts({"mode": "prévision", "levels": [1.5, 2]})
        file.createVariable("u", "f4", dims)[:] = X
    x = read_tensor("x.nc")
    assert (x.dims, x[...].tolist()) == (dims, X.tolist())
    (tmp_path / "cut.nc").write_bytes((tmp_path / "x.nc").read_bytes()[:-8])
    with pytest.raises(ValueError, match=r"cannot read 'cut\.nc' as a netCDF file: it is cut off"):
        read_tensor("cut.nc")


@pytest.mark.parametrize("format", CLASSIC)
@pytest.mark.parametrize("with_records", [0, 1, 3])
@pytest.mark.parametrize("records", [0, 1, 4])
def test_classic_netcdf_of_any_layout(format, with_records, records, rng):
    """Slices of odd sizes are padded in a record, unless it holds just one."""
    types = ["i1", "i2", "i4", "f4", "f8", *(["u1", "u2", "u4", "i8", "u8"] * format.endswith("DATA"))]
    written = {}
    with new_netcdf(format) as file:
        file.createVariable("scalar", "i2", ()).note = "a\0b"
        for place, dtype in enumerate(types):
            dims, shape = (("t", "y"), (records, 5)) if place < with_records else (("x", "y"), (6, 5))
            variable = file.createVariable(f"é{dtype}", dtype, dims)
            variable.sizes = np.ones(3, dtype)
            variable[: shape[0]] = written[variable.name] = rng.integers(100, size=shape).astype(dtype)
    for name, values in written.items():
        for index in ..., np.s_[1:, ::-2]:
            np.testing.assert_array_equal(
                read_tensor("x.nc", variable=name)[index], values[index], strict=True
            )


def test_a_cut_is_seen_in_classic_netcdf_with_room_after_its_header(tmp_path):
    with new_netcdf("NETCDF3_CLASSIC") as file:
        file.history = "x" * 500
        file.createVariable("u", "f4", ("t", "y", "x"))[:] = X
        del file.history
    np.testing.assert_array_equal(read_tensor("x.nc"), X)
    (tmp_path / "cut.nc").write_bytes((tmp_path / "x.nc").read_bytes()[:-8])
    with pytest.raises(ValueError, match="cut off"):
        read_tensor("cut.nc")


@pytest.mark.parametrize(
    ("dtype", "attributes", "valid"),
    [
        ("i2", {"valid_range": np.int16([10, 100])}, (10, 100)),
        ("f4", {"valid_min": 10.0}, (10, 119)),
        ("i1", {"valid_max": np.int8(-56), "valid_min": np.int8(9), "_Unsigned": "true"}, (9, 119)),
        (
            "i2",
            {"valid_range": np.int16([10, 100]), "scale_factor": np.float32(-0.1), "add_offset": 7.0},
            (10, 100),
        ),
        ("i2", {"valid_range": np.float32([20, 100]), "scale_factor": np.float32(2)}, (10, 50)),
    ],
)
def test_a_valid_range_holds_whoever_opens_the_file(dtype, attributes, valid):
    with new_netcdf() as file:
        variable = file.createVariable("u", dtype, ("t", "y", "x"))
        variable[:] = X
        variable.setncatts(attributes)
    values = X * attributes.get("scale_factor", 1) + attributes.get("add_offset", 0)
    expected = np.where((valid[0] <= X) & (valid[1] >= X), values, np.nan)
    with netCDF4.Dataset("x.nc") as first, h5py.File("x.nc") as second, xarray.open_dataset("x.nc") as third:
        for x in read_tensor("x.nc"), first["u"], second["u"], third.u, third.u.chunk(), third.u.compute():
            np.testing.assert_allclose(as_read(x), expected, atol=1e-5)
        assert first["u"].mask
        assert not np.isnan(as_read(third.u - 1e3)).any()  # which keeps the attributes


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_64BIT", 2, 3])
def test_coordinates_and_attributes_are_kept(format):
    data = field()
    if isinstance(format, str):
        data.to_netcdf(
            "x", format=format, encoding={"u": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}}
        )
    else:
        data.to_zarr("x", zarr_format=format)
    x = pickle.loads(pickle.dumps(read_tensor("x")))
    xarray.testing.assert_identical(xarray.DataArray(np.asarray(x), x.coords, x.dims, x.name, x.attrs), data)
    assert x.encoding["dtype"] == ("i2" if isinstance(format, str) else "f8")
    hosvd.HOSVD(2).fit(x).save("model.npz")
    assert hosvd.load("model.npz").labels["time"].equals(DAYS)


def test_times_in_other_calendars_and_unknown_units():
    with new_netcdf() as file:
        file.createVariable("u", "f8", ("t", "y", "x"))[:] = X
        for dim, units in ("t", "days since 2001-02-28"), ("y", "seasons since 1990-01-01"):
            variable = file.createVariable(dim, "i4", (dim,))
            variable[:] = np.arange(len(variable))
            variable.setncatts({"units": units, "calendar": "360_day"})
    labels = read_tensor("x.nc").labels
    assert ([date.day for date in labels["t"]], list(labels["y"])) == ([28, 29, 30, 1], [0, 1, 2, 3, 4])


def test_the_scales_and_attributes_of_hdf5():
    with h5py.File("x.h5", "w") as file:
        file["u"], file["site"], file["edges"] = X[0], list("abcde"), np.arange(7)
        for dimension, name in zip(file["u"].dims, ("site", "edges"), strict=True):
            file[name].make_scale()
            dimension.attach_scale(file[name])
        file["u"].attrs.update(units=np.bytes_("K"), grid=file["edges"].ref, nothing=h5py.Empty("f4"))
    x = pickle.loads(pickle.dumps(read_tensor("x.h5")))
    assert (x.dims, list(x.labels["site"]), x.attrs) == (("site", "edges"), list("abcde"), {"units": "K"})


def test_the_filters_of_hdf5plugin_need_no_import_by_the_user():
    hdf5plugin.register()  # in place of those of netCDF4, with which h5py cannot write
    filters = {"a": hdf5plugin.Blosc(), "b": hdf5plugin.Zstd(), "c": hdf5plugin.Bitshuffle()}
    with h5py.File("x.h5", "w", userblock_size=2048) as file:
        for name, options in filters.items():
            file.create_dataset(name, data=np.ones((40, 50)), **options)
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[...].sum())"
    sent = pickle.dumps(read_tensor("x.h5", variable=list(filters)))
    plain = {name: value for name, value in os.environ.items() if name != "HDF5_PLUGIN_PATH"}
    for env in plain, os.environ:  # netCDF4 sets that variable
        assert (
            subprocess.check_output([sys.executable, "-c", script], input=sent, env=env).strip() == b"6000.0"
        )


def test_links_and_virtual_datasets_are_followed(tmp_path):
    (tmp_path / "run").mkdir()
    with h5py.File("run/frames.h5", "w") as file:
        file["data"] = X
        file["hard"], file["soft"], file["broken"] = (
            file["data"],
            h5py.SoftLink("/data"),
            h5py.SoftLink("/no"),
        )
    with h5py.File("run/linked.h5", "w") as file:
        file["entry/data"] = h5py.ExternalLink("frames.h5", "data")
    with h5py.File("run/virtual.h5", "w") as file:
        layout = h5py.VirtualLayout(X.shape, X.dtype)
        layout[:] = h5py.VirtualSource("frames.h5", "data", X.shape)
        file.create_virtual_dataset("u", layout)
    for name, variable in (
        ("frames", None),
        ("frames", "hard"),
        ("frames", "soft"),
        ("linked", None),
        ("virtual", None),
    ):
        np.testing.assert_array_equal(x := read_tensor(f"run/{name}.h5", variable=variable), X)
        with pytest.raises(ValueError, match="is read from there"):
            hosvd.compress(x, "run/frames.h5", max_error=0)
    command = [sys.executable, "-m", "hosvd", "tucker", "run/linked.h5", "--rank", "1", "-o", "run/frames.h5"]
    assert b"is read from there" in subprocess.run(command, capture_output=True).stderr
    os.remove("run/frames.h5")
    for name, variable in ("linked", "entry/data"), ("virtual", None):
        with pytest.raises(ValueError, match=f"cannot read 'run/{name}.h5'"):
            read_tensor(f"run/{name}.h5", variable=variable)


@pytest.mark.parametrize("fields", [[("real", ">f8"), ("imag", ">f8")], [("Im", "i2"), ("Re", "i2")]])
def test_complex_numbers_as_pairs(fields):
    pairs = np.empty(X.shape, fields)
    for name, _ in fields:
        pairs[name] = X if name.lower().startswith("r") else -X
    with h5py.File("x.h5", "w") as file:
        file["z"] = pairs
        np.testing.assert_array_equal(as_read(file["z"]), X - 1j * X)
    np.testing.assert_array_equal(read_tensor("x.h5"), X - 1j * X)


def test_steps_are_aligned_by_their_coordinates():
    data = field()
    for step in range(3):
        part = data[step : step + 1]
        [part, part[:, ::-1, [2, 0, 1, 5, 4, 3]], part.T][step].assign_attrs(step=step).to_netcdf(
            f"{step}.nc"
        )
    x = pickle.loads(pickle.dumps(read_tensor(["0.nc", "1.nc", "2.nc"])))
    np.testing.assert_array_equal(x[:, 0, ::-2, [4, 0]], X[:3, None][:, 0, ::-2, [4, 0]])
    np.testing.assert_array_equal(as_read(x), X[:3, None])
    assert (x.dims, x.attrs) == (("step", "time", "site", "x"), {"units": "K"})
    assert x.labels["step"].equals(DAYS[:3])
    assert set(x.coords) == {"step", "site", "x", "depth", "height"}


def test_a_time_labels_the_steps_whatever_else_varies():
    for step, day in enumerate(DAYS):
        xarray.DataArray(X[step], {"altitude": 2.0 + step, "valid": day}, ("y", "x")).to_netcdf(f"{step}.nc")
    assert read_tensor([f"{step}.nc" for step in range(4)]).labels["step"].equals(DAYS)


def test_steps_may_differ_in_their_times_but_not_in_their_grid():
    data = field()
    data[:2].to_netcdf("0.nc"), data[2:].to_netcdf("1.nc")
    x = read_tensor(["0.nc", "1.nc"])
    assert (list(x.labels["time"]), x[...].ravel().tolist()) == ([0, 1], X.ravel().tolist())
    data[:2].assign_coords(x=data.x + 0.5).to_netcdf("shifted.nc")
    with pytest.raises(ValueError, match=r"'shifted.nc' lacks 1 of the 6 labels that '0.nc' has in 'x'"):
        read_tensor(["0.nc", "shifted.nc"])
    curved = data.drop_vars(["site", "x"])
    curved.to_netcdf("0.nc"), curved[:, ::-1].to_netcdf("1.nc")
    with pytest.raises(ValueError, match=r"'1.nc' has other values of 'depth' than '0.nc'"):
        read_tensor(["0.nc", "1.nc"])


def test_an_index_reads_only_its_steps():
    for step in range(7):
        np.save(f"{step}.npy", X[0] + step)
    x = read_tensor([f"{step}.npy" for step in range(7)])
    for step in 1, 2, 4, 5:
        os.remove(f"{step}.npy")
    assert x[::-3, 0, 0].tolist() == [6, 3, 0]
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("u", (200, 400, 400), "f4", chunks=(1, 400, 400), fillvalue=1)
    x = read_tensor("x.h5")
    for index in np.s_[::99], np.s_[[199, 0, 80]], np.s_[:, ::50, ::2]:
        tracemalloc.start()
        part, peak = x[index], tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert part.all()
        assert peak < 5 * part.nbytes


def test_netcdf_is_read_from_several_threads_beside_xarray():
    field().to_netcdf("x.nc")
    with xarray.open_dataarray("x.nc", cache=False) as opened, ThreadPoolExecutor(4) as pool:
        arrays = [read_tensor("x.nc"), opened] * 10
        assert all(pool.map(lambda x: np.array_equal(x[1], X[1]), arrays))
        np.testing.assert_array_equal(read_tensor("x.nc"), opened)


OPENED = {
    "FileArray": ("x.nc", lambda: read_tensor("x.nc")),
    "steps": ("x.npy", lambda: read_tensor(["x.nc", "x.npy"])),
    "map": ("x.npy", lambda: np.asarray(read_tensor("x.npy"))[1:].T),
    "npz": ("x.npz", lambda: read_tensor("x.npz", variable="u")[1:]),
    "mat": ("x.mat", lambda: read_tensor("x.mat", variable="u")),
    "h5py": ("x.nc", lambda: [X, h5py.File("x.nc")["u"]]),
    "netCDF4": ("x.nc", lambda: netCDF4.Dataset("x.nc")["u"]),
    "zarr": ("x.zarr/u/zarr.json", lambda: zarr.open("x.zarr")["u"]),
    "dask": ("x.npy", lambda: dask.array.from_array(read_tensor(["x.npy"])) + 1),
    "xarray": ("x.nc", lambda: xarray.load_dataarray("x.nc")[1:]),
    "xarray of Zarr": ("x.zarr", lambda: xarray.open_dataarray("x.zarr", engine="zarr")),
    "xarray in dask": ("x.nc", lambda: xarray.open_mfdataset(["x.nc"]).u * 2),
    "Labelled": ("x.npy", lambda: hosvd.Labelled(read_tensor("x.npy"), dict.fromkeys("abc"))),
}


@pytest.mark.parametrize("kind", OPENED)
def test_no_output_replaces_its_input(kind):
    data = xarray.DataArray(X, name="u")
    data.to_netcdf("x.nc"), data.to_zarr("x.zarr")
    np.save("x.npy", X), np.savez("x.npz", u=X, v=X), scipy.io.savemat("x.mat", {"u": X, "v": X})
    path, x = OPENED[kind][0], OPENED[kind][1]()
    outputs = [path]
    if sys.platform != "win32":  # where links take a privilege
        os.symlink(path, "link")
        outputs.append("link")
    for output in outputs:
        with pytest.raises(ValueError, match="is read from there"):
            hosvd.compress(x, output, max_error=0)
        with pytest.raises(ValueError, match="is read from there"):
            hosvd.write_tensor(output, x, format="npy")


def test_nor_the_file_of_a_mask_or_of_a_models_array():
    np.save("x.npy", X)
    with pytest.raises(ValueError, match="is read from there"):
        hosvd.compress(X, "x.npy", max_error=0, mask=read_tensor("x.npy"))
    with pytest.raises(ValueError, match="is read from there"):
        hosvd.Tucker(read_tensor("x.npy"), [np.eye(n) for n in X.shape]).to_dense(out="x.npy")


@pytest.mark.parametrize("module", ["netCDF4", "xarray.backends.locks"])
def test_a_missing_library_is_named_with_its_extra(module, monkeypatch):
    field().to_netcdf("x.nc")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"pip install {module.partition('.')[0]}, .*\[netcdf\]"):
        read_tensor("x.nc")
