"""The arguments of `uringpipe probe`, and what it does with them."""

import argparse
import math
import tempfile
import warnings
from dataclasses import asdict
from typing import Any

from uringpipe.cli.inspect.survey import Findings
from uringpipe.cli.output import FILES_HELP, Outcome, counted, not_negative, positive, size, table
from uringpipe.cli.probe import own_pipe, plot
from uringpipe.cli.probe.bottleneck import Circumstances, diagnose, why_too_small
from uringpipe.cli.probe.images import decoding_lines
from uringpipe.cli.probe.measure import Measurement, evict, measure
from uringpipe.cli.probe.mixing import measure_mixing
from uringpipe.cli.probe.sample import write_sample
from uringpipe.engine.library import implementations
from uringpipe.engine.settings import BACKENDS
from uringpipe.errors import ParseError
from uringpipe.features import ImageFeature
from uringpipe.machine.cores import usable_cores
from uringpipe.options import Options
from uringpipe.pipes.example_pipe import ExamplePipe
from uringpipe.pipes.record_pipe import RecordPipe
from uringpipe.probing.advice import Diagnosis
from uringpipe.sources.tfrecord.sample import sample
from uringpipe.storage.paths import is_url

_STAGE_S = 3.0
# Many cores decode the generated sample too quickly to be timed, so they go over it again.
_SAMPLE_DECODES = 16
_STAND_IN = (
    "This measured a stand-in recipe over the files, without your transforms, which may cost far",
    "more. To measure your own pipe, use --pipe MODULE:NAME, or uringpipe.probe(pipe) in Python.",
)
_TRAINING_CROP = ImageFeature((224, 224), crop="random_resized", flip=True)
_SHUFFLES: dict[str | None, bool | str] = {
    None: False,
    "false": False,
    "true": True,
    "window": True,
    "global": "global",
}


