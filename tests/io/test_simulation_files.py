"""HDF5, netCDF, Zarr, raw binary, and many files as steps."""

import warnings

import h5py
import netCDF4
import numpy as np
import pytest
import xarray
import zarr
from oracles import relative

import hosvd
from hosvd import read_tensor

X = np.add.outer(np.arange(4.0), np.outer(np.arange(5), np.arange(6))).astype(np.float32)
GAPS = X == 3


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def as_read(x):
    return np.asarray(hosvd.compress(x, max_error=0))


def test_hdf5():
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("run/u", data=X.astype(">f4"), chunks=(1, 5, 6), compression="gzip")
        file["grid"], file["title"], file["time"] = X[0], "a run", np.arange(4)
    x = read_tensor("x.h5")
    assert (x.shape, x.dtype, x.chunks, x.dims) == (X.shape, np.float32, (1, 5, 6), None)
    for index in ..., np.s_[::-2, 1], np.s_[[3, 0], :, None, [2, 4]], np.s_[1, 2, 3], np.s_[2:2], X > 9:
        np.testing.assert_array_equal(x[index], X[index], strict=True)
    with h5py.File("x.h5"):  # which holds a lock, where our own reads take none
        np.testing.assert_array_equal(read_tensor("x.h5", variable="/grid"), X[0])
    with pytest.raises(ValueError, match="'grid', 'run/u', 'time'"):
        read_tensor("x.h5", variable="v")


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_64BIT", 2, 3])
def test_fill_values_are_gaps_and_packed_values_are_unpacked(format):
    encoding = {
        "nan": {},
        "marked": {"_FillValue": -999.0},
        "missing": {"missing_value": 1e20, "_FillValue": None},
        "packed": {"dtype": "i2", "scale_factor": 0.5, "add_offset": -10.0, "_FillValue": 0},
        "whole": {"dtype": "i1", "_FillValue": -1},
        "zero": {"_FillValue": 0.0},
        "whole_zero": {"dtype": "i2", "_FillValue": 0},
    }
    if format == 2:  # where a fill value of 0 cannot be told from none
        encoding["packed"]["_FillValue"] = encoding["zero"]["_FillValue"] = encoding["whole_zero"][
            "_FillValue"
        ] = -1
    data = xarray.Dataset(dict.fromkeys(encoding, (("time", "y", "x"), np.where(GAPS, np.nan, X + 1))))
    with warnings.catch_warnings(action="ignore"):
        if isinstance(format, str):
            data.to_netcdf("x", format=format, encoding=encoding, unlimited_dims=["time"])
        else:
            data.to_zarr("x", zarr_format=format, encoding=encoding)
    x = read_tensor("x", variable=list(encoding))
    assert x.dims == ("variable", "time", "y", "x")
    np.testing.assert_array_equal(np.ma.getmaskarray(x[...]), [GAPS] * 7)
    np.testing.assert_array_equal(np.asarray(x), [data["nan"]] * 7)
    with pytest.raises(ValueError, match="masked values"):
        hosvd.HOSVD(2).fit(x)
    field = hosvd.compress(x, max_error=0, standardize="variable")
    assert list(field.labels["variable"]) == list(encoding)
    np.testing.assert_array_equal(field, np.asarray(x))
    if format != "NETCDF3_64BIT":
        opened = h5py.File("x") if format == "NETCDF4" else zarr.open_group("x", mode="r")
        np.testing.assert_array_equal(hosvd.compress([opened[name] for name in encoding], max_error=0), field)
    with xarray.open_dataset("x", engine="netcdf4" if isinstance(format, str) else "zarr") as opened:
        np.testing.assert_array_equal(hosvd.compress([opened[name] for name in encoding], max_error=0), field)


@pytest.fixture(params=["h5py", "h5py, streamed", "zarr", "DataArray", "DataArray of dask"])
def with_fill_values(request, block_bytes):
    stored, attributes = np.where(GAPS, -999, X.astype(float)), {"missing_value": -999}
    if "streamed" in request.param:
        block_bytes(256)
    if "h5py" in request.param:
        with h5py.File("x.h5", "w") as file:
            file.create_dataset("u", data=stored).attrs.update(attributes)
        with h5py.File("x.h5") as file:
            yield file["u"]
    elif request.param == "zarr":
        yield zarr.create_array({}, data=stored, attributes=attributes)
    else:
        array = xarray.DataArray(stored, attrs=attributes)
        yield array.chunk() if "dask" in request.param else array


