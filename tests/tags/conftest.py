from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from hosvd.tags import TagRecommender


@pytest.fixture(params=["blend", "pitf", "hosvd", "svd", "popular"])
def method(request):
    return request.param


@pytest.fixture(scope="session")
def genres():
    """Item i is of genre i % 4, which has five words. Each user prefers one genre and one of the words."""
    rng = np.random.default_rng(0)
    rows = []
    for user in range(260):
        for post in range(10):
            genre = user % 4 if post < 8 else rng.integers(4)
            item = genre + 4 * rng.integers(30)
            rows += [(f"u{user}", f"i{item}", f"g{genre}w{word}") for word in {user % 5, rng.integers(5)}]
    return pd.DataFrame(rows, columns=["user", "item", "tag"])


@pytest.fixture(scope="session")
def fitted(genres):
    return {
        name: TagRecommender(name, rank=8).fit(genres)
        for name in ("blend", "pitf", "hosvd", "svd", "popular")
    }


@pytest.fixture
def model(fitted, method):
    return fitted[method]


@pytest.fixture(scope="session")
def drifting():
    """Each user posts once a day for 12 days, and takes up another word every third day or so."""
    rng = np.random.default_rng(0)
    rows = []
    for user in range(260):
        words = rng.permutation(30)[np.cumsum(rng.random(12) < 0.3)]
        items = rng.choice(60, 12, replace=False)
        rows += [
            (user, item, f"w{word}", day) for day, (item, word) in enumerate(zip(items, words, strict=True))
        ]
    return pd.DataFrame(rows, columns=["user", "item", "tag", "when"])


@pytest.fixture
def watched():
    """A recommender that keeps what `evaluate` gives it: the table, and the arguments and result of each query."""
    seen = SimpleNamespace(calls=[])

    def noted(method):
        def call(*arguments, **options):
            seen.calls.append((arguments[0], options, found := method(*arguments, **options)))
            return found

        return call

    class Watched(TagRecommender):
        def fit(self, taggings):
            seen.training, model = taggings, super().fit(taggings)
            return SimpleNamespace(
                target=model.target, recommend=noted(model.recommend), search=noted(model.search)
            )

    seen.methods = {"watched": Watched("popular")}
    return seen
