"""Draws docs/images/impute.png, from the first example of the guide to gaps, and gaps.png, of a hyperspectral cube.

The cube (Baumgardner, Biehl and Landgrebe, Purdue University, 2015; CC BY 3.0) comes with TensorLy.
"""

import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from tensorly.datasets import load_indian_pines

import hosvd

BAND, KEPT = 30, 0.03
docs = Path(__file__).resolve().parents[1] / "docs"

example = {}
exec(re.findall(r"```python\n(.*?)```", (docs / "gaps.md").read_text("utf-8"), re.DOTALL)[0], example)
station, day = next((i, j) for i, j in np.argwhere(example["gaps"].all(2)) if 2 <= j < 27)
counts, gaps, values, low, high = (
    example[name][station, day - 2 : day + 2].ravel() for name in ("counts", "gaps", "values", "low", "high")
)
hours = np.arange(len(counts))
figure = Figure(figsize=(9, 3), layout="constrained")
ax = figure.subplots()
ax.plot(hours, values, color="0.75", linewidth=1, zorder=0)
ax.plot(hours[~gaps], counts[~gaps], ".", color="0.3", label="observed")
ax.vlines(hours[gaps], low[gaps], high[gaps], color="C0", alpha=0.35, linewidth=4, label="90% interval")
ax.plot(hours[gaps], values[gaps], "_", color="C0", label="filled")
ax.plot(hours[gaps], counts[gaps], "x", color="C3", markersize=4, label="hidden truth")
ax.set(xlabel="hour", ylabel="count", xticks=range(0, len(hours) + 1, 24))
figure.legend(loc="outside upper center", ncols=4, frameon=False)
figure.savefig(docs / "images/impute.png", dpi=90)

cube = load_indian_pines().tensor
observed = np.random.default_rng(0).random(cube.shape) < KEPT
predicted = hosvd.CPD(40, starts=1).fit(cube, mask=observed).to_dense()
error = np.linalg.norm((predicted - cube)[~observed]) / np.linalg.norm(cube[~observed])

panels = {
    "One of 200 bands": cube,
    f"The {KEPT:.0%} that the fit saw": np.where(observed, cube, np.nan),
    f"Predicted, with {error:.0%} error": predicted,
}
shades = {
    "cmap": "gray",
    "vmin": cube[..., BAND].min(),
    "vmax": cube[..., BAND].max(),
    "interpolation": "nearest",
}
figure = Figure(figsize=(8, 2.9), layout="constrained")
for ax, (title, values) in zip(figure.subplots(1, 3), panels.items(), strict=True):
    ax.imshow(values[..., BAND], **shades)
    ax.set(title=title, xticks=[], yticks=[])
figure.savefig(docs / "images/gaps.png", dpi=80)
