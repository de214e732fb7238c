"""Draws docs/images/sparse.png: simulated visits by user, page and day, and the groups that a CP model finds."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.sparse import coo_array

import hosvd

SHAPE, GROUPS, VISITS = (200, 160, 60), 4, 4000

# Each user and each page belongs to a group, and each group is busy at a time of its own.
rng = np.random.default_rng(0)
group = rng.integers(GROUPS, size=VISITS)
users, pages = (
    rng.permutation(size)[rng.integers(size // GROUPS, size=VISITS) * GROUPS + group] for size in SHAPE[:2]
)
days = np.clip(rng.normal(12 + 12 * group, 5), 0, SHAPE[2] - 1).astype(int)
pages = np.where(rng.random(VISITS) < 0.1, rng.integers(SHAPE[1], size=VISITS), pages)  # stray visits
x = coo_array((np.ones(VISITS), (users, pages, days)), shape=SHAPE)
model = hosvd.CPD(GROUPS, loss="poisson").fit(x)
user_groups, page_groups = (factor.argmax(1) for factor in model.factors[:2])
user_places, page_places = (
    np.argsort(np.argsort(each, kind="stable")) for each in (user_groups, page_groups)
)

figure = Figure(figsize=(9.5, 2.9), layout="constrained")
given, grouped, times = figure.subplots(1, 3)
dots = {"s": 2, "marker": "s", "linewidths": 0}
given.scatter(pages, users, color="0.3", **dots)
given.set_title("Visits, over all days")
grouped.scatter(page_places[pages], user_places[users], color=[f"C{g}" for g in user_groups[users]], **dots)
grouped.set_title("Sorted by component")
for ax in given, grouped:
    ax.set(xlabel="page", ylabel="user", xticks=[], yticks=[])
times.plot(model.factors[2])
times.set(title="When each group is active", xlabel="day", yticks=[])
times.spines[["top", "right", "left"]].set_visible(False)
figure.savefig(Path(__file__).parents[1] / "docs/images/sparse.png", dpi=80)
