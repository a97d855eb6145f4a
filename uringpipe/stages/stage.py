"""A stage is one step that each batch takes between its source and the user."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from uringpipe.engine.tools import Tools
from uringpipe.plan.keys import Draw, Words
from uringpipe.stages.rows import Rows
from uringpipe.work import Work


class Stage(Protocol):
    """Several threads may work for one stage at once, each on another batch."""

    @property
    def name(self) -> str:
        """Under which of `work.STAGES` its CPU time is counted."""

    def work(self, rows: Any, /) -> Work | None:
        """Change the batch in place. A generator may spread calls over the threads."""


@dataclass(frozen=True)
class Means:
    """What the stages of one pass are given."""

    tools: Tools
    keys: Callable[[Rows, Draw], Words]  # a word for each row, which seeds its draws of that kind
    skips: bool  # whether a bad record is left out, or ends the pass

    def batch_key(self, rows: Rows, rank: int) -> int:
        """Seeds the draws for a whole batch, which its first record and the rank name."""
        return int(self.keys(rows, Draw.BATCH)[0]) + (rank << 64)


@dataclass(frozen=True)
class Call:
    """A stage that is one call for each batch."""

    name: str
    function: Callable[[Any], None]

    def work(self, rows: Any) -> None:
        self.function(rows)
