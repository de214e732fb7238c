"""Draws docs/images/distributed.png: a partition, a cluster's links, and the sources that the network finds."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle
from scipy.optimize import linear_sum_assignment

import hosvd
from hosvd.distributed import adjacency

SIDE = 3  # of each cluster's grid of nodes

rng = np.random.default_rng(0)
t = np.linspace(0, 1, 90)
sources = np.column_stack([np.sin(19 * t), np.sign(np.sin(31 * t + 1)), 2 * (5 * t % 1) - 1])
x = np.einsum("ir,jr,kr->ijk", *rng.standard_normal((2, 18, 3)), sources)
x += 0.5 * x.std() * rng.standard_normal(x.shape)
model = hosvd.DistributedCPD(3, clusters=3, overlap=6, grid=(SIDE, SIDE)).fit(x)

figure = Figure(figsize=(10, 3.1), layout="constrained")
slabs, cluster, result = figure.subplots(1, 3, width_ratios=[3, 2, 3])

slabs.imshow(x[0], cmap="gray", aspect="auto", extent=(0, len(t), 0, x.shape[1]), alpha=0.6)
for index, report in enumerate(model.report.clusters):
    start, width, colour = report.slices.start, len(report.slices), f"C{index}"
    slabs.add_patch(Rectangle((start, 0), width, x.shape[1], color=colour, alpha=0.25))
    slabs.text(start + width / 2, x.shape[1] + 0.5, f"cluster {index}", color=colour, ha="center")
    for bottom in np.arange(SIDE) * x.shape[1] / SIDE:
        slabs.add_patch(Rectangle((start, bottom), width, x.shape[1] / SIDE, fill=False, color=colour, lw=2))
slabs.set(title="1. Overlapping slabs, cut into blocks", xlabel="slice", ylim=(0, x.shape[1] + 2), yticks=[])
slabs.spines[["left", "top", "right"]].set_visible(False)

places = np.array([(column, -row) for row, column in np.ndindex(SIDE, SIDE)])
for first, second in np.argwhere(np.triu(adjacency("hamming", (SIDE, SIDE)))):
    bend = 0.25 * (np.abs(places[first] - places[second]).sum() - 1)
    arc = f"arc3,rad={bend}"
    cluster.add_patch(
        FancyArrowPatch(*places[[first, second]], arrowstyle="-", connectionstyle=arc, color="0.6")
    )
cluster.scatter(*places.T, s=[900] + [350] * (len(places) - 1), color="C0", zorder=2)
cluster.text(*places[0], "head", color="white", ha="center", va="center")
cluster.set(title="2. One node for each block", xlabel="links within a cluster", xticks=[], yticks=[])
cluster.set(xlim=(-0.5, SIDE - 0.5), ylim=(0.5 - SIDE, 0.5), frame_on=False)

found = model.factors[2]
found = found[:, linear_sum_assignment(np.abs(sources.T @ found), maximize=True)[1]]
offsets = 3 * np.arange(model.rank)
true_lines = result.plot(sources + offsets, color="0.75", lw=4)
found_lines = result.plot(found * (found * sources).sum(0) + offsets, color="black", lw=1)
result.legend([true_lines[0], found_lines[0]], ["true", "found"], ncols=2, frameon=False, loc="upper center")
result.set(title="3. One model of the whole tensor", xlabel="slice", yticks=[], ylim=(-1.5, 9))
result.spines[["left", "top", "right"]].set_visible(False)

figure.savefig(Path(__file__).parents[1] / "docs/images/distributed.png", dpi=90)
