"""Stored states of rebatch and of an endless mix. They are never regenerated; add to them."""

import json
from itertools import islice

import pytest
import torch
from data_sets import ID, ROOT, plain
from stream_sets import explode, jitter

import uringpipe as up

SAMPLES = ROOT / "tests/samples"


def with_tokens(record):
    number = int(record["id"])
    return {"id": record["id"], "ids": torch.arange(number % 7) + 10 * number}


def records(kind="plain", **options):
    return up.ExamplePipe(SAMPLES / kind, ID, shuffle=True, transform=with_tokens, **options)


def mixed(num_batches):
    return up.mix([records(), records("gzip", seed=1)], [2, 1], num_batches=num_batches, seed=4)


PIPES = {
    "filter": lambda: up.rebatch(records(), 9, explode, shuffle=20, transform=jitter, seed=1),
    "windows": lambda: up.rebatch(
        records(rank=1, world_size=2), 5, up.Windows(2, pad=True), shuffle=7, num_batches=9
    ),
    "split": lambda: up.rebatch(mixed(None), 2, up.Pack(5, "ids", eos=1), num_batches=9),
    "whole": lambda: up.rebatch(
        mixed(50), 2, up.Pack(8, "ids", split=False), shuffle=3, num_batches=9
    ),
    "endless mix": lambda: mixed(None),
}


def beginnings(pipe):
    """Of the next two passes."""
    return [plain(list(islice(pipe, 3))) for _ in range(2)]


@pytest.mark.parametrize(
    "line",
    (SAMPLES / "stream-states-v1.jsonl").read_text().splitlines(),
    ids=lambda line: line[:36],
)
def test_states(line):
    case = json.loads(line)
    pipe = PIPES[case["pipe"]]()
    pipe.load_state_dict(case["state"])
    assert beginnings(pipe) == case["batches"]
