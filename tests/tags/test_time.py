import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import hosvd
from hosvd.tags import LabelWarning, TagRecommender, evaluate, read_taggings

HABITS = pd.DataFrame(
    {"user": "ada", "item": range(8), "tag": ["old"] * 5 + ["new"] * 3, "when": [0, 1, 2, 3, 4, 20, 21, 22]}
)
DATES = pd.Timestamp("2024-01-05") + pd.to_timedelta(HABITS["when"], "D")


def test_recent_taggings_predict_the_latest_post(drifting):
    methods = {
        f"{name} {time}": TagRecommender(name, rank=4, time=time)
        for name in ("blend", "popular")
        for time in ("when", None)
    }
    f1 = evaluate(drifting, methods, time="when", k=1).set_index("method")["f1"]
    assert f1["blend when"] > f1["blend None"] + 0.15
    assert f1["popular when"] > f1["popular None"] + 0.05
    assert evaluate(drifting, ["popular", "svd"], time="when", k=1)["f1"][0] == f1["popular when"]


def test_the_half_life_follows_the_data(drifting, rng):
    def half_life(times):
        return TagRecommender("popular", time="when").fit(drifting.assign(when=times)).half_lives["user"]

    days = half_life(drifting["when"])
    assert days < 1 < 2 < half_life(rng.permutation(drifting["when"]))
    assert half_life(1000 * drifting["when"] - 5) == pytest.approx(1000 * days)
    assert half_life(drifting["when"].mask(drifting.index == 0, -1e9)) == days


def test_the_latest_post_is_held_out_whole(drifting, watched):
    frame = pd.concat([drifting, drifting.assign(tag="early", when=-1), drifting]).sample(
        frac=1, random_state=0
    )
    evaluate(frame, watched.methods, time="when", splits=1)
    assert watched.training["when"].value_counts().to_dict() == {-1: 11 * 260} | dict.fromkeys(
        range(11), 2 * 260
    )


@pytest.mark.parametrize(
    "times",
    [
        HABITS["when"].astype(str),
        DATES,
        DATES.dt.tz_localize("Asia/Tokyo"),
        DATES.dt.date,
        DATES.dt.to_period("D"),
        DATES - DATES[0],
        DATES.dt.strftime("%Y-%m-%dT%H:%M+02:00").astype("category"),
        DATES.dt.strftime("%d/%m/%Y"),
        DATES.dt.strftime("%m/%d/%Y 1:30 PM"),
        DATES.dt.strftime("%Y-%m-%d %H:%M:%S UTC"),
    ],
)
@pytest.mark.parametrize("name", ["blend", "popular"])
def test_a_new_habit_wins_in_any_form_of_time(name, times):
    model = TagRecommender(name, time="when", parts=["counts"]).fit(HABITS.assign(when=times))
    assert model.recommend({"user": "ada"})["tag"].tolist() == ["new", "old"]


def test_files(tmp_path):
    HABITS.assign(when=DATES).rename(columns={"when": "Posted at"}).to_csv(tmp_path / "t.csv")
    frame = read_taggings(tmp_path / "t.csv", columns={"when": "posted at"}, time="when")
    assert frame["when"].tolist() == DATES.dt.tz_localize("UTC").tolist()
    model = TagRecommender(time="Posted at").fit(tmp_path / "t.csv")
    model.save(tmp_path / "m.npz")
    opened = hosvd.load(tmp_path / "m.npz")
    assert (opened.time, opened.half_lives) == ("Posted at", model.half_lives)
    assert pd.Timedelta(days=5) < opened.half_lives["user"] < pd.Timedelta(days=6)
    assert_frame_equal(
        opened.recommend({"user": "ada", "item": 1}), model.recommend({"user": "ada", "item": 1})
    )


def test_a_file_has_no_exact_times_by_which_to_match_items_to_users(drifting, rng, tmp_path):
    TagRecommender("popular", time="when").fit(drifting.assign(when=rng.random(len(drifting)))).save(
        tmp_path / "m.npz"
    )
    with np.load(tmp_path / "m.npz") as file:
        periods = file["latest1"] / file["rate1"][1]
    np.testing.assert_allclose(periods, periods.round())
    assert periods.max() <= 17


def test_rows_without_a_time_count_as_the_oldest():
    frame = HABITS.assign(when=[None, "", "NA", "3", "4", "20", "21", "22"])
    with pytest.warns(LabelWarning, match="3 of 8 rows have no time"):
        model = TagRecommender("popular", time="when").fit(frame)
    assert (model.n_taggings, model.recommend({"user": "ada"})["tag"][0]) == (8, "new")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: TagRecommender("svd", time="when"), "does not apply to the method 'svd'"),
        (lambda: TagRecommender(time="item"), "both a mode and the time"),
        (lambda: TagRecommender(time=True), "name of a column"),
        (lambda: TagRecommender(time="day").fit(HABITS), "no column 'day'"),
        (lambda: TagRecommender(time="when").fit(HABITS.assign(when=None)), "holds no times"),
        (lambda: TagRecommender(time="when").fit(HABITS.assign(when=[*range(7), "soon"])), "such as 'soon'"),
        (lambda: TagRecommender(time="when").fit(HABITS.assign(when="01/02/2024")), "day or the month"),
        (lambda: evaluate(HABITS, {"a": TagRecommender(time="when")}), "give evaluate that too"),
    ],
)
def test_bad_times(call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        call()
