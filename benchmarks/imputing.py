"""`impute` on the Hangzhou metro table, and how its cost grows: imputing.py [traffic] [growth]."""

import sys
import time
from pathlib import Path

import numpy as np
from asv.common import allocated, low_rank
from timing import duration, header, row, seconds

import hosvd

HANGZHOU = Path(__file__).resolve().parents[2] / "shared/data/traffic/hangzhou.mat"
# The RMSE of LRTC-TNN (Chen, Yang and Sun, 2020) for each kind and share of gaps.
LRTC_TNN = {
    ("entries", 0.3): 24.9,
    ("entries", 0.7): 29.5,
    ("entries", 0.9): 38.1,
    ("hours", 0.3): 29.3,
    ("days", 0.3): 47.6,
    ("days", 0.7): 41.8,
}


def hidden(shape, kind, share):
    """The gaps of the published table, which come from this seed and this order of draws."""
    (stations, days, slots), uniform = shape, np.random.RandomState(1000).random_sample
    if kind == "entries":
        lots = uniform((stations, slots, days)).swapaxes(1, 2)
    elif kind == "days":
        lots = uniform((stations, days, 1))
    else:  # An hour is six slots, and is lost at all stations.
        lots = uniform((days, slots // 6)).repeat(6, axis=1)
    return np.broadcast_to(lots <= share, shape)


def traffic():
    x = np.asarray(hosvd.read_tensor(HANGZHOU), float)
    header("Missing", "RMSE", "LRTC-TNN", "Within the 90% interval", "Time", "In fits of `CPD(10)`")
    for (kind, share), published in LRTC_TNN.items():
        gaps = hidden(x.shape, kind, share)
        seen, test = ~gaps & (x > 0), gaps & (x > 0)  # The metro was shut at the zeros.
        start = time.perf_counter()
        filled = hosvd.impute(x, seen)
        taken = time.perf_counter() - start
        low, high = filled.interval(0.9)
        rmse, inside = np.sqrt(np.mean((filled - x)[test] ** 2)), np.mean(((low <= x) & (x <= high))[test])
        fit = seconds(lambda seen=seen: hosvd.CPD(10).fit(x, seen), 2)
        row(
            f"{share:.0%} of the {kind}",
            f"{rmse:.1f}",
            published,
            f"{inside:.0%}",
            duration(taken),
            f"{taken / fit:.0f}",
        )


def growth():
    header("Shape", "Time", "Peak memory")
    for shape in (50, 50, 40), (500, 50, 40), (108, 108, 86):
        x, seen = low_rank(shape, 10, 0.2), np.random.default_rng(0).random(shape) < 0.7

        def fill(x=x, seen=seen):
            assert hosvd.impute(x, seen).held_out_error < 0.21

        row(" × ".join(map(str, shape)), duration(seconds(fill, 1)), f"{allocated(fill) / 1e6:.0f} MB")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["traffic", "growth"]:
        {"traffic": traffic, "growth": growth}[part]()
