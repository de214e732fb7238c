import re

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from hosvd.tags import TagRecommender, evaluate

MODES = ["user", "item", "tag"]
TINY = {
    "one row": [(1, 1, 1)],
    "one row, repeated": [(1, 1, 1)] * 50,
    "one user": [(1, item, item % 3) for item in range(2600)],
    "one item": [(user, 1, user % 3) for user in range(20)],
    "one tag": [(user, item, 1) for user in range(260) for item in range(6)],
    "one long post": [(1, 1, tag) for tag in range(300)],
    "nothing shared": [(n, n, n) for n in range(300)],
    "everything shared": [(u, i, t) for u in range(4) for i in range(4) for t in range(4)],
}


def dense_counts(frame):
    counts = frame.value_counts(MODES).sort_index()
    x = np.zeros(counts.index.levshape)
    x[tuple(counts.index.codes)] = counts
    return x, counts.index.levels


def all_scores(model, query, tags):
    return model.recommend(query, k=len(tags)).set_index("tag")["score"][tags].to_numpy()


@pytest.mark.parametrize("name", TINY)
def test_degenerate_data(method, name):
    frame = pd.DataFrame(TINY[name], columns=MODES)
    model = TagRecommender(method).fit(frame)
    answers = [model.recommend([frame.iloc[0, :2].to_dict(), {}]), model.search(1, context={"user": 1})]
    assert len(answers[0]) == 2 * min(5, frame["tag"].nunique())
    assert len(answers[1]) == min(10, frame["item"].nunique())
    for answer in answers + [model.similar(mode, 1) for mode in MODES]:
        assert np.isfinite(answer["score"]).all()
    if method in ("blend", "popular"):
        assert answers[0]["tag"][0] in set(frame["tag"][frame["item"] == frame["item"][0]])


def test_hosvd_scores_are_entries_of_the_truncated_hosvd(genres):
    x, (users, items, tags) = dense_counts(genres)
    approximation = x
    for mode, rank in enumerate((5, 4, 3)):
        unfolding = np.moveaxis(x, mode, 0).reshape(x.shape[mode], -1)
        basis = np.linalg.eigh(unfolding @ unfolding.T)[1][:, -rank:]
        approximation = np.moveaxis(np.tensordot(basis @ basis.T, approximation, (1, mode)), 0, mode)
    model = TagRecommender("hosvd", modes=["tag", "user", "item"], rank=(3, 5, 4)).fit(genres)
    assert model.shape == (20, 260, 120)
    query = {"user": users[3], "item": items[8]}
    np.testing.assert_allclose(all_scores(model, query, tags), approximation[3, 8], atol=1e-3)
    np.testing.assert_allclose(
        all_scores(model, {"item": items[8]}, tags), approximation[:, 8].sum(0), atol=1e-2
    )
    found = model.search(tags[2], k=120).set_index("item")["score"][items]
    np.testing.assert_allclose(found, approximation[:, :, 2].sum(0), atol=1e-2)


def test_svd_and_popular_scores(genres):
    x, (users, items, tags) = dense_counts(genres)
    query = {"user": users[3], "item": items[8]}
    u, s, vh = np.linalg.svd(x.sum(0))
    found = all_scores(TagRecommender("svd", rank=4).fit(genres), query, tags)
    np.testing.assert_allclose(found, u[8, :4] * s[:4] @ vh[:4], atol=1e-2)
    mix = sum(counts / counts.max() for counts in (x[3].sum(0), x[:, 8].sum(0)))
    np.testing.assert_allclose(all_scores(TagRecommender("popular").fit(genres), query, tags), mix, atol=2e-4)


def test_row_order_and_the_input_do_not_change(model, genres):
    shuffled = genres.sample(frac=1, random_state=1).astype("category").assign(day=np.nan)
    before = shuffled.copy()
    again = TagRecommender(model.method, rank=8).fit(shuffled)
    assert_frame_equal(
        again.recommend(genres[["user", "item"]][::20]),
        model.recommend(genres[["user", "item"]][::20]),
        check_exact=True,
    )
    assert_frame_equal(shuffled, before)


def test_pitf_depends_on_the_seed_and_not_on_threads(genres):
    def scores(**options):
        return (
            TagRecommender("pitf", rank=8, **options)
            .fit(genres)
            .recommend(genres[["user", "item"]][::5])["score"]
            .tolist()
        )

    assert scores(threads=1) == scores(threads=3) != scores(rng=1)


