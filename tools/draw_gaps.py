"""Draws docs/images/gaps.png: a hyperspectral cube, the few entries that were kept, and a CP model's predictions.

The data (Baumgardner, Biehl and Landgrebe, Purdue University, 2015; CC BY 3.0) comes with TensorLy.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from tensorly.datasets import load_indian_pines

import hosvd

BAND, KEPT = 30, 0.03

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
figure.savefig(Path(__file__).parents[1] / "docs/images/gaps.png", dpi=80)
