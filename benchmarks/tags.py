"""Measures tag recommendation and search: quality on Last.fm and MovieLens, and time and memory on 2 threads.

    python benchmarks/tags.py [recommend] [parts] [search] [latest] [update] [speed] [scale]
                              [--lastfm FOLDER] [--movielens FOLDER]

The status is 1 if a target is missed.
"""

import argparse
import resource
import sys
import time
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
from timing import duration, header, row, seconds

from hosvd.tags import TagModel, TagRecommender, evaluate, read_taggings

THREADS = 2
MODES = ["user", "item", "tag"]
missed = []


def target(what, figure, wanted, met):
    row(what, figure, wanted, wanted and ("met" if met else "MISSED"))
    if not met:
        missed.append(what)


def lastfm(options):
    return read_taggings(options.lastfm / "user_taggedartists.dat", columns={"item": "artistID"})


def dated_lastfm(options):
    table = pd.read_csv(options.lastfm / "user_taggedartists.dat", sep="\t")
    return lastfm(options).assign(when=pd.to_datetime(table[["year", "month", "day"]]))


def movielens(options):
    columns = {"item": "movieId", "when": "timestamp"}
    return read_taggings(options.movielens / "tags.csv", columns=columns, time="when")


def interval(line, name):
    return f"{line[name]:.3f} ± {(line[f'{name}_high'] - line[f'{name}_low']) / 2:.3f}"


def recommendation_table(frame, methods, **settings):
    table = evaluate(frame, methods, threads=THREADS, **settings).set_index(["method", "k"])
    header("Method", "Precision@1", "Precision@5", "Recall@5", "F1@5")
    for name in methods:
        first, five = table.loc[name, 1], table.loc[name, 5]
        row(
            name,
            *(f"{x:.3f}" for x in (first["precision"], five["precision"], five["recall"])),
            interval(five, "f1"),
        )
    return table["f1"].xs(5, level="k")


def recommend(options):
    frame = lastfm(options)
    core = recommendation_table(frame, ["blend", "pitf", "popular", "svd", "hosvd"], core=5)
    whole = recommendation_table(frame, ["blend", "popular"], splits=2)
    recommendation_table(movielens(options), ["blend", "pitf", "popular", "svd", "hosvd"])
    header("Target", "Measured", "Wanted", "")
    target("F1@5, 5-core", f"{core['blend']:.3f}", "0.445", core["blend"] >= 0.445)
    target(
        "F1@5, all", f"{whole['blend']:.3f}", f"{whole['popular']:.3f}", whole["blend"] >= whole["popular"]
    )


def parts(options):
    choices = ["counts"], ["counts", "latent"], ["counts", "neighbours"], ["counts", "neighbours", "pitf"]
    methods = {" + ".join(chosen): TagRecommender(parts=chosen) for chosen in choices}
    recommendation_table(lastfm(options), methods, core=5)


def search_table(frame, **settings):
    # A search does not use the parts that recommend, so they are left untrained.
    methods = {
        "blend (weighted tensor)": TagRecommender(parts=["counts"]),
        "blend without users (weighted matrix)": TagRecommender(parts=["counts"], modes=["item", "tag"]),
        "hosvd, rank 128 (plain tensor)": TagRecommender("hosvd", rank=128),
        "hosvd, rank 64": TagRecommender("hosvd"),
        "svd, rank 128 (plain matrix)": TagRecommender("svd", rank=128),
        "svd, rank 64": TagRecommender("svd"),
        "popular (literal matching)": TagRecommender("popular"),
    }
    table = evaluate(frame, methods, task="search", threads=THREADS, **settings)
    header(
        "Method",
        "Precision@10, 1 tag",
        *(f"{length} tags" for length in range(2, 6)),
        "Recall@10, 1 tag",
        "5 tags",
    )
    for name, lines in table.groupby("method", sort=False):
        others = [*lines["precision"][1:], *lines["recall"].iloc[[0, -1]]]
        row(name, interval(lines.iloc[0], "precision"), *(f"{figure:.3f}" for figure in others))
    return table


