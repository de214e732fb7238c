from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import hosvd
from hosvd.tags import LabelWarning, TagRecommender

MODES = ["user", "item", "tag"]
# A new user with a new word for old items, and old users with old words for a new item, all of genre 1.
NEW = pd.DataFrame(
    [("newcomer", f"i{item}", "fresh") for item in range(1, 40, 4)]
    + [(f"u{user}", "novelty", f"g1w{user % 5}") for user in range(1, 80, 4)],
    columns=MODES,
)


def scores(model, queries):
    return model.recommend(queries, k=1000).set_index(["query", "tag"])["score"].sort_index()


def test_new_labels_count_at_once_and_the_old_model_stays(model, genres, tmp_path):
    queries = genres[["user", "item"]][::40]
    before = model.recommend(queries, k=1)
    model.save(tmp_path / "m.npz")
    updated = hosvd.load(tmp_path / "m.npz").update(NEW)
    assert (updated.shape, updated.n_taggings) == ((261, 121, 21), len(genres) + len(NEW))
    assert updated.recommend({"item": "novelty"}, k=1)["tag"][0].startswith("g1")
    assert int(updated.similar("item", "novelty", k=1)["item"][0][1:]) % 4 == 1
    # The plain HOSVD cannot place a new tag by the taggings of a new user.
    if model.method != "hosvd":
        assert int(updated.search("fresh", k=1, exclude="novelty")["item"][0][1:]) % 4 == 1
    if model.method in ("blend", "pitf", "popular"):
        assert "fresh" in set(updated.recommend({"user": "newcomer", "item": "i41"}, k=2)["tag"])
    assert np.mean(updated.recommend(queries, k=1)["tag"] == before["tag"]) > 0.85

    again = model.update(NEW[::-1])
    again.save(tmp_path / "m.npz")
    assert_frame_equal(hosvd.load(tmp_path / "m.npz").recommend(queries), updated.recommend(queries))
    assert_frame_equal(model.recommend(queries, k=1), before)
    assert again.holds == model.holds


def test_counts_become_those_of_a_refit(drifting):
    frame = drifting.sample(frac=1, random_state=0).sort_values("user", kind="stable", key=lambda u: u > 250)
    model = TagRecommender("popular").fit(frame[:1000]).update(frame[1000:2000]).update(frame[2000:])
    queries = frame[["user", "item"]][::30]
    np.testing.assert_allclose(scores(model, queries), scores(TagRecommender("popular").fit(frame), queries))


