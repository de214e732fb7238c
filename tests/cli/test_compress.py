import os

import h5py
import netCDF4
import numpy as np
import pytest
import xarray
from oracles import relative

import hosvd


@pytest.mark.parametrize("output", ["back.npy", "back.zarr"])
def test_there_and_back(run, x, output):
    summary = run("compress x.npy --max-error 1e-3 -o c.npz").summary
    assert summary["size"].startswith(f"{os.path.getsize('c.npz'):,} bytes")
    assert run("info c.npz").summary.items() < summary.items()
    for _ in range(2):
        assert run(f"reconstruct c.npz -o {output}").summary["shape"] == "8 x 9 x 30"
    back = np.asarray(hosvd.read_tensor(output))
    assert relative(back, x) == pytest.approx(float(summary["relative error"]), rel=1e-4)
    assert np.abs(back - x).max() == pytest.approx(float(summary["largest error"]), rel=1e-4)
    assert run(f"info {output}").summary["shape"] == "8 x 9 x 30"


def test_several_variables_are_standardised_and_reported(run, x):
    with h5py.File("run.h5", "w") as file:
        file["wind"], file["pressure"] = x, 101_325 + x[::-1]
    assert {"error of wind", "error of pressure"} < set(
        run("compress run.h5 --max-error 1e-3 -o c.npz").summary
    )
    summary = run("compress run.h5 --variable wind --variable pressure --max-error 1e-3 -o c.npz").summary
    error = np.sqrt(np.mean((hosvd.load("c.npz")[0] - x) ** 2)) / x.std()
    assert float(summary["error of wind"]) == pytest.approx(error, rel=1e-2)
    assert float(summary["error of pressure"]) < 1.5e-3
    assert "error of slice 7" in run("compress x.npy --standardize 0 --max-error 1e-3 -o c.npz").summary


def test_steps_in_a_shell_s_order_go_by_their_numbers(run, x):
    names = [f"step{step}.raw" for step in range(30)]
    for step, name in enumerate(names):
        x[..., step].tofile(name)
    options = "--shape 8,9 --dtype float64"
    for given, expected in (sorted(names), x), (names[::-1], x[..., ::-1]):
        result = run(f"compress {' '.join(given)} {options} --max-error 0 -o c.npz")
        assert ("order of their numbers" in result.err) == (expected is x)
        np.testing.assert_array_equal(hosvd.load("c.npz"), np.moveaxis(expected, 2, 0))
    assert run(f"tucker {' '.join(names)} {options} --rank 2 -o t.npz").summary["shape"] == "30 x 8 x 9"
    assert run("reconstruct t.npz -o back.npy").status == 0
    assert relative(np.load("back.npy"), np.moveaxis(x, 2, 0)) < 1e-12
    assert run(f"compress {' '.join(names)} {options} --max-error 0 -o step7.raw").failed_with("also uses")


@pytest.mark.usefixtures("x")
def test_gaps(run):
    assert run("compress gaps.npy --max-error 0.01 -o c.npz").failed_with("use --missing")
    assert "gaps" in run("compress gaps.npy --missing --max-error 0.01 -o c.npz").summary["array"]
    np.testing.assert_array_equal(np.isnan(hosvd.load("c.npz")), np.isnan(np.load("gaps.npy")))
    assert run("reconstruct c.npz -o back.zarr").status == 0
    assert float(run("cp back.zarr --rank 2").summary["relative error"]) < 0.011


@pytest.mark.usefixtures("x")
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("compress x.npy -o c.npz", "--max-error"),
        ("compress x.npy --max-abs-error u=1 -o c.npz", "NAME=E"),
        ("compress x.npy --max-abs-error small -o c.npz", "expected a number"),
        ("compress x.npy --max-abs-error 1 --standardize 0 -o c.npz", "--max-error"),
        ("compress sparse.tns --max-error 0.1 -o c.npz", "not a dense array"),
        ("compress x.npy --max-error 0.1 --standardize time -o c.npz", "no names"),
        ("compress x.npy --max-error 0.1 -o x.npy", "also uses"),
        ("reconstruct x.npy -o y.npy", "not a model"),
    ],
)
def test_refusals(run, line, cause):
    assert run(line).failed_with(cause)


@pytest.mark.parametrize(
    "line",
    [
        "run1.1.h5 run1.2.h5 run1.10.h5 run1.11.h5",
        "out.h5.1 out.h5.2 out.h5.10",
        "t0.0.h5 t0.25.h5 t0.5.h5 t2.0.h5 t10.0.h5",
        "t0p25.h5 t0p5.h5 t0p75.h5",
        "t5.0e-02.h5 t5.0e-01.h5 t2.0e+00.h5 t1.0e+01.h5",
        "t5e-05.h5 t0.0001.h5",
        "u_-10.h5 u_-5.h5 u_0.h5 u_5.h5 u_10.h5",
        "u-1.h5 u-2.h5 u-10.h5 u-final.h5",
    ],
)
def test_the_numbers_in_names(run, line):
    names = line.split()
    for step, name in enumerate(names):
        with h5py.File(name, "w") as file:
            file["x"] = np.full((2, 2), step)
    assert run(f"compress {' '.join(sorted(names))} --max-error 0 -o all.npz").status == 0
    assert hosvd.load("all.npz").to_dense()[:, 0, 0].tolist() == list(range(len(names)))


