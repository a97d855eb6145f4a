"""Begins a pass over any kind of pipe: finds its host, checks it, and counts what it hands over."""

import warnings
import weakref
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from torch.utils.data import get_worker_info

from uringpipe.integrations import accelerate, frameworks
from uringpipe.integrations.host import Host
from uringpipe.loader import stack
from uringpipe.loader.delivery import Delivery
from uringpipe.loader.epochs import Notes, Numbering
from uringpipe.loader.pass_iterator import PassIterator
from uringpipe.pipes.cursor import Outer, ReadAhead
from uringpipe.pipes.meter import Counted
from uringpipe.pipes.producer import Producer
from uringpipe.plan.state import Start
from uringpipe.stages.stats import Stats, side_by_side


def open_pass(producer: Producer, alone: bool) -> PassIterator:
    """The pipe's one live iterator. The pass starts at its first `next`."""
    cursor = producer.cursor
    cursor.opened += 1
    cursor.leave_pass()
    if earlier := cursor.iterator():
        earlier.invalidate()
    delivery = Delivery()
    iterator = PassIterator(_steps(producer, alone, delivery), delivery)
    cursor.iterator = weakref.ref(iterator)
    return iterator


@stack.boundary
def read_aside(producer: Producer) -> Iterator[Any]:
    """A rank's whole share, for this package's own use. No framework around it counts."""
    yield from open_pass(producer, alone=True)


def _steps(producer: Producer, alone: bool, delivery: Delivery) -> Generator[Any, None, None]:
    producer.upcoming()
    host = frameworks.find_host(producer)
    frameworks.refuse_misuse(host, producer)
    if not alone:
        _refuse_repeats(producer)
        delivery.choose()
    host = replace(host, collates_unseen=delivery.collates)
    items = producer.cursor.run(
        partial(producer.start, alone=alone, host=host),
        partial(_follow, producer, host),
        _read_ahead(producer, host),
        # A worker that has finished must stay in this epoch while the others finish theirs.
        stays=not alone and get_worker_info() is not None,
    )
    for inner in producer.read_directly():
        inner.cursor.come_under(Outer(producer.kind))
    with ExitStack() as counted:
        for each in (producer, *producer.read_directly()):
            counted.enter_context(each.cursor.meter.counting(each.totals, each.last_stats, alone))
        yield from delivery.wrap(items)


def _refuse_repeats(producer: Producer) -> None:
    if get_worker_info() and producer.repeats_in_worker:
        raise ValueError(
            "This pipe was made inside a DataLoader worker, so it can't know the epoch, and would "
            "give the same order in each. Make it in the main process, or call its set_epoch()."
        )


def _read_ahead(producer: Producer, host: Host) -> ReadAhead | None:
    holds_items = accelerate.holds_items(host)
    if holds_items is None or host.prepared is None:
        return None
    is_known = host.takes_each_item_of(producer)
    return ReadAhead(host.prepared.step_size if is_known else None, holds_items)


def _follow(producer: Producer, host: Host, start: Start, notes: Notes) -> Start:
    """Where the pass starts, if its host counts epochs too."""
    frameworks.check_resuming(host, producer, notes)
    has_followed = host.turn is not None and producer.cursor.followed == host.turn
    if has_followed or not (host.fit or host.prepared):
        return start
    plain = Start(start.epoch) if start.position == producer.START else start
    found = frameworks.follow(host, producer, plain, notes)
    producer.cursor.followed = host.turn
    if found.position or found == start:
        return found
    return Start(found.epoch, producer.START)


def number_next(producer: Producer, epoch: int) -> None:
    """What the user's `set_epoch` does."""
    caller = accelerate.caller_of_set_epoch()
    if caller == "pass":
        # The pass follows Accelerate's count itself. Unlike the pass, this runs on every rank.
        frameworks.refuse_misuse(frameworks.find_host(), producer)
        return
    start = producer.upcoming()
    if caller == "loader":
        with producer.cursor.epochs.note(Numbering) as numbering:
            accelerate.refuse_discarding(epoch, start, numbering)
    if epoch != start.epoch and not get_worker_info() and producer.is_mid_epoch(start.position):
        raise ValueError(
            f"set_epoch({epoch}) would drop what the loaded state has left of epoch {start.epoch}. "
            "Start your loop at the pipe.epoch that you read after load_state_dict(): during a "
            "pass it is already one ahead. To leave that epoch unfinished, call set_epoch() on a "
            "pipe that has loaded no state."
        )
    producer.cursor.leave_outer()
    producer.set_epoch(epoch)


def _from_loaders_within(producer: Producer) -> Iterator[Counted]:
    for inner in producer.inner():
        if counted := inner.cursor.meter.from_workers():
            yield counted
        else:
            yield from _from_loaders_within(inner)


def stats_of(producer: Producer) -> Stats:
    """Of the current or last pass, whichever processes made it."""
    meter = producer.cursor.meter
    if counted := meter.from_workers():
        parts = [counted]
    else:
        parts = [Counted(producer.last_stats())]
        if meter.has_counted:
            parts += _from_loaders_within(producer)
    if not all(part.is_whole for part in parts):
        warnings.warn(
            "DataLoader workers make this pass, and each adds its counts to stats() only at the "
            "end of its part, so some are missing. Ask after a whole epoch, or use probe().",
            stacklevel=3,
        )
    return side_by_side(part.stats for part in parts) if len(parts) > 1 else parts[0].stats
