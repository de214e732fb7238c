"""Redraws the two figures of de Almeida and Kibangou (2013): six signals mixed into a 20 x 20 x 100 tensor.

As in the paper, 9 clusters of 4 x 4 nodes run plain ALS, each from a random start of its own, with no polish.
A third figure shows what lost messages cost.
"""

import warnings

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment

import hosvd
from hosvd.distributed import Consensus, adjacency

rng = np.random.default_rng(0)
t = np.arange(100) / 100
w = 2 * np.pi * t
waves = [np.sin(3 * w), np.sign(np.sin(5 * w + 0.1)), 2 * (7 * t % 1) - 1, np.cos(11 * w)]
sources = np.column_stack([*waves, np.exp(-3 * t) * np.sin(17 * w), np.sin(20 * w * t + 1)])
x = np.einsum("ir,jr,kr->ijk", *rng.standard_normal((2, 20, 6)), sources)

plain = {"method": "als", "init": "random", "max_iter": 200}
warnings.simplefilter("ignore", hosvd.ConvergenceWarning)
central = hosvd.CPD(6, starts=1, **plain).fit(x)
paper = {"clusters": 9, "overlap": 10, "grid": (4, 4), "polish": False, **plain}
model = hosvd.DistributedCPD(6, **paper).fit(x)
print(model, model.report, *model.report.clusters, sep="\n")

figure = Figure(figsize=(8, 4.5), layout="constrained")
ax = figure.subplots()
for number, cluster in enumerate(model.report.clusters, 1):
    label = f"cluster {number}" + (f" ({cluster.repair})" if cluster.repair else "")
    ax.semilogy(np.arange(len(cluster.nmse)) + 1, cluster.nmse, label=label)
ax.semilogy(np.arange(central.n_iter) + 1, central.history**2, "k:", linewidth=2, label="central ALS")
ax.set(xlabel="sweep", ylabel="NMSE", title="Clusters that stall are restarted from the others' A and B")
figure.legend(loc="outside right center")
figure.savefig("six-sources-nmse.png")


def matched(fit):
    """The last factor, in the order and on the scale of the true sources."""
    found = fit.factors[2]
    found = found[:, linear_sum_assignment(np.abs(sources.T @ found), maximize=True)[1]]
    return found * (found * sources).sum(0)


figure = Figure(figsize=(10, 7), layout="constrained")
panels = {"true": sources, "central ALS": matched(central), "distributed": matched(model)}
for column, (title, signals) in zip(
    figure.subplots(6, 3, sharex=True, sharey="row").T, panels.items(), strict=True
):
    for source, ax in enumerate(column):
        ax.plot(signals[:, source], color=f"C{source}")
    column[0].set_title(title)
    column[-1].set_xlabel("slice")
figure.savefig("six-sources.png")

figure = Figure(figsize=(10, 4), layout="constrained")
left, right = figure.subplots(1, 2)
values, budgets = rng.standard_normal(16), range(1, 100, 3)
for drop in 0, 0.2, 0.4, 0.6:
    fit = hosvd.DistributedCPD(6, drop=drop, **paper).fit(x) if drop else model
    cluster = min(fit.report.clusters, key=lambda cluster: len(cluster.nmse))
    messages = cluster.traffic["consensus"].messages + cluster.traffic["control"].messages
    left.semilogy(np.linspace(0, messages, len(cluster.nmse) + 1)[1:], cluster.nmse, label=f"{drop:.0%} lost")
    averages = [
        Consensus(adjacency("hamming", (4, 4)), method="metropolis", rounds=n, drop=drop) for n in budgets
    ]
    errors = [np.abs(consensus.average(values) - values.mean()).max() for consensus in averages]
    right.semilogy([consensus.messages for consensus in averages], errors)
left.set(
    xlabel="messages, with receipts",
    ylabel="NMSE",
    title="The quickest cluster's fit, resending what is lost",
)
right.set(xlabel="messages", ylabel="largest error", title="One average by running sums, resending nothing")
left.legend()
figure.savefig("six-sources-losses.png")
print("pictures: six-sources-nmse.png, six-sources.png, six-sources-losses.png")
