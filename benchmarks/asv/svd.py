"""The Jacobi SVD."""

import numpy as np

import hosvd

from .common import THREADS, Benchmark, at_most, error_at_most, normal, unit


class SVD(Benchmark):
    param_names = ("matrix",)
    params = (["real", "complex", "graded", "tall and graded", "not preconditioned"],)

    def setup(self, matrix):
        shape = (200_000, 6) if "tall" in matrix else (384, 384)
        self.a = normal(shape, np.complex128 if matrix == "complex" else np.float64)
        if "graded" in matrix:
            self.a *= np.logspace(0, -12, shape[1])
        self.options = {"precondition": matrix != "not preconditioned", "threads": THREADS}

    def time_svd(self, matrix):
        hosvd.svd(self.a, **self.options)

    @unit("relative error")
    def track_error(self, matrix):
        u, s, vh = hosvd.svd(self.a, **self.options)
        by_column = np.linalg.norm((u * s) @ vh - self.a, axis=0) / np.linalg.norm(self.a, axis=0)
        return error_at_most(max(by_column.max(), np.abs(u.conj().T @ u - np.eye(len(s))).max()), 1e-12)

    @unit("sweeps")
    def track_sweeps(self, matrix):
        from hosvd._linalg.svd import thin_svd  # the public call does not report them

        limit = {"real": 5, "complex": 5, "not preconditioned": 16}.get(matrix, 9)
        return at_most(thin_svd(self.a, precondition=self.options["precondition"]).sweeps, limit)
