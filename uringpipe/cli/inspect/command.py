"""The arguments of `uringpipe inspect`, and what it does with them."""

import argparse
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from uringpipe.cli.finding import framing_of, parquet_files, tfds_folder
from uringpipe.cli.index import damage_lines, describe_files, index_of
from uringpipe.cli.inspect import tfds
from uringpipe.cli.inspect.code import features_code
from uringpipe.cli.inspect.members import Members
from uringpipe.cli.inspect.parquet import describe_parquet
from uringpipe.cli.inspect.preview import draw_sheet
from uringpipe.cli.inspect.record import show_record
from uringpipe.cli.inspect.sound_records import SoundRecords
from uringpipe.cli.inspect.survey import Findings, Key
from uringpipe.cli.output import (
    BAD_DATA,
    FILES_HELP,
    Outcome,
    counted,
    not_negative,
    positive,
    size,
    table,
)
from uringpipe.engine.framing import Framing
from uringpipe.engine.table import NOT_AN_EXAMPLE
from uringpipe.errors import ParseError, printable
from uringpipe.features import Feature, RawFeature, TensorFeature
from uringpipe.sources.tfds.folder import Folder
from uringpipe.sources.tfrecord.index.index import Index
from uringpipe.storage.remote import FsspecStore

_PREVIEW_IMAGES = 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILES", help=FILES_HELP)
    parser.add_argument(
        "--max-records",
        type=positive,
        default=1000,
        metavar="N",
        help="records to sample (default: 1000)",
    )
    parser.add_argument(
        "--preview", metavar="SHEET.png", help="draw a contact sheet of the first images"
    )
    parser.add_argument(
        "--record", type=not_negative, metavar="N", help="print just this record, counting from 0"
    )
    parser.add_argument(
        "--split",
        metavar="NAME",
        help="the split of a TensorFlow Datasets folder that --record counts in (default: train)",
    )


_TENSORS: dict[type, str] = {TensorFeature: "serialized tensor", RawFeature: "raw pixels"}


def _example(key: Key) -> str:
    if key.holds_images:
        formats = ", ".join(sorted(map(str, key.images.formats)))
        stored = key.images.describe()
        remark = "undecodable" if key.images.are_undecodable else stored
        return f"{formats} image, {remark}" if remark else f"{formats} image"
    values = (f"{v:.6g}" if isinstance(v, float) else repr(v) for v in key.example or ())
    text = ", ".join(values)
    if key.lengths.high > 4:
        text += ", ..."
    return text if len(text) <= 40 else text[:37] + "..."


def _describe_key(key: Key, survey: Findings) -> dict[str, Any]:
    tensor = _TENSORS.get(type(survey.tensor_in(key)))
    return {
        "type": key.type_name,
        "feature_list": True in key.in_lists,
        "length": key.lengths.as_list(),
        "steps": key.steps.as_list(),
        "value_bytes": key.value_bytes.as_list(),
        "present": key.present / survey.records,
        "image": key.holds_images,
        "mask": survey.holds_masks(key),
        "tensor": tensor,
        "example": tensor or _example(key),
    }


def _range(bounds: list[int] | None) -> str:
    return "" if bounds is None else "-".join(f"{n:,}" for n in sorted(set(bounds)))


def _key_lines(keys: dict[str, dict[str, Any]], records: int) -> list[str]:
    rows = [
        (
            printable(name),
            f"{key['type']} in {_range(key['steps'])} steps"
            if key["feature_list"]
            else key["type"],
            _range(key["length"]),
            _range(key["value_bytes"]),
            f"{round(key['present'] * records):,}/{records:,}",
            key["example"],
        )
        for name, key in keys.items()
    ]
    return table(("key", "type", "length", "bytes each", "present", "example"), rows, 6)


def _images(
    records: Iterable[tuple[int, dict[str, Any]]], survey: Findings
) -> Iterator[tuple[str, bytes]]:
    names = [key.name for key in survey.keys if key.holds_images]
    for number, record in records:
        for name in names:
            first = record.get(name)
            while isinstance(first, list):
                first = first[0] if first else None
            if first:
                yield f"{number} {name}" if len(names) > 1 else f"record {number}", first


def _survey(sample: SoundRecords, framing: Framing) -> tuple[Findings | None, dict[str, Feature]]:
    """Also returns the features to suggest."""
    if framing is Framing.TAR:
        members = Members(sample)
        survey = Findings.of(map(members.with_numbers, sample))
        return survey, survey.suggested_features() | members.array_specs()
    try:
        survey = Findings.of(sample)
    except ParseError:
        return None, {}
    return survey, survey.suggested_features()


