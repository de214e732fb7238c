"""Draws docs/images/tucker.png: a hyperspectral cube, its Tucker model, and where each mode was cut.

The data (Baumgardner, Biehl and Landgrebe, Purdue University, 2015; CC BY 3.0) comes with TensorLy.
"""

from pathlib import Path

from matplotlib.figure import Figure
from tensorly.datasets import load_indian_pines

import hosvd

BAND = 30

cube = load_indian_pines().tensor
model = hosvd.HOSVD(max_error=0.03).fit(cube)

figure = Figure(figsize=(9, 2.9), layout="constrained")
original, rebuilt, spectra = figure.subplots(1, 3, width_ratios=[2, 2, 3])
shades = {
    "cmap": "gray",
    "vmin": cube[..., BAND].min(),
    "vmax": cube[..., BAND].max(),
    "interpolation": "nearest",
}
original.imshow(cube[..., BAND], **shades)
original.set_title("One of 200 bands")
rebuilt.imshow(model.to_dense((..., BAND)), **shades)
rebuilt.set_title(f"From 1/{model.compression_ratio:.0f} of the numbers")
for ax in original, rebuilt:
    ax.set_axis_off()
hosvd.plot.spectra(model, names=["row", "column", "band"], ax=spectra)
spectra.spines[["top", "right"]].set_visible(False)
figure.savefig(Path(__file__).parents[1] / "docs/images/tucker.png", dpi=80)
