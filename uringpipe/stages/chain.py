"""Chooses the stages of a pass. A new kind of stage is named here."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from uringpipe.columns import nested, split
from uringpipe.columns.collation import Collator
from uringpipe.columns.splitting import split_ragged, split_stacking
from uringpipe.features import EncodedFeature
from uringpipe.stages.calling import Seeded
from uringpipe.stages.collate import Collating, TypeWatch
from uringpipe.stages.decode import Decoded, Decoding
from uringpipe.stages.decode_images import decode_record, for_transform, list_views
from uringpipe.stages.decode_items import ItemDecoding
from uringpipe.stages.executor import Limits
from uringpipe.stages.map import BatchMap, ColumnMap, RecordMap
from uringpipe.stages.render import RecordRendering, images_as_tensors
from uringpipe.stages.rows import Rows
from uringpipe.stages.stage import Call, Means, Stage
from uringpipe.vision.deferred.installing import install_seeding
from uringpipe.vision.mappers import Decode
from uringpipe.vision.opencv import use_one_thread


@dataclass(frozen=True)
class Assembly:
    """How the rows of one kind of source become its records and its batches."""

    decoded: Sequence[Decoded] = ()
    arrange: Callable[[Rows], None] | None = None  # after decoding
    as_records: Callable[[Any], Iterable[Any]] = split
    as_batch: Callable[[Rows], Any] = lambda rows: rows.columns
    # The columns that settle how uneven values are batched, if those aren't the rows' own.
    like: Callable[[Any], Any] = lambda columns: columns
    stored_keys: Mapping[str, str] = field(default_factory=dict)  # by the name of each column
    decoded_last: Mapping[str, EncodedFeature] | None = None  # after any transform
    makes_items: bool = False  # as `rebatch` does, whose items are never None
    is_uneven: bool = False  # whether a field may be a Ragged in one batch and not in the next
    follows_lists: bool = False  # see `Collator`
    key_lists: Collection[str] = ()  # likewise
    on_none: str = (
        "It must return a record for each one that it is given; to drop some, use "
        "uringpipe.rebatch, which keeps ranks in step and resumes exactly."
    )

    @property
    def reshapes(self) -> bool:
        """Whether its records are more than the rows of its columns."""
        splitter = getattr(self.as_records, "func", self.as_records)
        return splitter not in (split, split_ragged, split_stacking)

    def take_apart(self, rows: Rows) -> None:
        if rows.taken_from is not None:
            return
        rows.taken_from = self.like(rows.columns)
        rows.columns = list(self.as_records(rows.columns))


class StageOptions(Protocol):
    """The options that pipes and `rebatch` share."""

    @property
    def batch_size(self) -> int | None: ...
    @property
    def drop_last(self) -> bool: ...
    @property
    def transform(self) -> Callable[..., Any] | None: ...
    @property
    def collate(self) -> Callable[[list[Any]], Any] | None: ...
    @property
    def ragged(self) -> Sequence[nested.Name]: ...
    @property
    def batch_transform(self) -> Callable[..., Any] | None: ...


def runs_users_code(options: StageOptions) -> bool:
    transform = None if type(options.transform) is Decode else options.transform
    return any(each is not None for each in (transform, options.collate, options.batch_transform))


def needs_threads(form: Assembly, options: StageOptions) -> bool:
    """If not, each of its stages is one quick call."""
    return bool(form.decoded) or options.transform is not None or runs_users_code(options)


def limits_for(
    options: StageOptions, threads: int, most_bytes: int, size_of: Callable[[Rows], int]
) -> Limits[Rows]:
    """How far these stages may work ahead."""
    use_one_thread()
    if runs_users_code(options):
        install_seeding()
    # While one thread waits for the renderer, another must be free to give it more. A user's code,
    # though, never runs on more threads than were asked for.
    working = threads if runs_users_code(options) else max(2, threads)
    return Limits(working, max(4, 2 * threads), most_bytes, size_of, users_threads=threads)


def _transforming(form: Assembly, options: StageOptions, means: Means, defers: bool) -> Stage:
    assert options.transform is not None
    collates = bool(options.batch_size) and options.collate is None
    on_none = form.on_none if collates or form.makes_items else ""
    is_batched = bool(options.batch_size)
    mapper = options.transform if type(options.transform) is Decode else None
    call = partial(decode_record, mapper, collates) if mapper else Seeded(options.transform)
    by_record = RecordMap(call, form.take_apart, means, on_none, defers, is_batched)
    if mapper and mapper.image.layout != "pillow" and form.as_records is split and not defers:
        return ColumnMap(mapper, by_record, form.stored_keys, collates)
    return by_record


def stages_for(
    form: Assembly, options: StageOptions, means: Means, rank: int, watch: TypeWatch
) -> list[Stage]:
    """They leave a batch, or without a `batch_size` the columns or the transformed records."""
    size = options.batch_size
    transforms = options.transform is not None
    collate = options.collate
    stages: list[Stage] = []
    decoded, defers = for_transform(form.decoded, options.transform)
    if decoded:
        stays_whole = bool(size) and not transforms and collate is None and not defers
        stages.append(Decoding(decoded, means, stays_whole))
    if form.arrange:
        stages.append(Call("parse", form.arrange))
    if transforms:
        stages.append(_transforming(form, options, means, defers))
    elif defers:
        stages.append(RecordRendering(form.take_apart, means, bool(size)))
    last = [ItemDecoding(form.decoded_last, means, collate is None)] if form.decoded_last else []
    if collate is not None or (last and not size):
        stages += [Call("collate", form.take_apart), *last]
    if size:
        stages.append(
            Collating(
                collate,
                options.ragged,
                Collator(
                    means.tools.pool.empty,
                    follows_lists=form.follows_lists,
                    key_lists=form.key_lists,
                ),
                form.as_batch,
                partial(means.batch_key, rank=rank),
            )
        )
    if size and form.makes_items and not transforms:
        stages.append(Call("collate", images_as_tensors))
    if size and collate is None:
        if type(options.transform) is Decode:
            stages.append(Call("collate", partial(list_views, options.transform)))
        stages += last
        if transforms or form.is_uneven:
            stages.append(Call("collate", watch.note))
    if size and options.batch_transform is not None:
        least = size if options.drop_last else 0
        stages.append(BatchMap(options.batch_transform, means, rank, least))
    return stages
