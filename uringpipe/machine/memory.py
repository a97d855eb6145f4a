"""How much memory this process may use."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import suppress

from uringpipe.machine.cgroups import limiting_files

_TOLERATED_GROWTH = 1.05


def _limits() -> Iterator[int]:
    """Those of this process's cgroups and their parents."""
    for (file,) in limiting_files("memory", ["memory.limit_in_bytes"], ["memory.max"]):
        with suppress(OSError, ValueError):
            yield int(file.read_text())


def usable_memory() -> int:
    """The machine's bytes of memory, or its container's if those are fewer."""
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        return min([machine, *_limits()])
    return machine


def resident_bytes() -> int:
    with open("/proc/self/statm", "rb", 0) as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


class Headroom:
    """Watches this process's part of the memory, for something that fills and empties in turn."""

    def __init__(self, processes: int) -> None:
        self._most_bytes = usable_memory() // processes
        self._trimmed_at = 0

    def can_double(self) -> bool:
        """Whether twice what this process holds would fit. Call it once it has emptied."""
        if resident_bytes() > _TOLERATED_GROWTH * self._trimmed_at:
            # Each thread has its own heap in glibc, which keeps the most that it ever held.
            getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
            self._trimmed_at = resident_bytes()
        return 2 * self._trimmed_at * _TOLERATED_GROWTH <= self._most_bytes
