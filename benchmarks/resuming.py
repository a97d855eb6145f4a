"""What a shuffled pass reads when it is resumed, beside what it still has to hand over."""

import time
from itertools import islice
from typing import Any

import tfds_data
import torch
from timing import medians, print_table

import uringpipe as up

_WINDOW_BYTES = 16 << 20
_RANKS, _SHARE_DONE = 2, 0.8


def _resumed(pipe: Any, state: dict[str, Any], rounds: int) -> list[str]:
    def first_batch_s() -> float:
        start = time.perf_counter()
        pipe.load_state_dict(state)
        next(iter(pipe))
        return time.perf_counter() - start

    wait_s = medians({"wait": first_batch_s}, rounds)["wait"]
    pipe.load_state_dict(state)
    rest_bytes = sum(int(batch["bytes"].sum()) for batch in pipe)
    again = (pipe.stats().bytes_read - rest_bytes) / _WINDOW_BYTES
    return [f"{rest_bytes / 2**20:,.0f} MiB", f"{again:.2f}", f"{wait_s * 1e3:,.0f} ms"]


def run(rounds: int) -> None:
    folder, rows = tfds_data.folder("photographs_jpeg"), []
    sizes = [len(payload) + 16 for payload in up.RecordPipe(f"{folder}/*.tfrecord-*")]
    options: dict[str, Any] = {
        "batch_size": 16,
        "shuffle": True,
        "shuffle_bytes": _WINDOW_BYTES,
        "transform": lambda record: {"bytes": sizes[record["id"]]},
    }
    label = {"id": up.FixedLenFeature((), torch.int64)}
    pipes = {
        "`TfdsPipe`": up.TfdsPipe(folder, "train", ["id"], **options),
        "`index=False`": up.ExamplePipe(f"{folder}/*.tfrecord-*", label, index=False, **options),
        "an index": up.ExamplePipe(f"{folder}/*.tfrecord-*", label, **options),
    }
    steps = int(_SHARE_DONE * len(sizes) / _RANKS / options["batch_size"])
    for name, pipe in pipes.items():
        ranks = [pipe.replace(rank=rank, world_size=_RANKS) for rank in range(_RANKS)]
        states = []
        for own in ranks:
            sum(1 for _ in islice(own, steps))
            states.append(own.state_dict())
        rows.append([name, "its own", *_resumed(ranks[1], states[1], rounds)])
        rows.append([name, "another rank's", *_resumed(ranks[1], states[0], rounds)])
        if pipe.options.index:
            alone = pipe.replace(rank=0, world_size=1)
            rows.append([name, "of two ranks, on one", *_resumed(alone, states[0], rounds)])
    print("\nTarget: from its own state, a pass reads at most one window more than the rest.")
    print_table(
        ["Shuffled, with", "State", "The rest", "Windows read besides", "First batch"], rows
    )
