"""Calls that are over quickly, in which the fixed costs show, and the values of a fitted model."""

import numpy as np

import hosvd

from .common import THREADS, Benchmark, cp_model, low_rank, normal, tucker_model


class Import(Benchmark):
    def timeraw_solvers(self):
        return "from hosvd import CPD, HOSVD"


class Values(Benchmark):
    param_names = "model", "index"
    params = ["CP", "Tucker"], ["whole", "slice", "one entry", "20 entries", "many entries", "fibres", "mask"]

    def setup(self, model, index):
        rng, shape = np.random.default_rng(0), (400, 300, 50)
        self.model = cp_model(shape, 30) if model == "CP" else tucker_model(shape, 12)
        points = tuple(rng.integers(size, size=500_000) for size in shape)
        self.index = {
            "whole": ...,
            "slice": 5,
            "one entry": (1, 2, 3),
            "20 entries": tuple(rows[:20] for rows in points),
            "many entries": points,
            "fibres": (points[0][:2000], points[1][:2000]),
            "mask": rng.random(shape) < 0.3,
        }[index]

    def time_to_dense(self, model, index):
        self.model.to_dense(self.index, threads=THREADS)


class SmallFits(Benchmark):
    def setup(self):
        self.cube, self.long = low_rank((40, 40, 40), 8, 0.1), low_rank((500, 30, 8), 6, 0.1)
        self.tall = normal((5000, 12))

    def time_sequential_hosvd(self):
        hosvd.HOSVD(8, sequential=True, threads=THREADS).fit(self.cube)

    def time_classical_hosvd(self):
        hosvd.HOSVD(6, threads=THREADS).fit(self.long)

    def time_svd(self):
        hosvd.svd(self.tall, threads=THREADS)


class FittedModel(Benchmark):
    def setup(self):
        self.x = low_rank((200, 110, 70), 5, 0.1)
        self.model = hosvd.CPD(5).fit(self.x)

    def time_project(self):
        self.model.project(self.x, threads=THREADS)

    def time_influence(self):
        hosvd.influence(self.model, self.x, threads=THREADS)

    def time_core_consistency(self):
        hosvd.core_consistency(self.model, self.x, threads=THREADS)
