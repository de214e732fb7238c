"""A job across hosts. Each host is a network namespace with a name of its own, and one cable joins the two."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

ADDRESSES = ["10.0.0.1", "10.0.0.2"]  # these exist only inside the namespaces, which have no other link
CHECKS = [
    "processes_run_the_algorithm_of_one_process",
    "every_way_to_pass_data_gives_one_model",
    "every_kind_of_data_from_a_file",
    "an_error_on_one_process_is_raised_on_all",
]
MPICH = shutil.which("mpiexec", path=Path(sys.executable).parent)
OPEN_MPI = shutil.which("mpirun.openmpi")

# Stands in for ssh: skips the options, and runs the command on the host with that address.
ENTER = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host={prefix}-${{1##*.}}
shift
exec ip netns exec $host unshare --uts sh -c "hostname $host; $*"
"""

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        sys.platform != "linux" or os.geteuid() or not shutil.which("ip"),
        reason="needs Linux, root and iproute2",
    ),
]


def ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def hosts(tmp_path):
    """The namespaces' names, and the program that enters one."""
    prefix, names = f"hosvd{os.getpid()}", []
    try:
        for number in 1, 2:
            try:
                ip("netns", "add", f"{prefix}-{number}")
            except subprocess.CalledProcessError as error:
                pytest.skip(f"cannot make a network namespace: {error.stderr}")
            names.append(f"{prefix}-{number}")
        ip("-n", names[0], "link", "add", "cable", "type", "veth", "peer", "name", "cable", "netns", names[1])
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "cable")
            for link in "lo", "cable":
                ip("-n", name, "link", "set", link, "up")
        # The kernel reports a link as running up to a second later, and MPI passes over one that is not.
        for _ in range(100):
            if all("state UP" in ip("-n", name, "link", "show", "cable") for name in names):
                break
            time.sleep(0.05)
        enter = tmp_path / "enter"
        enter.write_text(ENTER.format(prefix=prefix))
        enter.chmod(0o755)
        yield names, enter
    finally:
        for name in names:
            ip("netns", "delete", name)


def launcher(library, enter):
    if library == "MPICH":
        variables = [
            "-genv",
            "MPIR_CVAR_CH4_NETMOD",
            "ofi",
            "-genv",
            "FI_PROVIDER",
            "tcp",
            "-genv",
            "FI_TCP_IFACE",
            "cable",
        ]
        remote = ["-launcher", "ssh", "-launcher-exec", enter, "-iface", "cable", "-localhost", ADDRESSES[0]]
        return [MPICH, *remote, "-hosts", ",".join(ADDRESSES), *variables]
    settings = {
        "plm_rsh_agent": enter,
        "pml": "ob1",
        "btl": "tcp,self",
        "btl_tcp_if_include": "cable",
        "oob_tcp_if_include": "cable",
    }
    options = [word for name, value in settings.items() for word in ("--mca", name, value)]
    # The environment's own libmpi is MPICH's, so mpi4py is told which library has started it.
    variables = ["-x", "MPI4PY_MPIABI=openmpi"]
    return [
        OPEN_MPI,
        "--allow-run-as-root",
        "--bind-to",
        "none",
        *options,
        "--host",
        ",".join(ADDRESSES),
        *variables,
    ]


@pytest.mark.parametrize("library", ["MPICH", "Open MPI"])
def test_a_job_on_two_hosts(library, hosts, tmp_path):
    if not (MPICH if library == "MPICH" else OPEN_MPI):
        pytest.skip(f"needs {library}")
    (names, enter), script = hosts, Path(__file__).with_name("mpi_checks.py")
    job = [
        *launcher(library, enter),
        "-n",
        "2",
        sys.executable,
        "-m",
        "mpi4py",
        script,
        tmp_path,
        *CHECKS,
        "on_two_hosts",
    ]
    done = subprocess.run(
        ["timeout", "90", "ip", "netns", "exec", names[0], *job], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(list(tmp_path.glob("passed-*"))) == 2
    assert library in done.stdout
    assert int(ip("netns", "exec", names[1], "cat", "/sys/class/net/cable/statistics/tx_bytes")) > 200_000
