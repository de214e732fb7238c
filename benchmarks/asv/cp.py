"""CP decompositions of dense tensors."""

import numpy as np

import hosvd

from .common import THREADS, Benchmark, allocated, at_most, error_at_most, low_rank, noisy_cp, normal, unit


class DenseALS(Benchmark):
    """Ten sweeps at rank 16."""

    param_names = ("shape",)
    params = ([(200, 200, 200), (52, 52, 52, 52)],)

    def setup(self, shape):
        self.x = low_rank(shape, 16, 1e-2)
        self.solver = hosvd.CPD(
            16, method="als", init="random", starts=1, max_iter=10, tol=0, threads=THREADS
        )

    def time_fit(self, shape):
        self.solver.fit(self.x)

    def peakmem_fit(self, shape):
        self.solver.fit(self.x)

    @unit("share of the input")
    def track_memory(self, shape):
        return at_most(allocated(lambda: self.solver.fit(self.x)) / self.x.nbytes, 0.25)


class DefaultCPD(Benchmark):
    """Time to the answer on factors at a cosine of 0.9, where plain ALS takes hundreds of sweeps."""

    noise = 1e-3

    def setup(self):
        mixing = np.linalg.cholesky(0.9 + 0.1 * np.eye(5)).T
        factors = [np.linalg.qr(normal((100, 5), seed=seed))[0] @ mixing for seed in range(3)]
        self.x = noisy_cp(factors, self.noise)
        self.solver = hosvd.CPD(5, threads=THREADS)

    def time_fit(self):
        self.solver.fit(self.x)

    @unit("relative error")
    def track_error(self):
        return error_at_most(self.solver.fit(self.x).relative_error, 1.002 * self.noise)

    @unit("iterations")
    def track_iterations(self):
        return at_most(self.solver.fit(self.x).n_iter, 30)


class TinyCPD(Benchmark):
    """A fit that is mostly overhead, as when thousands are run in a loop."""

    def setup(self):
        self.x = low_rank((10, 10, 10), 3, 0.1)

    def time_fit(self):
        hosvd.CPD(3, threads=THREADS).fit(self.x)


class SpareRankCPD(Benchmark):
    """Components to spare, which the search of the core fits to the noise in many ways."""

    def setup(self):
        self.x = low_rank((36, 5, 7), 3, 0.01)

    def time_fit(self):
        hosvd.CPD(8, threads=THREADS).fit(self.x)


class DefaultCPDOfHardData(Benchmark):
    """Whole default fits of a tensor that has no low CP rank, where a search for the best minimum gains little."""

    param_names = ("rank", "nonnegative")
    params = ([10, 30, 100], [False, True])

    def setup(self, rank, nonnegative):
        self.x = np.abs(low_rank((60, 60, 60), 20, 0.5))
        self.solver = hosvd.CPD(rank, nonnegative=nonnegative, threads=THREADS)

    def time_fit(self, rank, nonnegative):
        self.solver.fit(self.x)

    @unit("relative error")
    def track_error(self, rank, nonnegative):
        return error_at_most(self.solver.fit(self.x).relative_error, {10: 0.565, 30: 0.535, 100: 0.49}[rank])
