"""Reads one pipe of single records for `rebatch`, a group at a time and epoch after epoch."""

from collections import deque
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.errors import printable
from uringpipe.integrations.host import Host
from uringpipe.pipes.file_producer import FileProducer
from uringpipe.plan.keys import Draw, StreamDraw, Words, hashed, key_of
from uringpipe.plan.lanes import Bookmark
from uringpipe.plan.position import Layer, Position
from uringpipe.plan.state import Start, dump_position, load_position
from uringpipe.stages import allowances
from uringpipe.stages.allowances import Allowance
from uringpipe.stages.reading_pass import ReadingPass
from uringpipe.stages.rows import Rows
from uringpipe.streams.expand.expander import Expander
from uringpipe.streams.items import Block, Items
from uringpipe.streams.place import Step, StreamName

# A pipe has a bookmark for each of its windows, and reads ahead of the item that a state names.
_KEPT_BOOKMARKS = 256


class OpenFiles:
    """Where a pipe's open files have stood lately, so that a resumed pass needn't reread them."""

    def __init__(self) -> None:
        self._kept: deque[tuple[int, Bookmark]] = deque(maxlen=_KEPT_BOOKMARKS)

    def keep(self, epoch: int, bookmark: Bookmark | None) -> None:
        if bookmark and not (self._kept and self._kept[-1] == (epoch, bookmark)):
            self._kept.append((epoch, bookmark))

    def before(self, place: Step) -> Bookmark | None:
        """Any thread may call this."""
        in_epoch = (bookmark for epoch, bookmark in self._kept.copy() if epoch == place.epoch)
        usable = (bookmark for bookmark in in_epoch if bookmark.records <= place.step)
        return max(usable, key=lambda bookmark: bookmark.records, default=None)


class _Group(NamedTuple):
    """Records that left the pipe together. How many do depends on its speed options."""

    records: Items
    steps: Ints  # the pipe's position before each, and after the last


def _keys(salt: int, epoch: int, rows: Rows) -> Words:
    return hashed(salt, epoch, rows.keys())


def name_in_mix(pipe: FileProducer, number: int) -> str:
    assert pipe.source.files is not None
    return f"pipe {number} of the mix (from {printable(pipe.source.files.paths[0])})"


