"""The methods that a pipe over files has for its user, and for torch's DataLoader."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from uringpipe import arguments
from uringpipe.integrations import frameworks
from uringpipe.options import Options, changed
from uringpipe.pipes.base import Pipe, with_producer
from uringpipe.pipes.file_producer import UNDIVIDED, FileProducer
from uringpipe.pipes.map_dataset import MapDataset
from uringpipe.plan.records import RecordNumbers, part_sizes, split_positions
from uringpipe.plan.subsets import Spans
from uringpipe.sources.source import Source

Self = TypeVar("Self", bound="ReadingPipe")


class ReadingPipe(Pipe):
    """A new kind of pipe over files gives this class its source."""

    _UNUSED_OPTIONS: ClassVar[tuple[str, ...]] = ()

    producer: FileProducer

    def __init__(
        self, source: Callable[[Options], Source], files: Any, options: Mapping[str, Any]
    ) -> None:
        super().__init__(FileProducer(source(self._changed(Options(), options)), files))

    # Options.

    @property
    def options(self) -> Options:
        return self.producer.options

    def _changed(self, options: Options, changes: Mapping[str, Any]) -> Options:
        return changed(options, changes, type(self).__name__, self._UNUSED_OPTIONS)

    def replace(self: Self, **options: Any) -> Self:
        """A copy with other options, at the same epoch."""
        checked = self._changed(self.options, options)
        changes = {name: getattr(checked, name) for name in options}
        return with_producer(self, self.producer.with_options(**changes))

    # What a DataLoader calls.

    def set_shuffle(self: Self, shuffle: bool = True) -> Self:
        """What `DataLoader(shuffle=...)` calls."""
        if self.options.shuffle and not shuffle:
            raise ValueError(
                "This pipe shuffles, and DataLoader(shuffle=False) would turn that off. Leave that "
                "argument out, or give the loader pipe.replace(shuffle=False)."
            )
        if shuffle and not self.options.shuffle:
            self.producer.start_shuffling()
        return self

    def set_seed(self: Self, seed: int) -> Self:
        """A DataLoader calls this in each epoch. The order depends on the `seed` option alone."""
        self.producer.cursor.epochs.count_seed_call()
        # When Accelerate dispatches a datapipe's batches, only this call comes on every rank.
        frameworks.refuse_misuse(frameworks.find_host(), self.producer)
        return self

    @property
    def apply_sharding(self) -> Callable[..., None]:
        """Present only if this pipe shards itself, which is how a DataLoader finds that out."""
        if not self.producer.sharding.is_on:
            raise AttributeError("apply_sharding")
        return self._apply_sharding

    def _apply_sharding(
        self, num_of_instances: int, instance_id: int, sharding_group: int = 1
    ) -> None:
        self.producer.applied.apply(num_of_instances, instance_id, sharding_group)

    # Subsets.

    def _check_subsets(self, call: str) -> None:
        if cause := self.producer.source.lacks_subsets():
            raise ValueError(f"{call} is unavailable: {cause}")

    def split(self: Self, lengths: Sequence[float], seed: int = 0) -> list[Self]:
        """Pipes over disjoint random subsets that together hold all of this pipe's records.

        `lengths` are fractions that add up to 1, or counts that add up to the number of records.
        The subsets depend only on those and on `seed`, so every rank gets the same ones. Each pipe
        has this one's options, and keeps its records in this one's order.
        """
        self._check_subsets("split()")
        seed = arguments.seed(seed)
        records = self.options.records
        if isinstance(records, RecordNumbers) and records.has_repeats:
            raise ValueError(
                "This pipe lists some records twice, and split() could put one record into two "
                "parts. Split first, and then repeat records with replace(records=...)."
            )
        # The parts' numbers count among the same records as this pipe's own do.
        whole = self.producer.source.whole(self.producer.look())
        own = Spans.over([(0, len(whole))]).select(records)
        parts = split_positions(part_sizes(lengths, len(own)), seed)
        numbers = parts if records is None else map(own.at, parts)
        return [self.replace(records=RecordNumbers(part)) for part in numbers]

    def as_map(self) -> MapDataset:
        """A map-style `Dataset` of this pipe's single records, for samplers and trainers.

        It neither shards, shuffles nor batches, and a record that can't be read always raises.
        Random draws come from torch's generator. The files must not be compressed.
        """
        self._check_subsets("as_map()")
        for name in ("batch_transform", "collate"):
            if getattr(self.options, name) not in (None, list):
                raise ValueError(
                    f"as_map() gives single records, so this pipe's {name} would never run. Do its "
                    f"work in the DataLoader's collate_fn, and call replace({name}=None).as_map()."
                )
        return MapDataset(self.producer.with_options(**UNDIVIDED, on_error="raise"))
