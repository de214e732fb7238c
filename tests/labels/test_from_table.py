import itertools

import numpy as np
import pandas as pd
import pytest

import hosvd
from hosvd import CPD, HOOI, HOSVD, LabelWarning, from_table

DIMS = ["sample", "wavelength", "day"]
RATINGS = pd.DataFrame(
    {"user": ["bo", "ada", "bo", "bo"], "film": [10, 10, 9, 10], "stars": [4.0, 0.0, 2.0, 5.0]}, list("wxyz")
)


def polars():
    module = pytest.importorskip("polars")
    return module if module.__version__ else pytest.skip("polars could not load its binary, as under Wine")


@pytest.fixture
def table(x):
    return x.to_dataframe("v").reset_index().sample(frac=1, random_state=0)


def entries(data):
    stored = data.entries if isinstance(data, hosvd.Observed) else data
    return sorted(zip(*(part.tolist() for part in (*stored.coords, stored.data)), strict=True))


@pytest.mark.parametrize(
    "form",
    [
        lambda table: table,
        lambda table: table.set_index(DIMS),
        lambda table: table.set_index(DIMS)["v"],
        lambda table: table.convert_dtypes(),
        lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
        lambda table: table.to_dict("records"),
        lambda table: table.rename(columns=str.upper),
        lambda table: polars().from_pandas(table),
        lambda table: polars().from_pandas(table).lazy(),
    ],
)
def test_a_full_table_is_the_dense_tensor(form, table, x):
    data = from_table(form(table), DIMS, "v")
    np.testing.assert_array_equal(data.data, x.values, strict=True)
    assert {dim: labels.tolist() for dim, labels in data.labels.items()} == {
        dim: x.indexes[dim].tolist() for dim in DIMS
    }


def test_repeats_add_up_or_stand_as_observations():
    modes = ["user", "film"]
    summed = from_table(RATINGS, modes, "stars", absent="zero")
    assert summed.data.toarray().tolist() == [[0, 0], [2, 9]]
    assert summed.labels["film"].tolist() == [9, 10]
    observed = from_table(RATINGS, modes, "stars", absent="missing").data
    assert entries(observed) == [(0, 1, 0), (1, 0, 2), (1, 1, 4), (1, 1, 5)]
    assert from_table(RATINGS, modes, absent="zero").data.toarray().tolist() == [[0, 1], [1, 2]]


def test_memory_follows_the_rows():
    ids = np.arange(3000)
    table = pd.DataFrame(dict.fromkeys("abcdef", ids))
    assert from_table(table, list("abcdef"), absent="zero").shape == (3000,) * 6
    with pytest.raises(ValueError, match=r"such as a=0, .* f=1\. Say what absent rows"):
        from_table(table, list("abcdef"))


def test_categories_give_the_order_and_numbers_in_text_go_by_size():
    dose = pd.Categorical(["high", "low"] * 2, ["none", "low", "high"])
    with pytest.warns(LabelWarning, match=r"no rows of \['none'\]"):
        data = from_table(
            {"dose": dose, "id": ["10", "10", "9", "9"], "v": [1, 2, 3, 4]}, ["dose", "id"], "v"
        )
    assert [labels.tolist() for labels in data.labels.values()] == [["low", "high"], ["9", "10"]]
    assert data.data.tolist() == [[4, 2], [3, 1]]


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda t: t[1:], {}, "no row for 1 of the 252 combinations.*absent"),
        (lambda t: pd.concat([t, t[:1]]), {}, r"more than once \(position 0, 252\)"),
        (lambda t: pd.concat([t[1:], t[-1:]]), {}, "no row for 1 of"),
        (lambda t: t.assign(v=t["v"].shift()), {"absent": "zero"}, "position 0: the v is blank"),
        (lambda t: t.assign(sample=["A", *t["sample"][1:]]), {}, r"sample 'A' a slip \(position 0\)"),
        (lambda t: t.assign(v=np.inf), {"absent": "missing"}, "position 0: the v is infinite"),
        (lambda t: t.assign(v="high"), {}, "'high' is not a number"),
        (lambda t: t.assign(v=t["day"]), {}, "must hold numbers"),
        (lambda t: t.drop(columns="day"), {}, "no column 'day'"),
        (lambda t: t, {"value": None}, "every count is 1"),
        (lambda t: t, {"value": "day"}, "both a mode and the value"),
        (lambda t: t, {"modes": "day"}, "list of column names"),
        (lambda t: t, {"absent": "nan"}, "absent must be"),
    ],
)
def test_the_cause_is_named(change, options, cause, table):
    with pytest.raises((ValueError, TypeError), match=cause):
        from_table(change(table), **{"modes": DIMS, "value": "v"} | options)


