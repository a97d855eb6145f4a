"""`verify --images`: decodes every image under a key."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from uringpipe.cli.images import flaw_of, map_images, no_images
from uringpipe.cli.output import counted, progress
from uringpipe.cli.verify.flaw import Flaw
from uringpipe.engine.framing import Framing

Place = tuple[int, int]  # a file's number, and a record's offset in it


@dataclass
class CheckedImages:
    counts: dict[str, int] = field(default_factory=dict)  # of the images under each key
    causes: dict[Place, list[str]] = field(default_factory=lambda: defaultdict(list))
    _parsed: Counter[tuple[str, int]] = field(default_factory=Counter)  # by key and file

    def check(self, paths: list[str], framing: Framing, key: str) -> None:
        """A record without an image is at fault if no other has more than one."""
        count = 0
        most = 0
        lacking = []
        with progress("Decoding", None, " images") as bar:
            for file, path in enumerate(paths):
                for offset, flaws in map_images(flaw_of, path, framing, key):
                    count += len(flaws)
                    most = max(most, len(flaws))
                    self._parsed[key, file] += 1
                    if not flaws:
                        lacking.append((file, offset))
                    for number, flaw in enumerate(flaws):
                        if flaw:
                            which = f", image {number}" if len(flaws) > 1 else ""
                            self.causes[file, offset].append(f"key {key!r}{which}: {flaw}")
                    bar.update(len(flaws))
        if not count:
            raise no_images(key)
        for place in lacking if most == 1 else ():
            self.causes[place].append(f"key {key!r} is missing")
        self.counts[key] = count

    def unseen(self, paths: list[str], counts: Sequence[int]) -> Iterator[Flaw]:
        """`counts` has each file's intact records, of which some may not have been parsed."""
        for key in self.counts:
            for file, (path, count) in enumerate(zip(paths, counts, strict=True)):
                if (left := count - self._parsed[key, file]) > 0:
                    message = f"{path}: key {key!r} isn't bytes in {counted(left, 'record')}"
                    yield Flaw(file=path, message=message)
