"""The arguments of `uringpipe probe`, and what it does with them."""

import argparse
import math
import tempfile
from dataclasses import asdict

from uringpipe.cli.output import FILES_HELP, Outcome, not_negative, positive
from uringpipe.cli.probe import own_pipe, plot
from uringpipe.cli.probe.mixing import measure_mixing
from uringpipe.cli.probe.sample import write_sample
from uringpipe.cli.probe.stand_in import STAGE_S, StandIn
from uringpipe.cli.probe.summary import as_json, rates_table, summary
from uringpipe.engine.settings import BACKENDS
from uringpipe.options import Options

# Many cores decode the generated sample too quickly to be timed, so they go over it again.
_SAMPLE_LAPS = 16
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
    add = parser.add_argument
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
        default=Options().queue_depth,
        metavar="N",
        help="reads in flight (default: %(default)s)",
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


def _run_on(files: str | list[str], arguments: argparse.Namespace, laps: int = 1) -> Outcome:
    figure = plot.new_figure() if arguments.plot else None  # a missing extra is said at once
    stand_in = StandIn(files, arguments)
    stand_in.try_stages(laps)
    outcome = summary(stand_in, arguments.files)
    report = outcome.report
    for name in ("queue_depth", "batch_size", "workers", "shuffle"):
        report[name] = getattr(arguments, name)

    report["mixing"] = None
    if arguments.shuffle and (
        mixing := measure_mixing(stand_in.framing, stand_in.paths, stand_in.options, STAGE_S)
    ):
        report["mixing"] = asdict(mixing)
        outcome.lines.extend(["", *mixing.lines()])

    sweep = {
        depth: stand_in.read(f"depth {depth}", queue_depth=depth).trial
        for depth in arguments.sweep or ()
    }
    report["sweep"] = [{"queue_depth": depth, **as_json(trial)} for depth, trial in sweep.items()]
    if sweep:
        outcome.lines.extend(["", *rates_table("queue depth", sweep)])
    if figure:
        state = "O_DIRECT" if arguments.direct else "cold cache" if arguments.cold else "warm cache"
        title = f"Reading with {report['backend']}, {state}"
        plot.draw_sweep(figure, report["sweep"], title, arguments.plot)
    return outcome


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
        arguments.files = [arguments.shuffle, *arguments.files]
        word = "window"
    arguments.shuffle = _SHUFFLES[word]
    if arguments.files:
        return _run_on(arguments.files, arguments)
    with tempfile.TemporaryDirectory(prefix="uringpipe-") as folder:
        write_sample(folder)
        outcome = _run_on(folder, arguments, 1 if arguments.cold else _SAMPLE_LAPS)
    outcome.lines.insert(0, "No files were named, so this is a generated sample.")
    return outcome
