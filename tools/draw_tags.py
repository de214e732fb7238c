"""Draws docs/images/tags.png: a synthetic table of taggings, a recommendation and a search."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hosvd.tags import TagRecommender

WORDS = {
    "jazz": ["jazz", "bebop", "swing", "saxophone"],
    "folk": ["folk", "acoustic", "ballad", "banjo"],
    "rock": ["rock", "guitar", "loud", "punk"],
}

# Each user has a favourite among every genre's four words, and uses it for most of the genre's albums.
rng = np.random.default_rng(0)
rows = []
for user in range(120):
    for album in rng.choice(240, 12, replace=False):
        genre = list(WORDS)[album % 3]
        word = user % 4 if rng.random() < 0.7 else rng.integers(4)
        rows.append((f"user {user}", f"{genre} album {album // 3}", WORDS[genre][word]))
taggings = pd.DataFrame(rows, columns=["user", "item", "tag"])
model = TagRecommender(rank=3).fit(taggings)

figure = Figure(figsize=(10, 2.9), layout="constrained")
table, recommended, searched = figure.subplots(1, 3, width_ratios=[3, 2, 2])

shown = [*taggings.sample(6, random_state=0).to_numpy().tolist(), ["..."] * 3]
cells = table.table(
    shown, colLabels=list(taggings), colColours=["0.9"] * 3, cellLoc="left", bbox=(0, 0, 1, 1)
)
cells.auto_set_font_size(False)
cells.auto_set_column_width(range(3))
table.set_title("Who tagged what")
table.set_axis_off()

untagged = sorted(set(taggings["item"]) - set(taggings["item"][taggings["user"] == "user 1"]))
item = next(label for label in untagged if label.startswith("jazz"))
tags = model.recommend({"user": "user 1", "item": item})
recommended.barh(tags["tag"], tags["score"])
recommended.set_title(f"Tags for user 1\non {item}")

items = model.search("banjo", k=5, exclude=taggings["item"][taggings["tag"] == "banjo"])
searched.barh(items["item"], items["score"], color="C1")
searched.set_title('Items for "banjo"\nthat lack the tag')

for ax in recommended, searched:
    ax.invert_yaxis()
    ax.set_xlabel("score")
    ax.spines[["top", "right"]].set_visible(False)
figure.savefig(Path(__file__).parents[1] / "docs/images/tags.png", dpi=90)
