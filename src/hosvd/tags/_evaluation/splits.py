"""Splits of taggings into a `training` table and test queries, one kind for each task of `evaluate`.

`outcomes` scores a model that was fitted on `training`. Its column "unit" names the independent samples over
which confidence intervals are taken: users when recommending, and first tags when searching.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hosvd._runtime.text import printable
from hosvd._runtime.typing import Array
from hosvd.tags._model import TagModel
from hosvd.tags._taggings import Taggings, item_mode

# The protocol of the search task, as `evaluate` documents it. Changing it makes figures incomparable.
SEARCHED_TAGS = 200
HIDDEN_SHARE = 0.2
QUERY_LENGTHS = range(1, 6)


def post_core(taggings: Taggings, level: int) -> Taggings:
    """The largest subset in which every label occurs in at least `level` posts, found by pruning repeatedly."""
    while len(taggings.counts):
        occurrences = [*taggings.posts.T, taggings.coords[-1]]
        common = [np.bincount(codes) >= level for codes in occurrences]
        keep = np.all([enough[codes] for enough, codes in zip(common, taggings.coords, strict=True)], axis=0)
        if keep.all():
            return taggings
        taggings = taggings.select(keep)
    raise ValueError(f"nothing is left of the taggings at core={level}: lower it")


def _table(taggings: Taggings, modes: Sequence[str], time: str | None) -> pd.DataFrame:
    table = pd.DataFrame(np.repeat(taggings.coords, taggings.repeats, axis=1).T, columns=list(modes))
    return table if time is None else table.assign(**{time: taggings.times})


class RecommendSplit:
    """Holds out one whole post of each user who has two or more, the latest if there are times.

    The task is to recommend its tags.
    """

    def __init__(
        self, taggings: Taggings, modes: Sequence[str], k: int, rng: np.random.Generator, time: str | None
    ) -> None:
        posts, places = taggings.draw_posts(rng)
        held = posts[places == 0]
        if not len(held):
            raise ValueError(
                f"no post can be held out, since no {printable(modes[0])} has two. A post is the tags that share "
                f"{printable(' and '.join(modes[:-1]))}, so this needs two modes besides the target"
            )
        self.k = k
        self.training = _table(taggings.without_posts(held), modes, time)
        self.queries = pd.DataFrame(taggings.posts[held], columns=list(modes[:-1]))
        self.truth = taggings.tags_of_posts(held)

    def outcomes(self, model: TagModel) -> pd.DataFrame:
        """Precision and recall for each user and each length of the list."""
        found = model.recommend(self.queries, self.k)
        rows = found["query"].to_numpy()
        hits = np.zeros((len(self.queries), self.k))
        hits[rows, found["rank"] - 1] = self.truth[rows, found[model.target].to_numpy()]
        hits = hits.cumsum(axis=1)
        lengths = np.arange(1, self.k + 1)
        return pd.DataFrame(
            {
                "k": np.tile(lengths, len(hits)),
                "unit": np.repeat(self.queries.iloc[:, 0].to_numpy(), self.k),
                "precision": (hits / lengths).ravel(),
                "recall": (hits / self.truth.sum(axis=1)[:, None]).ravel(),
            }
        )


@dataclass(frozen=True)
class SearchQuery:
    tags: Array  # all belong to one item, from which the first was hidden
    known: Array  # items that visibly have every tag, and are left out of the results
    relevant: Array  # items that have every tag, but with at least one of them hidden


class SearchSplit:
    """Hides some item-tag pairs of the commonest tags, whoever gave them. The task is to find those items."""

    def __init__(
        self, taggings: Taggings, modes: Sequence[str], k: int, rng: np.random.Generator, time: str | None
    ) -> None:
        mode = item_mode(modes[:-1])
        self.k, self.of = k, modes[mode]
        pairs = taggings.pairs(taggings.tag_mode, mode)
        common = np.argsort(-np.diff(pairs.indptr), kind="stable")[:SEARCHED_TAGS]
        true = pairs[common].astype(bool).toarray()
        hidden = np.zeros_like(true)
        hidden.flat[rng.choice(np.flatnonzero(true), int(HIDDEN_SHARE * true.sum()), replace=False)] = True
        visible = true & ~hidden

        row_of_tag = np.full(taggings.shape[-1], -1)
        row_of_tag[common] = np.arange(len(common))
        rows = row_of_tag[taggings.coords[-1]]
        self.training = _table(
            taggings.select((rows < 0) | visible[rows, taggings.coords[mode]]), modes, time
        )

        self.searches = []
        searchable = visible.any(axis=1)
        tags_of_item = true[searchable].sum(axis=0)
        for length in QUERY_LENGTHS:
            for row in np.flatnonzero(searchable):
                if len(items := np.flatnonzero(hidden[row] & (tags_of_item >= length))):
                    others = np.flatnonzero(true[:, rng.choice(items)] & searchable)
                    query = np.append(row, rng.choice(others[others != row], length - 1, replace=False))
                    known = visible[query].all(axis=0)
                    relevant = true[query].all(axis=0) & ~known
                    self.searches.append(
                        SearchQuery(common[query], np.flatnonzero(known), np.flatnonzero(relevant))
                    )
        if not self.searches:
            raise ValueError(f"too few pairs of {self.of} and {modes[-1]} to hide some: give more taggings")

    def outcomes(self, model: TagModel) -> pd.DataFrame:
        """Precision and recall for each first tag and each length of the query."""
        rows = []
        for search in self.searches:
            found = model.search(search.tags, self.k, of=self.of, exclude=search.known)
            hits = np.isin(found[self.of], search.relevant).sum()
            rows.append(
                (len(search.tags), self.k, search.tags[0], hits / self.k, hits / len(search.relevant))
            )
        return pd.DataFrame(rows, columns=["query_tags", "k", "unit", "precision", "recall"])