def search(options):
    table = search_table(lastfm(options), core=5)
    search_table(movielens(options))
    header("Target", "Measured", "Wanted", "")
    target("precision@10, 5-core", f"{table['precision'][0]:.3f}", "0.36", table["precision"][0] >= 0.36)


def latest(options):
    methods = {
        f"{name}{', with time' if column else ''}": TagRecommender(name, time=column)
        for name in ("blend", "popular")
        for column in ("when", None)
    }
    recommendation_table(dated_lastfm(options), methods, core=5, time="when")
    recommendation_table(movielens(options), methods, time="when")
    by_pause(post_core(dated_lastfm(options), 5), methods)


def by_pause(frame, methods):
    """One split of the latest posts, grouped by when each one's user had posted before."""
    posts = frame.groupby(["user", "item"], as_index=False)["when"].max().sample(frac=1, random_state=1)
    queries = posts.sort_values("when", kind="stable").groupby("user").tail(1).reset_index(drop=True)
    training, truth = without_posts(frame, queries[["user", "item"]])
    first, last = (queries["user"].map(training.groupby("user")["when"].agg(end)) for end in ("min", "max"))
    groups = np.select([first == last, last >= queries["when"]], ["one date", "same date"], "earlier date")
    header("Method", *(f"{group} ({np.sum(groups == group)})" for group in np.unique(groups)))
    for name, method in methods.items():
        found = method.fit(training).recommend(queries)
        row(name, *(f"{f1_at_5(found, part):.3f}" for _, part in truth.groupby(groups[truth["query"]])))


def update(options):
    """A model is five months old. It is updated month by month, or refitted, and tried on the next three months."""
    frame = post_core(dated_lastfm(options), 5)
    posted = frame.groupby(["user", "item"])["when"].transform("min")
    header("Date", "Old rows", "New rows", "F1@5, stale", "Updated", "Refitted", "Gap closed")
    shares = []
    for now in pd.to_datetime(["2009-09-01", "2010-09-01", "2011-02-01"]):
        then, later = now - pd.DateOffset(months=5), now + pd.DateOffset(months=3)
        old, new, test = (
            frame[posted < then],
            *(frame[posted.between(*span, "left")] for span in ((then, now), (now, later))),
        )
        # No user has more than ten queries, so that a few keen ones do not decide the figure.
        posts = test[["user", "item"]].drop_duplicates().sample(frac=1, random_state=0)
        queries = posts.groupby("user").head(10).reset_index(drop=True)
        truth = test.merge(queries.reset_index(names="query"))
        models = [TagRecommender(threads=THREADS).fit(rows) for rows in (old, frame[posted < now])]
        models.insert(
            1, reduce(TagModel.update, (rows for _, rows in new.groupby(posted.dt.to_period("M"))), models[0])
        )
        stale, updated, refitted = (f1_at_5(model.recommend(queries), truth) for model in models)
        shares.append((updated - stale) / (refitted - stale))
        row(
            now.date(),
            len(old),
            len(new),
            *(f"{x:.3f}" for x in (stale, updated, refitted)),
            f"{shares[-1]:.0%}",
        )
    header("Target", "Measured", "Wanted", "")
    target("least gap closed", f"{min(shares):.0%}", "67%", min(shares) >= 2 / 3)


def post_core(frame, level):
    while True:
        posts = frame.drop_duplicates(["user", "item"])
        counts = {mode: (frame if mode == "tag" else posts)[mode].value_counts() for mode in MODES}
        keep = np.all([frame[mode].map(counts[mode]) >= level for mode in MODES], axis=0)
        if keep.all():
            return frame
        frame = frame[keep]


