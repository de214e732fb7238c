"""Draws docs/images/compression.png: error against bytes on a hyperspectral cube, beside zfp and SZ3.

It needs zfpy and pysz. The data (Baumgardner, Biehl and Landgrebe, Purdue University, 2015; CC BY 3.0) comes with
TensorLy.
"""

import tempfile
from pathlib import Path

import numpy as np
import pysz
import zfpy
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter
from tensorly.datasets import load_indian_pines

import hosvd

cube = np.ascontiguousarray(load_indian_pines().tensor, np.float32)


def by_hosvd(max_error):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cube.npz")
        hosvd.compress(cube, path, max_error=max_error)
        return path.stat().st_size, np.asarray(hosvd.load(path))


def by_zfp(tolerance):
    packed = zfpy.compress_numpy(cube, tolerance=tolerance)
    return len(packed), zfpy.decompress_numpy(packed)


def by_sz3(tolerance):
    config = pysz.szConfig()
    config.errorBoundMode, config.absErrorBound = pysz.szErrorBoundMode.ABS, tolerance
    packed, _ = pysz.sz.compress(cube, config)
    return len(packed), pysz.sz.decompress(packed, cube.dtype, cube.shape)[0]


figure = Figure(figsize=(7, 3.8), layout="constrained")
ax = figure.subplots()
for name, compress, settings in [
    ("hosvd", by_hosvd, np.geomspace(1e-3, 0.08, 12)),
    ("SZ3", by_sz3, np.geomspace(5, 1500, 12)),
    ("zfp", by_zfp, 2.0 ** np.arange(5, 14)),
]:
    points = [
        (size, np.linalg.norm(back.astype(float) - cube) / np.linalg.norm(cube.astype(float)))
        for size, back in map(compress, settings)
    ]
    ax.loglog(*zip(*points, strict=True), "o-", markersize=4, label=name)
    print(name, *(f"{error:.2g}: {size:,}" for size, error in points), sep="\n  ")
ax.set(
    xlabel="Bytes on disk",
    ylabel="Relative error",
    title=f"Indian Pines, {cube.nbytes / 1e6:.0f} MB as float32",
)
ax.xaxis.set_major_formatter(EngFormatter("B"))
ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
ax.grid(alpha=0.3)
ax.legend(frameon=False)
ax.spines[["top", "right"]].set_visible(False)
figure.savefig(Path(__file__).parents[1] / "docs/images/compression.png", dpi=90)
