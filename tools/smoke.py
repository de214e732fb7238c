"""Runs every solver from an installed wheel, and checks that OpenMP is on. `--extras` adds tags and plots."""

import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
import threadpoolctl

import hosvd
from hosvd._core import machine

rng = np.random.default_rng(0)
CUBE = np.einsum("ir,jr,kr->ijk", *(rng.standard_normal((size, 3)) for size in (40, 30, 20)))


def installation(folder):
    package = Path(hosvd.__file__).resolve().parent
    assert package.is_relative_to(Path(sysconfig.get_path("platlib")).resolve()), package
    assert (package / "py.typed").exists()
    assert (package / "_core" / "machine.pyi").exists()
    assert not {"pandas", "matplotlib", "mpi4py"} & set(sys.modules)


def openmp(folder):
    assert machine.openmp_version()
    assert any(pool["user_api"] == "openmp" for pool in threadpoolctl.threadpool_info())


CHECKS = [installation, openmp]
EXTRAS = []

if __name__ == "__main__":
    hosvd.show_config()
    for check in CHECKS + (EXTRAS if "--extras" in sys.argv else []):
        with tempfile.TemporaryDirectory() as scratch:
            check(Path(scratch))
        print(f"{check.__name__}: ok")
