"""Compression, and streaming from chunks."""

import copy

import numpy as np

import hosvd

from .common import THREADS, Benchmark, allocated, at_most, low_rank, normal, unit


def turbulence(side):
    """A random field whose spectrum falls as a power of the wave number, as those of simulations do."""
    waves = np.meshgrid(*[np.fft.fftfreq(side, 1 / side)] * 3, sparse=True)
    amplitudes = (1 + sum(wave**2 for wave in waves)) ** -1.25
    return np.fft.ifftn(amplitudes * normal((side,) * 3, complex)).real.astype(np.float32)


class Compress(Benchmark):
    params = (0.05, 0.005)
    param_names = ("max_error",)

    def setup(self, max_error):
        self.x = turbulence(128)
        self.field = self.compress(max_error)

    def compress(self, max_error):
        return hosvd.compress(self.x, max_error=max_error, threads=THREADS)

    def time_compress(self, max_error):
        self.compress(max_error)

    def time_read_back(self, max_error):
        copy.deepcopy(self.field).to_dense(threads=THREADS)  # a copy has nothing decoded yet

    def time_slice(self, max_error):
        self.field.to_dense(np.s_[:, 64], threads=THREADS)

    @unit("bytes")
    def track_bytes(self, max_error):
        return at_most(self.field.compressed_bytes, {0.05: 19_500, 0.005: 720_000}[max_error])

    @unit("times the data")
    def track_memory(self, max_error):
        return at_most(allocated(lambda: self.compress(max_error)) / self.x.nbytes, 6)


class BoundEachEntry(Benchmark):
    """Turbulence takes a model and a residual, and rain, which is mostly 0, takes prediction alone."""

    params = ("turbulence", "rain", "without loss")
    param_names = ("field",)

    def setup(self, field):
        x = turbulence(128)
        self.x = np.maximum(x / x.std() - 0.5, 0) if field == "rain" else x
        self.bound = {"turbulence": 0.01, "rain": 0.001, "without loss": 0}[field] * float(np.ptp(self.x))
        self.field = self.compress()

    def compress(self):
        return hosvd.compress(self.x, max_abs_error=self.bound, threads=THREADS)

    def time_compress(self, field):
        self.compress()

    def time_read_back(self, field):
        copy.deepcopy(self.field).to_dense(threads=THREADS)

    @unit("bytes")
    def track_bytes(self, field):
        assert np.abs(self.field.to_dense() - self.x).max() <= self.bound
        return at_most(
            self.field.compressed_bytes,
            {"turbulence": 145_000, "rain": 440_000, "without loss": 6_000_000}[field],
        )

    @unit("times the data")
    def track_memory(self, field):
        return at_most(allocated(self.compress) / self.x.nbytes, 6.5)


class TimeSteps:
    """An array with one step to a chunk, which counts the chunks that it decodes."""

    def __init__(self, x):
        self.x, self.shape, self.dtype, self.chunks, self.decoded = x, x.shape, x.dtype, (1, *x.shape[1:]), 0

    def __getitem__(self, region):
        self.decoded += len(self.x[region[0]])
        return self.x[region[0]].copy()[:, *region[1:]]


class StreamChunks(Benchmark):
    params = (False, True)
    param_names = ("sequential",)

    def setup(self, sequential):
        self.x = low_rank((48, 64, 48, 48), 5, 1e-3, np.float32)
        self.solver = hosvd.HOSVD(max_error=0.01, sequential=sequential, threads=THREADS)

    def time_fit(self, sequential):
        self.solver.fit(TimeSteps(self.x))

    @unit("decodes of each chunk")
    def track_decodes(self, sequential):
        self.solver.fit(stored := TimeSteps(self.x))
        return at_most(stored.decoded / len(self.x), 3 if sequential else 6)
