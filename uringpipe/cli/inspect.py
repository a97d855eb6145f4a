"""Show what files hold, and a features dict to paste.

Counts cover all the files. Keys, types and lengths come from the first sound records.
"""

import argparse
import itertools
from collections.abc import Iterator
from typing import Any

import torch

from uringpipe.cli.index import damage_lines, describe_files, index_of
from uringpipe.cli.output import BAD_DATA, FILES_HELP, Outcome, counted, positive, size, table
from uringpipe.cli.preview import draw_sheet
from uringpipe.cli.sound_records import SoundRecords
from uringpipe.cli.survey import Key, Survey
from uringpipe.engine.table import NOT_AN_EXAMPLE
from uringpipe.errors import ParseError, printable
from uringpipe.features import FixedLenFeature, ImageFeature, SequenceFeature, VarLenFeature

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
        changed = [n for n in ("mode", "interpolation") if getattr(spec, n) != getattr(_IMAGE, n)]
        options = "".join(f', {name}="{getattr(spec, name)}"' for name in changed)
        return f"up.ImageFeature({spec.size}{options})"
    return str(spec) if isinstance(spec, torch.dtype) else "bytes"


def _features_code(survey: Survey) -> str:
    features = survey.suggested_features(_IMAGE)
    entries = [f"    {name!r}: {_code(spec)}," for name, spec in features.items()]
    return "\n".join(["features = {", *entries, "}"])


def _example(key: Key) -> str:
    if key.holds_images:
        return ", ".join(sorted(map(str, key.image_formats))) + " image"
    values = (f"{v:.6g}" if isinstance(v, float) else repr(v) for v in key.example or ())
    text = ", ".join(values) + ", ..." * (key.lengths.high > 4)
    return text if len(text) <= 40 else text[:37] + "..."


def _describe_key(key: Key, survey: Survey) -> dict[str, Any]:
    return {
        "type": key.type_name,
        "feature_list": True in key.in_lists,
        "length": key.lengths.as_list(),
        "steps": key.steps.as_list(),
        "value_bytes": key.value_bytes.as_list(),
        "present": key.present / survey.records,
        "image": key.holds_images,
        "mask": survey.holds_masks(key),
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
    for number, record in enumerate(SoundRecords(paths, survey.records)):
        for name in names:
            first = record.get(name)
            while isinstance(first, list):
                first = first[0] if first else None
            if first:
                yield f"{number} {name}" if len(names) > 1 else f"record {number}", first


def _survey(sample: SoundRecords) -> Survey | None:
    try:
        return Survey.of(sample)
    except ParseError:
        return None


def _add_damage(files: list[dict[str, Any]], sample: SoundRecords) -> None:
    """The index doesn't check payloads, so the sample may have met damage that it missed."""
    for file in files:
        if damage := sample.damage.get(file["path"]):
            missed = max(0, damage.records - file["damaged"])
            file["damaged"] += missed
            file["records"] = max(0, file["records"] - missed)


def run(arguments: argparse.Namespace) -> Outcome:
    index = index_of(arguments.files)
    files, paths = describe_files(index), index.snapshot.paths
    sample = SoundRecords(paths, arguments.max_records)
    survey = _survey(sample)
    _add_damage(files, sample)
    is_damaged = any(file["damaged"] for file in files)
    faults = [damage.first_fault for damage in sample.damage.values()]
    records, total_bytes = (sum(file[name] for file in files) for name in ("records", "bytes"))
    compression = ", ".join(sorted({file["compression"] for file in files}))
    keys = {key.name: _describe_key(key, survey) for key in survey.keys} if survey else {}
    code = _features_code(survey) if survey and keys else None
    lines = [
        f"{counted(len(files), 'file')}, {size(total_bytes)}, compression: {compression}",
        counted(records, "record")
        + f", {size(total_bytes / max(records, 1))} each on disk" * bool(records),
        *damage_lines(files),
        *(f"The sample skips damage, starting at {printable(fault)}." for fault in faults),
    ]
    if survey is None:
        lines += ["", f"A sampled record has no keys to show: {NOT_AN_EXAMPLE}."]
    elif code:
        lines += [
            "",
            f"In the first {counted(survey.records, 'sound record' if faults else 'record')}:",
            *_key_lines(keys, survey.records),
        ]
        lines += ["", "# import torch, uringpipe as up", code]
    if arguments.preview:
        images = (
            list(itertools.islice(_images(paths, survey), _PREVIEW_IMAGES))
            if survey and keys
            else []
        )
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
    }
    return Outcome(report, lines, BAD_DATA if is_damaged else 0)
