"""Show what files hold, and a features dict to paste.

Counts cover all the files. Keys, types and lengths come from the first records.
"""

import argparse
import itertools
from collections.abc import Iterator
from typing import Any

import torch

from uringpipe.cli.index import damage_lines, describe_files
from uringpipe.cli.output import BAD_DATA, FILES_HELP, Outcome, counted, positive, size, table
from uringpipe.cli.preview import draw_sheet
from uringpipe.cli.survey import Key, Survey
from uringpipe.engine.table import NOT_AN_EXAMPLE
from uringpipe.errors import ParseError, printable
from uringpipe.features import FixedLenFeature, ImageFeature, SequenceFeature, VarLenFeature
from uringpipe.pipes.infer import sample
from uringpipe.pipes.record_pipe import RecordPipe

_IMAGE = ImageFeature((224, 224))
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


def _code(spec: Any) -> str:
    if isinstance(spec, VarLenFeature | SequenceFeature):
        return f"up.{type(spec).__name__}({_code(spec.item)})"
    if isinstance(spec, FixedLenFeature):
        return f"up.FixedLenFeature({spec.shape}, {_code(spec.dtype)})"
    if isinstance(spec, ImageFeature):
        return f"up.ImageFeature({spec.size})"
    return str(spec) if isinstance(spec, torch.dtype) else "bytes"


def _features_code(survey: Survey) -> str:
    entries = [f"    {name!r}: {_code(spec)}," for name, spec in survey.features(_IMAGE).items()]
    return "\n".join(["features = {", *entries, "}"])


def _example(key: Key) -> str:
    if key.holds_images:
        return ", ".join(sorted(map(str, key.image_formats))) + " image"
    values = (f"{v:.6g}" if isinstance(v, float) else repr(v) for v in key.example or ())
    text = ", ".join(values) + ", ..." * (key.lengths.high > 4)
    return text if len(text) <= 40 else text[:37] + "..."


def _describe_key(key: Key, records: int) -> dict[str, Any]:
    return {
        "type": key.type_name,
        "feature_list": True in key.in_lists,
        "length": key.lengths.as_list(),
        "steps": key.steps.as_list(),
        "value_bytes": key.value_bytes.as_list(),
        "present": key.present / records,
        "image": key.holds_images,
        "example": _example(key),
    }


def _range(bounds: list[int] | None) -> str:
    return "" if bounds is None else "-".join(f"{n:,}" for n in sorted(set(bounds)))


def _key_lines(keys: dict[str, dict[str, Any]], records: int) -> list[str]:
    rows = [
        (
            printable(name),
            key["type"] + f" in {_range(key['steps'])} steps" * key["feature_list"],
            _range(key["length"]),
            _range(key["value_bytes"]),
            f"{round(key['present'] * records):,}/{records:,}",
            key["example"],
        )
        for name, key in keys.items()
    ]
    return table(("key", "type", "length", "bytes each", "present", "example"), rows, 6)


def _images(paths: list[str], survey: Survey) -> Iterator[tuple[str, bytes]]:
    names = [key.name for key in survey.keys if key.holds_images]
    for number, record in enumerate(sample(paths, survey.records)):
        for name in names:
            first = record.get(name)
            while isinstance(first, list):
                first = first[0] if first else None
            if first:
                yield f"{number} {name}" if len(names) > 1 else f"record {number}", first


def _survey(paths: list[str], max_records: int) -> Survey | None:
    try:
        return Survey.of(paths, max_records)
    except ParseError:
        return None


def run(arguments: argparse.Namespace) -> Outcome:
    index = RecordPipe(arguments.files)._index()
    files, paths = describe_files(index), index.snapshot.paths
    survey = _survey(paths, arguments.max_records)
    records, total_bytes = (sum(file[name] for file in files) for name in ("records", "bytes"))
    compression = ", ".join(sorted({file["compression"] for file in files}))
    keys = {key.name: _describe_key(key, survey.records) for key in survey.keys} if survey else {}
    code = _features_code(survey) if survey and keys else None
    lines = [
        f"{counted(len(files), 'file')}, {size(total_bytes)}, compression: {compression}",
        counted(records, "record")
        + f", {size(total_bytes / max(records, 1))} each on disk" * bool(records),
        *damage_lines(files),
    ]
    if survey is None:
        lines += ["", f"A sampled record has no keys to show: {NOT_AN_EXAMPLE}."]
    elif code:
        lines += [
            "",
            f"In the first {counted(survey.records, 'record')}:",
            *_key_lines(keys, survey.records),
        ]
        lines += ["", "# import torch, uringpipe as up", code]
    if arguments.preview:
        images = (
            list(itertools.islice(_images(paths, survey), _PREVIEW_IMAGES))
            if survey and keys
            else []
        )
        if not images:
            raise ValueError("there is nothing to preview: no key in the sample holds images")
        draw_sheet(images, arguments.preview)
    report = {
        "records": records,
        "bytes": total_bytes,
        "compression": compression,
        "files": files,
        "sampled": survey.records if survey else 0,
        "keys": keys,
        "features": code,
    }
    return Outcome(report, lines, BAD_DATA if index.damaged.any() else 0)
