"""The records that `rebatch` is fed: those of one pipe, or of several that a mix draws from."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from uringpipe.arrays import Ints
from uringpipe.pipes.combined.mix import Mix
from uringpipe.streams import turns
from uringpipe.streams.items import Items, Run, Runs
from uringpipe.streams.ledger import Ledger
from uringpipe.streams.place import Place, Step, StreamName
from uringpipe.streams.reader import SourceReader

# One pipe of a mix by items may have an epoch without items, if it is small, but not this long.
_MOST_BARREN_RECORDS = 200


def no_items(whose: str = "") -> ValueError:
    return ValueError(
        f"a whole epoch of the source gave no item{whose}, so there is nothing to make a batch "
        "from: check what expand keeps"
    )


def _place_in_pipe(epoch: int, steps: Ints, record: int) -> Place:
    return Place((Step(epoch, int(steps[record])),))


@dataclass(frozen=True)
class _PlacesInMix:
    """Gives the place of each record of a run."""

    first: Place
    choices: Ints  # each record's pipe
    steps: dict[int, Ints]  # by pipe: its step before each of its records, and after the last
    sizes: dict[int, Ints]  # by pipe: what each of its records adds to its credit, if that's known

    def __call__(self, record: int) -> Place:
        assert self.first.mix is not None
        pipes = list(self.first.pipes)
        credits = list(self.first.credits or ())
        taken = np.bincount(self.choices[:record], minlength=len(pipes))
        for pipe, steps in self.steps.items():
            pipes[pipe] = Step(pipes[pipe].epoch, int(steps[taken[pipe]]))
        for pipe, sizes in self.sizes.items():
            credits[pipe] += int(sizes[: taken[pipe]].sum())
        mix = Step(self.first.mix.epoch, self.first.mix.step + record)
        return Place(tuple(pipes), mix, tuple(credits) or None)


class Feed:
    """One stream's records, from one pipe."""

    def __init__(self, readers: list[SourceReader], stream: StreamName, ledger: Ledger) -> None:
        self.readers = readers
        self.ledger = ledger
        self.is_open = True
        self.has_records = False
        self.counts_by_pipe = False  # whether the ledger must know what each pipe gives
        self._stream = stream
        self._whose = ""
        if stream.strands > 1:
            self._whose = f" to worker {stream.strand} of {stream.strands}"

    def runs(self, place: Place | None, is_endless: bool) -> Runs:
        """From the place, or else from the stream's start."""
        place = place or self._start_of(self._stream.epoch)
        try:
            while True:
                progress = self.ledger.progress
                for reader, step in zip(self.readers, place.pipes, strict=True):
                    reader.move_to(step)
                is_in_rest = any(reader.is_in_rest for reader in self.readers)
                yield from self._epoch(place)
                yield None
                if not is_endless:
                    return
                if self.ledger.progress == progress and not is_in_rest:
                    raise no_items(self._whose)
                place = self._start_of(place.epoch + 1)
        finally:
            for reader in self.readers:
                reader.release()

    def _start_of(self, epoch: int) -> Place:
        return Place((Step(epoch, 0),))

    def _epoch(self, place: Place) -> Iterator[Run]:
        (reader,) = self.readers
        while reader.read():
            self.has_records = True
            places = partial(_place_in_pipe, reader.place.epoch, reader.waiting_steps)
            yield Run(reader.take(reader.waiting), places)

    def check_shares(self) -> None:
        """Called for each batch."""

    def park(self) -> None:
        """End every thread, and keep what they have made for the stream's next pass."""
        for reader in self.readers:
            reader.park()

    def close(self) -> None:
        """Any thread may call this."""
        self.is_open = False
        for reader in self.readers:
            reader.close()


