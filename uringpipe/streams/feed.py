"""The records that `rebatch` is fed: those of one pipe, or of several that a mix draws from."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from uringpipe.arrays import Ints, offsets_of
from uringpipe.pipes.combined.mix import Mix
from uringpipe.streams import turns
from uringpipe.streams.expand.expander import Portions
from uringpipe.streams.expand.ledger import Ledger
from uringpipe.streams.expand.portions import Place, Places, Portion
from uringpipe.streams.open_files import OpenFiles
from uringpipe.streams.reader import Sizes, SourceReader

REJECTED = (
    "a whole epoch of the source gave no item{whose}, so there is nothing to make a batch from: "
    "check what expand keeps"
)

# One pipe of a mix by items may have a barren epoch, if it is small, but not this many records.
_MOST_BARREN_RECORDS = 200


class Feed:
    """One consumer's records. `strand` is its worker's number, and how many workers there are."""

    def __init__(
        self,
        readers: list[SourceReader],
        mix: Mix | None,
        strand: tuple[int, int],
        is_news: Callable[[str], bool],
    ) -> None:
        self._readers, self._mix, self._strand, self._is_news = readers, mix, strand, is_news
        self._by_items = mix is not None and mix._by == "items"
        self._whose = " to worker {} of {}".format(*strand) if strand[1] > 1 else ""
        self.ledger = Ledger(len(readers))
        self.files = OpenFiles([reader.bookmarks for reader in readers])
        self.is_open, self.has_records = True, False
        # By pipe: the ledger's `yields` when its epoch began, and when one that added none ended.
        self._began_at: dict[int, int] = {}
        self._barren_at: dict[int, int] = {}
        self._fruitful_at: dict[
            int, tuple[int, int]
        ] = {}  # its items and records, at an epoch's end
        self._portions, self._next_look = 0, 1

    def portions(self, epoch: int, place: Place | None, endless: bool, sizes: Sizes) -> Portions:
        """From the place, or else the start of the epoch."""
        for reader in self._readers if self._mix else ():
            reader.sizes = sizes
        try:
            yield from self._epochs(place[-1][0] if place else epoch, place, endless)
        finally:
            for reader in self._readers:
                reader.release()

    def _epochs(self, epoch: int, place: Place | None, endless: bool) -> Portions:
        while True:
            place, yields = place or self._first_place(epoch), self.ledger.yields
            for reader, account, entry in zip(
                self._readers, self.ledger.accounts, place, strict=False
            ):
                reader.move_to(*entry[:2])
                account.credit = entry[2] if len(entry) > 2 else 0
            is_rest = any(reader.is_in_rest for reader in self._readers)
            yield from self._mixed(self._mix, *place[-1]) if self._mix else self._unmixed()
            yield None
            if not endless:
                return
            if self.ledger.yields == yields and not is_rest:
                raise ValueError(REJECTED.format(whose=self._whose))
            epoch, place = epoch + 1, None

    def _first_place(self, epoch: int) -> Place:
        reserved = self._mix._reserved_epochs() if self._mix else []
        return [*([epoch * count, 0] for count in reserved), [epoch, 0]]

    def _unmixed(self) -> Iterator[Portion]:
        (reader,) = self._readers
        while reader.read():
            self.has_records = True
            first, span = [[reader.epoch, reader.step]], reader.take(reader.waiting)
            yield Portion([span], None, Places(first, {0: span.steps}, None))

    def _mixed(self, mix: Mix, epoch: int, step: int) -> Iterator[Portion]:
        """Workers take the mix's steps in turn, and each has its own part of every pipe."""
        if epoch:
            mix._warn_of_unread_ends()
        draws = range(self._strand[0], mix._steps_in_pass, self._strand[1])[step:]
        read_on = partial(self._read_on, mix)
        for choices in (
            turns.by_items(mix, len(draws), self._readers, self.ledger, read_on)
            if self._by_items
            else turns.by_draws(mix, epoch, draws, self._readers, read_on)
        ):
            yield self._portion(choices, [epoch, step])
            step += len(choices)

    def _portion(self, choices: Ints, own: list[int]) -> Portion:
        self.has_records, accounts = True, self.ledger.accounts
        first = [
            [reader.epoch, reader.step, *[account.credit] * self._by_items]
            for reader, account in zip(self._readers, accounts, strict=True)
        ]
        spans, credits = [], {}
        for pipe, count in enumerate(np.bincount(choices).tolist()):
            if count and (sizes := self._readers[pipe].waiting_sizes) is not None:
                self.ledger.count_all(pipe, sizes[:count])
                credits[pipe] = offsets_of(sizes[:count]) if self._by_items else None
            spans += [self._readers[pipe].take(count)] if count else []
        steps = {span.arrival.pipe: span.steps for span in spans}
        return Portion(spans, choices, Places([*first, own], steps, choices, credits))

    def _read_on(self, mix: Mix, pipe: int) -> None:
        """Have a record of this pipe waiting, from its next epoch if need be."""
        reader, ledger = self._readers[pipe], self.ledger
        while True:
            if is_first := not (reader.step or reader.waiting or reader.is_in_rest):
                self._began_at[pipe] = ledger.yields
            if reader.read():
                return
            if is_first:
                raise ValueError(f"{reader.name} gives no record{self._whose}")
            if self._began_at.get(pipe) == ledger.yields:
                self._barren_at[pipe] = ledger.yields
            if all(self._barren_at.get(drawn) == ledger.yields for drawn in mix._drawn()):
                raise ValueError(REJECTED.format(whose=self._whose))
            if self._by_items:
                self._refuse_barren(pipe)

    def _refuse_barren(self, pipe: int) -> None:
        """It would stay furthest behind for ever."""
        account = self.ledger.accounts[pipe]
        items, records = self._fruitful_at.get(pipe, (-1, 0))
        if account.items != items:
            self._fruitful_at[pipe] = account.items, account.records
        elif account.records - records >= _MOST_BARREN_RECORDS:
            raise ValueError(
                f"a whole epoch of {self._readers[pipe].name} gave no item{self._whose}, so it can "
                "never reach its share: check what expand keeps, or give it the weight 0"
            )

    def check_shares(self) -> None:
        """Warn once if a mix by records gives shares of items that are far from its weights."""
        if self._mix is None or self._by_items:
            return
        self._portions += 1
        if self._portions < self._next_look:
            return
        self._next_look, pipes = self._portions * 5 // 4 + 1, self._mix._drawn()
        if (means := self.ledger.uneven_means(pipes)) and self._is_news("uneven shares"):
            weights = np.array(self._mix._weights)[pipes]
            asked, given = (
                ", ".join(f"{share:.2f}" for share in each / each.sum())
                for each in (weights, weights * means)
            )
            warnings.warn(
                f"The weights of this mix ({asked}) are shares of records, and its pipes' records "
                f"give very different amounts, so their shares of what rebatch makes are about "
                f'{given}. To weigh that, pass by="items" to mix.',
                stacklevel=2,
            )

    def park(self) -> None:
        """End every thread, and keep what they have made for the stream's next pass."""
        for reader in self._readers:
            reader.park()

    def close(self) -> None:
        """Any thread may call this."""
        self.is_open = False
        for reader in self._readers:
            reader.close()
