"""Runs every solver from an installed wheel, and checks that OpenMP is on."""

import argparse
import importlib.metadata
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
import threadpoolctl
from scipy.sparse import coo_array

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
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        assert not sys._is_gil_enabled()


def licences(folder):
    """Each library that the wheel's repair has bundled is one whose terms come with it."""
    files = importlib.metadata.files("hosvd")
    notice = next(file for file in files if file.name == "BUNDLED.txt").read_text()
    for file in files:
        if file.parent.name in ("hosvd.libs", ".dylibs") and not file.name.startswith("."):
            name = re.split(r"[-.]", file.name)[0].lower()
            assert f"/{name}" in notice, file


def openmp(folder):
    assert machine.openmp_version()
    assert any(pool["user_api"] == "openmp" for pool in threadpoolctl.threadpool_info())
    if sys.platform == "linux":  # where a process can count its threads
        machine.fix_teams_above(2)  # A team that shrinks on crowded cores ends its spare threads.
        before = len(os.listdir("/proc/self/task"))
        hosvd.svd(rng.standard_normal((300, 300)), precondition=False, threads=3)
        assert len(os.listdir("/proc/self/task")) >= before + 2


def assert_rebuilds(model, x=CUBE, error=1e-6):
    assert np.linalg.norm(model.to_dense() - x) < error * np.linalg.norm(x)


def svd(folder):
    for isa in machine.instruction_sets():  # ends on the default
        machine.use_instruction_set(isa)
        for dtype in np.float32, np.float64, np.complex64, np.complex128:
            a = rng.standard_normal((90, 70)).astype(dtype)
            expected = np.linalg.svd(a, compute_uv=False)
            np.testing.assert_allclose(hosvd.svd(a)[1], expected, rtol=1000 * np.finfo(dtype).eps)


def tucker(folder):
    for solver in hosvd.HOSVD(3), hosvd.HOSVD(max_error=1e-10, sequential=True), hosvd.HOOI(3):
        assert_rebuilds(solver.fit(CUBE))
    hosvd.HOSVD(3).fit(CUBE * 1j).save(folder / "model.npz")
    assert_rebuilds(hosvd.load(folder / "model.npz"), CUBE * 1j)


def cp(folder):
    assert_rebuilds(hosvd.CPD(3).fit(CUBE))
    assert_rebuilds(hosvd.CPD(3, method="als").fit(CUBE), error=1e-4)
    assert_rebuilds(hosvd.CPD(3).fit(CUBE, mask=rng.random(CUBE.shape) < 0.8), error=1e-4)


def sparse(folder):
    for solver in hosvd.HOSVD(3), hosvd.HOOI(3), hosvd.CPD(3):
        assert_rebuilds(solver.fit(coo_array(CUBE)), error=1e-4)


def distributed(folder):
    assert_rebuilds(hosvd.DistributedCPD(3, clusters=3, grid=(3, 2)).fit(CUBE))
    assert_rebuilds(hosvd.DistributedHOSVD(3).fit(CUBE))


def files(folder):
    hosvd.write_tensor(folder / "x.tns.gz", CUBE)
    assert np.array_equal(hosvd.read_tensor(folder / "x.tns.gz"), CUBE)


def tags(folder):
    rows = [f"{user},{item},genre {item % 3}\n" for user in range(9) for item in range(9)]
    (folder / "tags.csv").write_text("user,item,tag\n" + "".join(rows))
    command = [Path(sysconfig.get_path("scripts"), "hosvd"), "tags", "fit", "tags.csv", "-o", "model.npz"]
    subprocess.run(command, cwd=folder, check=True)
    assert hosvd.load(folder / "model.npz").recommend({"item": 4})["tag"][0] == "genre 1"


def plots(folder):
    hosvd.plot.spectra(hosvd.HOSVD(3).fit(CUBE)).savefig(folder / "spectra.png")
    assert (folder / "spectra.png").stat().st_size


# Parallel work in packages that bring an OpenMP runtime of their own.
OTHERS = {
    "sklearn": "from sklearn.cluster import KMeans; KMeans(4, n_init=1).fit(a)",
    "torch": "import torch; torch.from_numpy(a).softmax(1).sum()",
}


def beside(package):
    """Two runtimes in one process can crash it, depending on which was loaded first."""
    start = "import numpy as np; a = np.random.default_rng(0).random((2000, 200))"
    ours = "import hosvd; assert np.allclose(hosvd.svd(a, threads=2)[1], np.linalg.svdvals(a))"
    for turns in [ours, OTHERS[package]], [OTHERS[package], ours]:
        command = [sys.executable, "-I", "-c", "\n".join([start, *turns, *turns])]
        subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "2"}, check=True, timeout=300)


CHECKS = [installation, licences, openmp, svd, tucker, cp, sparse, distributed, files]
EXTRAS = [plots, tags]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--extras", action="store_true", help="also try tags and plots")
    parser.add_argument(
        "--beside", nargs="+", choices=OTHERS, default=[], help="also run beside these packages"
    )
    options = parser.parse_args()
    hosvd.show_config()
    for check in CHECKS + (EXTRAS if options.extras else []):
        with tempfile.TemporaryDirectory() as scratch:
            check(Path(scratch))
        print(f"{check.__name__}: ok")
    for package in options.beside:
        beside(package)
        print(f"beside {package}: ok")
