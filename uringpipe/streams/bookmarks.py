"""Places from which a stream can begin again without reading all that came before.

A stream's items are a pure function of the settings, so a bookmark only ever saves time.
"""

import json
import zlib
from collections.abc import Callable, Mapping
from typing import Any

from uringpipe.loader.epochs import Epochs
from uringpipe.loader.marks import Marks
from uringpipe.plan import state as states
from uringpipe.streams.batcher import Mark
from uringpipe.streams.expand.portions import Place

# "stream" is [rank, strand, strands, the source's first epoch], and "item" numbers an item of that
# stream. "place" and "skip" are that item's origin. "files", if it is there, has each pipe's own
# bookmark or null, for the pipes that would otherwise read their epoch again.
Bookmark = dict[str, Any]

_KEPT_FOR_A_STRAND = 3
# Pipes times workers. Each adds up to 2 KB to what the workers share, which may be 1 MiB.
_MOST_WITH_FILES = 384


def bookmark_at(mark: Mark, stream: list[int], files_at: Callable[[Place], list[Any]]) -> Bookmark:
    item, (place, skip) = mark()
    bookmark = {"stream": stream, "item": item, "place": place, "skip": skip}
    files = files_at(place) if len(place) * stream[2] <= _MOST_WITH_FILES else []
    return bookmark | {"files": files} if any(files) else bookmark


def _without_files(bookmark: Bookmark) -> Bookmark:
    return {name: value for name, value in bookmark.items() if name != "files"}


def checked(saved: Any, sizes: list[int]) -> Bookmark | None:
    """Raise ValueError unless this could be a bookmark whose place has entries of these sizes."""
    if saved is None:
        return None
    if not isinstance(saved, Mapping):
        raise states.damaged()
    try:
        stream = list(map(states.count_in, saved["stream"]))
        place = [list(map(states.count_in, entry)) for entry in saved["place"]]
        item, skip = states.count_in(saved["item"]), states.count_in(saved["skip"])
        files = [
            each and states.dump_bookmark(states.load_bookmark(each))
            for each in saved.get("files", ())
        ]
    except (KeyError, TypeError, ValueError):
        raise states.damaged() from None
    if len(stream) != 4 or list(map(len, place)) != sizes:
        raise states.damaged()
    bookmark = {"stream": stream, "item": item, "place": place, "skip": skip}
    return bookmark | {"files": files} if files else bookmark


class Bookmarks:
    """The last few of each strand. They lie with the epoch count, where later workers find them."""

    def __init__(self, epochs: Epochs, settings: Mapping[str, Any]) -> None:
        self._epochs = epochs
        self.digest = zlib.crc32(json.dumps(settings, sort_keys=True).encode())

    def _strands(self, marks: Marks) -> dict[str, list[Bookmark]]:
        if marks.bookmarks_for != self.digest:
            marks.bookmarks_for, marks.bookmarks = self.digest, {}
        return marks.bookmarks

    def keep(self, bookmark: Bookmark | None) -> None:
        if bookmark is None:
            return
        with self._epochs.marks() as marks:
            kept = self._strands(marks).setdefault(str(bookmark["stream"][1:3]), [])
            older = (each for each in map(_without_files, kept) if each != _without_files(bookmark))
            kept[:] = [*older, bookmark][-_KEPT_FOR_A_STRAND:]

    def nearest(self, stream: list[int], item: int) -> Bookmark | None:
        """The last one of this stream that isn't after the item."""
        with self._epochs.marks() as marks:
            kept = self._strands(marks).get(str(stream[1:3]), [])
            usable = [each for each in kept if each["stream"] == stream and each["item"] <= item]
            return max(usable, key=lambda each: each["item"], default=None)
