"""Consensus ALS in one process, and streaming."""

import tempfile
from pathlib import Path

import numpy as np

import hosvd

from .common import THREADS, Benchmark, allocated, at_most, error_at_most, low_rank, unit

PAPER = {"clusters": 9, "overlap": 10, "grid": (4, 4), "threads": THREADS}


class PaperNetwork(Benchmark):
    """144 nodes on a 20 x 20 x 100 tensor of rank 6, at 20 dB."""

    def setup(self):
        self.x = low_rank((20, 20, 100), 6, 0.1)
        self.solver = hosvd.DistributedCPD(6, **PAPER)

    def time_fit(self):
        self.solver.fit(self.x)

    def time_twenty_sweeps(self):
        hosvd.DistributedCPD(6, method="als", init="random", polish=False, max_iter=20, tol=0, **PAPER).fit(
            self.x
        )

    @unit("messages")
    def track_messages(self):
        return at_most(self.solver.fit(self.x).report.messages, 30_000)

    @unit("excess over a central fit's error")
    def track_error(self):
        central = hosvd.CPD(6, threads=THREADS).fit(self.x).relative_error
        return error_at_most(self.solver.fit(self.x).relative_error / central - 1, 1e-5)


class Streaming(Benchmark):
    """The HOSVD of a memory map of 32-bit integers, whose blocks must be converted."""

    def setup(self):
        self.folder = tempfile.TemporaryDirectory()
        path = Path(self.folder.name) / "x.npy"
        np.save(path, (1000 * low_rank((200, 200, 200), 10, 1e-2)).astype(np.int32))
        self.x = np.load(path, mmap_mode="r")

    def teardown(self):
        del self.x
        self.folder.cleanup()

    def time_fit(self):
        hosvd.HOSVD(10, threads=THREADS).fit(self.x)

    @unit("share of the input")
    def track_memory(self):
        return at_most(allocated(lambda: hosvd.HOSVD(10, threads=THREADS).fit(self.x)) / self.x.nbytes, 0.3)