def test_fill_values_are_gaps_in_an_array_that_the_user_opened(with_fill_values):
    np.testing.assert_array_equal(hosvd.compress(with_fill_values, max_error=0), np.where(GAPS, np.nan, X))
    for solver in (
        hosvd.HOOI(1, shrink=False, starts=1),
        hosvd.DistributedCPD(1, shrink=False, starts=1, rng=0),
    ):
        expected = solver.fit(X.astype(float), ~GAPS).to_dense()
        np.testing.assert_allclose(solver.fit(with_fill_values).to_dense(), expected, atol=0.01)
    with pytest.raises(ValueError, match="masked values"):
        hosvd.HOSVD(2).fit(with_fill_values)


def test_zeros_and_ones_are_numbers_where_nothing_declares_them_gaps():
    xarray.Dataset({"u": (("t", "y"), np.eye(3, dtype=int))}).to_zarr("x", zarr_format=2, consolidated=False)
    for x in read_tensor("x"), zarr.open_array("x/u"), zarr.zeros((2, 3)), zarr.ones((2, 3)):
        np.testing.assert_array_equal(hosvd.compress(x, max_error=0), x[...], strict=True)


def test_a_complex_fill_value():
    data = xarray.Dataset({"u": (("t", "y"), [[1j, 2], [1 - 2j, 1]])})
    data.to_zarr("x", encoding={"u": {"_FillValue": 1 - 2j}}, consolidated=False)
    assert read_tensor("x")[...].tolist() == [[1j, 2], [None, 1]]


