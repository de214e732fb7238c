"""Whole default fits of PARAFAC2 against one start of each peer: ragged.py DATA, the folder of the outside data."""

import sys
import warnings
from functools import partial

import numpy as np
from asv.common import allocated
from asv.parafac2 import RANK, shifting
from matcouply.decomposition import parafac2_aoadmm
from tensorly.decomposition import parafac2
from tensorly.parafac2_tensor import parafac2_to_slices
from timing import duration, header, row, seconds

import hosvd

FITS = [("bike_cities", 4, False), ("vowels", 3, False), ("hplc_tea", 3, False), ("hplc_tea", 3, True)]


def timed(fit, slices, repeats):
    """The time of a fit that gives its slices, and their relative error."""
    found, whole = [], np.vstack(slices)
    taken = seconds(lambda: found.append(fit()), repeats)
    return taken, f"{np.linalg.norm(np.vstack(found[0]) - whole) / np.linalg.norm(whole):.5f}"


def ours(slices, rank, nonnegative):
    return hosvd.PARAFAC2(rank, nonnegative=nonnegative).fit(slices).to_dense()


def theirs(slices, rank, nonnegative):
    if nonnegative:
        return parafac2_aoadmm(slices, rank, non_negative=True, random_state=0).to_matrices()
    return parafac2_to_slices(parafac2(slices, rank, random_state=0))


def against_peers(folder):
    header("Slices", "Ours", "Error", "Peer", "Its error", "Ratio")
    for name, rank, nonnegative in FITS:
        stored = np.load(f"{folder}/studies/{name}.npz")
        slices = np.split(stored["x"].astype(float), np.cumsum(stored["lengths"])[:-1])
        own, error = timed(partial(ours, slices, rank, nonnegative), slices, 5)
        peer, its_error = timed(partial(theirs, slices, rank, nonnegative), slices, 1)
        work, who = (f"{name}, non-negative", "MatCoupLy") if nonnegative else (name, "TensorLy")
        row(
            f"{work}, rank {rank}",
            duration(own),
            error,
            f"{who}, {duration(peer)}",
            its_error,
            f"{peer / own:.0f}×",
        )


def growth():
    header("Slices of about 13 × 12", "Time", "Peak memory")
    for count in 1000, 10_000, 100_000:
        fit = partial(hosvd.PARAFAC2(RANK).fit, shifting(count, 10, 12))
        row(f"{count:,}", duration(seconds(fit, 1)), f"{allocated(fit) / 1e6:.0f} MB")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    against_peers(sys.argv[1])
    growth()
