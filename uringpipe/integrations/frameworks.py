"""Finds a pipe's host: Lightning, Accelerate, the Hugging Face Trainer, or a loader.

None of them tells a data set what it does with it: that it splits the batches among ranks, reads
ahead, or goes on in the middle of an epoch. So a pipe looks for their objects on the call stack
when a pass begins, and a DataLoader worker is given what its parent found when it started that
worker.
"""

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from types import FrameType, ModuleType
from typing import Any

from torch.utils.data import get_worker_info

from uringpipe.integrations import accelerate, lightning, torchdata
from uringpipe.integrations.accelerate import (
    caller_of_set_epoch,
    check_saving,
    read_ahead,
    refuse_discarding,
    refuse_second_split,
)
from uringpipe.integrations.accelerate import follow as follow_accelerate
from uringpipe.integrations.host import Host
from uringpipe.integrations.lightning import before_length
from uringpipe.integrations.lightning import follow as follow_lightning
from uringpipe.integrations.stack import boundaries, callers
from uringpipe.integrations.torchdata import warn_of_replay
from uringpipe.loader import torch_internals

__all__ = [
    "Host",
    "before_length",
    "boundaries",
    "caller_of_set_epoch",
    "check_saving",
    "find_host",
    "follow_accelerate",
    "follow_lightning",
    "pipes_within",
    "read_ahead",
    "refuse_discarding",
    "refuse_second_split",
    "warn_of_replay",
]

_SEARCH_DEPTH, _SEARCH_WIDTH = 6, 1000

_inherited = Host()


def _host_of(innermost: FrameType | None) -> Host | None:
    """None if no loader, framework or other pipe is on that stack."""
    host, fetcher, trainer, prepared = Host(), None, None, None
    in_set_up = in_trainer = in_pipe = False
    for module, frame in callers(innermost):
        if not module:
            in_pipe = True
        elif module in torch_internals.LOADER_MODULES:
            host = torchdata.describe(host, frame)
        elif module == accelerate.MODULE and hasattr(frame.f_locals.get("self"), "base_dataloader"):
            prepared = frame.f_locals["self"]
        elif module == "transformers.trainer":
            in_trainer = True
        elif module.startswith(lightning.PACKAGES) and ".loops." in module:
            owner = frame.f_locals.get("self")
            if fetcher is None and hasattr(owner, "fetched"):
                fetcher = owner
            trainer = getattr(owner, "trainer", trainer)
            in_set_up |= frame.f_code.co_name == "setup_data"
    if (worker := get_worker_info()) and not in_pipe:
        return replace(_inherited, datasets=(worker.dataset,))
    if prepared is not None:
        return accelerate.describe(host, prepared, in_trainer)
    if fetcher is not None and trainer is not None:
        return lightning.describe(host, fetcher, trainer, in_set_up)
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


def for_worker() -> Host:
    """What a worker that is being started should be given, through `inherit`."""
    return replace(find_host(), datasets=(), prepared=None)


def inherit(host: Host) -> None:
    global _inherited
    _inherited = host


os.register_at_fork(before=lambda: inherit(for_worker()))
