import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hosvd

WELLS = ["+1", "007", "=1+1", "@a", "NA", 'a,"b"', "x", "語"]
MODES = "--modes well,nm/s,day --value v"


@pytest.fixture
def table(x, tmp_path):
    labels = [WELLS, np.arange(-4, 5) / 2, pd.date_range("2024-01-01", periods=30)]
    index = pd.MultiIndex.from_product(labels, names=["well", "nm/s", "day"])
    table = pd.DataFrame({"v": x.ravel()}, index).reset_index()
    table.to_csv(tmp_path / "long.csv", sep=";", decimal=",", index=False)
    table[::2].to_csv(tmp_path / "half.csv", index=False)
    return table


def cells(path):
    """Text is what stands in quotes, and all else is a number."""
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))


def test_a_table_becomes_labelled_factors(run, table):
    summary = run(f"cp long.csv {MODES} -r 2 -o m.npz --factors out").summary
    assert summary["modes"] == run("info m.npz").summary["modes"] == "well, nm/s, day"
    model = hosvd.load("m.npz")
    np.testing.assert_allclose(model.predict(table), table["v"], rtol=1e-5)
    names = ["mode0-well.csv", "mode1-nm_s.csv", "mode2-day.csv", "weights.csv"]
    assert sorted(path.name for path in Path("out").iterdir()) == names
    wells, waves, days, weights = (cells(f"out/{name}") for name in names)
    assert wells[0] == ["well", "component0", "component1"]
    assert [row[0] for row in wells[1:]] == ["'+1", "007", "'=1+1", "'@a", "NA", 'a,"b"', "x", "語"]
    assert (waves[1][0], days[1][0]) == (-2, "2024-01-01")
    for rows, factor in zip((wells, waves, days), model.factors, strict=True):
        assert [row[1:] for row in rows[1:]] == factor.tolist()
    assert [row[1] for row in weights[1:]] == model.weights.tolist()


def test_the_files_of_a_plain_tucker_model_rebuild_the_tensor(run, x):
    assert run("tucker x.npy -r 2 --factors .").status == 0
    core = np.reshape([row[-1] for row in cells("core.csv")[1:]], (2, 2, 2))
    factors = [np.array(cells(f"mode{mode}.csv")[1:])[:, 1:] for mode in range(3)]
    np.testing.assert_allclose(hosvd.Tucker(core, factors).to_dense(), x)


@pytest.mark.parametrize("absent", ["zero", "missing"])
def test_absent_rows(run, table, absent):
    expected = hosvd.CPD(1).fit(hosvd.from_table(table[::2], list(table)[:3], "v", absent=absent))
    summary = run(f"cp half.csv {MODES} -r 1 --absent {absent}").summary
    assert float(summary["relative error"]) == pytest.approx(expected.relative_error, rel=1e-4)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("cp long.csv -r 1", "name its columns with --modes"),
        ("cp x.npy -r 1 --value v", "--value is for a table"),
        (f"cp long.csv {MODES} -r 1 --shape 2,2", "--shape cannot be used with --modes"),
        (f"cp long.csv {MODES} -r 1 --missing", "use --absent missing"),
        (f"tucker half.csv {MODES} -r 1 --absent missing", "without --hooi"),
        ("cp long.csv --modes well,day --value v -r 1", "more than once"),
        ("cp x.npy -r 1 --factors x.npy", "needs a folder"),
        ("cp x.npy -r 1 --factors no/such", "does not exist"),
        ("cp x.npy -r 1 --factors . -o weights.csv", "also uses that file"),
    ],
)
@pytest.mark.usefixtures("table")
def test_the_cause_is_named(run, line, cause):
    assert run(line).failed_with(cause)


@pytest.mark.usefixtures("x")
def test_a_folder_never_mixes_two_models(run):
    for _ in range(2):
        assert run("tucker x.npy -r 1 --factors out").status == 0
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    assert run("cp x.npy -r 1 --factors out").failed_with("has core.csv")
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


@pytest.mark.usefixtures("table")
def test_a_numbered_mode_can_be_drawn_as_categories(run):
    assert run(f"cp long.csv {MODES} -r 1 --plot p.svg --categorical nm").failed_with("got 'nm'")
    assert run(f"cp long.csv {MODES} -r 1 --plot p.svg --categorical nm/s").status == 0
    # A scale would have a true minus sign.
    assert Path("p.svg").read_text("utf-8").count("<!-- -1.5 -->") == 1