class SourceReader:
    """It starts passes past the pipe's cursor, so the pipe's own epoch and iterator stay."""

    def __init__(
        self, pipe: FileProducer, number: int, stream: StreamName, allowance: Allowance | None
    ) -> None:
        self._pipe = pipe
        self._number = number
        self._allowance = allowance
        self._worker = (stream.strand, stream.strands) if stream.strands > 1 else None
        self._salt = number  # keeps the draws for its records apart from another pipe's
        self._is_as_read = pipe.options.transform is None and not pipe.source.form.reshapes
        self.place = Step(0, 0)  # that of the next record
        self.expander: Expander | None = None  # the first, which takes these records
        self.needs_sizes = False
        self.open_files = OpenFiles()
        self.begun = Start(0)  # after a restart: how far other consumers have read one epoch
        self._pass: ReadingPass | None = None
        self._groups: Generator[tuple[Rows, int], None, None] | None = None
        self._kept: deque[_Group] = deque()  # from a pass that was parked
        self._group: _Group | None = None
        self._sizes: Ints | None = None
        self._taken = 0
        self._steps_read = 0
        self._open = True

    def read_whole(self) -> None:
        """In place of this consumer's part: all the records, in an order of its own."""
        options = self._pipe.options
        consumer = self._pipe.sharding.rank.rank, *(self._worker or ())
        self._salt = key_of(options.seed, 0, Draw.STREAM, StreamDraw.WHOLE, self._number, *consumer)
        unsplit = {"shard": False, "rank": None, "world_size": None}
        whole = self._pipe.with_options(**unsplit, shuffle=options.shuffle or True, seed=self._salt)
        whole.cursor.meter = self._pipe.cursor.meter
        self._pipe = whole
        self._worker = None

    @property
    def name(self) -> str:
        return name_in_mix(self._pipe, self._number)

    @property
    def is_in_rest(self) -> bool:
        """Whether it reads only what others left of this epoch, which may be nothing."""
        return bool(self.begun.position) and self.begun.epoch == self.place.epoch

    @property
    def waiting(self) -> int:
        """The records that `take` can give."""
        return len(self._group.records) - self._taken if self._group else 0

    @property
    def waiting_steps(self) -> Ints:
        assert self._group is not None
        return self._group.steps[self._taken :]

    @property
    def waiting_sizes(self) -> Ints | None:
        return None if self._sizes is None else self._sizes[self._taken :]

    def release(self) -> None:
        """End the pass, and let go of its records."""
        if self._groups:
            self._groups.close()
        self._groups = self._group = None
        self._kept.clear()

    def move_to(self, place: Step) -> None:
        self.release()
        self.place = place

    def _start(self) -> Generator[tuple[Rows, int], None, None]:
        epoch, step = self.place
        position = None
        earlier = load_position(self.begun.position).history if self.is_in_rest else ()
        if step or self._worker or earlier:
            worker, workers = self._worker or (None, 0)
            start = Layer(self._pipe.sharding.rank.world_size, workers=workers, worker=worker)
            bookmark = self.open_files.before(self.place)
            position = dump_position(Position((*earlier, start)).after(step, bookmark))
        self._steps_read = step
        # As for a loader that collates them, a pipe leaves its records in their columns if it can.
        # Records that Python makes are dear, and some are made past a pass's end: take fewer.
        size = (self.expander if self.expander and self._is_as_read else Expander).group_records
        host = Host(collates_unseen=True, batch_size=size)
        read = partial(self._pipe.read, epoch, position, alone=not self._worker, host=host)
        self._pass = allowances.within(self._allowance, read)
        if not self._open:  # it may have been closed while the pass started
            self._pass.close()
            raise RuntimeError("this iterator was closed")
        return self._pass.groups()

    def _block(self, rows: Rows, count: int) -> Block:
        names = rows.detached()
        keys = partial(_keys, self._salt, self.place.epoch, names)
        return Block(
            rows.columns,
            count,
            names.describe,
            keys,
            sources=self._number,
            taken_from=rows.taken_from,
            is_as_read=self._is_as_read,
        )

    def _next_group(self) -> _Group | None:
        """None at the end of the pass."""
        self._groups = self._groups or self._start()
        for rows, wanted in self._groups:
            slots = np.array(rows.row_slots()) if rows.skipped else np.arange(rows.count)
            slots = slots[slots < wanted].astype(np.int64)
            steps = self._steps_read + np.concatenate([slots, slots[-1:] + 1])
            self._steps_read += wanted
            self.open_files.keep(self.place.epoch, rows.bookmark)
            if len(slots):
                return _Group(Items.of(self._block(rows, len(slots))), steps)
        return None

    def read(self) -> bool:
        """Make sure that a record is waiting. At an epoch's end, move on and return False."""
        if not self.waiting:
            self._group = None  # or its memory would be held while the next is awaited
            group = self._kept.popleft() if self._kept else self._next_group()
            if group is None:
                self.move_to(Step(self.place.epoch + 1, 0))
                return False
            if self.expander and self.needs_sizes:
                self._sizes = self.expander.sizes(group.records)
            self._group = group
            self._taken = 0
        return True

    def take(self, count: int) -> Items:
        assert self._group is not None
        self._taken += count
        self.place = Step(self.place.epoch, int(self._group.steps[self._taken]))
        return self._group.records[self._taken - count : self._taken]

    def park(self) -> None:
        """End the pass, and keep the records that its stages have begun, to go on after them."""
        if not (self._groups and self._pass):
            return
        if self._pass.stop_reading():
            with suppress(Exception):  # the next pass comes to the same error, in its turn
                self._kept.extend(iter(self._next_group, None))
        self._groups.close()
        self._groups = None

    def close(self) -> None:
        """Any thread may call this."""
        self._open = False
        if self._pass:
            self._pass.close()
