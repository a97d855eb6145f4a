"""How much memory this process may use."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def _limits() -> Iterator[int]:
    """Those of this process's cgroups and their parents."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        file = "memory.limit_in_bytes" if controllers else "memory.max"
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            with suppress(OSError, ValueError):
                yield int(Path("/sys/fs/cgroup", controllers, level, file).read_text())


def usable_memory() -> int:
    """The machine's bytes of memory, or its container's if those are fewer."""
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        return min([machine, *_limits()])
    return machine