def test_weights_follow_their_rows_past_those_left_out(table, rng):
    table = table.assign(w=rng.random(len(table)), v=table["v"] + rng.random(len(table)))
    holed = table.assign(v=table["v"].where(table["w"] > 0.1), sample=table["sample"].where(table["w"] < 0.9))
    with pytest.warns(LabelWarning, match="rows with a missing label"):
        data = from_table(holed, DIMS, "v", absent="missing")
    kept = holed.dropna()
    expected = CPD(1).fit(from_table(kept, DIMS, "v", absent="missing"), entry_weights=kept["w"].to_numpy())
    np.testing.assert_allclose(
        CPD(1).fit(data, entry_weights=holed["w"].sort_values()).to_dense(), expected.to_dense()
    )


@pytest.mark.parametrize("solver", [CPD(2), HOSVD({"day": 2})], ids=["cp", "tucker"])
def test_predictions_are_the_entries(solver, x, table, tmp_path):
    model = solver.fit(x)
    found = model.predict(table)
    assert found.index.equals(table.index)
    np.testing.assert_allclose(found, table["v"], rtol=1e-5)
    table.to_csv(tmp_path / "rows.csv", sep=";", decimal=",")
    for same in tmp_path / "rows.csv", table.astype(str):
        np.testing.assert_array_equal(model.predict(same), found)
    assert model.predict(table[:0]).empty
    assert model.predict(table.iloc[0]).item() == pytest.approx(found.iloc[0])
    np.testing.assert_array_equal(model.predict(pd.MultiIndex.from_frame(table[DIMS])), found)
    with pytest.raises(ValueError, match="position 0: the model has no sample 'z'"):
        model.predict({"sample": "z", "wavelength": 250, "day": "2024-03-01"})


@pytest.mark.parametrize("solver", [CPD(2, starts=1), HOOI(2, starts=1)], ids=["cp", "tucker"])
def test_a_label_never_seen_gets_the_typical_row(solver, table, rng):
    table = table.assign(v=table["v"] + 0.01 * rng.random(len(table)))[:200]
    model = solver.fit(from_table(table, DIMS, "v", absent="missing"))
    first, factors = model
    expected = type(model)(first, [model.shrinkage.means[0][None], *factors[1:]]).to_dense().ravel()
    grid = itertools.product(["new"], model.labels["wavelength"], model.labels["day"])
    np.testing.assert_allclose(model.predict(pd.DataFrame(grid, columns=DIMS)), expected)
    with pytest.warns(LabelWarning, match="knows no sample"):
        model.predict(table.assign(sample=1))


def test_zeros_lost_by_pandas_never_make_a_label_pass_for_new(tmp_path):
    (path := tmp_path / "t.csv").write_text("id,dose,v\n100,1,2\n007,1,5\n020,1,9\n100,2,3\n")
    frame = pd.read_csv(path)
    from_file, from_frame = (
        CPD(1).fit(from_table(table, ["id", "dose"], "v", absent="missing")) for table in (path, frame)
    )
    np.testing.assert_array_equal(from_frame.predict(path), from_frame.predict(frame))
    with pytest.raises(
        ValueError, match="position 1: the id is the number 7, but the model's is the text '007'"
    ):
        from_file.predict(frame)


def test_a_model_without_labels_cannot_predict(x, table):
    with pytest.raises(ValueError, match="no labels"):
        HOSVD(1).fit(x.values).predict(table)


