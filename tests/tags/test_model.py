import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from hosvd.tags import LabelWarning, TagRecommender

MODES = ["user", "item", "tag"]


def genre(labels):
    return {int(label[1]) if label[0] == "g" else int(label[1:]) % 4 for label in labels}


def test_recommendations_are_ranked_and_of_the_items_genre(model):
    found = model.recommend(pd.DataFrame({"user": ["u1", "u6"], "item": ["i5", "i2"]}, index=[7, 7]), k=3)
    assert list(found) == ["query", "rank", "tag", "score"]
    assert found[["query", "rank"]].values.tolist() == [[q, r] for q in (0, 1) for r in (1, 2, 3)]
    assert (found.groupby("query")["score"].diff().dropna() <= 0).all()
    assert [genre(tags) for _, tags in found.groupby("query")["tag"]] == [{1}, {2}]


@pytest.mark.parametrize("name", ["blend", "pitf"])
def test_the_users_own_word_comes_first(fitted, name):
    users = np.arange(150)
    found = fitted[name].recommend(
        {"user": [f"u{u}" for u in users], "item": [f"i{u % 4}" for u in users]}, k=1
    )
    assert np.mean(found["tag"] == [f"g{u % 4}w{u % 5}" for u in users]) > 0.85


def test_every_form_of_query_gives_one_answer(model, genres):
    rows = genres[["user", "item"]][:600]
    batch = model.recommend(rows)
    assert_frame_equal(model.recommend({mode: tuple(rows[mode]) for mode in ("user", "item")}), batch)
    for queries in (
        rows.to_dict("records"),
        rows.to_dict("list"),
        rows.rename(columns=str.upper).assign(day=1),
    ):
        assert_frame_equal(model.recommend(queries), batch)
    last = batch[batch["query"] == 599].assign(query=0).reset_index(drop=True)
    for query in rows.iloc[-1], rows.iloc[-1].to_dict():
        assert_frame_equal(model.recommend(query), last, rtol=1e-3)
    assert_frame_equal(model.recommend(rows[:0]), batch[:0])


def test_unknown_labels_fall_back_on_the_rest(model, genres):
    for user in {"user": "nobody"}, {"user": None}, {}:
        assert genre(model.recommend({**user, "item": "i7"}, k=3)["tag"]) == {3}
    assert genre(model.recommend({"user": "u2", "item": "nothing"}, k=1)["tag"]) == {2}
    if model.method in ("blend", "popular", "svd"):
        counts = genres["tag"].value_counts()
        assert counts[model.recommend({})["tag"]].tolist() == counts[:5].tolist()


def test_exclusions(model):
    queries = {"user": "u1", "item": ["i1", "i2"]}
    everything = model.recommend(queries, k=10**12)
    first, second = (tags.tolist() for _, tags in everything.groupby("query")["tag"])
    assert len(first) == len(set(first)) == 20

    def tags(exclude):
        return model.recommend(queries, k=2, exclude=exclude)["tag"].tolist()

    assert tags(first[0]) == first[1:3] + [tag for tag in second if tag != first[0]][:2]
    assert tags({first[0], "unknown"}) == tags(first[0])
    assert tags([first[:1], second[1:]]) == [*first[1:3], second[0]]
    assert tags([[], second[:2]]) == first[:2] + second[2:4]
    assert tags(first) == []
    assert tags([(), tuple(second[:2])]) == tags([[], second[:2]])


def test_tags_that_a_post_has_are_not_recommended(fitted):
    model, post = fitted["blend"], {"user": "u1", "item": "i1"}
    first, second, third = model.recommend(post, k=3)["tag"]

    def best(queries, **options):
        return model.recommend(queries, k=1, **options)["tag"].tolist()

    assert best(post | {"tag": first}) == best(post | {"Tag": [first.upper(), "unknown"]}) == [second]
    assert best(post | {"tag": [first, second]}) == best(post | {"tag": first}, exclude=second) == [third]
    typed = [[first, second], first, None, []]
    for queries in (
        post | {"tag": typed},
        [post | {"tag": tags} for tags in typed],
        pd.DataFrame(post | {"tag": typed}),
    ):
        assert best(queries) == [third, second, first, first]
    assert best({"user": "u1", "item": ["i1", "i1"], "tag": [first, second]}) == [second, first]


def test_ties_keep_their_order_whatever_k():
    model = TagRecommender("popular").fit(
        pd.DataFrame({"user": 1, "item": 1, "tag": list("qwertyuiopasdfghjkl")})
    )
    for k in 1, 4, 19:
        assert "".join(model.recommend({"user": 1}, k)["tag"]) == "adefghijklopqrstuwy"[:k]


