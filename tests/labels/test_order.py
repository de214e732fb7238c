"""The order of a mode's labels, and labels that are times."""

import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from hosvd import CPD, LabelWarning, from_table

MODES = ["a", "b"]
IN_ORDER = [
    ["8:00", "9:30", "10:00", "100:00"],
    ["8:00:05", "8:00:10.5", "10:00:00"],
    ["8:00-9:00", "10:00-11:00", "23:00-0:00"],
    ["12:00 AM", "9:00 AM", "12:00 PM", "1:00 PM"],
    ["9am", "11am", "2pm"],
    ["1/13/24", "10/13/24", "1/13/25"],
    ["31/12/23", "13/01/24", "02/02/24"],
    ["31.12.23", "01.02.24", "02.02.24"],
    ["1/13/24 9:00", "1/13/24 10:00", "2/1/24"],
    ["9-Dec-23", "13-Jan-24", "1-Feb-24"],
    ["Nov-23", "Dec-23", "Jan-24"],
    ["30DEC2023", "02JAN2024", "01FEB2024"],
    ["Aug 2024", "Sept 2024", "Oct 2024"],
    ["1st Feb 2024", "2nd Mar 2024", "10th Apr 2024"],
    ["May 2023", "April 2024", "August 2024"],
    ["9/2023", "10/2023", "1/2024"],
    ["2023-9", "2023-10", "2024-1"],
    ["Q4 2023", "Q1 2024", "Q2 2024"],
    ["Jan 30", "Feb 01", "Feb 29"],
    ["30-Jan", "1-Feb", "2-Mar"],
    ["January", "April", "May"],
    ["Mon", "Tue", "Fri", "Sun"],
    ["May 13, 2023", "April 2, 2024", "April 10, 2024"],
    ["13Dec2023", "02Jan2024"],
    ["1/13/2024 9:00 AM", "1/13/2024 1:00 PM"],
    ["2025-10-26T02:30+02:00", "2025-10-26T02:00+01:00"],
    ["9/24", "10/24"],
    ["9h05", "9h30", "10h"],
    ["2024-W9", "2024-W10", "2025-W1"],
    ["0.25 mg", "0.5 mg", "2 mg", "10 mg"],
    ["08:00-09:00", "12:00-13:00", "23:00-00:00"],
    ["1_20", "2_1"],
    ["1h", "1.25h", "1.5h", "02h", "10h"],
    ["10:00 AM UTC", "9:00 PM UTC"],
    ["(-inf, -10.0]", "(-10.0, -5.0]", "(-5.0, 5.0]", "(5.0, 10.0]", "(10.0, inf]"],
    ["[0,500]", "(500,1e+03]", "(1e+03,2e+03]"],
    ["<1", "1-4", "5-9", "10-14", "85+"],
    ["≤5", "5-10", ">10"],
    ["-10 °C", "-5 °C", "5 °C", "+20 °C"],
    ["S1", "S10", "S2"],
    ["Apr", "Jan", "now"],
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("labels", IN_ORDER, ids=lambda labels: labels[0])
def test_times_are_sorted_by_time_and_found_again(labels, tmp_path):
    frame = pd.DataFrame({"a": labels, "b": 0, "v": np.arange(len(labels)) + 1.0})[::-1]
    frame.to_csv(tmp_path / "t.csv")
    for source in frame, tmp_path / "t.csv":
        data = from_table(source, MODES, "v")
        assert data.data.ravel().tolist() == sorted(frame["v"])
        np.testing.assert_allclose(CPD(1).fit(data).predict(frame[:1]), frame["v"][:1])


def test_dates_that_can_be_read_in_two_ways():
    def order(labels):
        return from_table({"a": labels, "b": 0, "v": 1}, MODES, "v").labels["a"].tolist()

    assert order(["10/1/24", "2/1/24"]) == ["2/1/24", "10/1/24"]
    with pytest.warns(LabelWarning, match="sorted as text"):
        assert order(["2/1/24", "1/2/24"]) == ["1/2/24", "2/1/24"]


@pytest.mark.parametrize("absent", ["zero", "missing"])
@pytest.mark.parametrize("categories", [["none", "low", "mid", "high"], [8, 4, 2, 1]])
def test_categories_without_a_row_are_labels(categories, absent, tmp_path):
    frame = pd.DataFrame({"a": pd.Categorical(categories[::-2], categories), "b": 0, "v": [1, 2]})
    frame.to_parquet(tmp_path / "t.parquet")
    # Parquet keeps only categories of text.
    for source in [frame, tmp_path / "t.parquet"][: 1 + isinstance(categories[0], str)]:
        data = from_table(source, MODES, "v", absent=absent)
        assert data.labels["a"].tolist() == categories
        assert getattr(data.data, "entries", data.data).toarray().ravel().tolist() == [0, 2, 0, 1]


def test_only_an_enum_of_polars_has_an_order(tmp_path):
    polars = pytest.importorskip("polars")
    if not polars.__version__:
        pytest.skip("polars could not load its binary, as under Wine")
    frame = polars.DataFrame({"a": ["q", "p"], "b": ["x", "y"], "v": [1, 2]})
    frame = frame.cast({"a": polars.Categorical, "b": polars.Enum(["z", "y", "x"])})
    frame.write_parquet(tmp_path / "t.parquet")
    for source in frame, tmp_path / "t.parquet":
        labels = from_table(source, MODES, "v", absent="zero").labels
        assert (labels["a"].tolist(), labels["b"].tolist()) == (["p", "q"], ["z", "y", "x"])


def test_the_hour_that_is_repeated_when_clocks_go_back():
    hours = pd.date_range("2025-10-26", periods=5, freq="h", tz=ZoneInfo("Europe/Berlin"))
    stamps = [datetime.datetime.fromtimestamp(hour.timestamp(), hours.tz) for hour in hours]
    rows = [{"a": hour, "b": 0, "v": value} for value, hour in enumerate(stamps, 1)]
    model = CPD(1).fit(from_table(rows, MODES, "v"))
    for same in hours, hours.tz_convert("UTC"), hours.as_unit("s"), hours.astype(str), stamps:
        np.testing.assert_allclose(model.predict({"a": same, "b": 0}), [1, 2, 3, 4, 5])
