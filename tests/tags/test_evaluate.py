import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from pandas.testing import assert_frame_equal
from scipy.stats import bootstrap

from hosvd.plot import precision_recall
from hosvd.tags import TagRecommender, evaluate, read_taggings

MODES = ["user", "item", "tag"]


@pytest.fixture(scope="module")
def lastfm(data):
    return read_taggings(data / "lastfm/user_taggedartists.dat", columns={"item": "artistID"})


def test_all_methods_in_one_table(genres):
    table = evaluate(genres, splits=1)
    assert table["method"].unique().tolist() == ["blend", "pitf", "hosvd", "svd", "popular"]
    assert table["k"].tolist() == [1, 2, 3, 4, 5] * 5
    assert set(table["n"]) == {260}
    np.testing.assert_allclose(table["f1"], 2 / (1 / table["precision"] + 1 / table["recall"]))
    for figure in "precision", "recall", "f1":
        assert table[figure].between(table[f"{figure}_low"], table[f"{figure}_high"]).all()
    f1 = table[table["k"] == 2].set_index("method")["f1"]
    assert f1["blend"] > f1["popular"] + 0.05


@pytest.fixture(scope="module")
def numbered(genres):
    """With the numbers by which `evaluate` passes labels on to its recommenders."""
    return genres.apply(lambda labels: pd.factorize(labels, sort=True)[0])


def test_figures_equal_those_counted_by_hand_and_the_interval_that_of_the_bootstrap(
    genres, numbered, watched, rng
):
    row = evaluate(genres, watched.methods, k=3, splits=1).set_index("k").loc[2]
    ((queries, _, found),) = watched.calls
    held = numbered.merge(queries.reset_index(names="query"))
    assert sorted(queries["user"]) == list(range(260))
    assert watched.training.merge(queries).empty
    assert len(watched.training) + len(held) == len(numbered)
    true = held.groupby("query")["tag"].agg(set)
    offered = found[found["rank"] <= 2].groupby("query")["tag"].agg(set)
    hits = np.array([len(first & second) for first, second in zip(true, offered, strict=True)])
    precision, recall = hits / 2, hits / true.map(len).to_numpy()
    assert (row["precision"], row["recall"]) == pytest.approx((precision.mean(), recall.mean()))

    def f1(p, r, axis):
        return 2 / (1 / p.mean(axis) + 1 / r.mean(axis))

    expected = bootstrap(
        (precision, recall), f1, paired=True, n_resamples=10_000, rng=rng
    ).confidence_interval
    np.testing.assert_allclose([row["f1_low"], row["f1_high"]], expected, atol=0.002)


def test_repeated_rows_do_not_leak(method):
    rows = [(user, item, f"{user}-{item}") for user in range(10) for item in range(6)] * 3
    assert not evaluate(pd.DataFrame(rows, columns=MODES), method, splits=1)["recall"].any()


def test_splits_follow_the_seed_alone(genres):
    alone = evaluate(genres, ["popular"], splits=2)
    together = evaluate(genres, {"popular": TagRecommender("popular"), "x": TagRecommender("svd")}, splits=2)
    assert_frame_equal(together[:5], alone)
    assert not alone.equals(evaluate(genres, ["popular"], splits=2, rng=1))


def test_a_search_trial_hides_pairs_from_every_user(genres, numbered, watched):
    table = evaluate(genres, watched.methods, task="search", splits=1)
    true, visible = (
        pd.crosstab(frame["item"], frame["tag"]).reindex(range(120), fill_value=0).to_numpy() > 0
        for frame in (numbered, watched.training)
    )
    assert visible.sum() == true.sum() - true.sum() // 5
    recalls = []
    for tags, options, found in watched.calls:
        known, wanted = (set(np.flatnonzero(pairs[:, tags].all(axis=1))) for pairs in (visible, true))
        assert set(options["exclude"]) == known < wanted
        recalls.append((len(tags), len(wanted & set(found["item"])) / len(wanted - known)))
    means = pd.DataFrame(recalls).groupby(0)[1].mean()
    assert means.index.tolist() == [1, 2, 3, 4, 5]
    np.testing.assert_allclose(table["recall"], means)


def test_latent_search_beats_literal_matching(genres):
    matrix = TagRecommender(modes=["item", "tag"], rank=4)
    table = evaluate(
        genres, {"matrix": matrix, "literal": TagRecommender("popular")}, task="search", splits=1
    )
    assert table["query_tags"].tolist() == [1, 2, 3, 4, 5] * 2
    recall = table[table["query_tags"] == 1].set_index("method")["recall"]
    assert recall["matrix"] > 0.8 > 0.3 > recall["literal"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"core": 1000}, "nothing is left .* core=1000"),
        ({"modes": ["item", "tag"]}, "two modes besides the target"),
        ({"methods": []}, "methods is empty"),
        ({"methods": {"a": "pitf"}}, "must be a TagRecommender"),
        ({"methods": {"a": TagRecommender(target="item")}}, "give evaluate these too"),
        ({"task": "rank"}, "task must be one of"),
        ({"splits": 0}, "splits must be at least 1"),
    ],
)
def test_bad_requests(genres, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        evaluate(genres, **options)


def test_the_lastfm_core(lastfm, watched):
    evaluate(lastfm, watched.methods, core=5, splits=1)
    ((queries, _, _),) = watched.calls
    codes = lastfm[MODES].apply(lambda labels: pd.factorize(labels, sort=True)[0]).drop_duplicates()
    held = codes.merge(queries)
    core = pd.concat([watched.training, held[held["tag"].isin(watched.training["tag"])]]).drop_duplicates()
    assert (*core.nunique(), len(core)) == (981, 3496, 1745, 129_228)


@pytest.mark.slow
def test_lastfm_recommendations(lastfm):
    f1 = evaluate(lastfm, ["blend", "popular"], core=5, splits=1).query("k == 5").set_index("method")["f1"]
    assert f1["blend"] >= 0.445
    assert f1["popular"] == pytest.approx(0.39, abs=0.02)


@pytest.mark.slow
def test_lastfm_search(lastfm):
    table = evaluate(lastfm, ["blend", "svd", "popular"], task="search", core=5, splits=1)
    blend, svd, literal = table.query("query_tags == 1")["precision"]
    assert blend > 0.4 > svd > 0.25 > literal


@pytest.mark.slow
@pytest.mark.parametrize("core", [1, 2, 10, 20])
def test_the_default_is_never_below_the_popularity_mix(lastfm, core):
    blend, popular = evaluate(lastfm, ["blend", "popular"], core=core, splits=2).query("k == 5")["f1"]
    assert blend > popular


def test_the_plot_has_a_line_for_each_method(genres):
    table = evaluate(genres, {"_$plain$": TagRecommender("popular"), "svd": TagRecommender("svd")}, splits=1)
    axes = Figure().add_subplot()
    assert precision_recall(table, ax=axes) is axes.figure
    assert [text.get_text() for text in axes.get_legend().get_texts()] == [r"_\$plain\$", "svd"]
    np.testing.assert_array_equal(axes.containers[1][0].get_xydata(), table[5:][["recall", "precision"]])
    with pytest.raises(TypeError, match=r"hosvd\.tags\.evaluate"):
        precision_recall(genres)