def hold_out(frame, most):
    """One post of each of `most` users, what remains without those, and their tags."""
    posts = frame[["user", "item"]].drop_duplicates().sample(frac=1, random_state=0)
    queries = posts[posts.duplicated("user")].drop_duplicates("user")[:most].reset_index(drop=True)
    return queries, *without_posts(frame, queries)


def without_posts(frame, queries):
    """The other taggings, and those of these posts with the position of each as its `query`."""
    marked = frame.merge(queries.reset_index(names="query"), how="left")
    return frame[marked["query"].isna().to_numpy()], marked.dropna().astype({"query": int})


def f1_at_5(found, truth):
    sizes = truth.groupby("query").size()
    hits = found.merge(truth, on=["query", "tag"]).groupby("query").size().reindex(sizes.index, fill_value=0)
    return 2 / (5 / hits.mean() + 1 / (hits / sizes).mean())


def time_and_check(name, frame, most_seconds, least_rate=None):
    """Times a fit and a batch, and checks that those very answers beat counting."""
    queries, training, truth = hold_out(frame, 2000)
    start = time.perf_counter()
    model = TagRecommender(threads=THREADS).fit(training)
    fitting = time.perf_counter() - start
    target(f"fit, {name}", duration(fitting), f"{most_seconds} s", fitting <= most_seconds)
    rate = len(queries) / seconds(lambda: model.recommend(queries), 3)
    target(f"queries a second, {name}", f"{rate:.0f}", least_rate or "", rate >= (least_rate or 0))
    ours, counting = (
        f1_at_5(m.recommend(queries), truth) for m in (model, TagRecommender("popular").fit(training))
    )
    target(f"F1@5, {name}", f"{ours:.3f}", f"{counting:.3f}", ours >= counting)
    row(f"one query, {name}", duration(seconds(lambda: model.recommend(queries[:1]))), "", "")
    row(
        f"an update of 100 rows, {name}",
        duration(seconds(lambda: model.update(truth[MODES][:100]), 3)),
        "",
        "",
    )
    row(f"one search, {name}", duration(seconds(lambda: model.search(truth["tag"].mode()[:1]))), "", "")


def speed(options):
    frame = lastfm(options)
    header("Target", "Measured", "Wanted", "")
    time_and_check("Last.fm 5-core", post_core(frame, 5), 20, 2000)
    time_and_check("all of Last.fm", frame, 20, 2000)


def synthetic(shape=(40_000, 30_000, 100_000), count=4_000_000, topics=50):
    """Distinct taggings with Zipf's law in each mode, where a label mostly belongs to its row's topic."""
    rng = np.random.default_rng(0)
    drawn = int(1.15 * count)
    topic = rng.integers(topics, size=drawn)
    columns = {}
    for mode, size, skew, loyalty in zip(MODES, shape, (1.0, 0.6, 1.1), (0.3, 0.9, 0.7), strict=True):
        chances = (np.arange(size) + 10.0) ** -skew
        labels = rng.choice(size, drawn, p=chances / chances.sum())
        columns[mode] = np.where(rng.random(drawn) < loyalty, labels - labels % topics + topic, labels)
    return pd.DataFrame(columns).drop_duplicates()[:count].astype(np.int32)


def scale(options):
    frame = synthetic()
    header("Target", "Measured", "Wanted", "")
    time_and_check(f"{len(frame):,} taggings", frame, 300)
    peak = (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )
    target("peak memory of the process", f"{peak:.2f} GB", "4 GB", peak <= 4)


if __name__ == "__main__":
    groups = {group.__name__: group for group in (recommend, parts, search, latest, update, speed, scale)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("groups", nargs="*", default=list(groups), help=", ".join(groups))
    data = Path(__file__).resolve().parents[2] / "shared/data"
    parser.add_argument("--lastfm", type=Path, default=data / "lastfm")
    parser.add_argument("--movielens", type=Path, default=data / "movielens-small")
    options = parser.parse_args()
    for name in options.groups:
        groups[name](options)
    sys.exit(bool(missed))