def test_weights_indexed_by_the_modes_go_by_label(table, rng, tmp_path):
    table = table.assign(w=rng.random(len(table)), v=table["v"] + rng.random(len(table)))
    table.to_csv(tmp_path / "t.csv", index=False)
    data, solver = from_table(tmp_path / "t.csv", DIMS, "v", absent="missing"), CPD(1, tol=1e-3)
    expected = solver.fit(data, entry_weights=table["w"].to_numpy()).to_dense()
    weights = table.groupby(DIMS[::-1])["w"].mean()
    np.testing.assert_array_equal(solver.fit(data, entry_weights=weights).to_dense(), expected)
    with pytest.raises(ValueError, match=r"lacks 1 of the \d+ entries, such as day=2024-03-01"):
        solver.fit(data, entry_weights=weights[1:])
    with pytest.raises(ValueError, match="has an index, but the entries of x have none"):
        solver.fit(data, entry_weights=table["w"].sort_values())


def test_predict_finds_padded_labels_and_warns_of_slips(table):
    model = CPD(1, tol=1e-3).fit(from_table(table[:200], DIMS, "v", absent="missing"))
    padded = table.astype(str) + " "
    np.testing.assert_array_equal(model.predict(padded), model.predict(table))
    for slip, cause in [
        ({"wavelength": 250.01}, "knows no wavelength"),
        ({"day": table["day"] + pd.Timedelta("12h")}, "knows no day"),
        ({"sample": table["sample"].str.upper()}, "knows no sample"),
        ({"sample": table["sample"].replace("a", "A")}, "'a' but not 'A'"),
    ]:
        with pytest.warns(LabelWarning, match=cause):
            model.predict(table.assign(**slip))


@pytest.mark.parametrize(("rows", "absent"), [(200, "missing"), (None, "zero"), (None, None)])
def test_a_forgotten_value_gives_no_tensor_of_ones(table, rows, absent):
    with pytest.raises(ValueError, match="every count is 1"):
        from_table(table[:rows], DIMS, absent=absent)


@pytest.mark.parametrize(
    ("cells", "labels", "sums"),
    [
        ([0.1 + 0.2, 0.2, 0.3], [0.2, 0.3], [2, 5]),
        (["300", 20, 300], [20, 300], [2, 5]),
        (["7", "007", 7], ["007", "7"], [2, 5]),
        ([1.7e9, 1.7e9 + 1e-3, 1.7e9], [1.7e9, 1.7e9 + 1e-3], [5, 2]),
    ],
)
def test_one_number_is_one_label(cells, labels, sums):
    data = from_table({"a": cells, "b": 1, "v": [1, 2, 4]}, ["a", "b"], "v", absent="zero")
    assert (data.labels["a"].tolist(), data.data.toarray().ravel().tolist()) == (labels, sums)


def test_numbered_categories_keep_their_type(table):
    model = HOSVD(2).fit(from_table(table.astype({"wavelength": "category"}), DIMS, "v"))
    assert isinstance(model.labels["wavelength"], pd.CategoricalIndex)
    for same in table, table.astype(str):
        np.testing.assert_allclose(model.predict(same), table["v"])


@pytest.mark.parametrize("absent", ["zero", "missing"])
def test_values_in_half_precision(absent):
    data = from_table(RATINGS.astype({"stars": np.float16}), ["user", "film"], "stars", absent=absent)
    assert data.dtype == np.float32
    assert getattr(data.data, "entries", data.data).sum() == 11


def test_a_numbered_heading_that_is_lacking_is_not_taken_for_a_position():
    with pytest.raises(ValueError, match="has no column 0"):
        from_table(RATINGS.set_axis([1, 2, 3], axis=1), [0, 1], 2, absent="zero")


def test_the_columns_of_a_polars_matrix_go_by_name(rng):
    frame = polars().DataFrame(rng.random((5, 3)), ["a", "b", "c"], orient="row")
    model, scaler = hosvd.HOSVD(2).fit(frame), hosvd.Scaler(0, 1).fit(frame)
    np.testing.assert_allclose(model.project(frame["c", "a", "b"]), model.project(frame))
    assert scaler.transform(frame["c", "a"]).equals(scaler.transform(frame)["c", "a"])
