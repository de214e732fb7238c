"""Coupled fits of a tensor and a table."""

import numpy as np

import hosvd

from .common import THREADS, Benchmark, error_at_most, noisy_cp, normal, unit

MODES = [("subject", "gene", "time"), ("subject", "assay")]


def tensor_and_table(size, rank, noise=0.2):
    """Both without their noise, and both with it."""
    a, b, c, d = (normal((size, rank), seed=seed) for seed in range(4))
    return [[noisy_cp([a, b, c], level), noisy_cp([a, d], level)] for level in (0, noise)]


class Coupled(Benchmark):
    param_names = ("case",)
    params = (["small", "large", "gaps", "symmetric"],)

    def setup(self, case):
        self.clean, blocks = tensor_and_table(150 if case == "large" else 40, 5)
        seen = normal(blocks[0].shape, seed=9) > 0.5 if case == "gaps" else None
        modes = MODES
        if case == "symmetric":
            self.clean[1] = self.clean[1] @ self.clean[1].T
            blocks[1], modes = blocks[1] @ blocks[1].T, [MODES[0], ("subject", "subject")]
        self.fit = lambda: hosvd.CoupledCPD(5, threads=THREADS).fit(blocks, modes, mask=[seen, None])

    def time_fit(self, case):
        self.fit()

    @unit("relative error")
    def track_error(self, case):
        miss = self.fit().blocks[0].to_dense() - self.clean[0]
        return error_at_most(np.linalg.norm(miss) / np.linalg.norm(self.clean[0]), 0.05)
