"""Draws docs/images/labels.png: the factors of the first example in docs/labels.md, which is run from that page."""

import contextlib
import re
import tempfile
from pathlib import Path

from matplotlib.dates import DateFormatter, DayLocator
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"

example = {}
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    for block in re.findall(r"```python\n(.*?)```", (DOCS / "labels.md").read_text("utf-8"), re.DOTALL)[:2]:
        exec(block, example)
model = example["model"]
stations, days, hours = (
    model.to_frame(mode).set_axis(["commuting", "outings"], axis=1) for mode in model.dims
)

figure = Figure(figsize=(9, 2.8), layout="constrained")
left, middle, right = figure.subplots(1, 3)
stations.plot.bar(ax=left, rot=0, ylabel="loading", legend=False)
middle.plot(days, marker=".")
middle.xaxis.set(major_locator=DayLocator([3, 8, 13]), major_formatter=DateFormatter("%a %d %b"))
middle.set_xlabel("day")
hours.plot(ax=right, legend=False, xticks=range(0, 24, 6))
figure.legend(*left.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
figure.savefig(DOCS / "images/labels.png", dpi=80)
