"""Finds a pipe's host, and keeps the pipe in step with it.

A pipe looks for the host's objects on the call stack when a pass begins, and a DataLoader worker
is given what its parent found when it started that worker.
"""

import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from torch.utils.data import get_worker_info

from uringpipe.integrations import accelerate, datapipes, lightning, torchdata, versions
from uringpipe.integrations.host import Host, Hosted, Ranks, hosted, pipes_within
from uringpipe.loader import ranks, stack, torch_internals
from uringpipe.loader.epochs import Notes, Numbering
from uringpipe.loader.ranks import Rank
from uringpipe.loader.stack import Call
from uringpipe.plan.state import Start

_inherited = Host()


@dataclass
class _Callers:
    """The frameworks' objects on one stack."""

    loader: Host = field(default_factory=Host)
    graph: list[Any] = field(default_factory=list)
    of_accelerate: accelerate.Callers = field(default_factory=accelerate.Callers)
    of_lightning: lightning.Callers = field(default_factory=lightning.Callers)
    in_pipe: bool = False  # the stack goes on into a pipe, which is the one that they drive


def _callers_in(calls: Iterable[Call]) -> _Callers:
    callers = _Callers()
    for call in calls:
        if call.is_boundary:
            callers.in_pipe = True
            sets_length = getattr(call.variable("self"), "sets_length", True)
            callers.loader = replace(callers.loader, sets_length=sets_length)
            break
        if call.module in torch_internals.LOADER_MODULES:
            callers.loader = torchdata.describe(callers.loader, call)
        elif call.module.startswith(datapipes.PACKAGES) and call.function == "__iter__":
            callers.graph.append(call.variable("self"))
        else:
            callers.of_accelerate.note(call)
            callers.of_lightning.note(call)
    return callers


def _host_of(callers: _Callers) -> Host:
    worker = get_worker_info()
    if worker and not callers.in_pipe:
        if _inherited.failure:
            raise RuntimeError(_inherited.failure)
        host = replace(_inherited, datasets=(worker.dataset,))
    else:
        host = (
            accelerate.describe(callers.loader, callers.of_accelerate)
            or lightning.describe(callers.loader, callers.of_lightning)
            or callers.loader
        )
    return replace(host, datapipes=tuple(callers.graph))


def find_host(pipe: Hosted | None = None) -> Host:
    """The frameworks that are asking for this thread's next item."""
    callers = _callers_in(stack.calls())
    host = _host_of(callers)
    if host.datasets or callers.in_pipe or stack.is_main_thread() or pipe is None:
        return host
    # A wrapper may iterate over the pipe on a thread of its own, while the main thread waits.
    of_main = _host_of(_callers_in(stack.calls_of_main_thread()))
    is_waiting = any(hosted(held) is pipe for held in pipes_within(of_main.datasets))
    return of_main if is_waiting else host


def find_ranks() -> Ranks | None:
    """None in a launched job that doesn't say which rank this is."""
    if get_worker_info() and _inherited.ranks:
        return _inherited.ranks
    process = ranks.in_group()
    if process is None:
        launched = ranks.as_launched()
        return Ranks(launched, launched) if launched else None
    if process.world_size == 1:
        return Ranks(process, process)
    return Ranks(process, accelerate.data_rank(process) or lightning.data_rank(process) or process)


def data_rank() -> Rank:
    """For a pass, which can't begin without it."""
    if found := find_ranks():
        return found.data
    raise ValueError(
        "WORLD_SIZE is set, but RANK isn't, and torch.distributed isn't initialised, so every rank "
        "would read every record. Call init_process_group first, or pass rank and world_size."
    )


def refuse_misuse(host: Host, pipe: Hosted) -> None:
    """Raise if the host would split, batch or pair the items wrongly. Every rank comes here."""
    accelerate.refuse_second_split(host, pipe)
    accelerate.refuse_second_batching(host)
    datapipes.refuse_unlike_zips(host)


@dataclass
class _Told:
    of_releases: bool = False


def check_resuming(host: Host, pipe: Hosted, notes: Notes) -> None:
    """As a pass begins, raise if its host resumes at a wrong place."""
    numbering = notes.of(Numbering)
    accelerate.check_saving(host, loading=False)
    torchdata.refuse_replay(host, pipe, numbering)
    is_restored = host.restores or numbering.given == "state" or (host.fit and host.fit.restored)
    if is_restored or accelerate.resumes(host, notes):
        warning = versions.warning_for(host.releases)
        if warning and not notes.of(_Told).of_releases:
            notes.of(_Told).of_releases = True
            warnings.warn(warning, stacklevel=2)


def check_loading() -> None:
    accelerate.check_saving(find_host(), loading=True)


def follow(host: Host, pipe: Hosted, start: Start, notes: Notes) -> Start:
    """Where a pass must start, under a host that counts epochs."""
    if host.fit:
        return lightning.follow(host, pipe, start, notes)
    return accelerate.follow(host, pipe, start, notes)


def for_worker() -> Host:
    """What a worker that is being started should be given, through `inherit`."""
    try:
        host = find_host()
        return replace(host, ranks=find_ranks(), datasets=(), datapipes=(), prepared_loader=None)
    except Exception as error:  # Python would only print it, and fork
        return Host(failure=f"uringpipe can't tell what drives this worker's loader: {error!r}")


def inherit(host: Host) -> None:
    global _inherited
    _inherited = host


os.register_at_fork(before=lambda: inherit(for_worker()))
