"""How many cores this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path

_RANK_COUNTS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")


def _quotas() -> list[float]:
    """The CPU limits of this process's cgroups and their parents, in cores."""
    quotas = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            folder = Path("/sys/fs/cgroup", controllers, level)
            with suppress(OSError, ValueError):
                quota, period = " ".join((folder / file).read_text() for file in files).split()
                quotas.append(int(quota) / int(period))
    return [quota for quota in quotas if quota > 0]


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):
        cores = min([cores, *map(math.ceil, _quotas())])
    return cores


def ranks_here(world_size: int) -> int:
    """The ranks on this machine, as its launcher tells; without one, as many as can be."""
    for name in _RANK_COUNTS:
        if os.environ.get(name, "").isdecimal():
            return max(1, int(os.environ[name]))
    return min(world_size, 8)
