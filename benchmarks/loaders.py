"""The calls that people type: DataLoader, workers and single records, each in a steady state."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import repeat
from typing import Any

import data
import peers
from decoding_graph import decoded
from serve import BATCH_SIZE, steady_rate
from timing import beside_a_busy_thread, medians, print_table, short
from torch.utils.data import DataLoader, IterableDataset, RandomSampler
from torch.utils.data.datapipes.iter import IterableWrapper
from with_uringpipe import counted, make_pipe

from uringpipe.compat.utfrecord.async_reader import IoUringTfrecordReaderParsed

PEERS = ("tfrecord", "torchdata")

_SECONDS = 3.0
_REPEATS = 120  # of the list of files, so that no pass ends
_STATED_ELSEWHERE = ("the pipe alone", "the batching pipe")

Run = Callable[[], float]


def _files(workload: str) -> list[str]:
    return data.shards(workload) * _REPEATS


def _steady(start: Callable[[], Any]) -> Run:
    return lambda: steady_rate(start(), _SECONDS)


def _batches(workload: str, wrap: Callable[[Any], Any], batch_size: int | None) -> Run:
    pipe = make_pipe(workload, _files(workload), batch_size=batch_size)
    return _steady(lambda: counted(workload, wrap(pipe)))


def _direct(workload: str) -> Run:
    return _batches(workload, iter, BATCH_SIZE)


def _single(workload: str) -> Run:
    pipe = make_pipe(workload, _files(workload), batch_size=None)
    return _steady(lambda: zip(repeat(1), pipe))


def _collated(workload: str, workers: int) -> Run:
    return _batches(workload, partial(DataLoader, batch_size=BATCH_SIZE, num_workers=workers), None)


def _sent(workload: str, mapped: bool = False) -> Run:
    def wrap(pipe: Any) -> Any:
        return DataLoader(pipe.map(dict) if mapped else pipe, batch_size=None, num_workers=2)

    return _batches(workload, wrap, BATCH_SIZE)


def _looked_up(workload: str, batch_size: int | None) -> Run:
    """Without a `batch_size`, the loader asks for `dataset[i]`."""
    dataset = make_pipe(workload, data.shards(workload)).as_map()
    sampler = RandomSampler(dataset, replacement=True, num_samples=1 << 40)
    return _steady(
        lambda: zip(repeat(batch_size or 1), DataLoader(dataset, batch_size, sampler=sampler))
    )


class _Nothing(IterableDataset[Any]):
    def __iter__(self) -> Iterator[Any]:
        return repeat(None)


def _graph() -> Any:
    files = IterableWrapper(_files("images")).sharding_filter()
    return decoded(IoUringTfrecordReaderParsed(files, ["image", "label"], queue_depth=32))


def _pairs(readers: dict[str, peers.Reader]) -> Iterator[tuple[str, str, Run, Run, float | None]]:
    def peer(name: str, workload: str, files: list[str]) -> Run:
        request = {"workload": workload, "variant": "2 workers", "seconds": _SECONDS}
        return partial(readers[name].ask, files=files, **request)

    for name in ("images", "tokens", "tabular") if "tfrecord" in readers else ():
        call, theirs = (
            "`DataLoader(pipe, 256, num_workers=2)`",
            peer("tfrecord", name, _files(name)),
        )
        yield f"{call}, `{name}`", "`tfrecord` in that loader", _collated(name, 2), theirs, 4
    call = "`DataLoader(batching pipe, None, num_workers=2)`"
    for name, target in (("images", 0.6), ("arrays", 0.4), ("tokens", 0.35)):
        yield f"{call}, `{name}`", "the pipe alone", _sent(name), _direct(name), target
    yield (
        "the same after a `.map()`, `tokens`",
        "the pipe alone",
        _sent("tokens", True),
        _direct("tokens"),
        None,
    )
    empty = _steady(lambda: zip(repeat(BATCH_SIZE), DataLoader(_Nothing(), None, num_workers=2)))
    yield f"{call}, `tabular`", "that loader sending nothing", _sent("tabular"), empty, None
    call = "`DataLoader(pipe, 256)`, `tabular`"
    yield call, "single records", _collated("tabular", 0), _single("tabular"), 0.75
    yield (
        "single records, `images`",
        "the batching pipe",
        _single("images"),
        _direct("images"),
        0.65,
    )
    call = "`DataLoader(pipe.as_map(), 256)`, `tokens`"
    in_batches = _looked_up("tokens", BATCH_SIZE)
    yield call, "the batching pipe", in_batches, _direct("tokens"), None
    yield "`dataset[i]` of `as_map()`", "that loader", _looked_up("tokens", None), in_batches, None
    busy = partial(beside_a_busy_thread, _direct("tokens"))
    yield (
        "beside a thread that spins in Python, `tokens`",
        "the pipe alone",
        busy,
        _direct("tokens"),
        None,
    )
    if "torchdata" in readers:
        theirs = peer("torchdata", "graph", _files("images"))
        yield "the `utfrecord` example", "torchdata's reader", _steady(_graph), theirs, None


def _row(
    call: str, against: str, own: Run, other: Run, target: float | None, rounds: int
) -> list[str]:
    a, b = medians({"own": own, "other": other}, rounds).values()
    verdict = "" if target is None else f"{target:g}x" + ", missed" * (a / b < target)
    shown = against if against in _STATED_ELSEWHERE else f"{against}: {short(b)}"
    return [call, short(a), shown, f"**{a / b:.2f}x**", verdict]


def run(rounds: int) -> None:
    with ExitStack() as stack:
        readers = {name: peers.Reader(name) for name in PEERS if name in peers.present()}
        for reader in readers.values():
            stack.callback(reader.close)
        rows = (_row(*pair, rounds) for pair in _pairs(readers))
        print_table(("Call", "Records/s", "Against", "Result", "Target"), rows)
