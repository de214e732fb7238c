"""Compresses the Indian Pines hyperspectral cube to a file, and draws its spectra and one band before and after.

The data (Baumgardner, Biehl and Landgrebe, Purdue University, 2015) comes with TensorLy.
"""

import os
import time

import matplotlib.pyplot as plt
import numpy as np
from tensorly.datasets import load_indian_pines

import hosvd

MAX_ERROR, BAND, FILE, PICTURE = 0.02, 20, "demo.npz", "demo.png"

cube = np.ascontiguousarray(load_indian_pines().tensor, np.uint16)  # the sensor's own 16-bit counts
start = time.perf_counter()
hosvd.compress(cube, FILE, max_error=MAX_ERROR)
seconds = time.perf_counter() - start
field, size = hosvd.load(FILE), os.path.getsize(FILE)

hosvd.show_config()
print()
print(f"data:            {field.shape} of {field.dtype}, {cube.nbytes:,} bytes")
print(f"on disk:         {size:,} bytes in {FILE}, {cube.nbytes / size:.0f} times fewer")
print(f"relative error:  {field.relative_error:.4f} (at most {MAX_ERROR} was asked for)")
print(f"largest error:   {field.largest_error:.0f}, in values up to {cube.max()}")
print(f"time:            {1000 * seconds:.0f} ms")

figure, (spectra, before, after) = plt.subplots(1, 3, figsize=(13, 4.3), layout="constrained")
hosvd.plot.spectra(hosvd.HOSVD(max_error=MAX_ERROR).fit(cube), names=["rows", "columns", "bands"], ax=spectra)
spectra.set_title("Singular values of each mode")
band = cube[:, :, BAND]
low, high = np.percentile(band, [0.5, 99.5])
for panel, image, title in [
    (before, band, f"Band {BAND}"),
    (after, field[:, :, BAND], f"From {cube.nbytes / size:.0f} times fewer bytes"),
]:
    panel.imshow(image, cmap="gray", vmin=low, vmax=high)
    panel.set_title(title)
    panel.set_axis_off()
figure.savefig(PICTURE, dpi=110)
print(f"picture:         {PICTURE}")
