"""The pipe of a data set that TensorFlow Datasets prepared."""

import os
import warnings
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

from typing_extensions import Unpack

from uringpipe.engine.framing import Framing
from uringpipe.errors import ParseError, printable
from uringpipe.features import Feature
from uringpipe.pipes.keywords import RecordKeywords, lists_options
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.pipes.record_pipe import RecordPipe
from uringpipe.sources.tfds.examples import TfdsExamples
from uringpipe.sources.tfds.folder import INFO, Folder, Split
from uringpipe.sources.tfds.guess import guess_leaves
from uringpipe.sources.tfds.leaves import FEATURES, Leaf, class_names, read_leaves
from uringpipe.sources.tfds.outputs import choose_outputs
from uringpipe.sources.tfds.slices import Slice, parse_slices
from uringpipe.sources.tfrecord.index.declared import Declared, ExpectedSize
from uringpipe.sources.tfrecord.sample import sample
from uringpipe.sources.tfrecord.source import TFRecordSource
from uringpipe.storage.paths import PathList, not_found
from uringpipe.storage.remote import FsspecStore
from uringpipe.vision.decoder import check_features

_SAMPLE_RECORDS = 100

# The options that anything which opens the data set's files needs.
_ACCESS = ("storage_options", "backend", "compression")


@dataclass(frozen=True)
class TfdsInfo:
    """What a prepared data set says of itself.

    `splits` maps each split's name to its number of records, and `class_names` maps each label
    feature, such as "objects/label", to the names of its classes.
    """

    name: str
    version: str
    splits: dict[str, int | None]
    class_names: dict[str, list[str]]


def _samples(folder: Folder, access: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Every split is sampled, so that the pipes of all of them agree."""
    for split in folder.splits.values():
        counts = split.counts or [1] * split.shards
        paths = [p for p, count in zip(folder.shard_paths(split), counts, strict=True) if count]
        with suppress(FileNotFoundError):
            yield from sample(paths[0], _SAMPLE_RECORDS, **access) if paths else ()


def leaves_of(folder: Folder, access: dict[str, Any]) -> list[Leaf]:
    if leaves := read_leaves(folder):
        return leaves
    if not (leaves := guess_leaves(folder, _samples(folder, access))):
        raise ParseError(
            f"{printable(folder.path)} has no {FEATURES}, and no record to infer it from"
        )
    warnings.warn(
        f"{printable(folder.path)} has no {FEATURES}, so its features were inferred from the first "
        "records. Shapes are lost: what holds several numbers is a flat int64 or float32 tensor. "
        "`uringpipe inspect` shows what was inferred, and a spec in `features` corrects it.",
        stacklevel=3,
    )
    return leaves


def with_counts(folder: Folder, split: Split, access: dict[str, Any]) -> Split:
    if split.counts is not None:
        return split
    paths = folder.shard_paths(split)
    counts = tuple(len(RecordPipe(path, shard=False, **access)) for path in paths)
    return replace(split, counts=counts, total=sum(counts))


def _shards(
    folder: Folder, slices: list[Slice], splits: dict[str, Split]
) -> tuple[list[str], Declared]:
    """The files of these splits up to the last that is needed, and the records to read of them."""
    paths: list[str] = []
    counts: list[int] = []
    firsts = {}
    for split in splits.values():
        firsts[split.name] = sum(counts)
        paths += folder.shard_paths(split)
        counts += split.counts or ()
    spans = [(firsts[s.split], *s.records(splits[s.split].counts or ())) for s in slices]
    ranges = tuple((first + start, first + stop) for first, start, stop in spans if start < stop)
    if not ranges:
        raise ValueError(f"{'+'.join(s.text for s in slices) or 'all'!r} holds no records")
    # Those who try a large data set often download only its first shards.
    end = max(stop for _, stop in ranges)
    needed = len(paths) if end == sum(counts) else bisect_left(list(accumulate(counts)), end) + 1
    sizes = [split.payload_bytes for split in splits.values() if split.total]
    total_bytes = (
        None
        if None in sizes
        else sum(filter(None, sizes)) + Framing.TFRECORD.frame_bytes * sum(counts)
    )
    expected = ExpectedSize(total_bytes, tuple(paths[needed:]))
    return paths[:needed], Declared(tuple(counts[:needed]), folder.file(INFO), ranges, expected)


@lists_options(RecordKeywords)
class TfdsPipe(ReadingPipe):
    """Yields a nested dict for each record of a data set that TensorFlow Datasets prepared.

    `directory` is a version's folder, or a folder above it that holds just one. `split` is in
    TFDS's syntax, such as "train[:90%]+test". `features` is a list of the names to keep, or a dict
    from each name to None or to a spec that replaces its decoding. `info` describes the data set.
    docs/tfds.md has the details.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        split: str,
        features: Iterable[str] | Mapping[str, Feature] | None = None,
        **options: Unpack[RecordKeywords],
    ) -> None:
        if not isinstance(directory, str | bytes | os.PathLike):
            kind = type(directory).__name__
            raise TypeError(f"directory must be the path of one folder, not a {kind}")
        access = {name: value for name, value in options.items() if name in _ACCESS}
        store = FsspecStore(dict(options.get("storage_options") or {}))
        folder = Folder.find(store, os.fsdecode(directory))
        folder.check_format()
        slices = parse_slices(split, folder.splits)
        names = dict.fromkeys(each.split for each in slices)
        splits = {name: with_counts(folder, folder.splits[name], access) for name in names}
        paths, declared = _shards(folder, slices, splits)
        leaves = leaves_of(folder, access)
        outputs = choose_outputs(leaves, features)
        check_features({each.field.name: each.field.image for each in outputs if each.field.image})
        source = partial(TFRecordSource, parsing=TfdsExamples(outputs), declared=declared)
        try:
            super().__init__(source, PathList(paths), options)
        except FileNotFoundError as error:
            if error.filename not in paths:
                raise
            cause = f"The split {split!r} needs a shard that is absent"
            raise not_found(printable(error.filename), cause) from None
        totals = {name: each.total for name, each in (folder.splits | splits).items()}
        self.info = TfdsInfo(folder.name, folder.version, totals, class_names(folder, leaves))
