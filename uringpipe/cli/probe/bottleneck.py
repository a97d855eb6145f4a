"""Names what limits a pipeline, from its stages' rates, waits and CPU time."""

from dataclasses import dataclass

from uringpipe.cli.output import counted, size
from uringpipe.cli.probe.measure import Measurement
from uringpipe.probing.advice import Diagnosis

# Below these, starting threads or workers and touching new memory outweigh the work itself.
_LEAST_RECORDS, _LEAST_BYTES = 1000, 32_000_000
_LEAST_S, _LEAST_WITH_WORKERS_S = 0.25, 1.0


@dataclass(frozen=True)
class Circumstances:
    cores: int
    workers: int
    direct: bool
    random_reads: bool
    inflate: str


def _of_network(read: Measurement, busy: str) -> Diagnosis:
    stats = read.stats
    evidence = (
        f"{counted(stats.requests, 'request')} brought {size(stats.bytes_fetched)}"
        + f", {stats.retries:,} had to be made again" * bool(stats.retries)
        + f", and {busy}"
    )
    tries = ["cache_bytes, so that later epochs are local"]
    if read.busy_cores < 0.75:
        tries += ["a larger queue_depth and channel_bytes", "a machine nearer to the data"]
    else:
        tries += ["DataLoader workers, as one process's requests all run on one core"]
    return Diagnosis("network", evidence, ", or ".join(tries))


def _of_reading(read: Measurement, setting: Circumstances) -> Diagnosis:
    busy = f"{read.busy_cores:.1f} of {setting.cores} cores were busy"
    stats = read.stats
    if setting.workers and stats.consumer_wait_s < read.seconds / 2:
        return Diagnosis(
            "workers",
            "the workers spent most of the time starting and sending batches, not waiting for data",
            "a larger batch_size, or persistent_workers=True, to send and start less often",
        )
    if stats.producer_wait_s > max(stats.consumer_wait_s, read.seconds / 4):
        return Diagnosis(
            "python",
            f"batches waited to be taken {stats.producer_wait_s / read.seconds:.0%} of the time",
            "use a larger batch_size",
        )
    if stats.bytes_fetched and (read.busy_cores < 0.75 or read.bytes <= 1.05 * stats.bytes_read):
        return _of_network(read, busy)
    if read.busy_cores < 0.75:
        tries = ["a deeper queue (--sweep 1,4,16,64,256 compares them)"]
        tries += ["shuffle=True, which reads whole blocks"] * setting.random_reads
        tries += ["direct=True"] * (not setting.direct) + ["faster storage"]
        return Diagnosis("storage", f"only {busy} while reading", ", or ".join(tries))
    if read.bytes > 1.05 * stats.bytes_read:
        tries = [
            "store the files uncompressed",
            "split them into more files, which inflate in parallel",
        ]
        tries += ["build uringpipe with ISA-L"] * (setting.inflate == "zlib")
        return Diagnosis("inflate", f"the files are compressed, and {busy}", ", or ".join(tries))
    return Diagnosis(
        "read",
        f"{busy} copying and checking bytes, and no later stage costs more",
        "this is the speed of memory, so only more cores would raise it",
    )


def why_too_small(stages: dict[str, Measurement], setting: Circumstances) -> str | None:
    """Why these passes can't show a bottleneck, or None if they can."""
    read = stages["read"]
    if read.records < _LEAST_RECORDS and read.bytes < _LEAST_BYTES:
        return (
            f"it has {counted(read.records, 'record')} ({size(read.bytes)}), and at least "
            f"{counted(_LEAST_RECORDS, 'record')} or {size(_LEAST_BYTES)} are needed"
        )
    longest_s = max(stage.seconds for stage in stages.values())
    least_s = _LEAST_WITH_WORKERS_S if setting.workers else _LEAST_S
    if longest_s < least_s:
        return (
            f"the longest pass took {longest_s:.3f} s, and starting up distorts a pass of "
            f"under {least_s:g} s"
        )
    return None


def diagnose(stages: dict[str, Measurement], setting: Circumstances) -> Diagnosis:
    """Each stage includes those before it, so its cost is the time that it adds to a record."""
    costs, before = {}, 0.0
    for name, stage in stages.items():
        each = stage.seconds / max(stage.records, 1)
        costs[name], before = each - before, max(each, before)
    name = max(costs, key=costs.__getitem__)
    if name == "read":
        return _of_reading(stages["read"], setting)
    evidence = (
        f"it takes {costs[name] / before:.0%} of a record's time, with "
        f"{stages[name].busy_cores:.1f} of {setting.cores} cores busy"
    )
    advice = (
        "probe your own pipe, as this limits it only if it runs at about "
        f"{stages[name].records_per_s:,.0f} records/s"
    )
    return Diagnosis(name, evidence, advice)
