import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from pandas.testing import assert_frame_equal
from scipy.stats import bootstrap

from hosvd.plot import precision_recall
from hosvd.tags import TagRecommender, evaluate, read_taggings
from hosvd.tags._evaluation.comparison import _summary
from hosvd.tags._evaluation.splits import RecommendSplit, SearchSplit, post_core
from hosvd.tags._taggings import encode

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


def test_figures_equal_those_counted_by_hand(genres, rng):
    taggings = encode(genres, MODES)[0]
    split = RecommendSplit(taggings, MODES, 3, rng)
    model = TagRecommender("popular").fit(split.training)
    outcomes = split.outcomes(model).set_index(["unit", "k"])
    everything = pd.DataFrame(taggings.coords.T, columns=MODES)
    assert sorted(split.queries["user"]) == list(range(260))
    assert split.training.merge(split.queries).empty
    assert len(split.training.drop_duplicates()) + len(everything.merge(split.queries)) == len(everything)
    for user, item in split.queries.values[:20]:
        true = set(everything.query("user == @user and item == @item")["tag"])
        hits = len(true & set(model.recommend({"user": user, "item": item}, k=2)["tag"]))
        assert outcomes.loc[user, 2].tolist() == [hits / 2, hits / len(true)]


def test_repeated_rows_do_not_leak(method):
    rows = [(user, item, f"{user}-{item}") for user in range(10) for item in range(6)] * 3
    assert not evaluate(pd.DataFrame(rows, columns=MODES), method, splits=1)["recall"].any()


def test_splits_follow_the_seed_alone(genres):
    alone = evaluate(genres, ["popular"], splits=2)
    together = evaluate(genres, {"popular": TagRecommender("popular"), "x": TagRecommender("svd")}, splits=2)
    assert_frame_equal(together[:5], alone)
    assert not alone.equals(evaluate(genres, ["popular"], splits=2, rng=1))


def test_the_interval_of_f1_agrees_with_the_bootstrap(rng):
    hits = rng.binomial(5, 0.3, 500)
    precision, recall = hits / 5, hits / (hits + rng.integers(1, 4, 500))
    (row,) = _summary(pd.DataFrame({"k": 5, "unit": range(500), "precision": precision, "recall": recall}))

    def f1(p, r, axis):
        return 2 / (1 / p.mean(axis) + 1 / r.mean(axis))

    expected = bootstrap((precision, recall), f1, paired=True, n_resamples=2000, rng=rng).confidence_interval
    np.testing.assert_allclose([row["f1_low"], row["f1_high"]], expected, atol=0.002)


def test_a_search_trial_hides_pairs_from_every_user(genres, rng):
    taggings = encode(genres, MODES)[0]
    split = SearchSplit(taggings, MODES, 10, rng)
    true, visible = (
        taggings.pairs(1, 2).toarray() > 0,
        pd.crosstab(split.training["item"], split.training["tag"]) > 0,
    )
    visible = visible.reindex(index=range(120), fill_value=False).to_numpy()
    assert visible.sum() == true.sum() - true.sum() // 5
    assert {len(search.tags) for search in split.searches} == {1, 2, 3, 4, 5}
    for search in split.searches:
        assert set(search.known) == set(np.flatnonzero(visible[:, search.tags].all(axis=1)))
        assert {*search.known, *search.relevant} == set(np.flatnonzero(true[:, search.tags].all(axis=1)))
        assert len(search.relevant)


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


def test_the_lastfm_core(lastfm):
    core = post_core(encode(lastfm, MODES)[0], 5)
    assert [len(np.unique(codes)) for codes in core.coords] == [981, 3496, 1745]
    assert len(core.counts) == 129_228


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
