from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray

import hosvd


def test_an_array_and_its_bounds(run, x):
    summary = run("impute gaps.npy -o filled.h5 --low low.npy --high high.npy --level 0.8").summary
    expected = hosvd.impute(np.load("gaps.npy"))
    assert summary["filled"] == f"{np.isnan(np.load('gaps.npy')).sum()} of 2,160 entries"
    np.testing.assert_allclose(hosvd.read_tensor("filled.h5"), x, atol=1e-3)
    np.testing.assert_array_equal([np.load("low.npy"), np.load("high.npy")], expected.interval(0.8))


def test_a_store_is_replaced_unless_it_holds_the_input(run, x):
    pytest.importorskip("zarr")
    for shift in 0, 1:
        np.save("whole.npy", x[0] + shift)
        assert run("impute whole.npy -o filled.zarr").status == 0
    np.testing.assert_array_equal(hosvd.read_tensor("filled.zarr"), x[0] + 1)
    np.save("filled.zarr/x.npy", x)
    assert run("impute filled.zarr/x.npy -o filled.zarr").failed_with("it holds 'x.npy'")


def test_labels_reach_a_table_and_netcdf(run, x):
    coords = {
        "site": list("abcdefgh"),
        "depth": np.arange(9) / 2,
        "day": pd.date_range("2024-01-01", periods=30),
    }
    holed = xarray.DataArray(np.load("gaps.npy"), coords, name="salt", attrs={"units": "g/kg"})
    holed.to_netcdf("in.nc")
    holed.to_dataframe().dropna().to_csv("in.csv")
    assert run("impute in.csv --modes site,depth,day --value salt -o out.csv").status == 0
    table = pd.read_csv("out.csv")
    assert list(table) == [*coords, "salt", "salt_low", "salt_high", "salt_observed"]
    np.testing.assert_allclose(table["salt"], x.ravel(), atol=1e-3)
    assert run("impute in.nc --variable salt -o out.nc").status == 0
    assert run("cp out.nc --variable salt -r 1 --categorical depth --plot p.svg").status == 0
    found = xarray.load_dataset("out.nc")
    xarray.testing.assert_allclose(found["salt"], holed.copy(data=x), atol=1e-3)
    assert found["salt_low"].attrs == {"units": "g/kg"}


DAYS = pd.date_range("2024-01-01", periods=2)


@pytest.mark.parametrize("days", [DAYS.date, DAYS.tz_localize("UTC").tz_convert("Europe/Rome")])
def test_outputs_have_the_labels_and_the_name_of_the_input(run, days):
    table = pd.DataFrame({"day": days.repeat(2), "depth": np.float32([0.1, 0.7] * 2), "salt": 1.0})
    table[:3].to_parquet("in.parquet")
    assert run("impute in.parquet --modes day,depth --value salt -o out.nc").status == 0
    xarray.load_dataset("out.nc")["salt"].to_netcdf("salt.nc")
    assert run("impute salt.nc -o out.csv").status == 0
    lines = Path("out.csv").read_text().splitlines()
    assert lines[0].startswith('"day","depth","salt",')
    assert lines[1].startswith('"2024-01-01",0.1,1.0,')


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("gaps.npy -o gaps.npy", "also uses that file"),
        ("gaps.npy -o out.npy --low low.csv", "cannot write 'low.csv'"),
        ("gaps.npy -o out.npy --level 95", "--level"),
        ("sparse.tns -o out.npy", "--absent missing"),
    ],
)
@pytest.mark.usefixtures("x")
def test_the_cause_is_named(run, line, cause):
    assert run(f"impute {line}").failed_with(cause)
    assert not Path("out.npy").exists()
