"""Decompositions of a sparse tensor whose slice sizes follow a power law."""

import warnings

import numpy as np
from scipy.sparse import coo_array

import hosvd

from .common import THREADS, Benchmark, allocated, at_most, unit

COUNT = 300_000
SOLVERS = {
    "HOSVD": hosvd.HOSVD(16, threads=THREADS),
    "HOOI": hosvd.HOOI(16, max_iter=1, threads=THREADS),
    "ALS": hosvd.CPD(16, method="als", init="random", max_iter=10, tol=0, threads=THREADS),
}


class Sparse(Benchmark):
    param_names = ("solver",)
    params = (list(SOLVERS),)

    def setup(self, solver):
        warnings.simplefilter("ignore", hosvd.ConvergenceWarning)
        rng, shape = np.random.default_rng(0), (4000, 3000, 10_000)
        coords = tuple((size * rng.random(COUNT) ** 4).astype(int) for size in shape)
        self.x = coo_array((np.ones(COUNT), coords), shape=shape)

    def time_fit(self, solver):
        SOLVERS[solver].fit(self.x)

    @unit("bytes per non-zero")
    def track_memory(self, solver):
        return at_most(allocated(lambda: SOLVERS[solver].fit(self.x)) / COUNT, 250)
