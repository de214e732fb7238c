"""Draws docs/images/compression.png: the largest error against bytes on a hyperspectral cube, beside SPERR and SZ3.

It needs imagecodecs. The data (Baumgardner, Biehl and Landgrebe, Purdue University, 2015; CC BY 3.0) comes with
TensorLy.
"""

import io
from pathlib import Path

import imagecodecs
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter
from tensorly.datasets import load_indian_pines

import hosvd

cube = np.ascontiguousarray(load_indian_pines().tensor, np.float32)
shares = np.geomspace(1e-3, 0.1, 7)


def by_hosvd(bound):
    hosvd.compress(cube, file := io.BytesIO(), max_abs_error=bound)
    return file.getvalue()


figure = Figure(figsize=(7, 3.8), layout="constrained")
ax = figure.subplots()
for name, compress in [
    ("hosvd", by_hosvd),
    ("SPERR", lambda bound: imagecodecs.sperr_encode(cube, bound, "pwe")),
    ("SZ3", lambda bound: imagecodecs.sz3_encode(cube, mode="abs", abs=bound)),
]:
    sizes = [len(compress(float(share * np.ptp(cube)))) for share in shares]
    ax.loglog(sizes, shares, "o-", markersize=4, label=name)
    print(name, sizes)
ax.set(
    xlabel="Bytes on disk",
    ylabel="Bound on each entry, as a share of the range",
    title=f"Indian Pines, {cube.nbytes / 1e6:.0f} MB as float32",
)
ax.xaxis.set_major_formatter(EngFormatter("B"))
ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
ax.grid(alpha=0.3)
ax.legend(frameon=False)
ax.spines[["top", "right"]].set_visible(False)
figure.savefig(Path(__file__).parents[1] / "docs/images/compression.png", dpi=90)
