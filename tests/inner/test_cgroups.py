"""Limits of control groups, on folder trees like those that containers, Slurm and systemd make."""

import math
import tracemalloc

import pytest
from oracles import normal

from hosvd import CPD, HOSVD
from hosvd._runtime import memory
from hosvd._runtime.cgroups import cpu_quota, memory_quota

GB = 2**30
NO_V1_LIMIT = 9223372036854771712
V2 = "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"


def v1(branch):
    return "\n".join(
        f"36 27 0:32 {branch} /sys/fs/cgroup/{names} rw,relatime - cgroup cgroup rw,{names}"
        for names in ("cpuset", "cpu,cpuacct", "memory")
    )


def v1_limits(group, quota, size):
    return {
        f"cpu,cpuacct/{group}/cpu.cfs_quota_us": quota,
        f"cpu,cpuacct/{group}/cpu.cfs_period_us": 100000,
        f"memory/{group}/memory.limit_in_bytes": size,
    }


MACHINES = {
    "no limits": ("0::/", V2, {"cpu.max": "max 100000", "memory.max": "max"}, math.inf, math.inf),
    "a container": ("0::/", V2, {"cpu.max": "150000 100000", "memory.max": GB}, 2, GB),
    "Slurm": (
        "0::/slurm/job_7/step_0/task_0",
        V2,
        {
            "slurm/cpu.max": "800000 100000",
            "slurm/job_7/cpu.max": "150000 50000",
            "slurm/job_7/memory.max": 2 * GB,
            "slurm/job_7/step_0/memory.max": 3 * GB,
            "slurm/job_7/step_0/task_0/cpu.max": "max 100000",
            "slurm/job_7/step_0/task_0/memory.max": "max",
            "slurm/job_8/memory.max": 1,
        },
        3,
        2 * GB,
    ),
    "a unit of systemd": (
        "0::/user.slice/my fit.scope",
        V2,
        {"user.slice/my fit.scope/cpu.max": "20000 100000", "user.slice/memory.max": GB},
        1,
        GB,
    ),
    "Slurm, version 1 beside version 2": (
        "5:cpuset:/other\n4:memory:/slurm/job_7/step_0\n3:cpu,cpuacct:/slurm/job_7\n1:name=systemd:/\n0::/other",
        v1("/") + "\n" + V2.replace("/sys/fs/cgroup", "/sys/fs/cgroup/unified"),
        v1_limits(".", -1, NO_V1_LIMIT)
        | v1_limits("other", 1, 1)
        | v1_limits("slurm/job_7", 400000, 5 * GB)
        | v1_limits("slurm/job_7/step_0", 1, NO_V1_LIMIT),
        4,
        5 * GB,
    ),
    "a container that mounts its own branch": (
        "4:memory:/docker/a b\n3:cpu,cpuacct:/docker/a b",
        v1(r"/docker/a\040b"),
        v1_limits(".", 50000, GB),
        1,
        GB,
    ),
    "outside the mounted branch": ("4:memory:/mine", v1("/other"), v1_limits(".", 1, 1), math.inf, math.inf),
    "outside the namespace": ("0::/../mine", V2, {"memory.max": 1}, math.inf, math.inf),
}


@pytest.mark.parametrize("name", MACHINES)
def test_the_tightest_limit_on_the_own_group_or_above_it_binds(name, tmp_path):
    groups, mounts, limits, cores, size = MACHINES[name]
    files = {f"sys/fs/cgroup/{path}": value for path, value in limits.items()}
    files["proc/self/cgroup"] = groups
    files["proc/self/mountinfo"] = (
        f"22 1 8:1 / / rw - ext4 /dev/sda1 rw\n23 22 0:5 / /tmp rw - tmpfs  rw\n{mounts}"
    )
    for path, value in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{value}\n")
    assert (cpu_quota(tmp_path), memory_quota(tmp_path)) == (cores, size)


def test_a_system_without_control_groups(tmp_path):
    assert cpu_quota(tmp_path) == memory_quota(tmp_path) == math.inf


@pytest.mark.skipif("sys.platform == 'win32'", reason="has no control groups")
def test_the_memory_limit_follows_the_quota(monkeypatch):
    monkeypatch.setattr(memory, "memory_quota", lambda: 1000)
    assert memory.memory_limit.__wrapped__() == 1000


def test_the_refusal_for_memory_counts_the_working_set(monkeypatch, rng):
    x = normal(rng, (100, 90, 80))
    for fit in lambda: HOSVD().fit(x), lambda: CPD(2, method="als", tol=0.1).fit(x, mask=x > 0):
        monkeypatch.undo()
        tracemalloc.start()
        fit()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        monkeypatch.setattr(memory, "memory_limit", lambda peak=peak: peak)
        with pytest.raises(MemoryError, match="needs"):
            fit()
