"""Whole default fits with gaps, other losses and penalties, judged by values that they never saw."""

import numpy as np
from scipy.sparse import coo_array

import hosvd

from .common import THREADS, Benchmark, allocated, at_most, error_at_most, low_rank, normal, unit


def relative(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


class _Fit(Benchmark):
    """`setup` gives a `solver`, the `arguments` of its fit, their `size` in bytes, and the `truth` at an `index`.

    The limits leave about a tenth above the error that a fit reaches, and a third above its memory.
    """

    index = ...

    def fit(self):
        return self.solver.fit(*self.arguments)

    def time_fit(self):
        self.fit()

    @unit("relative error")
    def track_held_out_error(self):
        return error_at_most(relative(self.fit().to_dense(self.index), self.truth), self.most_error)

    @unit("share of the input")
    def track_memory(self):
        return at_most(allocated(self.fit) / self.size, self.most_memory)


class ObservedCompletion(_Fit):
    """300,000 of 100 million entries, at rank 5 with 10% noise."""

    most_error, most_memory = 0.019, 6.5

    def setup(self):
        shape, count, held_out = (1000, 500, 200), 300_000, 20_000
        rng = np.random.default_rng(0)
        coords = np.array([rng.integers(size, size=count + held_out, dtype=np.int32) for size in shape])
        values = np.prod([normal((size, 5), seed=m)[coords[m]] for m, size in enumerate(shape)], axis=0).sum(
            1
        )
        noisy = values[:count] + 0.1 * values.std() * rng.standard_normal(count)
        self.arguments = [hosvd.Observed(coo_array((noisy, tuple(coords[:, :count])), shape=shape))]
        self.size = noisy.nbytes + coords[:, :count].nbytes
        self.index, self.truth = tuple(coords[:, count:]), values[count:]
        self.solver = hosvd.CPD(5, threads=THREADS)


class RatingsByRawId(ObservedCompletion):
    """The same entries as a Tucker model's, with only one index in a hundred in use."""

    most_error, most_memory = 0.019, 14

    def setup(self):
        super().setup()
        entries = self.arguments[0].entries
        coords, shape = [100 * each for each in entries.coords], [100 * size for size in entries.shape]
        self.arguments = [hosvd.Observed(coo_array((entries.data, coords), shape=shape))]
        self.index, self.solver = tuple(100 * each for each in self.index), hosvd.HOOI(5, threads=THREADS)


class MaskedCP(_Fit):
    """A third of a dense tensor, at rank 4 with 10% noise."""

    most_error, most_memory = 0.0096, 6

    def setup(self):
        shape = 80, 70, 60
        x, seen = low_rank(shape, 4, 0.1), np.random.default_rng(0).random(shape) < 1 / 3
        self.arguments, self.size = [x, seen], x.nbytes
        self.index, self.truth = ~seen, low_rank(shape, 4, 0)[~seen]
        self.solver = hosvd.CPD(4, threads=THREADS)


class MaskedHOOI(MaskedCP):
    most_error, most_memory = 0.0097, 6

    def setup(self):
        super().setup()
        self.solver = hosvd.HOOI(4, threads=THREADS)


class TallTable(_Fit):
    """30,000 samples of 20 variables with a fifth missing, at rank 3 with 10% noise."""

    most_error, most_memory = 0.073, 22

    def setup(self):
        shape = 30_000, 5, 4
        x, seen = low_rank(shape, 3, 0.1), np.random.default_rng(0).random(shape) < 0.8
        self.arguments, self.size = [x, seen], x.nbytes
        self.index, self.truth = ~seen, low_rank(shape, 3, 0)[~seen]
        self.solver = hosvd.CPD(3, threads=THREADS)


class FewGapsHOOI(_Fit):
    """All but a thousandth of a million entries, at rank 12 with 10% noise."""

    gaps, most_error, most_memory = 0.001, 0.0076, 4.7

    def setup(self):
        shape = 110, 100, 90
        x, seen = low_rank(shape, 12, 0.1), np.random.default_rng(0).random(shape) > self.gaps
        self.arguments, self.size = [x, seen], x.nbytes
        self.index, self.truth = ~seen, low_rank(shape, 12, 0)[~seen]
        self.solver = hosvd.HOOI(12, threads=THREADS)


class ManyGapsHOOI(FewGapsHOOI):
    gaps, most_error, most_memory = 0.3, 0.0092, 6


class HighRankMaskedCP(_Fit):
    """Two fifths of a long tensor with 10% noise, at rank 20, where forming the rows' equations takes the time."""

    most_error, most_memory = 0.0372, 18

    def setup(self):
        shape = 600, 30, 6
        x, seen = low_rank(shape, 6, 0.1), np.random.default_rng(0).random(shape) < 0.4
        self.arguments, self.size = [x, seen], x.nbytes
        self.index, self.truth = ~seen, low_rank(shape, 6, 0)[~seen]
        self.solver = hosvd.CPD(20, threads=THREADS)


class ObservedHOOI(ObservedCompletion):
    most_error, most_memory = 0.019, 14.5

    def setup(self):
        super().setup()
        self.solver = hosvd.HOOI(5, threads=THREADS)


class PoissonCP(_Fit):
    """About 50,000 events in a sparse tensor of 3 million entries, against their true rates."""

    most_error, most_memory = 0.073, 7.5

    def setup(self):
        rng = np.random.default_rng(0)
        rates = np.einsum("ir,jr,kr->ijk", *(rng.gamma(0.2, size=(size, 4)) for size in (200, 150, 100)))
        rates *= 50_000 / rates.sum()
        x = coo_array(rng.poisson(rates).astype(float))
        self.arguments, self.size, self.truth = [x], x.data.nbytes + sum(at.nbytes for at in x.coords), rates
        self.solver = hosvd.CPD(4, loss="poisson", threads=THREADS)


class HuberCP(_Fit):
    """Spikes in 2% of the entries, against the tensor without them and without its 1% noise."""

    most_error, most_memory = 0.00092, 10

    def setup(self):
        shape = 50, 40, 30
        x = low_rank(shape, 3, 0.01)
        x += 30 * x.std() * (np.random.default_rng(0).random(shape) < 0.02)
        self.arguments, self.size, self.truth = [x], x.nbytes, low_rank(shape, 3, 0)
        self.solver = hosvd.CPD(3, loss="huber", threads=THREADS)


class SmoothCP(_Fit):
    """Three broad peaks under noise as large as they are, against the clean tensor."""

    most_error, most_memory = 0.024, 1.5

    def setup(self):
        rng = np.random.default_rng(0)
        peaks = np.exp(-0.5 * ((np.arange(400)[:, None] - [120, 200, 280]) / 40) ** 2)
        self.truth = np.einsum("ir,jr,kr->ijk", rng.random((30, 3)) ** 2, peaks, rng.random((20, 3)) ** 2)
        x = self.truth + self.truth.std() * rng.standard_normal(self.truth.shape)
        self.arguments, self.size = [x], x.nbytes
        self.solver = hosvd.CPD(3, nonnegative=True, penalties={1: hosvd.penalties.Smooth()}, threads=THREADS)
