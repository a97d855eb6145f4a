"""Names what limits a pipe, from where its trial spent time, and says what to change."""

from dataclasses import dataclass

from uringpipe.probing.trial import Trial

_SOURCE = ("read", "inflate", "parse")

_CHEAPER = {
    "read": "This is the speed of memory. Only more cores would raise it.",
    "inflate": "Store the files uncompressed. Or run `uringpipe index` on them and raise "
    "channel_bytes, so that more threads can inflate at once.",
    "parse": "Name only the features that you need, and store large arrays as bytes (RawFeature).",
    "decode": "Use more cores, or store the images nearer to the size that you train on.",
    "augment": "Use more cores, fewer or cheaper steps, or a smaller size.",
    "expand": "Leave decoding and augmenting until after expand, and give it only the fields that "
    "you need. Batched, Windows, Pack and Buckets work on whole columns, and so are faster than a "
    "function of one record.",
    "transform": "Make the transform cheaper, or do its work on whole batches in batch_transform.",
    "collate": "Leave collate out if the default would do, or make it cheaper.",
}
_AS_RECIPE = (
    "If the transform works on images, pass it as ImageFeature(transform=...), or give the feature "
    "layout='pillow', so that its pixels are made natively. If not, make it cheaper."
)
_AS_COLUMNS = (
    "The transform takes the table's columns apart into records, which are then collated again. "
    "Work on whole columns instead: in batch_transform, or, to drop or add rows, with "
    "rebatch(pipe, batch_size, Batched(f))."
)


@dataclass(frozen=True)
class Diagnosis:
    name: str
    evidence: str
    advice: str


@dataclass(frozen=True)
class Setting:
    """What the advice depends on, beside the trial."""

    cores: int
    has_batches: bool  # whether every pipe makes its own
    has_images: bool
    splits_table: bool = False  # whether a `transform` gets the single rows of a table
    obstacle: str | None = None  # the step of a recipe that takes the most time in Python

    @property
    def in_python(self) -> tuple[str, ...]:
        """The stages that run the user's own code."""
        always = ("expand", "transform", "collate")
        return (*always, "augment") if self.obstacle else always


def fills_cores(trial: Trial, setting: Setting) -> bool:
    return trial.cpu_s > 0.75 * setting.cores * trial.seconds


def _only_waits(cpu_s: float, seconds: float, trial: Trial) -> bool:
    """On a busy machine, work that gets little CPU may be waiting for nothing but a core."""
    return cpu_s < seconds * (0.25 if trial.had_idle_cores else 0.05)


def _cpu_share(trial: Trial, cpu_s: float) -> str:
    return f"it takes {min(cpu_s / trial.cpu_s, 1):.0%} of the CPU time"


def _of_source(trial: Trial) -> Diagnosis:
    stats = trial.stats
    waited_s = min(stats.wait_s["read"], trial.seconds * trial.readers)
    evidence = (
        f"the pipe waited for records {waited_s / trial.readers / trial.seconds:.0%} of the time"
    )
    name = max(_SOURCE, key=stats.cpu_s.__getitem__)
    is_idle = _only_waits(sum(stats.cpu_s[stage] for stage in _SOURCE), waited_s, trial)
    if stats.requests and (is_idle or trial.other_cpu_s > stats.cpu_s[name]):
        advice = (
            "Set cache_bytes, so that later epochs are local. Raise queue_depth and channel_bytes "
            "for more requests at a time, and use DataLoader workers if one core is busy with them."
        )
        return Diagnosis("network", f"{evidence}, over {stats.requests:,} requests", advice)
    if is_idle:
        advice = (
            'Raise queue_depth, use shuffle=True in place of "global", or move the files to '
            "faster storage. `uringpipe probe FILES --cold --sweep 4,16,64,256` compares depths."
        )
        return Diagnosis("storage", f"{evidence}, and reading used little CPU", advice)
    return Diagnosis(
        name, f"{evidence}, and {_cpu_share(trial, stats.cpu_s[name])}", _CHEAPER[name]
    )


def _of_python(trial: Trial, setting: Setting) -> Diagnosis:
    tries = ["Give the pipe the batch_size, and a DataLoader batch_size=None."]
    if setting.has_batches:
        tries = ["Use a larger batch_size."]
    if trial.workers:
        tries.append("Try num_workers=0: a pipe uses all the cores without them.")
    tries.append("If a .map() or collate_fn is slow, move its work to the pipe's transform.")
    if setting.splits_table:
        tries.append(_AS_COLUMNS)
    evidence = "the time goes to handing batches over, or to code that runs after the pipe"
    return Diagnosis("python", evidence, " ".join(tries))


def _of_stage(name: str, trial: Trial, setting: Setting) -> Diagnosis:
    cpu_s = trial.stats.cpu_s[name]
    evidence = _cpu_share(trial, cpu_s)
    if name not in setting.in_python:
        return Diagnosis(name, evidence, _CHEAPER[name])
    if _only_waits(cpu_s, trial.seconds * trial.readers, trial):
        return Diagnosis(
            name,
            f"it takes longest, but keeps only {cpu_s / trial.seconds:.2f} cores busy",
            "It waits for something, such as a file, a lock, a server or a free core. Do that once "
            "beforehand, or use more DataLoader workers, so that more calls wait at once.",
        )
    tries = [_CHEAPER[name]]
    if name == "transform" and setting.has_images:
        tries = [_AS_RECIPE]
    elif name in ("transform", "collate") and setting.splits_table:
        tries = [_AS_COLUMNS]
    elif name == "augment":
        tries = [
            f"Most of it is in the step {setting.obstacle}, which runs in Python. Replace it with "
            "one that docs/images.md lists as native, or put it after the crop and the resize."
        ]
    if trial.had_idle_cores and not fills_cores(trial, setting) and trial.readers < setting.cores:
        tries.append(
            "Cores are idle, as one process runs Python on one core at a time: use a DataLoader "
            f"with batch_size=None and num_workers={setting.cores}."
        )
    return Diagnosis(name, evidence, " ".join(tries))


def diagnose(trial: Trial, setting: Setting) -> Diagnosis:
    cpu_s = trial.stats.cpu_s
    wait_s = trial.stats.wait_s
    half_s = trial.seconds * trial.readers / 2
    if wait_s["read"] > half_s:
        return _of_source(trial)
    costliest = max(cpu_s, key=cpu_s.__getitem__)
    if fills_cores(trial, setting) and cpu_s[costliest] > trial.other_cpu_s:
        return _of_stage(costliest, trial, setting)
    # Otherwise the limit is the stage that holds its threads longest, however little it computes.
    # Images spread over all the cores while one thread waits for them.
    held_s = {name: cpu_s[name] + wait_s[name] for name in setting.in_python}
    images = max(("decode", "augment"), key=cpu_s.__getitem__)
    spread_s = sum(wait_s[n] + cpu_s[n] / setting.cores for n in ("decode", "augment"))
    held_s[images] = max(spread_s, held_s.get(images, 0.0))
    name = max(held_s, key=held_s.__getitem__)
    return _of_stage(name, trial, setting) if held_s[name] > half_s else _of_python(trial, setting)
