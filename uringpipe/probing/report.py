"""`probe`, and what it prints and returns."""

import math
import numbers
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from torch.utils.data import DataLoader

from uringpipe.machine.cores import cores_for_rank
from uringpipe.pipes.base import Pipe, pipes_in
from uringpipe.pipes.file_pipe import FilePipe
from uringpipe.pipes.reading import ReadingPipe
from uringpipe.pipes.record_pipe import RecordPipe
from uringpipe.probing.advice import Setting, diagnose, fills_cores
from uringpipe.probing.recipes import recipes_of, step_lines
from uringpipe.probing.trial import Trial, try_out
from uringpipe.streams.pipe import Rebatch

SECONDS = 5
_WIDTH = 100


@dataclass(frozen=True)
class Report:
    """What `probe` measured. docs/performance.md describes it, and `str` gives what was printed."""

    records_per_s: float
    cpu_s: dict[str, float]
    bottleneck: str
    advice: str
    records: int
    seconds: float
    other_cpu_s: float
    evidence: str
    lines: list[str] = field(repr=False)

    def __str__(self) -> str:
        return "\n".join(self.lines)


def _within(pipe: Pipe) -> list[Pipe]:
    return [] if isinstance(pipe, ReadingPipe) else pipes_in(pipe.producer.parts)


def _all_within(pipes: list[Pipe]) -> Iterator[Pipe]:
    for pipe in pipes:
        yield pipe
        yield from _all_within(_within(pipe))


def _makes_batches(pipe: Pipe) -> bool:
    if isinstance(pipe, ReadingPipe):
        return bool(pipe.options.batch_size)
    if isinstance(pipe.producer, Rebatch):
        return bool(pipe.producer.arguments.batch_size)
    return all(map(_makes_batches, _within(pipe)))


def _splits_table(pipe: Pipe) -> bool:
    """Whether a pipe of columns gives its `transform` single rows, and collates them itself."""
    if not isinstance(pipe, ReadingPipe) or isinstance(pipe, RecordPipe | FilePipe):
        return False
    return pipe.options.transform is not None and pipe.options.collate is None


def _costs(trial: Trial) -> Iterator[str]:
    costs = {**trial.stats.cpu_s, "other": trial.other_cpu_s}
    yield f"{'stage':<10}{'CPU µs/record':>15}{'share':>7}"
    for name, cpu_s in costs.items():
        if cpu_s:
            each = 1e6 * cpu_s / trial.stats.records
            share = cpu_s / sum(costs.values())
            yield f"{name:<10}{each:>15,.2f}{share:>7.0%}"


def _doubts(pipes: list[Pipe], trial: Trial, setting: Setting) -> Iterator[str]:
    if not (trial.had_idle_cores or fills_cores(trial, setting)):
        yield "Other programs kept the cores busy, so the pipe alone would be faster than this."
    windows = [p.producer.arguments.shuffle for p in pipes if isinstance(p.producer, Rebatch)]
    if (window := max(windows, default=0)) * trial.readers > trial.stats.records:
        yield (
            f"The probe ended within one window of {window:,} items, which was filled before the "
            "first batch. So the rate may be too high: give it more seconds."
        )


def _about_the_loop(pipes: list[Pipe], trial: Trial) -> str:
    """The probe runs no training step, but the user's own last pass may have had one."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "DataLoader workers make this pass")
        last = [pipe.stats() for pipe in pipes]
    ahead_s = sum(stats.producer_wait_s for stats in last)
    behind_s = sum(stats.consumer_wait_s for stats in last)
    if ahead_s > max(2 * behind_s, 0.25):
        return (
            f"In this pipe's last pass, though, your loop was the slower side: batches waited "
            f"{ahead_s:,.1f} s for it, and it waited {behind_s:,.1f} s for them. A faster pipe "
            "would gain little."
        )
    rate = trial.records_per_s
    return f"If your loop takes well under {rate:,.0f} records/s, this pipe isn't what slows it."


def checked_pipes(subject: object) -> list[Pipe]:
    dataset = subject.dataset if isinstance(subject, DataLoader) else subject
    if not hasattr(dataset, "__iter__") or isinstance(dataset, list | tuple | dict):
        pipes = []
    else:
        pipes = pipes_in([dataset])
    if not pipes:
        raise TypeError(
            f"probe takes a pipe, or a DataLoader over one, and found none in this "
            f"{type(dataset).__name__}. For files, use `uringpipe probe FILES`. For as_map(), "
            'probe the pipe itself with shuffle="global".'
        )
    return pipes


def report_on(subject: object, trial: Trial) -> Report:
    """What a trial of this pipe or loader shows. It must have counted some records."""
    outermost = checked_pipes(subject)
    pipes = list(_all_within(outermost))
    readers = [pipe.producer for pipe in pipes if isinstance(pipe, ReadingPipe)]
    ranks = max((each.sharding.rank.world_size for each in readers), default=1)
    recipes = recipes_of(pipes)
    has_images = trial.stats.cpu_s["decode"] > 0
    setting = Setting(
        cores_for_rank(ranks),
        has_batches=all(map(_makes_batches, outermost)),
        has_images=has_images,
        splits_table=not has_images and any(map(_splits_table, pipes)),
        obstacle=next((recipe.obstacle for _, recipe in recipes if recipe.obstacle), None),
    )
    found = diagnose(trial, setting)

    opening = (
        f"{trial.records_per_s:,.0f} records/s over {trial.seconds:.1f} s, with "
        f"{trial.busy_cores:.1f} of {setting.cores} cores busy. The first batch took "
        f"{trial.first_s:.2f} s."
    )
    lines = [opening, "", *_costs(trial), ""]
    for name, recipe in recipes:
        lines += step_lines(name, recipe)
    for paragraph in (
        f"Bottleneck: {found.name} ({found.evidence}).",
        f"What to try: {found.advice}",
        *_doubts(pipes, trial, setting),
        _about_the_loop(outermost, trial),
    ):
        lines += textwrap.wrap(paragraph, _WIDTH)
    return Report(
        records_per_s=trial.records_per_s,
        cpu_s=trial.stats.cpu_s,
        bottleneck=found.name,
        advice=found.advice,
        records=trial.stats.records,
        seconds=trial.seconds,
        other_cpu_s=trial.other_cpu_s,
        evidence=found.evidence,
        lines=lines,
    )


def examine(subject: Iterable[object], seconds: float) -> Report:
    """As `probe`, but it leaves the printing to its caller."""
    if not isinstance(seconds, numbers.Real) or not 0 < float(seconds) < math.inf:
        raise ValueError(f"seconds must be a positive number, not {seconds!r}")
    checked_pipes(subject)
    trial = try_out(subject, seconds)
    if not trial.stats.records:
        raise ValueError("there is nothing to probe: the pipe gives no record after a first batch")
    return report_on(subject, trial)


def probe(pipe: Iterable[object], seconds: float = SECONDS) -> Report:
    """Run a copy of a pipe, or of a DataLoader over one, and print what limits its speed.

    The pipe's epoch and state stay as they are. The seconds count from the first batch.
    """
    report = examine(pipe, seconds)
    print(report)
    return report
