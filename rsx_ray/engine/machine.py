"""The CPUs and memory that this process may use, within its container's cgroup limits."""

import math
import os
from pathlib import Path

from rsx_ray.engine.resources import Node

WORK_MEMORY_FRACTION = 0.6  # about what Ray leaves to workers


def get_local_node(root: Path = Path("/")) -> Node:
    """Return this machine as a node without GPUs. `root` contains `proc` and `sys`."""
    cpu_count: float = os.process_cpu_count() or 1
    for directory in _list_cgroups(root, "cpu"):
        names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
        if len(quota_and_period := _read_limits(directory, *names)) == 2:
            cpu_count = min(cpu_count, quota_and_period[0] / quota_and_period[1])
    memory_limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for directory in _list_cgroups(root, "memory"):
        memory_limits += _read_limits(directory, "memory.max", "memory.limit_in_bytes")
    memory_bytes = WORK_MEMORY_FRACTION * min(memory_limits)
    return Node(max(math.floor(cpu_count), 1), memory_bytes=memory_bytes)


def _list_cgroups(root: Path, controller: str) -> list[Path]:
    """Return the directories of this process's cgroup and its ancestors, for cgroups v1 and v2."""
    membership = root / "proc/self/cgroup"
    directories = []
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            cgroup = Path(path.lstrip("/"))
            directories += [mount / ancestor for ancestor in (cgroup, *cgroup.parents)]
    return directories


def _read_limits(directory: Path, *names: str) -> list[int]:
    """Return the integers in the files `names`. `max` and -1 mean no limit, and are omitted."""
    paths = [directory / name for name in names if os.access(directory / name, os.R_OK)]
    return [int(word) for path in paths for word in path.read_text().split() if word.isdecimal()]
