"""Where the open files of a `rebatch`'s sources have stood lately, so that none is read again."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from uringpipe.plan import state as states
from uringpipe.plan.lanes import Bookmark
from uringpipe.streams.expand.portions import Place

# A source has a bookmark for each of its windows, and reads ahead of the item that a state names.
_KEPT = 256


class SourceBookmarks:
    """One source's last bookmarks, each with its epoch. Any thread may ask for one."""

    def __init__(self) -> None:
        self._kept: deque[tuple[int, Bookmark]] = deque(maxlen=_KEPT)

    def keep(self, epoch: int, bookmark: Bookmark | None) -> None:
        if bookmark and not (self._kept and self._kept[-1] == (epoch, bookmark)):
            self._kept.append((epoch, bookmark))

    def before(self, epoch: int, step: int) -> Bookmark | None:
        usable = (each for at, each in self._kept.copy() if at == epoch and each.records <= step)
        return max(usable, key=lambda each: each.records, default=None)


class OpenFiles:
    """Those of all the sources, as a state holds them."""

    def __init__(self, sources: list[SourceBookmarks]) -> None:
        self._sources = sources

    def at(self, place: Place) -> list[Any]:
        found = (own.before(*entry[:2]) for own, entry in zip(self._sources, place, strict=False))
        return [bookmark and states.dump_bookmark(bookmark) for bookmark in found]

    def load(self, place: Place | None, saved: Sequence[Any]) -> None:
        for own, entry, bookmark in zip(self._sources, place or (), saved, strict=False):
            own.keep(entry[0], bookmark and states.load_bookmark(bookmark))