def test_a_batch_never_holds_all_scores(rng):
    frame = pd.DataFrame({"user": rng.integers(500, size=40_000), "item": 0, "tag": np.arange(40_000)})
    frame["item"] = frame["tag"] % 2000
    model = TagRecommender("popular", threads=2).fit(frame)
    tracemalloc.start()
    found = model.recommend(frame[["user", "item"]][:2000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found) == 10_000
    assert peak < 2000 * 40_000 * 4 / 4


def test_search_and_similar_stay_in_the_genre(model):
    found = model.search(["g2w0", "g2w3"], k=5)
    assert list(found) == ["rank", "item", "score"]
    assert genre(found["item"]) == {2}
    assert genre(model.search("g3w1", k=3, of="user")["user"]) == {3}
    assert (
        model.search(("g2w3", "g2w0"), k=4, exclude=found["item"][0])["item"].tolist()
        == found["item"][1:].tolist()
    )
    for mode, label in ("item", "i9"), ("tag", "g1w4"):
        similar = model.similar(mode, label, k=3)
        assert genre(similar[mode]) == {1}
        assert label not in set(similar[mode])
        assert similar["score"].between(0, 1).all()
    assert all(
        int(user[1:]) % 4 == 1 or int(user[1:]) % 5 == 0 for user in model.similar("user", "u5", 3)["user"]
    )
    assert len(model.similar("tag", "g1w4", k=100)) == 19


@pytest.mark.parametrize("rank", [8, None])
def test_search_finds_items_that_lack_the_tag(genres, rank):
    lacking = {"i0", "i4", "i8"}
    model = TagRecommender(rank=rank).fit(genres[~(genres["item"].isin(lacking) & (genres["tag"] == "g0w0"))])
    assert lacking < set(model.search("g0w0", k=32)["item"])


def test_search_finds_the_one_item_of_a_rare_tag(genres):
    rare = pd.DataFrame([("loner", "obscure", "unheard of")], columns=MODES)
    model = TagRecommender(rank=4).fit(pd.concat([genres, rare]))
    assert model.search("unheard of", k=1)["item"][0] == "obscure"


def test_a_user_tilts_the_search(model):
    tags = ["g1w0", "g2w0"]
    for user in "u5", "u10":
        assert genre(model.search(tags, k=1, context={"user": user})["item"]) == genre([user])
    assert_frame_equal(model.search(tags, context={"user": "nobody"}), model.search(tags))


def test_unknown_tags_in_a_search(model):
    with pytest.warns(LabelWarning, match=r"no tag 'G1W1x' \(the closest: 'g1w1'") as caught:
        assert_frame_equal(model.search(["G1W1x", "g0w0"]), model.search("g0w0"))
    assert caught[0].filename == __file__
    with pytest.raises(ValueError, match="no tag 'zither'"):
        model.search(["zither"])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (
            lambda m: m.recommend({"usr": "u1", "item": "i1"}),
            r"\['usr'\], but the modes are \['user', 'item', 'tag'\]",
        ),
        (lambda m: m.recommend({"user": "u1", "item": "i1", "tags": ["g0w0"]}), r"has \['tags'\]"),
        (lambda m: m.recommend(pd.DataFrame({"film": [1]})), "film"),
        (lambda m: m.recommend(("u1", "i1")), "queries must be a dict"),
        (lambda m: m.recommend({"user": ["u1"], "item": ["i1", "i2"]}), "one length"),
        (lambda m: m.recommend([{"user": ["u1"]}]), "one label"),
        (lambda m: m.recommend({}, k=0), "k must be at least 1"),
        (lambda m: m.recommend({}, k=2.5), "k must be an integer"),
        (lambda m: m.recommend({}, exclude=[["a"], ["b"]]), "one for each query"),
        (lambda m: m.search([]), "at least one tag"),
        (lambda m: m.search([["g0w0"]]), "one label"),
        (lambda m: m.search("g0w0", of="tag"), "of must be one of 'user', 'item'"),
        (lambda m: m.search("g0w0", context={"item": "i1"}), "context must be one of 'user'"),
        (lambda m: m.search("g0w0", context="u1"), "context must be a dict"),
        (lambda m: m.similar("film", 1), "mode must be one of"),
        (lambda m: m.similar("item", "nothing"), "no item 'nothing'"),
    ],
)
def test_bad_questions(fitted, call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call(fitted["popular"])


def test_a_model_crosses_to_another_process(fitted, genres):
    model = fitted["blend"]
    assert_frame_equal(
        pickle.loads(pickle.dumps(model)).recommend(genres[["user", "item"]][:9]),
        model.recommend(genres[["user", "item"]][:9]),
    )


def test_a_misnamed_column_of_queries_is_reported(fitted):
    model, queries = fitted["popular"], pd.DataFrame({"userID": ["u1"], "artistID": ["i2"]})
    with pytest.warns(LabelWarning, match=r"has \['artistID'\].*without \['item'\]") as caught:
        found = model.recommend(queries)
    assert caught[0].filename == __file__
    assert found.equals(model.recommend({"user": "u1"}))


@pytest.mark.parametrize("levels", [["user"], ["user", "item"], ["id", "item"]])
def test_the_index_of_queries_counts_as_it_does_in_a_fit(fitted, genres, levels):
    queries = genres[["user", "item"]][::100].assign(id=7)
    found = fitted["popular"].recommend(queries.set_index(levels))
    pd.testing.assert_frame_equal(found, fitted["popular"].recommend(queries))


def test_a_search_for_many_tags_takes_them_in_blocks(fitted, sizes):
    model = fitted["blend"]
    at_once = model.search(model.labels["tag"], k=120).set_index("item")["score"]
    sizes(BLOCK_SCORES=3 * 120)
    in_blocks = model.search(model.labels["tag"], k=120).set_index("item")["score"]
    np.testing.assert_allclose(in_blocks[at_once.index], at_once, rtol=1e-5)