@pytest.mark.parametrize("name", ["blend", "pitf", "hosvd", "popular"])
def test_further_modes_change_the_answer(name):
    modes = ["speaker", "phrase", "city", "age", "word"]
    rows = [
        (speaker, phrase, city, speaker % 2, f"{city}{phrase % 3}")
        for speaker in range(12)
        for phrase in range(12)
        for city in "NS"
        if (speaker + phrase) % 5
    ]
    model = TagRecommender(
        name, modes=modes, target="word", rank=(1, 3, 2, 1, 6) if name == "hosvd" else None
    )
    found = model.fit(pd.DataFrame(rows, columns=modes)).recommend(
        {"speaker": 1, "phrase": 4, "city": ["N", "S"]}, 1
    )
    assert found["word"].tolist() == ["N1", "S1"]


def test_two_modes_and_another_target(method, genres):
    pairs = TagRecommender(method, modes=["item", "tag"], rank=4).fit(genres)
    assert pairs.recommend({"item": "i6"}, k=1)["tag"][0].startswith("g2")
    assert int(pairs.search("g3w0", k=1)["item"][0][1:]) % 4 == 3
    items = TagRecommender(method, target="item", rank=8).fit(genres)
    assert int(items.recommend({"user": "u1", "tag": "g1w1"}, k=1)["item"][0][1:]) % 4 == 1


def test_fitted_weights_learn_what_fixed_ones_get_wrong():
    """Every item needs each of six tags once, so the item's tags so far are the wrong ones to offer."""
    rng = np.random.default_rng(0)
    rows = [(u, i, t) for i in range(400) for t, u in enumerate(rng.choice(300, 6, replace=False))]
    table = evaluate(pd.DataFrame(rows, columns=MODES), ["blend", "popular"], k=1, splits=1).set_index(
        "method"
    )
    assert table["f1"]["blend"] > 0.5 > 0.2 > table["f1"]["popular"]


@pytest.mark.parametrize("part", ["counts", "latent", "neighbours", "pitf"])
def test_each_part_works_alone(genres, part):
    model = TagRecommender(parts=[part], rank=8).fit(genres)
    found = model.recommend({"user": "u1", "item": "i1"}, k=20)
    assert found["tag"][0] == "g1w1"
    assert found["score"].sum() == pytest.approx(1, abs=1e-5)


def test_progress(genres, capsys):
    TagRecommender("pitf", rank=2).fit(genres)
    assert not capsys.readouterr().err
    TagRecommender("pitf", rank=2, progress=True).fit(genres)
    assert "PITF" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "folkrank"}, "method must be one of"),
        ({"modes": "user"}, "list of column names"),
        ({"modes": ["tag"]}, "two or more"),
        ({"modes": ["tag", "tag"]}, "different"),
        ({"modes": ["a", "b"]}, "target must be one of 'a', 'b'"),
        ({"modes": ["score", "tag"]}, "own column 'score'"),
        ({"rank": 0}, "rank must be at least 1"),
        ({"rank": 1.5}, "rank must be an integer"),
        ({"rank": (2, 2)}, "one for each"),
        ({"parts": "pitf"}, "parts must be a list"),
        ({"parts": ["luck"]}, "luck"),
        ({"rng": -1}, "rng must be"),
        ({"threads": 0}, "threads must be"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        TagRecommender(**options)


@pytest.mark.parametrize(
    ("taggings", "cause"),
    [
        ([(1, 1, 1)], "DataFrame of pandas or polars, or the path"),
        (pd.DataFrame(columns=MODES), "no row"),
        (
            pd.DataFrame({"user": [1], "film": [1], "tag": [1]}),
            r"no column 'item', only \['user', 'film', 'tag'\]",
        ),
        (pd.DataFrame([(1, 1, 1, 2)], columns=[*MODES, "tag"]), "several columns"),
        (pd.DataFrame({"user": [1], "item": [1], "tag": [["a", "b"]]}), "explode"),
    ],
)
def test_bad_tables(taggings, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        TagRecommender().fit(taggings)


def test_a_rank_beyond_memory_is_refused(genres):
    with pytest.raises(MemoryError, match="lower rank"):
        TagRecommender("pitf", rank=10**12).fit(genres)


def test_pitf_is_trained_again_unless_the_held_posts_are_negligible(genres, sizes, capsys):
    for share, trainings in (0.005, 2), (0.5, 1):
        sizes(NEGLIGIBLE_SHARE=share)
        model = TagRecommender(rank=8, progress=True).fit(genres)
        assert len(re.findall(r"PITF[^\r]* 0/", capsys.readouterr().err)) == trainings
        assert model.recommend({"user": "u1", "item": "i1"})["tag"][0] == "g1w1"