def test_no_file_of_an_input_store_is_replaced(run, x):
    hosvd.compress(x, max_error=0).to_dense(out="x.zarr")
    assert run("compress x.zarr --max-error 0.1 -o x.zarr/zarr.json").failed_with("also uses")


@pytest.fixture
def climate(tmp_path):
    """run.nc: a packed temperature with gaps, a wind, bounds of time, and a calendar of 360 days."""
    t, y, x = np.ogrid[:6, :30, :40]
    heat = np.where(x + y < 60, 280 + 10 * np.sin(x / 7 + t) * np.cos(y / 9), np.nan)
    days = {"units": "days since 1850-1-1", "calendar": "360_day", "bounds": "edges"}
    data = xarray.Dataset(
        {
            "heat": (("time", "y", "x"), heat, {"units": "K"}),
            "wind": (("time", "y", "x"), np.sin(x / 5 + y / 3 - t).astype("f4")),
            "edges": (("time", "two"), 30.0 * np.add.outer(np.arange(6), [0, 1])),
        },
        {"time": ("time", 30.0 * np.arange(6) + 15, days), "y": np.arange(30.0), "height": 2.0},
        {"title": "a run"},
    )
    packing = {"dtype": "i2", "scale_factor": 0.001, "add_offset": 280.0, "_FillValue": -32767}
    data.to_netcdf(
        tmp_path / "run.nc", encoding={"heat": packing, "wind": {"_FillValue": None}}, unlimited_dims=["time"]
    )
    return xarray.load_dataset(tmp_path / "run.nc")


def test_a_netcdf_file_comes_back_with_the_same_types_and_attributes(run, climate):
    summary = run("compress run.nc --max-abs-error 0.01 --max-abs-error heat=0.1 -o c.npz").summary
    stored = climate.heat.size * (2 + 4)
    assert float(summary["compression"].split()[0]) == pytest.approx(
        stored / os.path.getsize("c.npz"), rel=0.02
    )
    assert run("info c.npz").summary.items() < summary.items()
    for _ in range(2):
        assert run("reconstruct c.npz -o back.nc").summary["fields"] == "heat, wind"
    with netCDF4.Dataset("run.nc") as old, netCDF4.Dataset("back.nc") as new:
        assert list(new.variables) == list(old.variables)
        assert new.dimensions["time"].isunlimited()
        for name, variable in old.variables.items():
            assert new[name].dtype == variable.dtype
            np.testing.assert_equal(vars(new[name]), vars(variable))
    for back in xarray.load_dataset("back.nc"), hosvd.load("c.npz").to_xarray():
        assert 0.05 < abs(back.heat - climate.heat).max() <= 0.1
        assert abs(back.wind - climate.wind).max() <= 0.01
        xarray.testing.assert_identical(back.drop_vars(["heat", "wind"]), climate.drop_vars(["heat", "wind"]))
    assert run("reconstruct c.npz -o back.npy").failed_with(".nc or .zarr")
    assert run("reconstruct c.npz --variable wind -o back.npy").summary["shape"] == "6 x 30 x 40"
    assert run("reconstruct c.npz --variable rain -o back.npy").failed_with("no field 'rain'")


def test_one_variable_is_an_array_that_keeps_its_file_s_description(run, climate):
    assert (
        run("compress run.nc --variable wind --max-rms-error 0.01 -o c.npz").summary["modes"] == "time, y, x"
    )
    assert run("reconstruct c.npz -o back.npy").status == run("reconstruct c.npz -o back.zarr").status == 0
    back = xarray.open_zarr("back.zarr")
    np.testing.assert_array_equal(back.wind, np.load("back.npy"))
    xarray.testing.assert_identical(back.drop_vars("wind"), climate.drop_vars(["heat", "wind"]))
    assert run("compress back.zarr --max-error 0 -o again.npz").summary["largest error"] == "0"
    assert run("compress run.nc --variable rain --max-error 0.1 -o c.npz").failed_with("rain")


@pytest.mark.filterwarnings("ignore:Duplicate dimension", "ignore:.*multiple fill values")
def test_gaps_that_xarray_does_not_write_and_a_square_variable(run):
    z = np.sin(np.add.outer(np.arange(70), np.arange(70)) / 9)
    with netCDF4.Dataset("odd.nc", "w") as file:
        for dim, size in ("t", 2), ("y", 70), ("x", 70):
            file.createDimension(dim, size)
        file.createVariable("half", "i2", ("t", "y", "x"))[0] = 1000 * z
        file.createVariable("square", "f4", ("y", "y"))[:] = z
        marked = file.createVariable("marked", "f4", ("y", "x"), fill_value=-999)
        marked[:] = np.select([z > 0.9, z < -0.9], [-999, -888], z)
        marked.missing_value = np.float32(-888)
    assert run("compress odd.nc --max-abs-error 0.01 -o c.npz").status == 0
    assert run("reconstruct c.npz -o back.nc").status == 0
    with netCDF4.Dataset("odd.nc") as old, netCDF4.Dataset("back.nc") as new:
        for name, variable in old.variables.items():
            assert new[name].dtype == variable.dtype
            np.testing.assert_allclose(new[name][:].filled(77), variable[:].filled(77), rtol=0, atol=0.01)


def test_a_file_that_is_cut_off(run, climate):
    climate[["wind"]].to_netcdf("cut.nc", format="NETCDF3_CLASSIC")
    os.truncate("cut.nc", 20_000)
    assert run("compress cut.nc --max-error 0.1 -o c.npz").failed_with("cut off")
