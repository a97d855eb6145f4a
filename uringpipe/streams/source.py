"""What `rebatch` reads: one pipe of single records, or a mix of such pipes."""

from collections.abc import Mapping
from typing import Any

from uringpipe.features import EncodedFeature
from uringpipe.loader.ranks import Rank
from uringpipe.pipes.combined.children import producer_of
from uringpipe.pipes.combined.mix import Mix
from uringpipe.pipes.file_producer import FileProducer
from uringpipe.pipes.producer import Producer
from uringpipe.sources.source import NEEDS_LIST
from uringpipe.stages import allowances
from uringpipe.streams.feed import Feed, MixedFeed
from uringpipe.streams.ledger import Ledger
from uringpipe.streams.place import Place, StreamName
from uringpipe.streams.reader import SourceReader, name_in_mix
from uringpipe.streams.restarts import Restart


def _pipe_of_records(given: Any) -> FileProducer:
    pipe = producer_of(given)
    if not isinstance(pipe, FileProducer):
        raise TypeError(
            "rebatch takes a pipe that reads files, or one mix of such pipes, not "
            f"{type(given).__name__}. Do the work of a .map() in the pipe's transform."
        )
    if pipe.options.batch_size is not None:
        raise ValueError("rebatch takes single records: leave batch_size out of the pipe's options")
    if not pipe.has_state:
        raise TypeError(f"rebatch can't keep its place in this pipe: {NEEDS_LIST}")
    return pipe


def _is_too_small(pipe: FileProducer, strands: int) -> bool:
    """Whether some worker of some rank would get none of its records, or of its files."""
    ranks = pipe.sharding.rank.world_size
    if ranks * strands == 1:
        return False
    if pipe.source.has_length:
        return pipe.length_range().least < strands
    assert pipe.source.files is not None
    return len(pipe.source.files.paths) // ranks < strands


class StreamSource:
    def __init__(self, given: Any) -> None:
        producer = producer_of(given)
        self.mix = producer if isinstance(producer, Mix) else None
        self.pipes = list(map(_pipe_of_records, self.mix.parts if self.mix else [given]))
        self.producer: Producer = self.mix or self.pipes[0]
        self.is_by_items = self.mix is not None and self.mix.by == "items"
        self._drawn = self.mix.drawn() if self.mix else [0]

    @property
    def rank(self) -> Rank:
        return max((pipe.sharding.rank for pipe in self.pipes), key=lambda rank: rank.world_size)

    @property
    def keeps_step(self) -> bool:
        """Whether there are other ranks, which must get as many batches as this one."""
        drawn = (self.pipes[number] for number in self._drawn)
        return any(pipe.splits_ranks() and pipe.options.even_batches for pipe in drawn)

    def has_place(self, place: Place) -> bool:
        return (
            len(place.pipes) == len(self.pipes)
            and (place.mix is None) == (self.mix is None)
            and (place.credits is not None) == self.is_by_items
        )

    def check_division(self, strands: int, num_batches: int | None) -> None:
        """Raise unless the ranks and workers can share it. Every rank comes to the same answer."""
        is_endless = num_batches is not None or (self.mix and self.mix.num_batches is None)
        if self.keeps_step and not is_endless:
            raise ValueError(
                "Ranks would get different numbers of batches from rebatch, and wait for each "
                "other for ever. Pass num_batches. If the ranks needn't keep in step, give the "
                "pipe even_batches=False."
            )
        if strands > 1 and not all(p.sharding.is_on or p.made_in_worker for p in self.pipes):
            raise ValueError("With shard=False, rebatch's workers would all read the same records.")
        if self.is_by_items or not (self.mix or is_endless):
            return
        for number in self._drawn:
            if _is_too_small(pipe := self.pipes[number], strands):
                consumers = strands * pipe.sharding.rank.world_size
                parts = "records" if pipe.source.has_length else "files"
                name = name_in_mix(pipe, number) if self.mix else "the pipe"
                way = 'Pass by="items" to mix' if self.mix else 'Put it in a mix with by="items"'
                raise ValueError(
                    f"Each consumer of rebatch needs some of {name}, which has fewer {parts} than "
                    f"the {consumers} ranks and workers. {way}, and each then reads all of it."
                )

    def feed(
        self,
        stream: StreamName,
        restart: Restart | None,
        decoded_last: Mapping[str, EncodedFeature],
        expanders: int,
    ) -> Feed:
        parts = self.mix.allowances() if self.mix else [allowances.current()]
        readers = []
        for number, pipe in enumerate(self.pipes):
            reader = SourceReader(pipe.leaving_encoded(decoded_last), number, stream, parts[number])
            if self.is_by_items and number in self._drawn and _is_too_small(pipe, stream.strands):
                reader.read_whole()
            elif restart:
                reader.begun = restart.pipes[number]
            readers.append(reader)
        ledger = Ledger(len(readers), expanders)
        if self.mix:
            return MixedFeed(self.mix, readers, stream, ledger)
        return Feed(readers, stream, ledger)
