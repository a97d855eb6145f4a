"""`Pack` itself. A record goes through `extracting`, `documents`, `fitting` and `packing`."""

from uringpipe.streams.expand.expander import Expander, ReadyMade, Setup
from uringpipe.streams.expand.pack.packing import ByPacking
from uringpipe.streams.expand.pack.pairs import ByPairs
from uringpipe.streams.expand.pack.settings import PackSettings


class Pack(PackSettings, ReadyMade):
    """An `expand` for `rebatch` that joins 1-D features into rows of `length` values.

    `fields` is a name, or a list of names whose values are equally long in each record. `eos` is
    put after each record: a number, or a dict with one for each field. A row has those fields,
    "segment_ids", which number its records from 1 and are 0 in padding, and "positions", which
    count from 0 in each. With `split`, which is the default, a record goes on in the next row.
    Without it, records stay whole, and one that is longer than a row is an error unless `truncate`
    cuts it.

    `length` may instead be a dict with a length for each field, such as {"inputs": 512, "targets":
    192}. Those are packed side by side and never split, each with its own "inputs_segment_ids" and
    "inputs_positions".
    """

    def expander(self, setup: Setup) -> Expander:
        return ByPairs(self, setup) if self.is_side_by_side else ByPacking(self, setup)
