"""Reads one pipe of single records for `rebatch`, a group at a time and epoch after epoch."""

from collections import deque
from collections.abc import Callable, Generator
from contextlib import suppress

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.errors import printable
from uringpipe.integrations.host import Host
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.plan.keys import Draw, StreamDraw, key_of
from uringpipe.plan.position import Layer, Position
from uringpipe.plan.state import dump_position
from uringpipe.stages import allowances
from uringpipe.stages.allowances import Allowance
from uringpipe.stages.reading_pass import ReadingPass
from uringpipe.stages.rows import Rows
from uringpipe.streams.expand.portions import Arrival, Stretch
from uringpipe.streams.open_files import SourceBookmarks

# As for a loader that collates them, a pipe then leaves its records in their columns if it can.
# It also makes groups of up to this many, over which the work for each group is spread.
_TAKES_COLUMNS = Host(collates_unseen=True, batch_size=1024)

Sizes = Callable[[Arrival], Ints | None]  # see `Expander.sizes`


def name_in_mix(pipe: ReadingPipe, number: int) -> str:
    assert pipe._source.files is not None
    return f"pipe {number} of the mix (from {printable(pipe._source.files.paths[0])})"


def is_too_small(pipe: ReadingPipe, strands: int) -> bool:
    """Whether some worker of some rank would get none of its records, or of its files."""
    files, ranks = pipe._source.files, pipe._sharding.rank[1]
    assert files is not None
    if ranks * strands == 1:
        return False
    least = pipe._length_range()[0] if pipe._source.has_length else len(files.paths) // ranks
    return least < strands


class SourceReader:
    """It starts passes past the pipe's cursor, so the pipe's own epoch and iterator stay."""

    def __init__(
        self, pipe: ReadingPipe, number: int, strand: tuple[int, int], allowance: Allowance | None
    ) -> None:
        self._pipe, self._number, self._allowance = pipe, number, allowance
        self._worker = list(strand) if strand[1] > 1 else None
        self._salt = number  # keeps the draws for its records apart from another pipe's
        self._changed = pipe.options.transform is not None or pipe._source.form.reshapes
        self.sizes: Sizes = lambda arrival: None
        self.epoch = self.step = 0
        self.bookmarks = SourceBookmarks()
        self.begun: tuple[int, Position] | None = None  # an epoch that other consumers began
        self._pass: ReadingPass | None = None
        self._groups: Generator[tuple[Rows, int], None, None] | None = None
        self._kept: deque[Arrival] = deque()  # from a pass that was parked
        self._arrival: Arrival | None = None
        self._sizes: Ints | None = None
        self._taken = self._steps_read = 0
        self._open = True

    def read_whole(self) -> None:
        """In place of this consumer's part: all the records, in an order of its own."""
        options, consumer = (
            self._pipe.options,
            (self._pipe._sharding.rank[0], *(self._worker or ())),
        )
        self._salt = key_of(options.seed, 0, Draw.STREAM, StreamDraw.WHOLE, self._number, *consumer)
        unsplit = {"shard": False, "rank": None, "world_size": None}
        whole = self._pipe.replace(**unsplit, shuffle=options.shuffle or True, seed=self._salt)
        whole._cursor.meter = self._pipe._cursor.meter
        self._pipe, self._worker, self.begun = whole, None, None

    @property
    def name(self) -> str:
        return name_in_mix(self._pipe, self._number)

    @property
    def is_in_rest(self) -> bool:
        """Whether it reads only what others left of this epoch, which may be nothing."""
        return self.begun is not None and self.begun[0] == self.epoch

    @property
    def waiting(self) -> int:
        """The records that `take` can give."""
        return len(self._arrival) - self._taken if self._arrival else 0

    @property
    def waiting_sizes(self) -> Ints | None:
        return None if self._sizes is None else self._sizes[self._taken :]

    def release(self) -> None:
        """End the pass, and let go of its records."""
        if self._groups:
            self._groups.close()
        self._groups = self._arrival = None
        self._kept.clear()

    def move_to(self, epoch: int, step: int) -> None:
        self.release()
        self.epoch, self.step = epoch, step

    def _start(self) -> Generator[tuple[Rows, int], None, None]:
        position = None
        earlier = self.begun[1].history if self.begun and self.is_in_rest else ()
        if self.step or self._worker or earlier:
            worker, workers = self._worker or (None, 0)
            start = Layer(self._pipe._sharding.rank[1], workers=workers, worker=worker)
            bookmark = self.bookmarks.before(self.epoch, self.step)
            position = dump_position(Position((*earlier, start)).after(self.step, bookmark))
        self._steps_read = self.step
        how = self.epoch, position, not self._worker, _TAKES_COLUMNS
        self._pass = allowances.within(self._allowance, self._pipe._start, *how)
        if not self._open:  # it may have been closed while the pass started
            self._pass.close()
            raise RuntimeError("this iterator was closed")
        return self._pass.groups()

    def _next_arrival(self) -> Arrival | None:
        """None at the end of the pass."""
        self._groups = self._groups or self._start()
        for rows, wanted in self._groups:
            slots = np.array(rows.row_slots()) if rows.skipped else np.arange(rows.count)
            slots = slots[slots < wanted].astype(np.int64)
            steps = self._steps_read + np.concatenate([slots, slots[-1:] + 1])
            self._steps_read += wanted
            self.bookmarks.keep(self.epoch, rows.bookmark)
            if len(slots):
                return Arrival(rows, self._number, (self._salt, self.epoch), steps, self._changed)
        return None

    def read(self) -> bool:
        """Make sure that a record is waiting. At an epoch's end, move on and return False."""
        if not self.waiting:
            self._arrival = None  # or its memory would be held while the next is awaited
            arrival = self._kept.popleft() if self._kept else self._next_arrival()
            if arrival is None:
                self.move_to(self.epoch + 1, 0)
                return False
            self._arrival, self._sizes, self._taken = arrival, self.sizes(arrival), 0
        return True

    def take(self, count: int) -> Stretch:
        assert self._arrival is not None
        start, self._taken = self._taken, self._taken + count
        self.step = int(self._arrival.steps[self._taken])
        return Stretch(self._arrival, start, self._taken)

    def park(self) -> None:
        """End the pass, and keep the records that its stages have begun, to go on after them."""
        if not (self._groups and self._pass):
            return
        if self._pass.stop_reading():
            with suppress(Exception):  # the next pass comes to the same error, in its turn
                self._kept.extend(iter(self._next_arrival, None))
        self._groups.close()
        self._groups = None

    def close(self) -> None:
        """Any thread may call this."""
        self._open = False
        if self._pass:
            self._pass.close()