def test_recent_counts_do_not_depend_on_the_order_of_updates(drifting):
    early, middle, late = (drifting[drifting["when"] // 4 == third] for third in range(3))
    model, queries = TagRecommender("popular", time="when").fit(middle), {"user": range(20), "item": 0}
    at_once = scores(model.update(pd.concat([early, late])), queries)
    np.testing.assert_allclose(scores(model.update(late).update(early), queries), at_once, atol=1e-6)
    counts = pd.crosstab(drifting["user"], drifting["tag"])
    weights = np.exp2(drifting["when"] / model.half_lives["user"])
    recent = pd.crosstab(drifting["user"], drifting["tag"], weights, aggfunc="sum").fillna(0)
    expected = (counts.loc[7] / counts.loc[7].max() + recent.loc[7] / recent.loc[7].max()) / 2
    np.testing.assert_allclose(scores(model.update(early).update(late), {"user": 7}), expected, atol=2e-4)
    with pytest.raises(ValueError, match="holds dates, but the model was fitted on numbers"):
        model.update(late.assign(when="2024-01-01"))
    with pytest.raises(ValueError, match="no column 'when'"):
        model.update(late[MODES])


@pytest.mark.parametrize("name", ["hosvd", "svd"])
def test_the_same_rows_again_double_a_linear_model(fitted, genres, name):
    model, queries = fitted[name], genres[["user", "item"]][:5]
    np.testing.assert_allclose(scores(model.update(genres), queries), 2 * scores(model, queries), atol=1e-3)


def test_an_update_recovers_most_of_what_a_refit_gains(genres):
    def hits(model):
        users = np.arange(200, 260)
        found = model.recommend({"user": [f"u{u}" for u in users], "item": [f"i{u % 4}" for u in users]}, k=1)
        return np.mean(found["tag"] == [f"g{u % 4}w{u % 5}" for u in users])

    is_new = genres["user"].str[1:].astype(int) >= 200
    recommender = TagRecommender("pitf", rank=8)
    stale = recommender.fit(genres[~is_new])
    gap = hits(recommender.fit(genres)) - hits(stale)
    assert hits(stale.update(genres[is_new])) - hits(stale) > 2 / 3 * gap > 0.3


def test_labels_keep_their_type_and_spelling(tmp_path):
    model = TagRecommender("popular").fit(pd.DataFrame({"user": "7", "item": [1, 2**60], "tag": "Sci-Fi"}))
    (tmp_path / "t.csv").write_text(f"user,item,tag\n7,1,sci-fi\n8,{2**60 + 1},SCI-FI\n")
    model = model.update(tmp_path / "t.csv")
    model = model.update(pd.DataFrame({"user": [7, 9, 9], "item": 3.0, "tag": ["noir", "Noir", "Noir"]}))
    labels = {mode: index.tolist() for mode, index in model.labels.items()}
    assert labels == {"user": ["7", "8", "9"], "item": [1, 2**60, 2**60 + 1, 3], "tag": ["Sci-Fi", "Noir"]}
    assert model.labels["item"].dtype == np.int64
    assert model.update(pd.DataFrame({"user": ["7"], "item": "x", "tag": "noir"})).labels["item"][
        -3:
    ].tolist() == [2**60 + 1, 3, "x"]
    assert model.update(pd.DataFrame(columns=MODES)) is model.update([]) is model


def test_ids_that_pandas_wrote_as_floats_are_known(tmp_path):
    model = TagRecommender("popular").fit(pd.DataFrame({"user": ["7", "8"], "item": ["1", "x"], "tag": "t"}))
    (tmp_path / "t.csv").write_text("user,item,tag\n7.0,1.0,t\n9.0,1.0,t\n")
    labels = model.update(tmp_path / "t.csv").labels
    assert (labels["user"].tolist(), labels["item"].tolist()) == (["7", "8", "9"], ["1", "x", "1.0"])


@pytest.mark.parametrize(
    ("known", "cells", "new"),
    [
        (1.5, ["1.50", "3.50"], 3.5),
        (1, ["1.00", "3.00"], 3),
        ("1.0", ["1", "3"], "3.0"),
        (pd.Timestamp("2024-01-13"), ["2024/01/13", "2024/01/14"], pd.Timestamp("2024-01-14")),
    ],
)
def test_a_known_label_in_another_form_is_not_added_again(known, cells, new, tmp_path):
    model = TagRecommender("popular").fit(pd.DataFrame({"user": "ada", "item": [known], "tag": "t"}))
    pd.DataFrame({"user": "ada", "item": cells, "tag": "t"}).to_csv(tmp_path / "t.csv", index=False)
    updated = model.update(tmp_path / "t.csv")
    assert updated.labels["item"].tolist() == [known, new]
    assert updated.forget(tmp_path / "t.csv").labels["item"].tolist() == [known]


@pytest.mark.parametrize("others", [0, 1], ids=["alone", "beside a row with a time"])
def test_new_rows_without_a_time_count_as_the_oldest(others):
    log = pd.DataFrame({"user": "ada", "item": range(3), "tag": "jazz", "when": [0, 90, 100]})
    rows = pd.DataFrame(
        [("ada", 5, "folk", None)] * 3 + [("bo", 5, "pop", 200)] * others, columns=log.columns
    )
    with pytest.warns(LabelWarning, match="count as the oldest"):
        model = TagRecommender("popular", time="when").fit(log).update(rows)
    assert model.recommend({"user": "ada"})["tag"][0] == "jazz"
    with pytest.warns(LabelWarning, match="count as the oldest"):
        assert model.forget(rows).shape == (1, 3, 1)


def test_an_update_trains_only_the_factors_of_its_labels(fitted, tmp_path):
    def factors(model):
        model.save(tmp_path / "m.npz")
        with np.load(tmp_path / "m.npz") as arrays:
            return arrays["context_factors"]

    model = fitted["pitf"]
    updated = model.update(pd.DataFrame({"user": ["u0"], "item": "i0", "tag": "g1w0"}))
    # The users' rows are followed by the items'.
    assert np.flatnonzero((factors(model) != factors(updated)).any(axis=1)).tolist() == [0, model.shape[0]]


@pytest.mark.parametrize("modes", [["item", "tag"], [*MODES, "city"]])
def test_rows_that_share_nothing_with_the_model(method, modes):
    old, new = (pd.DataFrame(dict.fromkeys(modes, labels)) for labels in (["a"], ["b", "c"]))
    model = TagRecommender(method, modes=modes).fit(old).update(new).update(new)
    answers = model.recommend({"item": "b"}), model.search("c"), model.similar("tag", "b")
    assert [np.isfinite(answer["score"]).sum() for answer in answers] == [3, 3, 2]


def test_files_of_version_1_can_be_updated(method, tmp_path):
    model = hosvd.load(Path(__file__).parents[1] / f"saved/tags-{method}-1.npz")
    model.update(pd.DataFrame({"user": ["u1", "zoe"], "item": [99, 4], "tag": ["word 0", "new"]})).save(
        tmp_path / "m.npz"
    )
    updated = hosvd.load(tmp_path / "m.npz")
    assert updated.n_taggings == model.n_taggings + 2
    assert updated.recommend({"item": 99}, k=1)["tag"][0] == "word 0"
