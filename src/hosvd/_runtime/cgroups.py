"""The limits that Linux's control groups put on this process, as a container, Slurm or systemd sets them.

A limit binds if it is on the process's own group or on any group above it. Version 2 of cgroups has one tree
of groups. Version 1 has a tree for each controller, and a machine may mount both versions.
"""

import functools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

ROOT = Path("/")


@functools.cache
def cpu_quota(root: Path = ROOT) -> float:
    """The cores' worth of time that this process may use, rounded up; infinite if there is no quota."""
    quotas = [math.inf]
    for group in _groups("cpu", root):
        match _numbers(group / "cpu.max") or _numbers(
            group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"
        ):
            case [quota, period]:
                quotas.append(math.ceil(quota / period))
    return min(quotas)


def memory_quota(root: Path = ROOT) -> float:
    """The bytes that this process may use; infinite if there is no limit."""
    files = [
        group / name for group in _groups("memory", root) for name in ("memory.max", "memory.limit_in_bytes")
    ]
    return min(_numbers(*files), default=math.inf)


def _groups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's group and of those above it, in each tree that may have `controller`."""
    own = {}  # the group's path in its tree, by the type of the tree's file system
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _read(root / "proc/self/mountinfo").splitlines():
        fields = line.split(" ")
        kind, options = fields[-3], fields[-1].split(",")
        if kind not in own or (kind == "cgroup" and controller not in options):
            continue
        # A container mounts just a branch of the tree, and the process may lie outside that branch.
        branch, mount_point = map(_unescaped, fields[3:5])
        if (
            own[kind].is_relative_to(branch)
            and ".." not in (path_below := own[kind].relative_to(branch)).parts
        ):
            yield from (root / mount_point.lstrip("/") / group for group in (path_below, *path_below.parents))


def _unescaped(path: str) -> str:
    """The table of mounts writes blanks and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _numbers(*files: Path) -> list[int]:
    """The whole numbers in those files that exist. "max" and "-1", which mean no limit, are left out."""
    return [int(word) for file in files for word in _read(file).split() if word.isdigit()]


def _read(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""