class MixedFeed(Feed):
    """Workers take the mix's steps in turn, and each has its own part of every pipe."""

    def __init__(
        self, mix: Mix, readers: list[SourceReader], stream: StreamName, ledger: Ledger
    ) -> None:
        super().__init__(readers, stream, ledger)
        self.counts_by_pipe = mix.by != "records"
        self._mix = mix
        self._account = ledger.accounts[0]
        self._credits_before = np.zeros(len(readers), np.int64)  # less the account's outputs
        # By pipe: the ledger's progress when its epoch began, and when one that added none ended.
        self._began_at: dict[int, int] = {}
        self._barren_at: dict[int, int] = {}
        self._fruitful_at: dict[int, tuple[int, int]] = {}  # its outputs and inputs then
        self._batches = 0
        self._next_check = 1

    def _start_of(self, epoch: int) -> Place:
        pipes = tuple(Step(epoch * count, 0) for count in self._mix.reserved_epochs())
        return Place(pipes, Step(epoch, 0))

    def _credits(self) -> tuple[int, ...]:
        """The items that each pipe has given in this epoch of the mix."""
        return tuple((self._credits_before + self._account.outputs).tolist())

    def _epoch(self, place: Place) -> Iterator[Run]:
        assert place.mix is not None
        mix = self._mix
        epoch, step = place.mix
        if epoch:
            mix.refuse_unread_ends()
        steps = range(self._stream.strand, mix.steps_in_pass, self._stream.strands)[step:]
        if mix.by == "items":
            self._credits_before = np.array(place.credits or 0) - self._account.outputs
            for reader in self.readers:
                reader.needs_sizes = True
            chosen = turns.by_items(
                mix.weights, self._credits, len(steps), self.readers, self._read_on
            )
        else:
            chosen = turns.by_draws(partial(mix.choices, epoch), steps, self.readers, self._read_on)
        for choices in chosen:
            yield self._run(choices, Step(epoch, step))
            step += len(choices)

    def _run(self, choices: Ints, own: Step) -> Run:
        self.has_records = True
        credits = self._credits() if self._mix.by == "items" else None
        first = Place(tuple(reader.place for reader in self.readers), own, credits)
        places = _PlacesInMix(first, choices, {}, {})
        counts = np.bincount(choices)
        parts = []
        for pipe in np.flatnonzero(counts).tolist():
            reader = self.readers[pipe]
            places.steps[pipe] = reader.waiting_steps
            if (sizes := reader.waiting_sizes) is not None:
                places.sizes[pipe] = sizes
            parts.append(reader.take(int(counts[pipe])))
        if len(parts) == 1:
            return Run(parts[0], places)
        order = np.empty_like(choices)
        order[turns.by_pipe(choices)] = np.arange(len(choices))
        return Run(Items.join(parts)[order], places)

    def _read_on(self, pipe: int) -> None:
        """Have a record of this pipe waiting, from its next epoch if need be."""
        reader = self.readers[pipe]
        while not reader.waiting:
            progress = self.ledger.progress
            if is_first := not (reader.place.step or reader.is_in_rest):
                self._began_at[pipe] = progress
            if reader.read():
                return
            if is_first:
                raise ValueError(f"{reader.name} gives no record{self._whose}")
            if self._began_at.get(pipe) == progress:
                self._barren_at[pipe] = progress
            if all(self._barren_at.get(drawn) == progress for drawn in self._mix.drawn()):
                raise no_items(self._whose)
            if self._mix.by == "items":
                self._refuse_barren(pipe)

    def _refuse_barren(self, pipe: int) -> None:
        """It would stay furthest behind for ever."""
        outputs, inputs = self._fruitful_at.get(pipe, (-1, 0))
        if self._account.outputs[pipe] != outputs:
            self._fruitful_at[pipe] = self._account.outputs[pipe], self._account.inputs[pipe]
        elif self._account.inputs[pipe] - inputs >= _MOST_BARREN_RECORDS:
            raise ValueError(
                f"a whole epoch of {self.readers[pipe].name} gave no item{self._whose}, so it can "
                "never reach its share: check what expand keeps, or give it the weight 0"
            )

    def check_shares(self) -> None:
        """Raise if the pipes' shares are far from the weights, and the user didn't ask for that."""
        self._batches += 1
        if self._mix.by is not None or self._batches < self._next_check:
            return
        self._next_check = self._batches * 5 // 4 + 1
        if (by_pipe := self.ledger.uneven_means()) is None:
            return
        weights = np.array(self._mix.weights)
        means = np.full(len(weights), np.mean(list(by_pipe.values())))
        means[list(by_pipe)] = list(by_pipe.values())
        asked, given, even = (
            ", ".join(f"{share:.2g}" for share in shares / shares.sum())
            for shares in (weights, weights * means, weights / means)
        )
        if len(self.ledger.accounts) == 1:
            way = 'Pass by="items" to mix to get the shares that the weights say'
        else:
            way = (
                f'Pass the weights [{even}] and by="records" to mix to get the shares that you gave'
            )
        raise ValueError(
            f"The weights of this mix ({asked}) are shares of records, and its pipes' records give "
            "very different amounts, so their shares of what rebatch makes would be about "
            f'{given}. {way}, or only by="records" to keep these.'
        )
