"""What turns the records of a stream into its items, or those into other items."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.columns.collation import Collator
from uringpipe.streams.items import Items, Runs
from uringpipe.streams.ledger import Account

# A table's records are so cheap that the Python for each group of them would count.
TABLE_GROUP_RECORDS = 4096


@dataclass(frozen=True)
class Setup:
    """What one expander of one stream is given."""

    key: int  # for its random draws
    account: Account
    collator: Collator
    is_endless: bool  # whether the next epoch's records follow this one's
    is_last: bool  # whether no expander follows
    takes_apart: bool  # whether its items go to the user one by one, and not in columns
    shuffle: int  # how many of them wait in a window
    batch_size: int


class Expander:
    """A new kind supplies `runs`, and calls `setup.account.note_progress` as it works."""

    is_uneven = True  # see `Assembly`
    group_records = 1024  # the most that it likes a pipe to read at a time

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    def sizes(self, items: Items) -> Ints | None:
        """What each of these counts for in a mix. None if `runs` tells the account itself."""
        return np.ones(len(items), np.int64)

    def runs(self, given: Runs, skip: int) -> Runs:
        """`skip` is this expander's in the place that the given runs begin at."""
        raise NotImplementedError


class ReadyMade:
    """An `expand` that this package supplies. A new kind needs no mention anywhere else."""

    def settings(self) -> list[Any]:
        """What a state says of it."""
        raise NotImplementedError

    def expander(self, setup: Setup) -> Expander:
        raise NotImplementedError
