"""One consumer's items from some place on: its feed, expanded, mixed and cut into batches."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from uringpipe.features import EncodedFeature
from uringpipe.machine.memory import Headroom
from uringpipe.plan.keys import Draw, StreamDraw, key_of
from uringpipe.streams.batcher import Batcher, Mark, unmixed
from uringpipe.streams.bookmarks import Bookmark
from uringpipe.streams.expand.expander import Expander
from uringpipe.streams.feed import Feed
from uringpipe.streams.shuffle import mixed


@dataclass(frozen=True)
class Arguments:
    """Those of `rebatch`."""

    batch_size: int | None
    expand: Any
    shuffle: int
    transform: Callable[..., Any] | None
    collate: Callable[[list[Any]], Any] | None
    num_batches: int | None
    seed: int
    batch_transform: Callable[..., Any] | None = None
    ragged: Sequence[str | int] = ()
    decode: Mapping[str, EncodedFeature] | None = None
    drop_last = False

    @property
    def step_items(self) -> int:
        return self.batch_size or 1

    @property
    def needs_threads(self) -> bool:
        """A `collate` alone stays on the caller's thread, where it may keep a state."""
        return bool(self.decode) or self.transform is not None or self.batch_transform is not None

    def key(self, draw: StreamDraw, stream: Sequence[int] = ()) -> int:
        return key_of(self.seed, 0, Draw.STREAM, draw, *stream)


class Stream:
    """Nothing is read until an item is asked for. `item` is the number of the next one."""

    def __init__(
        self,
        given: Arguments,
        name: list[int],
        start: Bookmark | None,
        feed: Feed,
        expander: Expander,
        processes: int,
    ) -> None:
        """`name` is as in a bookmark, and `processes` share this machine's memory."""
        start = start or {"item": 0, "place": None, "skip": 0}
        self.feed, self.expander, self.item = feed, expander, int(start["item"])
        self._name, self._pid = name, os.getpid()
        endless = given.num_batches is not None
        feed.files.load(start["place"], start.get("files", ()))
        portions = feed.portions(name[3], start["place"], endless, expander.sizes)
        lots = expander.lots(portions, start["skip"])
        if given.shuffle > 1:
            key = given.key(StreamDraw.WINDOW, name)
            windows = mixed(lots, self.item, expander, given.shuffle, key)
            self._batcher = Batcher(windows, expander, Headroom(processes))
        else:
            self._batcher = Batcher(unmixed(lots, self.item), expander, None)

    @property
    def mark(self) -> Mark | None:
        return self._batcher.mark

    def stands_at(self, name: list[int], item: int) -> bool:
        return (self._name, self.item, self._pid) == (name, item, os.getpid()) and self.feed.is_open

    def skip_to(self, item: int) -> None:
        self._batcher.skip(item - self.item)
        self.item = item

    def take(self, count: int) -> Any:
        """Fewer at the end, and then None."""
        self.item += count
        return self._batcher.take(count)
