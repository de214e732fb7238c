"""Draws docs/images/cp.png: the simulated fluorescence of a mixture, and the spectra that a CP model finds."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import hosvd


def bands(wavelengths, peaks, width):
    columns = np.exp(-0.5 * ((wavelengths[:, None] - peaks) / width) ** 2)
    return columns / np.linalg.norm(columns, axis=0)


rng = np.random.default_rng(0)
emission, excitation = np.arange(350, 550, 3), np.arange(250, 350, 2)
spectra = [bands(emission, [410, 445, 485], 22), bands(excitation, [278, 315, 296], 12)]
amounts = rng.random((10, 3))
x = np.einsum("ir,jr,kr->ijk", amounts, *spectra)
x += 0.004 * rng.standard_normal(x.shape)
model = hosvd.CPD(3, nonnegative=True).fit(x)
order = np.argsort(model.factors[1].argmax(0))  # that of the true emission peaks

figure = Figure(figsize=(9.5, 2.8), layout="constrained")
mixture, *panels = figure.subplots(1, 3)
mixture.pcolormesh(emission, excitation, x[amounts.min(1).argmax()].T)
mixture.set(title="One of 10 mixtures", xlabel="emission (nm)", ylabel="excitation (nm)")
modes = zip(["Emission", "Excitation"], [emission, excitation], spectra, model.factors[1:], strict=True)
for ax, (name, wavelengths, true, found) in zip(panels, modes, strict=True):
    for dye, component in enumerate(order):
        ax.fill_between(wavelengths, true[:, dye], color=f"C{dye}", alpha=0.2, linewidth=0)
        ax.plot(wavelengths, found[:, component], color=f"C{dye}")
    ax.set(title=f"{name} of each dye", xlabel="wavelength (nm)", yticks=[])
    ax.spines[["top", "right", "left"]].set_visible(False)
figure.savefig(Path(__file__).parents[1] / "docs/images/cp.png", dpi=80)
