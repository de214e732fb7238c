"""What a model file holds about users."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import hosvd
from hosvd.tags import TagRecommender

SAVED = Path(__file__).parents[1] / "saved"


def saved(model, path):
    model.save(path)
    with np.load(path) as file:
        return dict(file)


def test_no_array_has_an_entry_for_each_tagging_or_post(model, genres, tmp_path):
    lengths = {len(genres), len(genres.drop_duplicates()), len(genres.drop_duplicates(["user", "item"]))}
    arrays = saved(model, tmp_path / "m.npz")
    assert not lengths & {size for array in arrays.values() for size in array.shape}
    assert (
        ("tags0" in arrays) == ("count of each tag" in model.holds) == (model.method not in ("hosvd", "svd"))
    )
    assert model.holds.endswith("most taggings can be inferred from these")


def test_the_counts_of_two_modes_are_the_taggings(genres):
    assert TagRecommender("popular", modes=["user", "tag"]).fit(genres).holds.startswith("every tagging")


@pytest.mark.skipif(sys.platform == "win32", reason="needs permission bits")
def test_a_new_file_is_private_and_one_that_was_shared_stays_so(tmp_path):
    model, path = hosvd.load(SAVED / "tags-svd-2.npz"), tmp_path / "m.npz"
    model.save(path)
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o640)
    model.save(path)
    assert path.stat().st_mode & 0o777 == 0o640


def test_counts_do_not_say_who_tagged_which_item(tmp_path):
    one, other = (
        saved(
            TagRecommender("popular").fit(
                pd.DataFrame({"user": ["ada", "bo"], "item": items, "tag": "jazz"})
            ),
            tmp_path / "m.npz",
        )
        for items in ([1, 2], [2, 1])
    )
    np.testing.assert_equal(one, other)


def test_neighbours_keep_the_taggings_and_say_so(genres, tmp_path):
    model = TagRecommender(parts=["counts", "latent", "neighbours"], rank=4).fit(genres)
    assert saved(model, tmp_path / "m.npz")["coords"].shape == (3, len(genres.drop_duplicates()))
    opened, queries = hosvd.load(tmp_path / "m.npz"), genres[["user", "item"]][:20]
    assert opened.holds.startswith("every tagging")
    assert_frame_equal(opened.recommend(queries), model.recommend(queries))


# The best scores in a search for "word 0" on behalf of u1, as release 0.1.0 gives them.
SEARCHES = {
    "blend": [0.829675, 0.816929, 0.607142],
    "pitf": [0.525496, 0.517608, -0.123564],
    "hosvd": [1.050307, 0.673952, 0.364215],
    "svd": [5.598759, 5.598759, 2.397421],
    "popular": [1.666767, 1.416767, 1.416767],
}


def test_files_of_version_1_search_as_before_and_say_what_they_hold(method):
    model = hosvd.load(SAVED / f"tags-{method}-1.npz")
    assert model.holds.startswith("every tagging")
    scores = model.search("word 0", k=3, context={"user": "u1"})["score"]
    assert scores.tolist() == pytest.approx(SEARCHES[method], rel=1e-4)
