"""Reading text files."""

import tempfile
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array

import hosvd

from .common import Benchmark, allocated, at_most, unit


class ReadSparseText(Benchmark):
    def setup(self):
        coords = np.random.default_rng(0).integers(30_000, size=(3, 400_000))
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name, "x.tns")
        hosvd.write_tensor(self.path, coo_array((np.ones(400_000), tuple(coords))))

    def teardown(self):
        self.folder.cleanup()

    def time_read(self):
        hosvd.read_tensor(self.path)

    @unit("bytes per entry")
    def track_memory(self):
        return at_most(allocated(lambda: hosvd.read_tensor(self.path)) / 400_000, 48)
