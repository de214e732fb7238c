"""Real jobs, on loopback. Starting one costs more than its checks, so each runs all of `mpi_checks.py`."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent)  # MPICH's, from the test dependencies
LOOPBACK = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
SECONDS = 150

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not (os.environ.get("CI") or (MPIEXEC and importlib.util.find_spec("mpi4py"))),
    reason="needs Linux and `pip install mpi4py mpich`",
)


def run_job(processes, folder, *checks):
    """Under `-m mpi4py`, a failed assertion on one process ends the job."""
    script = Path(__file__).with_name("mpi_checks.py")
    command = [MPIEXEC or "mpiexec", *LOOPBACK, "-n", str(processes), sys.executable, "-m", "mpi4py", script]
    job = subprocess.run(["timeout", str(SECONDS), *command, folder, *checks], capture_output=True, text=True)
    assert job.returncode != 124, f"the job hung\n{job.stderr}"
    return job


@pytest.mark.parametrize("processes", [3, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 4, 5))])
def test_a_job(processes, tmp_path):
    job = run_job(processes, tmp_path)
    assert job.returncode == 0, job.stderr
    assert len(list(tmp_path.iterdir())) == processes


def test_a_killed_process_ends_the_job(tmp_path):
    job = run_job(2, tmp_path, "killed")
    assert job.returncode != 0
    assert "Killed" in job.stdout + job.stderr
    assert not list(tmp_path.iterdir())
