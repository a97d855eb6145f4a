"""Data and pipes for the tests of rebatch."""

import json

import numpy as np
import torch
from data_sets import ID, plain

import uringpipe as up

TOKENS = {**ID, "ids": up.VarLenFeature(torch.int32)}


def write_documents(path, lengths, first=0):
    """Every token is different and above 9. Returns each document's."""
    documents = np.split(np.arange(sum(lengths)) + 10 + 100_000 * first, np.cumsum(lengths)[:-1])
    with up.RecordWriter(path) as writer:
        for number, tokens in enumerate(documents, 1000 * first):
            writer.write({"id": number, "ids": tokens})
    return [tokens.tolist() for tokens in documents]


def varied(count, seed=0, most=12):
    return np.random.default_rng(seed).integers(0, most, count).tolist()


def explode(record, rng):
    """None to three items for a record."""
    number = int(record["id"])
    return ({"id": 10 * number + n, "draw": int(rng.integers(999))} for n in range(number % 4))


def jitter(item, rng):
    return {**item, "jitter": int(rng.integers(999))}


def passes(pipe, count):
    return [plain(list(pipe)) for _ in range(count)]


def stored(pipe):
    return json.loads(json.dumps(pipe.state_dict()))


def check_every_resume(make):
    """From before, within and after the second pass."""
    pipe = make()
    list(pipe)
    states, second = [stored(pipe)], []
    for batch in pipe:
        second.append(plain(batch))
        states.append(stored(pipe))
    after, third = stored(pipe), plain(list(pipe))
    assert len(second) > 2 and second != third
    for done, state in enumerate(states):
        resumed = make()
        resumed.load_state_dict(state)
        assert stored(resumed) == state and len(json.dumps(state)) < 2500
        assert passes(resumed, 2) == [second[done:], third], done
    resumed = make()
    resumed.load_state_dict(after)
    assert plain(list(resumed)) == third
