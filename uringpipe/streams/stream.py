"""One consumer's items from some place on: its feed, expanded, shuffled and cut into batches."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from uringpipe.columns.collation import Collator
from uringpipe.features import EncodedFeature
from uringpipe.machine.memory import Headroom
from uringpipe.plan.keys import Draw, StreamDraw, key_of
from uringpipe.streams.batcher import Batcher, Mark, in_order, shuffled
from uringpipe.streams.bookmarks import StreamBookmark
from uringpipe.streams.expand.buckets import Buckets
from uringpipe.streams.expand.chain import Expand, counted, expander_for
from uringpipe.streams.expand.expander import Expander, Setup
from uringpipe.streams.expand.group import Batched, Group
from uringpipe.streams.expand.pack.pack import Pack
from uringpipe.streams.feed import Feed
from uringpipe.streams.items import Items
from uringpipe.streams.ledger import Account
from uringpipe.streams.place import StreamName

# Pipes times workers. Each adds up to 2 KB to what the workers share, which may be 1 MiB.
_MOST_WITH_FILES = 384


@dataclass(frozen=True)
class Arguments:
    """Those of `rebatch`."""

    batch_size: int | None
    expand: Sequence[Expand | None]
    shuffle: int
    transform: Callable[..., Any] | None
    decode: Mapping[str, EncodedFeature] | None
    collate: Callable[[list[Any]], Any] | None
    batch_transform: Callable[..., Any] | None
    ragged: Sequence[str | int]
    num_batches: int | None
    seed: int
    drop_last = False

    @property
    def step_items(self) -> int:
        return self.batch_size or 1

    @property
    def needs_threads(self) -> bool:
        """A `collate` alone stays on the caller's thread, where it may keep a state."""
        return bool(self.decode) or self.transform is not None or self.batch_transform is not None

    @property
    def takes_apart(self) -> bool:
        return self.batch_size is None or self.transform is not None or self.collate is not None

    def key(self, draw: StreamDraw, *parts: int) -> int:
        return key_of(self.seed, 0, Draw.STREAM, draw, *parts)


def _expanders(given: Arguments, feed: Feed, collator: Collator) -> list[Expander]:
    expanders = []
    for number, (step, account) in enumerate(zip(given.expand, feed.ledger.accounts, strict=True)):
        is_last = number + 1 == len(given.expand)
        counts_tokens = any(isinstance(each, Pack | Buckets) for each in given.expand[number + 1 :])
        if counts_tokens and isinstance(step, Group | Batched):
            account.estimate = Account(len(feed.readers), ())
        setup = Setup(
            key=given.key(StreamDraw.EXPAND, number) if number else given.key(StreamDraw.EXPAND),
            account=account,
            collator=collator,
            is_endless=given.num_batches is not None,
            is_last=is_last,
            takes_apart=given.takes_apart and is_last,
            shuffle=given.shuffle,
            batch_size=given.step_items,
        )
        expanders.append(expander_for(step, setup))
    return expanders


class Stream:
    """Nothing is read until an item is asked for. `item` is the number of the next one."""

    def __init__(
        self,
        given: Arguments,
        name: StreamName,
        start: StreamBookmark | None,
        feed: Feed,
        collator: Collator,
        processes: int,
    ) -> None:
        """`processes` share this machine's memory."""
        self.name = name
        self.feed = feed
        self.collator = collator
        self.item = start.item if start else 0
        self._pid = os.getpid()
        skips = iter(start.place.skips if start else ())
        if start:
            for reader, step, files in zip(
                feed.readers, start.place.pipes, start.files, strict=False
            ):
                reader.open_files.keep(step.epoch, files)
        expanders = _expanders(given, feed, collator)
        for reader in feed.readers:
            reader.expander = expanders[0]
        self.is_uneven = expanders[-1].is_uneven
        place = start.place if start else None
        runs = feed.runs(place, given.num_batches is not None)
        for expander in expanders:
            runs = expander.runs(counted(runs, expander, feed.counts_by_pipe), next(skips, 0))
        if given.shuffle > 1:
            key = given.key(StreamDraw.WINDOW, *name)
            windows = shuffled(runs, self.item, given.shuffle, key, collator.allocate)
            self._batcher = Batcher(windows, Headroom(processes))
        else:
            self._batcher = Batcher(in_order(runs, self.item), None)

    @property
    def mark(self) -> Mark | None:
        return self._batcher.mark

    def bookmarker(self) -> Callable[[Mark], StreamBookmark]:
        """Makes a bookmark of a mark. Any thread may call it, and it keeps no items alive."""
        name = self.name
        open_files = [reader.open_files for reader in self.feed.readers]
        if len(open_files) * name.strands > _MOST_WITH_FILES:
            open_files = []

        def bookmark(mark: Mark) -> StreamBookmark:
            place = mark.place()
            files = (own.before(step) for own, step in zip(open_files, place.pipes, strict=False))
            return StreamBookmark(name, mark.item, place, tuple(files))

        return bookmark

    def stands_at(self, name: StreamName, item: int) -> bool:
        return (self.name, self.item, self._pid) == (name, item, os.getpid()) and self.feed.is_open

    def skip_to(self, item: int) -> None:
        self._batcher.skip(item - self.item)
        self.item = item

    def take(self, count: int) -> Items | None:
        """Fewer at the end, and then None."""
        self.item += count
        items = self._batcher.take(count)
        self.feed.check_shares()
        return items
