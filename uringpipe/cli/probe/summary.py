"""Tells what the stand-in's trials showed, as text and as JSON."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from uringpipe.cli.output import Outcome, counted, size, table
from uringpipe.cli.probe.stand_in import StandIn, why_too_small
from uringpipe.engine import jpeg
from uringpipe.engine.library import implementations
from uringpipe.errors import printable
from uringpipe.probing.report import report_on
from uringpipe.probing.trial import Trial

_STAND_IN = (
    "This measured a stand-in recipe over the files, without your transforms, which may cost far",
    "more. To measure your own pipe, use --pipe MODULE:NAME, or uringpipe.probe(pipe) in Python.",
)
_JPEG_WAYS = {
    "entry points": "by uringpipe's decoder with entry points",
    "own decoder": "by uringpipe's decoder",
    "libjpeg": "by libjpeg-turbo alone",
}


def as_json(trial: Trial) -> dict[str, Any]:
    return {
        **asdict(trial.stats),
        "bytes": trial.bytes,
        "seconds": trial.seconds,
        "records_per_s": trial.records_per_s,
        "bytes_per_s": trial.bytes / trial.seconds,
        "cpu_s": trial.cpu_s,
        "cpu_s_by_stage": trial.stats.cpu_s,
        "jpegs": trial.jpegs,
    }


def rates_table(heading: str, trials: Mapping[Any, Trial]) -> list[str]:
    rows = [
        (
            str(name),
            f"{trial.records_per_s:,.0f}",
            f"{trial.bytes / trial.seconds / 1e6:,.0f}",
            f"{trial.busy_cores:.1f}",
        )
        for name, trial in trials.items()
    ]
    return table((heading, "records/s", "MB/s out", "busy cores"), rows)


def _decoding_lines(counts: Mapping[str, int], files: Sequence[str], key: str) -> list[str]:
    """`counts` are of the JPEGs decoded in each way. `files` is empty for the generated sample."""
    if not (total := sum(counts.values())):
        cause = "they are no JPEGs" if jpeg.AVAILABLE else "this build has no libjpeg-turbo"
        return [f"The images were not decoded by libjpeg-turbo, as {cause}."]
    shares = [f"{count / total:.0%} {_JPEG_WAYS[way]}" for way, count in counts.items()]
    lines = [f"JPEGs were decoded {', and '.join(shares)}."]
    if not jpeg.INTERLEAVES:
        lines.append("A build that finds libjpeg-turbo's jpegint.h decodes them faster.")
    elif files and counts.get("own decoder") and not counts.get("entry points"):
        command = printable(shlex.join(["uringpipe", "index", *files, "--images", key]))
        lines.append(f"Crops decode faster with entry points: {command}")
    return lines


def summary(stand_in: StandIn, files: Sequence[str]) -> Outcome:
    """The bottleneck is that of the last stage's pipe, which does all that the others do."""
    trials = {name: stage.trial for name, stage in stand_in.stages.items()}
    read = trials["read"]
    last = list(stand_in.stages.values())[-1]
    code = implementations()
    amount = f"{counted(read.stats.records, 'record')} ({size(read.bytes)})"
    lines = [
        f"Read {amount} in {read.seconds:.2f} s.",
        f"Back end: {read.stats.backend}; " + "; ".join(f"{k}: {v}" for k, v in code.items()),
    ]
    if read.stats.fallback_reason:
        lines.append(f"io_uring wasn't used: {read.stats.fallback_reason}.")
    lines += ["", *rates_table("stage", trials), ""]
    if skipped := last.trial.stats.skipped:
        lines.append(f"The last pass left out {counted(skipped, 'record')} that it couldn't use.")
    if "decode" in trials:
        lines += _decoding_lines(trials["decode"].jpegs, files, stand_in.image_keys[0])
    if stand_in.unmeasured:
        lines.append(f"The later stages weren't measured: {printable(stand_in.unmeasured)}")
    lines += [*_STAND_IN, ""]

    bottleneck = None
    if too_small := why_too_small(read, last.trial):
        lines.append(f"The sample is too small to show a bottleneck: {too_small}.")
        lines.append("What to try: name more files, or larger ones.")
    elif stand_in.image_keys and "decode" not in trials:
        lines.append("No bottleneck is named, as it may well be decoding.")
    else:
        found = report_on(last.pipe, last.trial)
        bottleneck = {"name": found.bottleneck, "evidence": found.evidence, "advice": found.advice}
        lines += found.lines
    report = {
        **as_json(read),
        **code,
        "stages": {name: as_json(trial) for name, trial in trials.items()},
        "bottleneck": bottleneck,
        "stand_in": True,
        "too_small": too_small,
        "unmeasured": stand_in.unmeasured,
    }
    return Outcome(report, lines)
