"""Comparing methods on held-out taggings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like
from scipy.special import stdtrit

from hosvd._runtime.options import check_choice, check_count, check_flag, make_generator
from hosvd._runtime.progress import progress_scope, track
from hosvd._runtime.threads import thread_scope
from hosvd._runtime.typing import Array, Seed
from hosvd.tags._evaluation.splits import RecommendSplit, SearchSplit, post_core
from hosvd.tags._reading import DEFAULT_MODES
from hosvd.tags._recommender import TagRecommender, target_last
from hosvd.tags._scorers.methods import METHODS
from hosvd.tags._taggings import FrameOrPath, encode

# For each task, its kind of split and the default length of a list of results.
TASKS: dict[str, tuple[type[RecommendSplit | SearchSplit], int]] = {
    "recommend": (RecommendSplit, 5),
    "search": (SearchSplit, 10),
}
CONFIDENCE = 0.95


def evaluate(
    taggings: FrameOrPath,
    methods: Sequence[str] | Mapping[str, TagRecommender] | None = None,
    *,
    task: str = "recommend",
    core: int = 1,
    splits: int = 5,
    k: int | None = None,
    modes: Sequence[str] = DEFAULT_MODES,
    target: str = "tag",
    time: str | None = None,
    rng: Seed = 0,
    threads: int | None = None,
    progress: bool = False,
) -> pd.DataFrame:
    """Measure methods on taggings that they have not seen, all on the same random splits.

    For "recommend", each split holds out one whole post of every user who has two or more. For "search", it
    hides a fifth of the item-tag pairs of the 200 commonest tags, and asks for one to five tags at once. The
    items to find are those that have all of these tags, with at least one hidden. Items that visibly have
    them all are left out of the results.

    Parameters
    ----------
    taggings : pandas.DataFrame or path-like
        A table with a column for each mode, or a file for `read_taggings`.
    methods : sequence of str, or dict of str to TagRecommender, optional
        The names of methods, or recommenders under the names that they get in the result. By default all
        methods. In a search, "popular" is literal matching.
    task : {"recommend", "search"}
        What is measured.
    core : int
        Keep only the largest subset in which every label occurs in at least this many posts.
    splits : int
        The number of random splits.
    k : int, optional
        The length of a list of results. By default 5 to recommend and 10 to search.
    modes : sequence of str
        The columns to use.
    target : str
        The mode of the tags.
    time : str, optional
        A column of dates or numbers. To recommend, each user's latest post is then the one held out, so splits differ
        only where posts tie. Methods that are given by name use the times if they can.
    rng : int, numpy.random.Generator or None
        The seed or generator of the splits.
    threads : int, optional
        The number of threads; by default, all that this process may use.
    progress : bool
        Show a progress bar.

    Returns
    -------
    pandas.DataFrame
        A row for each `method` and each `k` from 1 (for a search, each number of `query_tags`), with the mean
        `precision`, the mean `recall`, and the `f1` of the two. Each of these has columns that end in `_low`
        and `_high`: a 95% interval over the users (for a search, the first tags), whose number is `n`.

    Raises
    ------
    ValueError
        If the taggings are too few to hold any out, if `core` leaves none, or if a recommender's modes,
        target or time do not agree with those given here.

    See Also
    --------
    TagRecommender : The methods and their options.
    hosvd.plot.precision_recall : Draws the result.

    Examples
    --------
    >>> import pandas as pd
    >>> from hosvd.tags import evaluate
    >>> rows = [(user, item, f"genre {item % 3}") for user in range(9) for item in range(9)]
    >>> table = evaluate(pd.DataFrame(rows, columns=["user", "item", "tag"]), ["popular"], k=2)
    >>> table[["method", "k", "precision", "recall"]].values.tolist()
    [['popular', 1, 1.0, 1.0], ['popular', 2, 0.5, 1.0]]
    """
    check_choice("task", task, TASKS)
    make_split, default_k = TASKS[task]
    k = default_k if k is None else check_count("k", k, maximum=10_000)
    core, splits = check_count("core", core), check_count("splits", splits)
    check_flag("progress", progress)
    default = TagRecommender(modes=modes, target=target, time=time)
    recommenders = _recommenders(methods, default)
    ordered = target_last(default.modes, target)
    generator = make_generator(rng)
    counts = post_core(encode(taggings, ordered, time)[0], core)

    outcomes: dict[str, list[pd.DataFrame]] = {name: [] for name in recommenders}
    previous = pd.DataFrame()
    with thread_scope(threads), progress_scope(progress):
        for _ in track(range(splits), "splits", "split"):
            split = make_split(counts, ordered, k, generator, time)
            # Without ties, every split holds out the same latest posts.
            if time is not None and split.training.equals(previous):
                continue
            previous = split.training
            for name in track(list(recommenders), "methods", "method"):
                outcomes[name].append(split.outcomes(recommenders[name].fit(split.training)))
    return pd.DataFrame(
        [{"method": name, **row} for name in outcomes for row in _summary(pd.concat(outcomes[name]))]
    )


def _recommenders(
    methods: Sequence[str] | Mapping[str, TagRecommender] | None, default: TagRecommender
) -> Mapping[str, TagRecommender]:
    if not isinstance(methods, Mapping):
        names: Any = METHODS if methods is None else methods if is_list_like(methods) else [methods]
        timed = [name for name, scorer in METHODS.items() if scorer.takes_time]
        methods = {
            name: replace(default, method=name, time=default.time if name in timed else None)
            for name in names
        }
    if not methods:
        raise ValueError("methods is empty: name at least one")
    for name, method in methods.items():
        if not isinstance(method, TagRecommender):
            raise TypeError(f"methods[{name!r}] must be a TagRecommender, got {method!r}")
        if method.target != default.target or not set(method.modes) <= set(default.modes):
            raise ValueError(
                f"methods[{name!r}] has modes={method.modes} and target={method.target!r}: "
                "give evaluate these too"
            )
        if method.time not in (None, default.time):
            raise ValueError(f"methods[{name!r}] has time={method.time!r}: give evaluate that too")
    return methods


def _summary(outcomes: pd.DataFrame) -> Iterable[dict[Any, Any]]:
    keys = list(outcomes.columns.drop(["unit", "precision", "recall"]))
    for values, group in outcomes.groupby(keys):
        # Splits share their users, so it is the users that are independent, not the splits.
        precisions, recalls = group.groupby("unit")[["precision", "recall"]].mean().to_numpy().T
        precision, recall = precisions.mean(), recalls.mean()
        total = max(precision + recall, 1e-100)
        # The delta method: F1 = 2PR/(P + R) is linearised at the mean P and R. It is homogeneous of degree 1,
        # so the users' linearised values have exactly that F1 as their mean.
        tangent = 2 * (recall**2 * precisions + precision**2 * recalls) / total**2
        figures = _interval("precision", precisions) | _interval("recall", recalls) | _interval("f1", tangent)
        yield dict(zip(keys, values, strict=True)) | figures | {"n": len(precisions)}


def _interval(name: str, samples: Array) -> dict[str, float]:
    """The mean of `samples` and its confidence interval by Student's t, clipped to [0, 1]."""
    count, mean = len(samples), samples.mean()
    margin = stdtrit(count - 1, (1 + CONFIDENCE) / 2) * samples.std(ddof=1) / count**0.5 if count > 1 else 1
    return {name: mean, f"{name}_low": max(mean - margin, 0.0), f"{name}_high": min(mean + margin, 1.0)}
