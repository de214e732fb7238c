"""Sparse HOSVD, ALS and HOOI against their peers, with memory and scaling. Every result is checked.

python benchmarks/sparse.py [hosvd] [als] [scaling] [hooi] [--lastfm user_taggedartists.dat]
"""

import argparse
import importlib.util
import itertools
import multiprocessing
import resource
import sys
import time
import tracemalloc
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import scipy.sparse.linalg
from scipy.sparse import coo_array, csr_array
from timing import compare, duration, header, row, seconds, seconds_per_sweep

import hosvd

SHAPE, COUNT, RANK = (40_000, 30_000, 100_000), 4_000_000, 32
LASTFM = Path(__file__).resolve().parents[2] / "shared/data/lastfm/user_taggedartists.dat"


def taggings(count=COUNT):
    """Counts of (user, item, tag) with Zipf's law in each mode. Most draws keep to the tagging's topic, of 50."""
    rng = np.random.default_rng(0)

    def popular(size, exponent):
        shares = np.cumsum((10.0 + np.arange(size)) ** -exponent)
        return np.searchsorted(shares, shares[-1] * rng.random(count))

    topics, coords = popular(50, 0.5), []
    for size, exponent, loyalty in zip(SHAPE, (1.0, 0.6, 1.1), (0.3, 0.9, 0.7), strict=True):
        drawn = popular(size, exponent)
        drawn += (topics - drawn % 50) * (rng.random(count) < loyalty)
        coords.append(rng.permutation(size)[drawn])
    return coo_array((np.ones(count), tuple(coords)), shape=SHAPE)


def lastfm(path):
    table = np.loadtxt(path, int, skiprows=1, usecols=(0, 1, 2))
    return coo_array((np.ones(len(table)), tuple(np.unique(ids, return_inverse=True)[1] for ids in table.T)))


def summed(x):
    x.sum_duplicates()
    return x


def in_a_new_process(call):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(call).result()


def as_sptensor(x):
    import pyttb

    return pyttb.sptensor(np.stack(x.coords, 1), x.data[:, None], x.shape)


def scipy_core(x):
    """ARPACK on each unfolding without its empty columns, then the core slice by slice."""
    factors = []
    for mode, size in enumerate(x.shape):
        keys = x.coords[mode - 1] * x.shape[mode - 2] + x.coords[mode - 2]
        fibres = np.unique(keys, return_inverse=True)[1]
        a = csr_array((x.data, (x.coords[mode], fibres)), shape=(size, fibres.max() + 1))
        gram = scipy.sparse.linalg.aslinearoperator(a) @ scipy.sparse.linalg.aslinearoperator(a.T.tocsr())
        factors.append(scipy.sparse.linalg.eigsh(gram, RANK, tol=1e-8)[1])
    users, items, tags = x.coords
    cuts = itertools.pairwise(np.searchsorted(users, np.arange(x.shape[0] + 1)))
    slices = [(factors[1][items[a:b]].T * x.data[a:b]) @ factors[2][tags[a:b]] for a, b in cuts]
    return np.tensordot(factors[0], slices, (0, 0))


def peak_of_a_process_that_fits():
    hosvd.HOSVD(RANK).fit(summed(taggings()))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def hosvd_rows(_):
    peak = in_a_new_process(peak_of_a_process_that_fits)  # first, since a child inherits its parent's peak
    x, solver = summed(taggings()), hosvd.HOSVD(RANK)
    began = time.perf_counter()
    core = scipy_core(x)
    theirs = time.perf_counter() - began
    assert np.isclose(np.linalg.norm(solver.fit(x).core), np.linalg.norm(core), rtol=1e-6)
    header("Work", "hosvd", "Peer", "Ratio")
    compare(f"HOSVD, {x.nnz:,} non-zeros", seconds(lambda: solver.fit(x), 3), {"SciPy": theirs})
    row("Its whole process, input included", f"{peak / 1e6:.0f} MB", "", "")


def start_for(x):
    return [np.random.default_rng(mode).random((size, RANK)) for mode, size in enumerate(x.shape)]


def als(x, sweeps):
    return hosvd.CPD(RANK, method="als", init=(None, start_for(x)), max_iter=sweeps, tol=0).fit(x)


def genten_sweep():
    import pygenten  # it brings an OpenMP and a BLAS of its own

    x = as_sptensor(summed(taggings()))
    return seconds_per_sweep(lambda k: pygenten.cp_als(x, rank=RANK, maxiters=k, tol=1e-300, printitn=0), 1)


def als_rows(_):
    import pyttb

    x = summed(taggings())
    theirs, start = as_sptensor(x), pyttb.ktensor(start_for(x))
    began = time.perf_counter()
    fit = pyttb.cp_als(theirs, RANK, init=start, maxiters=1, printitn=0)[2]["fit"]
    peers = {"pyttb": time.perf_counter() - began}
    assert abs(als(x, 1).relative_error - (1 - fit)) < 1e-7
    if importlib.util.find_spec("pygenten"):
        peers["GenTen"] = in_a_new_process(genten_sweep)
    header("Work", "hosvd", "Peer", "Ratio")
    compare("ALS sweep", seconds_per_sweep(lambda sweeps: als(x, sweeps), 2), peers)


def time_and_memory(fit, x):
    tracemalloc.start()
    model = fit(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    overlap = model.to_dense(x.coords) @ x.data / (x.data @ x.data)
    # A least-squares residual is orthogonal to the fit.
    assert abs(1 - overlap - model.relative_error**2) < 1e-7
    return seconds(lambda: fit(x), 2), peak


def scaling_rows(_):
    tensors = [summed(taggings(count)) for count in (COUNT // 10, COUNT)]
    header("Work", *(f"{x.nnz:,} non-zeros" for x in tensors), "Growth")
    for work, fit in ("HOSVD", hosvd.HOSVD(RANK).fit), ("10 ALS sweeps", lambda x: als(x, 10)):
        small, large = (time_and_memory(fit, x) for x in tensors)
        cells = (f"{duration(taken)}, {peak / 1e6:.0f} MB" for taken, peak in (small, large))
        row(work, *cells, f"{large[0] / small[0]:.1f}×, {large[1] / small[1]:.1f}×")


def hooi_rows(options):
    """A small rank, since pyttb forms a dense array of two whole modes: 2 GB for each unit of rank."""
    import pyttb

    x = lastfm(options.lastfm)
    theirs, start = as_sptensor(x), [factor.copy() for factor in hosvd.HOSVD(5).fit(x).factors]
    solver = hosvd.HOOI(5, max_iter=1, tol=0)
    began = time.perf_counter()
    fit = pyttb.tucker_als(theirs, 5, init=start, maxiters=1, stoptol=0, printitn=0)[2]["fit"]
    peers = {"pyttb, given the start": time.perf_counter() - began}
    assert abs(solver.fit(x).relative_error - (1 - fit)) < 1e-7
    header("Work", "hosvd", "Peer", "Ratio")
    compare("HOOI on Last.fm, rank 5, one sweep", seconds(lambda: solver.fit(x), 3), peers)


if __name__ == "__main__":
    parts = {"hosvd": hosvd_rows, "als": als_rows, "scaling": scaling_rows, "hooi": hooi_rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="|".join(parts))
    parser.add_argument("--lastfm", type=Path, default=LASTFM)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.parts:
        parts[name](arguments)
