"""Keeps ranks at one place where `on_error="skip"` drops single records.

A position counts records as they lie in the files, dropped ones too. So ranks that have handed
over equally many may stand at different positions, and a state also says which rank saved it and
how many that had handed over. Any other rank finds its own place by counting as many again.
"""

import warnings
from collections.abc import Callable, Generator
from itertools import islice
from typing import Any, NamedTuple

from uringpipe.plan import state as states
from uringpipe.plan.position import Position
from uringpipe.stages.reading_pass import ReadingPass


class Handed(NamedTuple):
    rank: int | None  # None if a framework counted them
    records: int  # by the consumer of the position's last layer


def handed_in(saved: Any) -> Handed | None:
    """None for a position that holds for every rank."""
    if not saved or "handed" not in saved or not states.load_position(saved).started:
        return None
    try:
        rank, records = saved["handed"]
    except (TypeError, ValueError):
        raise states.damaged() from None
    return Handed(None if rank is None else states.count_in(rank), states.count_in(records))


def with_handed(saved: dict[str, Any], handed: Handed) -> dict[str, Any]:
    return {**saved, "handed": list(handed)}


def own_steps(position: Position) -> int:
    layer = position.current
    return layer.steps if layer.worker is None else layer.worker_steps


def rewound(position: Position) -> Position:
    """Where the consumer of its last layer began."""
    warnings.warn(
        'With on_error="skip" and no batch_size, only a rank\'s own state says where it was, so '
        "this rank reads its part of the epoch again to find that. To spare the time, save each "
        "rank's state, or give the pipe the batch_size.",
        stacklevel=2,
    )
    return position.after(-own_steps(position))


class CountingPass:
    """A pass whose position says how many records it has handed over."""

    def __init__(self, reading: ReadingPass, handed: Handed, catches_up_with: Any) -> None:
        """With a saved position to catch up with, `reading` starts `handed` records before it."""
        self._reading = reading
        self._rank, self._records = handed
        self._ahead = catches_up_with

    @property
    def open(self) -> bool:
        return self._reading.open

    def items(self) -> Generator[Any, None, None]:
        items = self._reading.items()
        try:
            if self._ahead:
                for _ in islice(items, self._records):
                    pass
                self._ahead = None
            for item in items:
                self._records += 1
                yield item
        finally:
            items.close()

    def deferred_position(self) -> Callable[[], Any]:
        ahead = self._ahead
        handed = Handed(self._rank, self._records)
        position = self._reading.deferred_position()
        return lambda: ahead or with_handed(position(), handed)

    def position(self) -> Any:
        return self.deferred_position()()

    def close(self) -> None:
        self._reading.close()
