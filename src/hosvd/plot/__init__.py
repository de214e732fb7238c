"""Plots of models. Each returns a matplotlib figure, to show or to save, and needs the `plot` extra."""

from hosvd.plot._diagnostics import influence, rank_scan, split_half
from hosvd.plot._models import convergence, factors, spectra
from hosvd.plot._tags import precision_recall

__all__ = ["convergence", "factors", "influence", "precision_recall", "rank_scan", "spectra", "split_half"]
