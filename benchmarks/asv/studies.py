"""Filling gaps with no rank, the bootstrap, and scaling."""

import numpy as np

import hosvd

from .common import THREADS, Benchmark, allocated, at_most, error_at_most, low_rank, unit


class Impute(Benchmark):
    """A third of a tensor of rank 6 with 20% noise is hidden."""

    repeat = (2, 5, 5.0)

    def setup(self):
        shape = 40, 30, 24
        self.x, self.truth = low_rank(shape, 6, 0.2), low_rank(shape, 6, 0)
        self.gaps = np.random.default_rng(0).random(shape) < 1 / 3

    def fill(self):
        return hosvd.impute(self.x, ~self.gaps, threads=THREADS)

    def time_impute(self):
        self.fill()

    @unit("relative error")
    def track_error(self):
        errors = (self.fill().to_dense() - self.truth)[self.gaps]
        return error_at_most(np.linalg.norm(errors) / np.linalg.norm(self.truth[self.gaps]), 0.046)

    @unit("share outside the 90% intervals")
    def track_misses(self):
        low, high = self.fill().interval(0.9)
        return at_most(float(np.mean(((self.x < low) | (high < self.x))[self.gaps])), 0.14)

    @unit("share of the input")
    def track_memory(self):
        return at_most(allocated(self.fill) / self.x.nbytes, 30)


class Resampling(Benchmark):
    def setup(self):
        self.x = low_rank((60, 100, 40), 4, 0.2)

    def time_bootstrap(self):
        hosvd.bootstrap(hosvd.CPD(4, threads=THREADS), self.x, resamples=40)

    def time_scaler(self):
        hosvd.Scaler(center=0, scale=1).fit_transform(self.x)
