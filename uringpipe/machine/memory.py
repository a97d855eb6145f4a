"""How much memory this process may use."""

import os
from collections.abc import Iterator
from contextlib import suppress

from uringpipe.machine.cgroups import limiting_files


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
