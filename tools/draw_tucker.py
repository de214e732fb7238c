"""Draws the pictures of docs/tucker.md, given the folder of the outside data: draw_tucker.py DATA.

The hyperspectral cube (Baumgardner, Biehl and Landgrebe, Purdue University, 2015; CC BY 3.0) comes with TensorLy.
"""

import re
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from tensorly.datasets import load_indian_pines

import hosvd

BAND = 30
DOCS = Path(__file__).parents[1] / "docs"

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
figure.savefig(DOCS / "images/tucker.png", dpi=80)

example = {"np": np, "hosvd": hosvd}
guide = (DOCS / "tucker.md").read_text("utf-8")
source = re.search(r"needs data -->\n```python\n(.*?)hosvd.plot", guide, re.DOTALL)[1]
exec(source.replace('"data/', f'"{sys.argv[1]}/'), example)
hosvd.plot.factors(example["metro"], categorical="station").savefig(
    DOCS / "images/tucker-nonnegative.png", dpi=70
)
