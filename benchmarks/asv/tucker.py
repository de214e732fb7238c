"""Tucker decompositions of dense tensors."""

import numpy as np

import hosvd

from .common import THREADS, Benchmark, allocated, at_most, error_at_most, low_rank, unit

# Shape, type, noise and options. Each tensor is of rank 10 but for its noise.
CASES = {
    "classical": ((200, 200, 200), np.float64, 1e-2, {"rank": 10}),
    "sequential": ((200, 200, 200), np.float64, 1e-2, {"rank": 10, "sequential": True, "method": "exact"}),
    "sketch": ((200, 200, 200), np.float64, 1e-2, {"rank": 10, "sequential": True}),
    "sketch, float32": ((200, 200, 200), np.float32, 1e-2, {"rank": 10, "sequential": True}),
    "sketch to an error": ((200, 200, 200), np.float64, 1e-2, {"max_error": 0.05, "sequential": True}),
    "sketch refused": ((200, 200, 200), np.float64, 1e-2, {"rank": 14, "sequential": True}),
    "classical, float32": ((200, 200, 200), np.float32, 1e-1, {"rank": 10}),
    "exact low rank": ((200, 200, 200), np.float64, 0, {"rank": 10}),
    "complex64, order 4": ((48, 48, 48, 48), np.complex64, 1e-2, {"rank": 10}),
    "wide slices": ((900, 900, 30), np.float64, 1e-2, {"rank": 10}),
    "long mode": ((3000, 50, 50), np.float64, 1e-2, {"rank": 10}),
    "error 1e-10": ((150, 150, 150), np.float64, 1e-11, {"max_error": 1e-10}),
}


class DenseHOSVD(Benchmark):
    param_names = ("case",)
    params = (list(CASES),)

    def setup(self, case):
        shape, dtype, self.noise, options = CASES[case]
        self.x = low_rank(shape, 10, self.noise, dtype)
        self.solver = hosvd.HOSVD(**options, threads=THREADS)

    def time_fit(self, case):
        self.solver.fit(self.x)

    @unit("share of the input")
    def track_memory(self, case):
        # In these two the rank, or the QR workspace, is large beside the tensor.
        limit = {"complex64, order 4": 0.6, "error 1e-10": 0.5}.get(case, 0.25)
        return at_most(allocated(lambda: self.solver.fit(self.x)) / self.x.nbytes, limit)

    @unit("relative error")
    def track_error(self, case):
        return error_at_most(self.solver.fit(self.x).relative_error, 1.01 * self.noise or 1e-13)


class TuckerOnOneCube(Benchmark):
    def setup(self):
        self.x = low_rank((200, 200, 200), 10, 0.5)
        self.tiny = self.x[:10, :10, :10].copy()

    def peakmem_hosvd(self):
        hosvd.HOSVD(10, threads=THREADS).fit(self.x)

    def time_tiny_hosvd(self):
        hosvd.HOSVD(3, threads=THREADS).fit(self.tiny)

    def time_tiny_hooi(self):
        hosvd.HOOI(3, threads=THREADS).fit(self.tiny)

    def time_hooi(self):
        hosvd.HOOI(10, max_iter=3, tol=0, threads=THREADS).fit(self.x)

    @unit("sweeps")
    def track_hooi_sweeps(self):
        return at_most(hosvd.HOOI(10, threads=THREADS).fit(self.x).n_iter, 5)


class NonnegativeTucker(Benchmark):
    param_names = ("case",)
    params = (["small", "large", "wide core", "gaps"],)

    def setup(self, case):
        size, rank = {"large": (200, 6), "wide core": (80, 15)}.get(case, (40, 4))
        rng = np.random.default_rng(0)
        clean = hosvd.Tucker(rng.random((rank,) * 3) ** 8, rng.random((3, size, rank)) ** 4).to_dense()
        self.x = clean + 0.1 * np.sqrt(np.mean(clean**2)) * rng.standard_normal(clean.shape)
        self.mask = rng.random(clean.shape) < 0.3 if case == "gaps" else None
        self.solver = hosvd.NonnegativeTucker(rank, threads=THREADS)

    def time_fit(self, case):
        self.solver.fit(self.x, self.mask)

    @unit("relative error")
    def track_error(self, case):
        return error_at_most(self.solver.fit(self.x, self.mask).relative_error, 0.1)
