import datetime
import decimal
import enum
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import hosvd
from hosvd.tags import LabelWarning, TagRecommender

DAYS = pd.date_range("2020-03-28", periods=3)
COLUMNS = {
    "text": pd.Series(["007", "7", 'é\n"=\U0001f3b5']),
    "nullable text": pd.Series(["NA", "nan", "None"], dtype="string"),
    "small integers": pd.Series([3, -1, 2], dtype="int8"),
    "large integers": pd.Series([2**63 + 1, 2**63 + 2, 0], dtype="uint64"),
    "huge integers": pd.Series([10**300, 10**300 + 1, 1], dtype=object),
    "nullable integers": pd.Series([2**60, 2**60 + 1, 1], dtype="Int64"),
    "floats": pd.Series([0.1, 52.0, np.inf], dtype="float32"),
    "booleans": pd.Series([True, False]),
    "categories": pd.Series(pd.Categorical(["b", "a", "c"], categories=["unused", "c", "b", "a"])),
    "mixed": pd.Series([52, "52", 0.5], dtype=object),
    "numpy scalars": pd.Series([np.int16(1), np.str_("a"), np.float32(0.5)], dtype=object),
    "tuples": pd.Series([("a", 1), ("a", 2), ("b", 1)]),
    "nested": pd.Series([("a", (1, None)), frozenset([1, 2]), b"\xff\0"]),
    "timestamps": pd.Series(DAYS + pd.Timedelta(1, "ns")),
    "zoned timestamps": pd.Series(DAYS.tz_localize("Europe/Rome")),
    "dates and times": pd.Series(
        [datetime.date(2020, 1, 1), datetime.time(12), datetime.datetime(1500, 1, 1)]
    ),
    "durations": pd.Series(pd.to_timedelta([-1, 0, 90], unit="s")),
    "periods": pd.Series(pd.period_range("2020-01", periods=3, freq="M")),
    "age bands": pd.cut(pd.Series([10, 30, 70]), [0, 18, 65, 120]),
    "exact numbers and ids": pd.Series([decimal.Decimal("1.10"), uuid.UUID(int=5), 1 + 2j]),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_labels_come_back_as_they_went_in(kind, tmp_path):
    column = COLUMNS[kind]
    frame = pd.DataFrame({"user": "ada", "item": column, "tag": column})
    model = TagRecommender("popular").fit(frame)
    model.save(tmp_path / "m.npz")
    found = model.recommend(frame[["user", "item"]], k=1)
    assert found["tag"].tolist() == column.tolist()
    assert found["tag"].dtype == (column.cat.categories if column.dtype == "category" else column).dtype
    opened = hosvd.load(tmp_path / "m.npz")
    assert_frame_equal(opened.recommend(frame[["user", "item"]], k=1), found)
    for label in column:
        assert opened.recommend({"item": label}, k=1)["tag"].tolist() == [label]
        assert opened.search(label, k=1)["item"].tolist() == [label]


def test_a_label_that_needs_pickle_is_refused_and_the_old_file_stays(tmp_path):
    (tmp_path / "m.npz").write_text("old")
    model = TagRecommender("popular").fit(
        pd.DataFrame({"user": 1, "item": 1, "tag": list(enum.Enum("Mood", "A B"))})
    )
    with pytest.raises(TypeError, match=r"type Mood .*astype\(str\)"):
        model.save(tmp_path / "m.npz")
    assert (tmp_path / "m.npz").read_text() == "old"


@pytest.mark.parametrize(
    ("label", "query", "finds"),
    [
        *[(label, query, True) for label in ("52", 52, 52.0) for query in ("52", 52, 52.0, np.int32(52))],
        ("52.0", 52, True),
        ("52", np.float32(52), True),
        ("café", "cafe\u0301", True),
        ("007", 7, False),
        (7, "007", False),
        ("52", "52.0", False),
        ("52", 52.5, False),
        ("nan", np.nan, False),
        ("nan", np.float32("nan"), False),
        ("None", None, False),
        ("<NA>", pd.NA, False),
    ],
)
def test_which_query_finds_a_label(label, query, finds):
    items = pd.Series([label, 999, 999], dtype=object)
    model = TagRecommender("popular").fit(
        pd.DataFrame({"user": 1, "item": items, "tag": ["own", "usual", "usual"]})
    )
    assert model.recommend({"item": query}, k=1)["tag"][0] == ("own" if finds else "usual")
    assert model.recommend({"item": [query, None]}, k=1)["tag"][0] == ("own" if finds else "usual")
    assert (len(model.search("own", exclude=[query])) == 1) == finds


def test_long_ids_survive_a_gap_in_the_queries():
    model = TagRecommender("popular").fit(
        pd.DataFrame({"user": 1, "item": [2**60, 2**60 + 1], "tag": ["a", "b"]})
    )
    assert model.recommend([{"item": 2**60 + 1}, {"user": 1}], k=1)["tag"][0] == "b"


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, "", " "])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_rows_with_a_missing_label_are_counted(gap, dtype):
    frame = pd.DataFrame([("a", "x", "t"), ("b", gap, "t"), (gap, "y", gap)], columns=["user", "item", "tag"])
    with pytest.warns(LabelWarning, match="2 of 3 rows .*position 1, 2") as caught:
        model = TagRecommender().fit(frame.astype(dtype))
    assert caught[0].filename == __file__
    assert {mode: list(labels) for mode, labels in model.labels.items()} == {
        "user": ["a"],
        "item": ["x"],
        "tag": ["t"],
    }


