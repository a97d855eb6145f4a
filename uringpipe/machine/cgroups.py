"""Finds the cgroups whose limits hold for this process."""

from collections.abc import Iterator
from pathlib import Path


def limiting_files(controller: str, v1: list[str], v2: list[str]) -> Iterator[list[Path]]:
    """For each of its cgroups and their parents, the files that its version of cgroups has."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            folder = Path("/sys/fs/cgroup", controllers, level)
            yield [folder / file for file in (v1 if controllers else v2)]
