"""PARAFAC2: whole default fits."""

import numpy as np

import hosvd

from .common import THREADS, Benchmark, allocated, error_at_most, unit

RANK, NOISE = 3, 0.05
# The slices, the rows of the shortest, and the columns.
CASES = {
    "runs": (10, 100, 200),
    "non-negative": (10, 100, 200),
    "gaps": (30, 40, 30),
    "long": (10, 10_000, 30),
    "wide": (5, 50, 5000),
    "many": (10_000, 10, 12),
}


def shifting(count, rows, columns):
    """Slices with peaks that shift together, and noise."""
    rng = np.random.default_rng(0)
    loadings, slices = rng.random((columns, RANK)) ** 2, []
    for k in range(count):
        times = np.arange(rows + k % 7)[:, None] / rows - rng.uniform(-0.1, 0.1)
        clean = np.exp(-(((times - [0.35, 0.5, 0.65]) / 0.12) ** 2)) * rng.uniform(0.3, 1, RANK) @ loadings.T
        slices.append(clean + NOISE * np.sqrt(np.mean(clean**2)) * rng.standard_normal(clean.shape))
    return slices


class PARAFAC2(Benchmark):
    param_names = ("case",)
    params = (list(CASES),)

    def setup(self, case):
        rng, self.x = np.random.default_rng(1), shifting(*CASES[case])
        self.mask = [rng.random(each.shape) < 0.7 for each in self.x] if case == "gaps" else None
        self.solver = hosvd.PARAFAC2(RANK, nonnegative=case == "non-negative", threads=THREADS)

    def time_fit(self, case):
        self.solver.fit(self.x, self.mask)

    @unit("relative error")
    def track_error(self, case):
        return error_at_most(self.solver.fit(self.x, self.mask).relative_error, 1.02 * NOISE)

    @unit("bytes")
    def track_memory(self, case):
        return allocated(lambda: self.time_fit(case))