def _add_damage(files: list[dict[str, Any]], sample: SoundRecords) -> None:
    """The index doesn't check payloads, so the sample may have met damage that it missed."""
    for file in files:
        if damage := sample.damage.get(file["path"]):
            missed = max(0, damage.records - file["damaged"])
            file["damaged"] += missed
            file["records"] = max(0, file["records"] - missed)


def _one_record(data: Folder | Index, framing: Framing, arguments: argparse.Namespace) -> Outcome:
    number = arguments.record
    if isinstance(data, Folder):
        place = tfds.shard_of(data, arguments.split, number)
    elif number < data.total:
        file = int(np.searchsorted(data.bounds, number, "right")) - 1
        place = f"Record {number:,}", data.snapshot.paths[file], number - int(data.bounds[file])
    else:
        raise ValueError(f"there is no record {number:,}: the files hold {data.total:,}")
    outcome, record = show_record(*place, framing)
    if arguments.preview:
        if not (images := list(_images([(number, record)], Findings.of([record])))):
            raise ValueError("there is nothing to preview: the record holds no images")
        draw_sheet(images, arguments.preview)
    return Outcome({"record": number, **outcome.report}, outcome.lines)


def run(arguments: argparse.Namespace) -> Outcome:
    store = FsspecStore()
    names = arguments.files
    with store.at_one_moment():
        folder = tfds_folder(store, names[0]) if len(names) == 1 else None
        parquet = None if folder else parquet_files(store, names)
        framing = Framing.TFRECORD if folder else framing_of(store, names)
    if parquet:
        if arguments.preview or arguments.record is not None or arguments.split:
            raise ValueError("--preview, --record and --split aren't for Parquet files")
        return describe_parquet(parquet, names)
    if folder:
        folder.check_format()
    data = folder or index_of(names, framing)
    if arguments.split is not None and (arguments.record is None or isinstance(data, Index)):
        raise ValueError("--split goes with --record, and with a TensorFlow Datasets folder")
    if arguments.record is not None:
        return _one_record(data, framing, arguments)
    if isinstance(data, Index):
        return _summary(describe_files(data), framing, None, arguments)
    described, files = tfds.describe_folder(data)
    return _summary(files, framing, described, arguments)


def _summary(
    files: list[dict[str, Any]],
    framing: Framing,
    described: Outcome | None,
    arguments: argparse.Namespace,
) -> Outcome:
    """What a TensorFlow Datasets folder says of itself is shown in place of the stored keys."""
    paths = [file["path"] for file in files]
    sample = SoundRecords(paths, arguments.max_records, framing)
    survey, features = _survey(sample, framing)
    _add_damage(files, sample)
    is_damaged = any(file["damaged"] for file in files)
    faults = [damage.first_fault for damage in sample.damage.values()]
    skips = [f"The sample skips what it can't read, from {printable(fault)}." for fault in faults]
    records, total_bytes = (sum(file[name] for file in files) for name in ("records", "bytes"))
    compression = ", ".join(sorted({file["compression"] for file in files})) or "none"
    keys = {key.name: _describe_key(key, survey) for key in survey.keys} if survey else {}
    code = features_code(features) if keys else None
    each = f", {size(total_bytes / records)} each on disk" if records else ""
    lines = [
        f"{counted(len(files), 'file')}, {size(total_bytes)}, compression: {compression}",
        counted(records, "record") + each,
        *damage_lines(files, framing),
        *skips,
    ]
    if described:
        lines += ["", *described.lines]
    elif survey is None:
        lines += ["", f"A sampled record has no keys to show: {NOT_AN_EXAMPLE}."]
    elif code:
        lines += [
            "",
            f"In the first {counted(survey.records, 'sound record' if faults else 'record')}:",
            *_key_lines(keys, survey.records),
        ]
        lines += ["", "# import torch, uringpipe as up", code]
        if framing is Framing.TAR:
            names = arguments.files
            lines.append(f"pipe = up.TarPipe({names[0] if len(names) == 1 else names!r}, features)")
    if arguments.preview:
        found = (
            _images(enumerate(SoundRecords(paths, survey.records, framing)), survey)
            if survey
            else ()
        )
        images = list(itertools.islice(found, _PREVIEW_IMAGES))
        nothing = "nothing to preview: no key in the sample holds images"
        if images:
            draw_sheet(images, arguments.preview)
        elif is_damaged:
            lines += ["", f"There is {nothing}."]
        else:
            raise ValueError(f"there is {nothing}")
    report = {
        "records": records,
        "bytes": total_bytes,
        "compression": compression,
        "files": files,
        "sampled": survey.records if survey else 0,
        "faults": faults,
        "keys": keys,
        "features": code,
        "parquet": None,
        "tfds": described.report if described else None,
    }
    return Outcome(report, lines, BAD_DATA if is_damaged else 0)
