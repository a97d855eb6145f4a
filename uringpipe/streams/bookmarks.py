"""Places from which a stream can begin again without reading all that came before.

A stream's items are a pure function of the settings, so a bookmark only ever saves time.
"""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from uringpipe.loader.epochs import Epochs
from uringpipe.plan import lanes
from uringpipe.plan import state as states
from uringpipe.streams.place import Place, Step, StreamName

_KEPT_FOR_A_STRAND = 3


@dataclass(frozen=True)
class StreamBookmark:
    """The place of one item of a stream. docs/formats.md describes its JSON."""

    stream: StreamName
    item: int
    place: Place
    # For each pipe that would otherwise read its epoch again: where its open files stood.
    files: tuple[lanes.Bookmark | None, ...] = ()

    def dump(self) -> dict[str, Any]:
        place = self.place
        steps = list(map(list, place.pipes))
        for step, credit in zip(steps, place.credits or (), strict=False):
            step.append(credit)
        if place.mix:
            steps.append(list(place.mix))
        skip = list(place.skips) if len(place.skips) > 1 else sum(place.skips)
        saved = {"stream": list(self.stream), "item": self.item, "place": steps, "skip": skip}
        if any(self.files):
            saved["files"] = [each and states.dump_bookmark(each) for each in self.files]
        return saved

    @staticmethod
    def load(saved: Any) -> "StreamBookmark":
        """Raise ValueError unless `dump` could have given this."""
        try:
            steps = [list(map(states.count_in, step)) for step in saved["place"]]
            mix = Step(*steps.pop()) if len(steps) > 1 else None
            credits = tuple(step.pop() for step in steps) if len(steps[0]) == 3 else None
            skips = saved["skip"] if isinstance(saved["skip"], list) else [saved["skip"]]
            pipes = tuple(Step(*step) for step in steps)
            return StreamBookmark(
                StreamName(*map(states.count_in, saved["stream"])),
                states.count_in(saved["item"]),
                Place(pipes, mix, credits, tuple(map(states.count_in, skips))),
                tuple(each and states.load_bookmark(each) for each in saved.get("files", ())),
            )
        except (LookupError, TypeError, ValueError):
            raise states.damaged() from None


@dataclass
class KeptBookmarks:
    digest: int | None = None  # of the settings that they hold for
    by_strand: dict[str, list[dict[str, Any]]] = field(default_factory=dict)


class Bookmarks:
    """The last few of each strand. They lie with the epoch count, where later workers find them."""

    def __init__(self, epochs: Epochs, settings: Mapping[str, Any]) -> None:
        self._epochs = epochs
        self.digest = zlib.crc32(json.dumps(settings, sort_keys=True).encode())

    def _of_strand(self, note: KeptBookmarks, stream: StreamName) -> list[dict[str, Any]]:
        if note.digest != self.digest:
            note.digest = self.digest
            note.by_strand = {}
        return note.by_strand.setdefault(f"{stream.strand} of {stream.strands}", [])

    def keep(self, bookmark: StreamBookmark) -> None:
        """Only the latest keeps its files, which are large."""
        with self._epochs.note(KeptBookmarks) as note:
            kept = self._of_strand(note, bookmark.stream)
            older = [replace(StreamBookmark.load(each), files=()) for each in kept]
            others = [each for each in older if each != replace(bookmark, files=())]
            kept[:] = [each.dump() for each in [*others, bookmark][-_KEPT_FOR_A_STRAND:]]

    def nearest(self, stream: StreamName, item: int) -> StreamBookmark | None:
        """The last one of this stream that isn't after the item."""
        with self._epochs.note(KeptBookmarks) as note:
            kept = list(map(StreamBookmark.load, self._of_strand(note, stream)))
        usable = [each for each in kept if each.stream == stream and each.item <= item]
        return max(usable, key=lambda each: each.item, default=None)
