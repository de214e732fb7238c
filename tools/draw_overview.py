"""Draws docs/images/overview.png: a cube compressed, the same cube completed, and mixed signals separated.

The cube (Baumgardner, Biehl and Landgrebe, Purdue University, 2015; CC BY 3.0) and the fluorescence measurements
(Nikolajsen, Booksh, Hansen and Bro, 2003) come with TensorLy.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure
from tensorly.datasets import load_indian_pines, load_kinetic

import hosvd

BAND, KEPT = 30, 0.03

cube = np.ascontiguousarray(load_indian_pines().tensor, np.uint16)
with TemporaryDirectory() as folder:
    field = hosvd.compress(cube, Path(folder, "cube.npz"), max_error=0.03)
    restored = field[:, :, BAND]
observed = np.random.default_rng(0).random(cube.shape) < KEPT
completed = hosvd.CPD(40, starts=1).fit(cube, mask=observed).to_dense(np.s_[:, :, BAND])
kinetic = load_kinetic()
sources = hosvd.CPD(3, nonnegative=True).fit(kinetic.tensor, mask=~kinetic.missing_values_position)

figure = Figure(figsize=(11, 2.9), layout="constrained")
*panels, curves = figure.subplots(1, 4)
images = {
    "One band of a spectral cube": cube[:, :, BAND],
    f"Tucker: in {cube.nbytes / field.compressed_bytes:.0f} times fewer bytes": restored,
    f"CP: from {KEPT:.0%} of the entries": completed,
}
low, high = np.percentile(cube[:, :, BAND], [0.5, 99.5])
for ax, (title, image) in zip(panels, images.items(), strict=True):
    ax.imshow(image, cmap="gray", vmin=low, vmax=high, interpolation="nearest")
    ax.set(title=title, xticks=[], yticks=[])
curves.plot(sources.factors[3])
curves.set(title="CP: components of a reaction", xlabel="time", xticks=[], yticks=[])
curves.spines[["top", "right"]].set_visible(False)
figure.savefig(Path(__file__).parents[1] / "docs/images/overview.png", dpi=80)
