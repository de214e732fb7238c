from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import hosvd
from hosvd.tags import LabelWarning, TagRecommender

MODES = ["user", "item", "tag"]
# These labels sort before, among and after those of `genres`.
THEIRS = pd.DataFrame([("a secret", "i1", "g1w0"), ("a secret", "i55 secret", "z secret")] * 2, columns=MODES)
SMALL = pd.DataFrame([("ada", 1, "jazz"), ("bo", 2, "jazz"), ("bo", 1, "folk")], columns=MODES)


def arrays(model, tmp_path):
    model.save(tmp_path / "m.npz")
    with np.load(tmp_path / "m.npz") as file:
        return dict(file)


def test_a_user_leaves_with_all_labels_that_only_they_used(method, genres, tmp_path):
    model = TagRecommender(method, rank=8).fit(pd.concat([genres[:1500], THEIRS]))
    model.forget(THEIRS).save(tmp_path / "m.npz")
    assert b"secret" not in (tmp_path / "m.npz").read_bytes()
    left = hosvd.load(tmp_path / "m.npz")
    assert (left.n_taggings, model.n_taggings) == (1500, 1504)
    assert {mode: set(left.labels[mode]) for mode in MODES} == {m: set(genres[:1500][m]) for m in MODES}
    # The others have kept their own vectors.
    queries = genres[["user", "item"]][:1500:10]
    assert np.mean(left.recommend(queries, k=1)["tag"] == model.recommend(queries, k=1)["tag"]) > 0.95
    assert left.search("G1W0", k=1)["item"][0] in set(model.search("g1w0", k=3)["item"])
    assert left.update(THEIRS).shape == model.shape


@pytest.mark.parametrize(
    "options", [{"method": "popular"}, {"parts": ["counts"], "rank": 2}, {"parts": ["neighbours"], "rank": 2}]
)
def test_counts_become_those_of_a_fit_on_the_rest(genres, options, rng, tmp_path):
    log, recommender = genres[:300].sample(400, replace=True, random_state=0), TagRecommender(**options)
    gone = rng.random(len(log)) < 0.7
    found = arrays(recommender.fit(log).forget(log[gone]), tmp_path)
    for name, expected in arrays(recommender.fit(log[~gone]), tmp_path).items():
        assert found[name].shape == expected.shape
        if not name.startswith(("basis", "values")):
            np.testing.assert_array_equal(found[name], expected)


@pytest.mark.parametrize("name", ["hosvd", "svd", "popular"])
def test_forgetting_undoes_an_update(fitted, genres, name, tmp_path):
    rows = pd.concat([THEIRS, genres[::9]])
    found = arrays(fitted[name].update(rows).forget(rows), tmp_path)
    for member, expected in arrays(fitted[name], tmp_path).items():
        np.testing.assert_allclose(found[member], expected, atol=1e-4)


@pytest.mark.parametrize("users", [3, 260], ids=["usual half-life", "learnt half-life"])
def test_recent_counts_too(drifting, users, tmp_path):
    log = drifting[drifting["user"] < users]
    # Under the very short half-life that is learnt, a user's latest post has erased the ages of the others.
    gone = (log["when"] % 4 == (3 if users == 3 else 1)) | (log["user"] == 1)
    model, queries = TagRecommender("popular", time="when").fit(log[~gone]), {"user": range(20)}
    model.update(log[gone]).forget(log[gone]).save(tmp_path / "m.npz")
    found = hosvd.load(tmp_path / "m.npz").recommend(queries)
    np.testing.assert_allclose(found["score"], model.recommend(queries)["score"], atol=1e-4)


def test_rows_without_a_time_or_with_an_impossible_one():
    log = SMALL.assign(when=[None, "2024-01-01", "2024-03-01"])
    with pytest.warns(LabelWarning, match="no time"):
        model = TagRecommender(time="when").fit(log)
    with pytest.warns(LabelWarning, match="no time"):
        assert model.forget(log[:1]).labels["user"].tolist() == ["bo"]
    with pytest.raises(ValueError, match="user 'bo': a row is later"):
        model.forget(log[1:2].assign(when="2024-03-02"))


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ({}, [("adda", 1, "jazz")], r"no user 'adda' \(the closest: 'ada'"),
        ({}, [("ada", 1, "folk")], "user 'ada' and tag 'folk': the rows have 1 more"),
        ({}, [("bo", 2, "folk")], "item 2 and tag 'folk'"),
        ({}, [("ada", 1, "jazz")] * 3, "2 more"),
        ({"parts": ["neighbours"]}, [("ada", 2, "jazz")], "user 'ada' and item 2 and tag 'jazz'"),
        ({"method": "svd"}, [("ada", 1, "jazz"), ("ada", 2, "jazz")], "user 'ada': the rows have 1 more"),
        ({}, SMALL.to_numpy().tolist(), "cannot be empty"),
    ],
)
def test_rows_that_the_counts_cannot_have_held(options, rows, message):
    with pytest.raises(ValueError, match=message):
        TagRecommender(**options).fit(SMALL).forget(pd.DataFrame(rows, columns=MODES))


@pytest.mark.parametrize("modes", [["item", "tag"], [*MODES, "city"]])
def test_one_tagging_is_left(method, modes, tmp_path):
    log = pd.DataFrame(dict.fromkeys(modes, ("a", "b", "c")))
    log[:2].to_csv(tmp_path / "t.csv")
    TagRecommender(method, modes=modes).fit(log).forget(tmp_path / "t.csv").save(tmp_path / "m.npz")
    model = hosvd.load(tmp_path / "m.npz")
    answers = model.recommend({"item": "c"}), model.search("c"), model.similar("tag", "c")
    assert [np.isfinite(answer["score"]).sum() for answer in answers] == [1, 1, 0]
    assert model.forget(log[:0]) is model


def test_files_of_version_1_can_forget(method, tmp_path):
    model = hosvd.load(Path(__file__).parents[1] / f"saved/tags-{method}-1.npz")
    rows = pd.DataFrame({"user": ["zoe"], "item": 99, "tag": "new"})
    model.update(rows).forget(rows).save(tmp_path / "m.npz")
    left = hosvd.load(tmp_path / "m.npz")
    assert (left.shape, left.n_taggings) == (model.shape, model.n_taggings)
    assert_frame_equal(left.recommend({}), model.recommend({}), atol=0.05)
