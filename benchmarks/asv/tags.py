"""Tag recommendation and search."""

import numpy as np
import pandas as pd

from hosvd.tags import TagRecommender, evaluate

from .common import THREADS, Benchmark, at_most, unit


def taggings(users=500, items=1000, tags=1000, count=15_000):
    """Each tag is one of the user's five habits, or one of the five words of the item's topic."""
    rng = np.random.default_rng(0)
    user, item, choice = (rng.integers(size, size=count) for size in (users, items, 5))
    habits, topics = rng.integers(tags, size=(users, 5)), rng.integers(tags, size=(100, 5))
    tag = np.where(rng.random(count) < 0.4, habits[user, choice], topics[item % 100, choice])
    return pd.DataFrame({"user": user, "item": item, "tag": tag})


class Fit(Benchmark):
    def setup(self):
        self.frame = taggings()
        self.recommender = TagRecommender(rank=32, threads=THREADS)

    def time_fit(self):
        self.recommender.fit(self.frame)

    def peakmem_fit(self):
        self.recommender.fit(self.frame)

    @unit("1 - recall@5")
    def track_misses(self):
        table = evaluate(self.frame, {"blend": self.recommender}, splits=1)
        return at_most(1 - table["recall"].iloc[-1], 0.52)


class Queries(Benchmark):
    def setup(self):
        self.frame = taggings()
        self.model = TagRecommender(rank=32, threads=THREADS).fit(self.frame)

    def time_recommend(self):
        self.model.recommend(self.frame[["user", "item"]][:5000])

    def time_search(self):
        self.model.search(self.frame["tag"][:3], context={"user": 0})
