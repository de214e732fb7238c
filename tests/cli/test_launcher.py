"""The command under a launcher: real jobs on loopback, and the variables that other launchers set."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from processes import python_running

import hosvd


@pytest.fixture(autouse=True)
def own_folders(tmp_path, x):
    for process in range(2):
        (tmp_path / str(process)).mkdir()
        np.save(tmp_path / str(process) / "x.npy", x[process:])


@pytest.fixture
def mpiexec(tmp_path):
    """Runs two commands as the two processes of a job, or one command as both."""
    pytest.importorskip("mpi4py")
    program = shutil.which("mpiexec", path=Path(sys.executable).parent) or pytest.skip("needs mpich")
    loopback = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]

    def run(first, second=None):
        command = [program, *loopback, "-n", "1", *first, ":", "-n", "1", *(second or first)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    return run


def in_own_folder(*commands):
    return ["sh", "-c", " && ".join(["cd $PMI_RANK", *map(shlex.join, commands)])]


def test_the_same_command_is_one_job_whose_root_alone_reports(mpiexec, tmp_path, x):
    commands = ["tucker x.npy", "cp dense.tns", "tucker sparse.tns", "cp sparse.tns"]
    result = mpiexec(python_running(*(f"{line} -r 2 -o {place}.npz" for place, line in enumerate(commands))))
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("shape:") == result.stdout.count("on 2 processes") == 4
    for place in range(4):
        np.testing.assert_allclose(hosvd.load(tmp_path / f"{place}.npz").to_dense(), x, atol=1e-5)


def test_observed_entries_are_read_in_parts(mpiexec, run, tmp_path):
    """Zeros and repeats are observations, but a zero on the last line may only mark the shape."""
    lines = "".join(f"{1 + i % 3} {1 + i // 3 % 3} {1 + i // 9 % 3} {i % 7}\n" for i in range(60))
    endings = {"mark": "4 5 9 0\n" + "# end\n" * 200, "gap": "4 5 9 0\n1 1 1 nan\n", "zero": "3 3 3 0\n"}
    commands = [f"cp {name}.tns -r 1 --absent missing --missing --no-shrink --starts 1" for name in endings]
    for (name, ending), command in zip(endings.items(), commands, strict=True):
        (tmp_path / f"{name}.tns").write_text(lines + ending)
        assert ("mark the shape" in run(f"{command} -o {name}.npz").err) == (name == "mark")
    result = mpiexec(python_running(*(f"{line} -o {place}.npz" for place, line in enumerate(commands))))
    assert (result.returncode, result.stdout.count("on 2 processes")) == (0, 3)
    assert ["mark.tns" in line for line in result.stderr.splitlines() if "mark the shape" in line] == [True]
    for place, name in enumerate(endings):
        shared, alone = (hosvd.load(tmp_path / f"{stem}.npz").to_dense() for stem in (place, name))
        np.testing.assert_allclose(shared, alone, rtol=1e-6, atol=1e-12)


def test_an_error_reaches_every_process(mpiexec):
    result = mpiexec(python_running("cp absent.npy -r 2", "cp gaps.npy -r 2"))
    assert result.returncode == 2
    absent, gaps = result.stderr.splitlines()
    assert absent.startswith("hosvd: error: absent.npy")
    assert gaps.startswith("hosvd: error: 'gaps.npy' has")


def test_different_commands_are_separate_jobs_and_fail_separately(mpiexec, tmp_path):
    first = python_running("tucker gaps.npy -r 2 --hooi --missing -o a.npz", "cp x.npy -r 2 -o b.npz")
    result = mpiexec(first, python_running("cp x.npy --rank two"))
    assert result.returncode == 2
    assert result.stderr.count("hosvd: error:") == 1
    assert [type(hosvd.load(tmp_path / name)) for name in ("a.npz", "b.npz")] == [hosvd.Tucker, hosvd.CP]


def test_one_command_in_different_folders_is_separate_jobs_and_a_script_may_go_on(mpiexec, tmp_path):
    lines = "tucker x.npy -r 2 -o a.npz", "tucker x.npy -r 1 -o b.npz"
    result = mpiexec(in_own_folder(*map(python_running, lines)))
    assert (result.returncode, result.stderr) == (0, "")
    assert [len(hosvd.load(path).factors[0]) for path in sorted(tmp_path.glob("?/?.npz"))] == [8, 8, 7, 7]


def test_the_flag_joins_different_folders_but_not_different_arguments(mpiexec, tmp_path):
    same = "tucker ../x.npy -r 2 --mpi -o a.npz"
    first, second = (in_own_folder(python_running(same, f"cp x.npy -r 2 {end}")) for end in ("--mpi", ""))
    result = mpiexec(first, second)
    assert result.returncode == 1
    assert "on 2 processes" in result.stdout
    assert list(tmp_path.glob("?/*.npz")) == [tmp_path / "0" / "a.npz"]
    assert result.stderr.count("must have the same arguments") == 2


def test_beside_another_program_the_job_fails_and_names_the_flag(mpiexec):
    impatient = "from hosvd._cli import launcher; launcher.PATIENCE = 1"
    result = mpiexec(python_running("tucker x.npy -r 2", before=impatient), ["true"])
    assert result.returncode != 0
    assert result.stderr.startswith("hosvd: error: the launcher's other processes")
    assert "--no-mpi" in result.stderr


@pytest.fixture
def launched(monkeypatch):
    """Sets a launcher's variables, on a machine without mpi4py."""
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.delitem(sys.modules, "mpi4py.MPI", raising=False)

    def launch(variables):
        for assignment in variables.split():
            monkeypatch.setenv(*assignment.split("="))

    return launch


@pytest.mark.parametrize(
    ("variables", "flag"),
    [
        ("PMI_SIZE=1", "--mpi"),
        ("OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0 SLURM_STEP_NUM_TASKS=4", ""),
        ("PMIX_RANK=0 SLURM_STEP_NUM_TASKS=1", ""),
        ("PMIX_RANK=0", ""),
        ("SLURM_STEP_NUM_TASKS=4", ""),
        ("PMI_SIZE=4", "--no-mpi"),
        ("PMI_SIZE=4 PMI_FD=987", ""),  # started by an MPI program, which kept its link to the launcher
    ],
)
def test_a_process_that_runs_alone_needs_no_mpi4py(run, launched, variables, flag):
    launched(variables)
    assert run(f"tucker x.npy -r 2 {flag}").summary["rank"] == "2 x 2 x 2"


@pytest.mark.parametrize(
    ("variables", "flag", "cause"),
    [
        ("PMI_SIZE=2", "", "--no-mpi"),
        ("PMIX_RANK=0 SLURM_STEP_NUM_TASKS=2", "", "mpi4py"),
        ("PMIX_RANK=1", "", "mpi4py"),
        ("", "--mpi", "mpi4py"),
        ("PMI_SIZE=4 PMI_FD=987", "--mpi", "cannot reach the launcher"),
    ],
)
def test_processes_that_cannot_meet_say_so(run, launched, variables, flag, cause):
    launched(variables)
    assert run(f"tucker x.npy -r 2 {flag}").failed_with(cause)
