import shlex
from typing import NamedTuple

import numpy as np
import pytest
from processes import main
from scipy.sparse import coo_array

import hosvd


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def summary(self):
        assert self.status == 0, self.err
        return {
            name: value.strip() for name, _, value in (line.partition(":") for line in self.out.splitlines())
        }

    def failed_with(self, cause):
        one_line = self.err.startswith("hosvd: error: ") and self.err.count("\n") == 1
        return self.status != 0 and not self.out and one_line and cause in self.err


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a temporary folder."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        return Run(main(shlex.split(line)), *capsys.readouterr())

    return run


@pytest.fixture
def x(tmp_path, rng):
    """A tensor of rank 2, which the temporary folder holds in several formats."""
    x = np.einsum("ir,jr,kr->ijk", *(rng.random((size, 2)) for size in (8, 9, 30)))
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "gaps.npy", np.where(rng.random(x.shape) < 0.1, np.nan, x))
    hosvd.write_tensor(tmp_path / "dense.tns", x)
    hosvd.write_tensor(tmp_path / "sparse.tns", coo_array(x), format="frostt")
    return x