def test_saved_models_answer_alike(model, genres, tmp_path):
    model.save(tmp_path / "m.npz")
    opened = hosvd.load(tmp_path / "m.npz")
    assert repr(opened) == repr(model)
    assert_frame_equal(
        opened.recommend(genres[["user", "item"]][::50]), model.recommend(genres[["user", "item"]][::50])
    )
    assert_frame_equal(
        opened.search("g1w1", context={"user": "u2"}), model.search("g1w1", context={"user": "u2"})
    )
    assert_frame_equal(opened.similar("tag", "g1w1"), model.similar("tag", "g1w1"))


FIRST_RELEASE = {"blend": 0.908768, "pitf": 0.662670, "hosvd": 0.364215, "svd": 3.999531, "popular": 1.666767}


def test_files_of_the_first_release_open(method):
    model = hosvd.load(Path(__file__).parents[1] / f"saved/tags-{method}-1.npz")
    found = model.recommend({"user": "u1", "item": 4}, k=1)
    assert found["tag"][0] == "word 0"
    assert found["score"][0] == pytest.approx(FIRST_RELEASE[method], rel=1e-4)


@pytest.mark.parametrize(
    "name", ["tags0", "tag_starts1", "tag_counts1", "basis1", "values0", "tag_factors", "weights", "parts"]
)
def test_a_damaged_model_is_refused(fitted, name, tmp_path):
    fitted["blend"].save(tmp_path / "m.npz")
    with np.load(tmp_path / "m.npz") as file:
        arrays = dict(file)
    np.savez(
        tmp_path / "m.npz", **arrays | {name: arrays[name] + 1 if name == "tags0" else arrays[name][:-1]}
    )
    with pytest.raises(ValueError, match="damaged tags model"):
        hosvd.load(tmp_path / "m.npz")


@pytest.mark.parametrize(("own", "asked"), [(np.float32, float), (float, np.float32), (np.float32, str)])
def test_floating_labels_are_found_in_any_precision(own, asked):
    numbers = np.array([0.1, 0.7], own)
    model = TagRecommender("popular").fit(pd.DataFrame(dict.fromkeys(["user", "item", "tag"], numbers)))
    first, second = map(asked, (0.1, 0.7))
    assert model.similar("item", first)["item"].tolist() == [numbers[1]]
    assert model.search(second, k=1)["item"].tolist() == [numbers[1]]
    assert model.search(second, exclude=second)["item"].tolist() == [numbers[0]]
    for query, exclude in ({"user": second}, None), ({"tag": first}, None), ({}, first):
        assert model.recommend(query, k=1, exclude=exclude)["tag"].tolist() == [numbers[1]]


def test_labels_that_differ_in_spaces_stay_apart_in_a_file(tmp_path):
    log = pd.DataFrame({"user": ["a", "a ", " a"], "item": "x", "tag": "jazz"})
    log[1:].to_csv(tmp_path / "t.csv")
    model = TagRecommender("popular").fit(log)
    assert model.forget(tmp_path / "t.csv").labels["user"].tolist() == ["a"]


@pytest.mark.parametrize("dtype", ["float32", "category", object])
def test_a_float32_is_found_by_the_number_that_it_prints_as(dtype):
    items = pd.Series(np.float32([0.1, 0.2, 1234.567])).astype(dtype)
    model = TagRecommender().fit(pd.DataFrame({"user": "ada", "item": items, "tag": "jazz"}))
    mixed = model.update(pd.DataFrame({"user": ["ada"], "item": "x", "tag": "jazz"}))
    for each in model, mixed:
        for label in 0.1, 1234.567:
            assert_frame_equal(each.similar("item", label), each.similar("item", float(np.float32(label))))


def test_a_slip_at_either_end_is_traced_among_many_labels(rng):
    words = ["".join(letters) for letters in rng.choice(list("abcdefghij"), (2000, 9))]
    model = TagRecommender("popular").fit(pd.DataFrame({"user": "ada", "item": 1, "tag": words}))
    for slip in "z" + words[7][1:], words[7][:-1] + "z":
        with pytest.raises(ValueError, match=f"the closest: '{words[7]}'"):
            model.search(slip)