@pytest.mark.parametrize("dtype", ["i2", "i4", "f4", "f8"])
def test_classic_netcdf_with_steps_that_were_never_written(dtype):
    with netCDF4.Dataset("x.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("t", None), file.createDimension("y", 3)
        file.createVariable("title", "S1", ("y",))
        file.createVariable("u", dtype, ("t", "y"))[1:3] = [[0, 1, 2], [3, 4, 5]]
    x = read_tensor("x.nc")
    assert (x.dims, x.dtype, x[...].tolist()) == (("t", "y"), dtype, [[None] * 3, [0, 1, 2], [3, 4, 5]])


def test_the_default_fill_of_netcdf_is_a_gap_except_in_bytes():
    with netCDF4.Dataset("x.nc", "w") as file:
        file.createDimension("t", 2), file.createDimension("y", 3)
        file.createVariable("u", "f4", ("t", "y"))[0] = 0
        file.createVariable("image", "u1", ("t", "y"))[:] = 255
    assert read_tensor("x.nc", variable=["u", "image"])[...].mask.sum((1, 2)).tolist() == [3, 0]
    with netCDF4.Dataset("x.nc") as first, h5py.File("x.nc") as second:
        for file in first, second:
            assert np.isnan(as_read([file["u"], file["image"]])).sum((1, 2)).tolist() == [3, 0]


@pytest.mark.parametrize(("fill", "gaps"), [(0, 0), (-9, 0), (np.nan, 3)])
def test_the_fill_value_of_a_container_is_data_if_it_is_a_number(fill, gaps):
    options = {"shape": (2, 3), "chunks": (1, 3), "dtype": "f4"}
    for format in 2, 3:
        zarr.create_array(f"{format}.zarr", fill_value=fill, zarr_format=format, **options)[0] = 1
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("u", fillvalue=fill, **options)[0] = 1
        opened = as_read([file["u"], zarr.open("2.zarr"), zarr.open("3.zarr")])
    x = read_tensor(["x.h5", "2.zarr", "3.zarr"])
    assert np.ma.count_masked(x[...]) == 3 * gaps
    for values in opened, np.asarray(x):
        np.testing.assert_array_equal(values, [[[1] * 3, [fill] * 3]] * 3)


def test_a_packed_variable_of_netcdf4_itself_is_not_cut_to_integers():
    with netCDF4.Dataset("x.nc", "w") as file:
        file.createDimension("t", 5), file.createDimension("y", 6)
        variable = file.createVariable("u", "i2", ("t", "y"), chunksizes=(1, 6))
        variable.scale_factor = 0.25
        variable[:] = X[1] / 4
        np.testing.assert_array_equal(hosvd.compress(variable, max_error=0), X[1] / 4)
        assert relative(hosvd.HOSVD().fit([variable, variable]).to_dense()[1], X[1] / 4) < 1e-6


def test_raw_binary():
    X.astype(">f8").tofile("x.raw")
    np.testing.assert_array_equal(read_tensor("x.raw", shape=X.shape, dtype=">f8"), X)
    with pytest.raises(ValueError, match=r"960 bytes, but .* takes 480"):
        read_tensor("x.raw", shape=X.shape, dtype="f4")
    with pytest.raises(ValueError, match="needs a shape"):
        read_tensor("x.raw", dtype="f8")
    with pytest.raises(ValueError, match="raw binary"):
        read_tensor("x.raw")
    with pytest.raises(TypeError, match="type of numbers"):
        read_tensor("x.raw", shape=X.shape, dtype="O")


def test_steps_of_any_format_and_type(monkeypatch, tmp_path):
    np.save("0.npy", X[0].astype(np.uint8))
    np.savez("1.npz", X[1])
    with h5py.File("2.h5", "w") as file:
        file["u"] = X[2]
    zarr.save_array("3.zarr", X[3])
    x = read_tensor(["0.npy", "1.npz", "2.h5", "3.zarr"])
    np.save("wrong.npy", X[0].T)
    with pytest.raises(ValueError, match=r"'wrong.npy' has shape \(6, 5\), but '0.npy' has shape \(5, 6\)"):
        read_tensor(["0.npy", "wrong.npy"])
    with pytest.raises(ValueError, match="empty list"):
        read_tensor([])
    monkeypatch.chdir(tmp_path.parent)
    np.testing.assert_array_equal(np.asarray(x), X, strict=True)
    assert relative(hosvd.HOSVD(2).fit(x).to_dense(), X) < 1e-5


def test_more_steps_than_files_may_be_open():
    resource = pytest.importorskip("resource")
    for step in range(300):
        np.full((2, 3), step, np.int16).tofile(f"{step}.raw")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        x = read_tensor([f"{step}.raw" for step in range(300)], shape=(2, 3), dtype="i2")
        assert x[:, 1, 2].tolist() == list(range(300))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_damaged_and_unsafe_files_are_refused_by_name(tmp_path):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("u", data=X, compression="gzip")
        file.create_dataset("outside", (2, 2), "u1", external=[("other.raw", 0, 4)])
        layout = h5py.VirtualLayout((2, 2), "u1")
        layout[:] = h5py.VirtualSource(file["outside"])
        file.create_virtual_dataset("virtual", layout)
    for name in "outside", "virtual":
        with pytest.raises(ValueError, match="lie in other files"):
            read_tensor("x.h5", variable=name)
    (tmp_path / "cut.h5").write_bytes((tmp_path / "x.h5").read_bytes()[:-40])
    with pytest.raises(ValueError, match=r"cannot read 'cut\.h5' as an HDF5 file"):
        read_tensor("cut.h5")
    zarr.save_array("x.zarr", X)
    (tmp_path / "x.zarr/c/0/0/0").write_bytes(b"nonsense")
    with pytest.raises(ValueError, match=r"cannot read 'x\.zarr' as a Zarr store"):
        read_tensor("x.zarr")[0]
    zarr.create_array("p.zarr", data=X, zarr_format=2, compressors={"id": "pickle"})
    with pytest.raises(ValueError, match="pickle"):
        read_tensor("p.zarr")


@pytest.mark.parametrize("format", [2, 3])
def test_steps_appended_after_a_store_was_consolidated(format):
    with warnings.catch_warnings(action="ignore"):
        array = zarr.open_group("x.zarr", zarr_format=format).create_array("u", data=X)
        zarr.consolidate_metadata("x.zarr")
    array.append(X)
    np.testing.assert_array_equal(read_tensor("x.zarr"), np.concatenate([X, X]))


def test_attributes_in_other_spellings():
    with h5py.File("x.h5", "w") as file:
        file["u"], file["bytes"] = np.where(GAPS, 1e20, X.astype(float)), np.full(X.shape, -56, "i1")
        file["u"].attrs["missing_value"], file["bytes"].attrs["_Unsigned"] = np.float32(1e20), "True"
        file["bytes"].attrs["missing_value"] = "none"
        file.create_dataset("bands", data=X).attrs["scale_factor"] = [1, 2, 3, 4]
    with pytest.raises(ValueError, match="scale_factor must be one number"):
        read_tensor("x.h5", variable="bands")
    x = read_tensor("x.h5", variable=["u", "bytes"])
    np.testing.assert_array_equal(np.ma.getmaskarray(x[0]), GAPS)
    assert (x[1] == 200).all()


def test_a_list_of_variables_needs_a_file_with_names():
    np.save("x.npy", X)
    zarr.create_array("x.zarr", data=X)
    for path in "x.npy", "x.zarr":
        with pytest.raises(ValueError, match="without a name, and no variable 'u'"):
            read_tensor(path, variable=["u", "v"])


@pytest.mark.parametrize("variable", ["heat", ["heat", "wind"]])
def test_steps_in_other_units_are_refused(tmp_path, variable):
    paths = [tmp_path / f"{step}.h5" for step in range(3)]
    for path, units in zip(paths, ["K", "K", "degC"], strict=True):
        with h5py.File(path, "w") as file:
            file["heat"], file["wind"] = np.ones((2, 3, 4))
            file["heat"].attrs["units"], file["wind"].attrs["units"] = units, "m/s"
    assert len(hosvd.read_tensor(paths[:2], variable=variable)) == 2
    with pytest.raises(ValueError, match=r"2\.h5' is in 'degC', but .*0\.h5' is in 'K'"):
        hosvd.read_tensor(paths, variable=variable)