def _depths(text: str) -> list[int]:
    return [positive(part) for part in text.rstrip(", ").split(",")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, depth = parser.add_argument, Options().queue_depth
    add("files", nargs="*", metavar="FILES", help=FILES_HELP)
    add(
        "--pipe",
        type=own_pipe.module_and_name,
        metavar="MODULE:NAME",
        help="your own pipe or DataLoader, or a function that returns one, in place of FILES",
    )
    add(
        "--queue-depth",
        type=positive,
        default=depth,
        metavar="N",
        help=f"reads in flight (default: {depth})",
    )
    add("--backend", choices=BACKENDS, default="auto", help="how to read (default: auto)")
    add(
        "--batch-size",
        type=positive,
        default=256,
        metavar="N",
        help="records in a batch (default: 256)",
    )
    add(
        "--workers",
        type=not_negative,
        default=0,
        metavar="N",
        help="DataLoader workers (default: 0)",
    )
    add(
        "--shuffle",
        nargs="?",
        const="window",
        metavar="global",
        help="shuffle in a window, or globally, and report how well that mixes",
    )
    add("--direct", action="store_true", help="read with O_DIRECT")
    add("--cold", action="store_true", help="evict the files from the page cache before each pass")
    add(
        "--seconds",
        type=positive,
        default=math.inf,
        metavar="N",
        help="end each pass after N seconds (with --pipe: run for that long, by default 5)",
    )
    add("--sweep", type=_depths, metavar="1,2,4,...", help="compare reading at these queue depths")
    add("--plot", metavar="OUT.png", help="draw the sweep")


class _Probe:
    def __init__(self, files: Any, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self.image_keys: list[str] = []
        names = ("queue_depth", "backend", "batch_size", "direct")
        self.options = {name: getattr(arguments, name) for name in names}
        self.options.update(shuffle=arguments.shuffle, rank=0, world_size=1)
        self.paths = RecordPipe(files, **self.options)._look().snapshot.paths

    def _measure(self, pipe: Any, name: str, seconds: float) -> Measurement:
        if self._arguments.cold:
            if self._arguments.workers or self._arguments.shuffle:
                len(pipe)  # building the index later would warm the files again
            evict([path for path in self.paths if not is_url(path)])
        return measure(pipe, name, self._arguments.workers, min(seconds, self._arguments.seconds))

    def read(self, name: str = "read", **options: Any) -> Measurement:
        return self._measure(RecordPipe(self.paths, **self.options | options), name, math.inf)

    def _parse(
        self, name: str, survey: Findings, image: ImageFeature | None, laps: int = 1
    ) -> Measurement:
        def attempt(exact: bool) -> Measurement:
            pipe = ExamplePipe(self.paths * laps, survey.features(image, exact), **self.options)
            return self._measure(pipe, name, _STAGE_S)

        try:
            return attempt(exact=True)
        except ParseError:
            return attempt(exact=False)

    def stages(self, decodes: int) -> dict[str, Measurement]:
        stages = {"read": self.read()}
        try:
            survey = Findings.of(sample(self.paths, 100))
            if survey.features(None):
                stages["parse"] = self._parse("parse", survey, None)
            self.image_keys = [key.name for key in survey.keys if key.holds_images]
            if self.image_keys:
                stages["decode"] = self._parse("decode", survey, _TRAINING_CROP, decodes)
        except (ParseError, ModuleNotFoundError) as error:
            cause = str(error).strip().rpartition("\n")[2]
            warnings.warn(f"the later stages weren't measured: {cause}", stacklevel=1)
        return stages


def _rates(stage: Measurement) -> tuple[str, ...]:
    rates = f"{stage.records_per_s:,.0f}", f"{stage.bytes / stage.seconds / 1e6:,.0f}"
    return *rates, f"{stage.busy_cores:.1f}"


def _summary(
    stages: dict[str, Measurement], diagnosis: Diagnosis | None, code: dict[str, str]
) -> list[str]:
    read = stages["read"]
    lines = [
        f"Read {counted(read.records, 'record')} ({size(read.bytes)}) in {read.seconds:.2f} s.",
        f"Back end: {read.stats.backend}; " + "; ".join(f"{k}: {v}" for k, v in code.items()),
    ]
    if read.stats.fallback_reason:
        lines.append(f"io_uring wasn't used: {read.stats.fallback_reason}.")
    rows = [(name, *_rates(stage)) for name, stage in stages.items()]
    lines += ["", *table(("stage", "records/s", "MB/s out", "busy cores"), rows)]
    lines += ["", *_STAND_IN]
    if diagnosis:
        lines += [
            f"The stand-in's bottleneck: {diagnosis.name} ({diagnosis.evidence}).",
            f"What to try: {diagnosis.advice}.",
        ]
    return lines


def _run_on(files: Any, arguments: argparse.Namespace, decodes: int = 1) -> Outcome:
    figure = plot.new_figure() if arguments.plot else None
    probe, code = _Probe(files, arguments), implementations()
    stages = probe.stages(decodes)
    sweep = {
        depth: probe.read(f"depth {depth}", queue_depth=depth) for depth in arguments.sweep or ()
    }
    mixing = measure_mixing(probe.paths, probe.options, _STAGE_S) if arguments.shuffle else None
    random_reads = arguments.shuffle == "global"
    setting = Circumstances(
        usable_cores(), arguments.workers, arguments.direct, random_reads, code["inflate"]
    )
    too_small = why_too_small(stages, setting)
    diagnosis = None if too_small else diagnose(stages, setting)

    lines = _summary(stages, diagnosis, code)
    if "decode" in stages:
        lines += ["", *decoding_lines(stages["decode"].jpegs, arguments.files, probe.image_keys[0])]
    if mixing:
        lines += ["", *mixing.lines()]
    if too_small:
        lines += [
            "",
            f"The sample is too small to show a bottleneck: {too_small}.",
            "What to try: name more files, or larger ones.",
        ]
    if sweep:
        rows = [(str(depth), *_rates(stage)) for depth, stage in sweep.items()]
        lines += ["", *table(("queue depth", "records/s", "MB/s", "busy cores"), rows, 0)]
    sweep_report = [{"queue_depth": depth, **stage.report()} for depth, stage in sweep.items()]
    if figure:
        state = "O_DIRECT" if arguments.direct else "cold cache" if arguments.cold else "warm cache"
        title = f"Reading with {stages['read'].stats.backend}, {state}"
        plot.draw_sweep(figure, sweep_report, title, arguments.plot)
    report = {
        **stages["read"].report(),
        **code,
        **{
            name: getattr(arguments, name)
            for name in ("queue_depth", "batch_size", "workers", "shuffle")
        },
        "stages": {name: stage.report() for name, stage in stages.items()},
        "bottleneck": asdict(diagnosis) if diagnosis else None,
        "stand_in": True,
        "too_small": too_small,
        "mixing": asdict(mixing) if mixing else None,
        "sweep": sweep_report,
    }
    return Outcome(report, lines)


def _refuse_options_of_stand_in(arguments: argparse.Namespace) -> None:
    add_arguments(parser := argparse.ArgumentParser())
    for name, default in vars(parser.parse_args([])).items():
        if name not in ("pipe", "seconds") and getattr(arguments, name) != default:
            flag = "FILES" if name == "files" else f"--{name.replace('_', '-')}"
            raise ValueError(f"--pipe runs your pipe with its own options: leave out {flag}")


def run(arguments: argparse.Namespace) -> Outcome:
    if arguments.pipe:
        _refuse_options_of_stand_in(arguments)
        return own_pipe.run(arguments)
    if arguments.plot and not arguments.sweep:
        raise ValueError("--plot draws a sweep: add --sweep 1,2,4,8,16,32,64")
    word = arguments.shuffle and arguments.shuffle.lower()
    if word not in _SHUFFLES:  # the flag stood alone, and took the first file for its value
        arguments.files, word = [arguments.shuffle, *arguments.files], "window"
    arguments.shuffle = _SHUFFLES[word]
    if arguments.files:
        return _run_on(arguments.files, arguments)
    with tempfile.TemporaryDirectory(prefix="uringpipe-") as folder:
        write_sample(folder)
        outcome = _run_on(folder, arguments, 1 if arguments.cold else _SAMPLE_DECODES)
    outcome.lines.insert(0, "No files were named, so this is a generated sample.")
    return outcome
