"""Reads one pipe of single records for `rebatch`, a group at a time and epoch after epoch."""

from collections.abc import Generator

import numpy as np

from uringpipe.integrations.host import Host
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.plan.shards import Position
from uringpipe.plan.state import dump_position
from uringpipe.stages import allowances
from uringpipe.stages.allowances import Allowance
from uringpipe.stages.expand.portions import Arrival, Stretch
from uringpipe.stages.reading_pass import ReadingPass
from uringpipe.stages.rows import Rows

# As for a loader that collates them, a pipe then leaves its records in their columns if it can.
# It also makes groups of up to this many, over which the work for each group is spread.
_TAKES_COLUMNS = Host(collates_unseen=True, batch_size=1024)


class Reader:
    """It starts passes past the pipe's cursor, so the pipe's own epoch and iterator stay."""

    def __init__(
        self, pipe: ReadingPipe, number: int, strand: int, strands: int, allowance: Allowance | None
    ) -> None:
        self._pipe, self._number, self._allowance = pipe, number, allowance
        self._worker = [strand, strands] if strands > 1 else None
        self._changed = pipe.options.transform is not None or pipe._source.form.reshapes
        self.epoch = self.step = 0
        self._pass: ReadingPass | None = None
        self._groups: Generator[tuple[Rows, int], None, None] | None = None
        self._group: Arrival | None = None
        self._taken = self._steps_read = 0
        self._open = True

    @property
    def waiting(self) -> int:
        """The records that `take` can give."""
        return len(self._group) - self._taken if self._group else 0

    def release(self) -> None:
        """End the pass, and let go of its records."""
        if self._groups:
            self._groups.close()
        self._groups = self._group = None

    def move_to(self, epoch: int, step: int) -> None:
        self.release()
        self.epoch, self.step = epoch, step

    def _start(self) -> Generator[tuple[Rows, int], None, None]:
        position = None
        if self.step or self._worker:
            world = Position(((self._pipe._sharding.rank[1], 0),))
            position = dump_position(world, self.step, self._worker)
        self._steps_read = self.step
        how = self.epoch, position, not self._worker, _TAKES_COLUMNS
        self._pass = allowances.within(self._allowance, self._pipe._start, *how)
        if not self._open:  # it may have been closed while the pass started
            self._pass.close()
            raise RuntimeError("this iterator was closed")
        return self._pass.groups()

    def read(self) -> bool:
        """Make sure that a record is waiting. At an epoch's end, move on and return False."""
        while not self.waiting:
            self._group, self._groups = None, self._groups or self._start()
            rows, wanted = next(self._groups, (None, 0))
            if rows is None:
                self.move_to(self.epoch + 1, 0)
                return False
            slots = np.array(rows.row_slots()) if rows.skipped else np.arange(rows.count)
            slots = slots[slots < wanted].astype(np.int64)
            steps = self._steps_read + np.concatenate([slots, slots[-1:] + 1])
            self._steps_read += wanted
            if len(slots):
                self._group = Arrival(rows, self._number, self.epoch, steps, self._changed)
                self._taken = 0
        return True

    def take(self, count: int) -> Stretch:
        assert self._group is not None
        start, self._taken = self._taken, self._taken + count
        self.step = int(self._group.steps[self._taken])
        return Stretch(self._group, start, self._taken)

    def close(self) -> None:
        """Any thread may call this."""
        self._open = False
        if self._pass:
            self._pass.close()
