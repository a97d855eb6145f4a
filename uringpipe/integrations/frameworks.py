"""Finds a pipe's host: Lightning, Accelerate, the Hugging Face Trainer, or a loader.

None of them tells a data set what it does with it: that it splits the batches among ranks, reads
ahead, or goes on in the middle of an epoch. So a pipe looks for their objects on the call stack
when a pass begins, and a DataLoader worker is given what its parent found when it started that
worker.
"""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from types import FrameType, ModuleType
from typing import Any

from torch.utils.data import get_worker_info

from uringpipe.integrations import accelerate, lightning, torchdata, versions
from uringpipe.integrations.host import Host
from uringpipe.integrations.stack import callers
from uringpipe.loader import torch_internals
from uringpipe.loader.marks import Marks
from uringpipe.plan.state import Start

_SEARCH_DEPTH, _SEARCH_WIDTH = 6, 1000

_inherited = Host()


def _host_of(innermost: FrameType | None) -> Host | None:
    """None if no loader, framework or other pipe is on that stack."""
    host, fetcher, trainer, prepared, hugging_face = Host(), None, None, None, None
    in_set_up = in_pipe = False
    driver = None  # a framework whose code for iterating over data is on the stack
    for module, frame in callers(innermost):
        function = frame.f_code.co_name
        if not module:
            in_pipe = True
        elif module in torch_internals.LOADER_MODULES:
            host = torchdata.describe(host, frame)
        elif module == accelerate.MODULE:
            owner = frame.f_locals.get("self")
            prepared = owner if accelerate.is_prepared(owner) else prepared
            driver = "accelerate" if function == "__iter__" else driver
        elif module == "transformers.trainer":
            hugging_face = frame.f_locals.get("self", hugging_face)
        elif module.startswith(lightning.PACKAGES) and ".loops." in module:
            owner = frame.f_locals.get("self")
            if fetcher is None and hasattr(owner, "fetched"):
                fetcher = owner
            trainer = getattr(owner, "trainer", trainer)
            in_set_up |= function == "setup_data"
            driver = module.partition(".")[0] if function in ("__iter__", "__next__") else driver
    if (worker := get_worker_info()) and not in_pipe:
        if _inherited.failure:
            raise RuntimeError(_inherited.failure)
        return replace(_inherited, datasets=(worker.dataset,))
    if prepared is not None:
        return accelerate.describe(host, prepared, hugging_face)
    if fetcher is not None and trainer is not None:
        return lightning.describe(host, fetcher, trainer, in_set_up)
    if driver:
        versions.warn_of_unknown_loop(driver)
    return host if host.datasets or in_pipe else None


def pipes_within(holders: Iterable[Any]) -> Iterator[Any]:
    """The outermost pipes among these objects, their attributes, and so on for a few steps."""
    level = list(holders)
    for _ in range(_SEARCH_DEPTH):
        inner: list[Any] = []
        for holder in level[:_SEARCH_WIDTH]:
            if isinstance(holder, list | tuple | dict):
                inner += islice(
                    holder.values() if isinstance(holder, dict) else holder, _SEARCH_WIDTH
                )
            elif "_cursor" in (attributes := getattr(holder, "__dict__", {})):
                yield holder
            elif not isinstance(holder, type | ModuleType):
                inner += attributes.values()
        level = inner


def find_host(pipe: Any = None) -> Host:
    """The frameworks that are asking for this thread's next item.

    A wrapper may iterate over the pipe on a thread of its own, while the main thread waits for it.
    """
    host, main = _host_of(None), threading.main_thread()
    if host is None and threading.current_thread() is not main:
        host = _host_of(sys._current_frames().get(main.ident or 0))
        if host and not any(held is pipe for held in pipes_within(host.datasets)):
            host = None
    return host or Host()


def check(host: Host, marks: Marks) -> None:
    """As a pass begins, say what is wrong or unsure in how its host saves and resumes."""
    accelerate.check_saving(host, loading=False)
    torchdata.warn_of_replay(host, marks.numbered)
    starts_late = bool(host.iteration) and marks.accelerate is None
    restored = host.restores or marks.given == "state" or (host.fit and host.fit.restored)
    if restored or host.skips or starts_late:
        warning = versions.warning_for(host.releases)
        if warning and marks.is_news("untried releases"):
            warnings.warn(warning, stacklevel=2)


def follow(
    host: Host, start: Start, marks: Marks, place_after: Callable[[int], Any] | None
) -> Start:
    """Where a pass must start, under a host that counts epochs."""
    if host.fit:
        return lightning.follow(host, start, marks, place_after)
    return accelerate.follow(host, start, marks)


def for_worker() -> Host:
    """What a worker that is being started should be given, through `inherit`."""
    try:
        return replace(find_host(), datasets=(), prepared=None)
    except Exception as error:  # Python would only print it, and fork
        return Host(failure=f"uringpipe can't tell what drives this worker's loader: {error!r}")


def inherit(host: Host) -> None:
    global _inherited
    _inherited = host


os.register_at_fork(before=lambda: inherit(for_worker()))
