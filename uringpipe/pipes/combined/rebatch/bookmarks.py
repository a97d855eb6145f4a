"""Places from which a stream can begin again without reading all that came before.

A stream's items are a pure function of the settings, so a bookmark only ever saves time.
"""

import json
import zlib
from collections.abc import Mapping
from typing import Any

from uringpipe.loader.epochs import Epochs
from uringpipe.loader.marks import Marks
from uringpipe.plan import state as states
from uringpipe.stages.batch import Mark

# "stream" is [rank, strand, strands, the source's first epoch], and "item" numbers an item of that
# stream. "place" and "skip" are that item's origin.
Bookmark = dict[str, Any]

_KEPT_FOR_A_STRAND = 3


def bookmark_at(mark: Mark, stream: list[int]) -> Bookmark:
    item, (place, skip) = mark()
    return {"stream": stream, "item": item, "place": place, "skip": skip}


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
    except (KeyError, TypeError, ValueError):
        raise states.damaged() from None
    if len(stream) != 4 or list(map(len, place)) != sizes:
        raise states.damaged()
    return {"stream": stream, "item": item, "place": place, "skip": skip}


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
            kept[:] = [*(other for other in kept if other != bookmark), bookmark][
                -_KEPT_FOR_A_STRAND:
            ]

    def nearest(self, stream: list[int], item: int) -> Bookmark | None:
        """The last one of this stream that isn't after the item."""
        with self._epochs.marks() as marks:
            kept = self._strands(marks).get(str(stream[1:3]), [])
            usable = [each for each in kept if each["stream"] == stream and each["item"] <= item]
            return max(usable, key=lambda each: each["item"], default=None)
