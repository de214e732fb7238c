"""Compresses the Indian Pines hyperspectral cube, and draws its spectra and one band before and after.

The data (Baumgardner, Biehl and Landgrebe, Purdue University, 2015) comes with TensorLy.
"""

import time

import matplotlib.pyplot as plt
import numpy as np
from tensorly.datasets import load_indian_pines

import hosvd

MAX_ERROR, BAND, PICTURE = 0.035, 20, "demo.png"

cube = np.asarray(load_indian_pines().tensor, float)
start = time.perf_counter()
model = hosvd.HOSVD(max_error=MAX_ERROR).fit(cube)
seconds = time.perf_counter() - start

hosvd.show_config()
print()
print(f"shape:           {model.shape}")
print(f"ranks:           {model.rank}")
print(f"relative error:  {model.relative_error:.4f} (at most {MAX_ERROR} was asked for)")
print(f"compression:     {model.compression_ratio:.1f} times")
print(f"time:            {1000 * seconds:.0f} ms")

figure, (spectra, before, after) = plt.subplots(1, 3, figsize=(13, 4.3), layout="constrained")
hosvd.plot.spectra(model, names=["rows", "columns", "bands"], ax=spectra)
spectra.set_title("Singular values of each mode")
band = cube[:, :, BAND]
low, high = np.percentile(band, [0.5, 99.5])
for panel, image, title in [
    (before, band, f"Band {BAND}"),
    (after, model.to_dense(np.s_[:, :, BAND]), f"From {model.compression_ratio:.0f} times fewer numbers"),
]:
    panel.imshow(image, cmap="gray", vmin=low, vmax=high)
    panel.set_title(title)
    panel.set_axis_off()
figure.savefig(PICTURE, dpi=110)
print(f"picture:         {PICTURE}")
