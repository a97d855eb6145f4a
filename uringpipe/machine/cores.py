"""How many cores this process may use."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from uringpipe.machine.cgroups import limiting_files

_RANK_COUNTS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")


@cache  # each pipe of a mix asks, for each pass
def _quotas() -> list[float]:
    """The CPU limits of this process's cgroups and their parents, in cores."""
    quotas = []
    for files in limiting_files("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"]):
        with suppress(OSError, ValueError):
            quota, period = " ".join(file.read_text() for file in files).split()
            quotas.append(int(quota) / int(period))
    return [quota for quota in quotas if quota > 0]


def _quota() -> float:
    with suppress(OSError, ValueError):
        return min(_quotas(), default=math.inf)
    return math.inf


def usable_cores() -> int:
    return math.ceil(min(len(os.sched_getaffinity(0)), _quota()))


def core_ticks() -> tuple[int, int]:
    """The clock ticks for which this process's cores have been idle so far, and all their ticks."""
    names = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    lines = map(str.split, Path("/proc/stat").read_text().splitlines())
    # Each has user, nice, system, idle, iowait, irq, softirq and steal.
    cores = [[*map(int, words[1:9])] for words in lines if words and words[0] in names]
    return sum(ticks[3] + ticks[4] for ticks in cores), sum(map(sum, cores))


def _is_confined_with_launcher(cores: set[int]) -> bool:
    """Whether these cores are a container's, which all the ranks in it share."""
    with suppress(OSError, ValueError):
        for name in ("cpuset.cpus.effective", "cpuset/cpuset.effective_cpus"):
            if (path := Path("/sys/fs/cgroup", name)).exists():
                spans = [[*map(int, span.split("-"))] for span in path.read_text().split(",")]
                return cores == {core for span in spans for core in range(span[0], span[-1] + 1)}
    return False


def cores_for_rank(world_size: int) -> int:
    """This rank's part of the machine. Cores that a launcher bound it to are its own already."""
    cores, ranks = os.sched_getaffinity(0), ranks_here(world_size)
    shared = len(cores) if _is_confined_with_launcher(cores) else os.cpu_count() or len(cores)
    return max(1, min(len(cores), math.ceil(min(shared, _quota())) // ranks))


def ranks_here(world_size: int) -> int:
    """The ranks on this machine, as its launcher tells; without one, as many as can be."""
    for name in _RANK_COUNTS:
        if os.environ.get(name, "").isdecimal():
            return max(1, int(os.environ[name]))
    return min(world_size, 8)
