"""A rank's own state says where its open files stood, so resuming reads little again."""

import gzip
import json
import random
from itertools import islice

import pytest
from data_sets import ID, batches, flip, ids, opened
from tfds_folders import prepare, tensor

import uringpipe as up
from uringpipe.sources.tfrecord.index import inflate_cache

WINDOW_BYTES = 400_000


def folder_of(tmp_path, counts, compressed=False):
    rng, numbers = random.Random(0), iter(range(sum(counts)))
    shards = [
        [{"id": [id], "pad": [rng.randbytes(rng.choice([10, 4000]))]} for id in islice(numbers, n)]
        for n in counts
    ]
    prepare(tmp_path, {"id": tensor("int64")}, {"train": shards})
    for path in tmp_path.glob("*.tfrecord-*") if compressed else ():
        path.write_bytes(gzip.compress(path.read_bytes(), 1))
    return tmp_path


def pipe_of(kind, folder, **options):
    options = {"shuffle": "in order" not in kind, "shuffle_bytes": WINDOW_BYTES, **options}
    if "tfds" in kind:
        return up.TfdsPipe(folder, "train", **options)
    options.setdefault("index", "unindexed" not in kind and "auto")
    return up.ExamplePipe(folder / "*.tfrecord-*", ID, **options)


def states_of(pipe):
    items, states = [], []
    for item in pipe:
        items.append(item)
        states.append(json.loads(json.dumps(pipe.state_dict())))
    return batches(items), states


KINDS = ["tfds", "gzip", "unindexed", "unindexed in order"]


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("kind", [*KINDS, "tfds gzip", "unindexed gzip", "unindexed gzip in order"])
@pytest.mark.parametrize("seed", range(3))
def test_the_rest_is_the_same_through_a_chain_of_stops(tmp_path, kind, seed):
    rng = random.Random(seed)
    counts = [[900], [rng.randrange(50) for _ in range(50)], [300, 0, 17, 400]][seed]
    folder = folder_of(tmp_path, counts, "gzip" in kind)
    if "gzip" not in kind:
        flip(max(folder.glob("*.tfrecord-*"), key=lambda path: path.stat().st_size), 3)
    options = {"batch_size": [None, 7, 16][seed], "on_error": "skip", "shuffle_bytes": 60_000}
    options["backend"] = "pread" if seed else "auto"
    if seed == 1:
        options |= {"rank": 1, "world_size": 2}
    if seed == 2 and "unindexed" not in kind:
        options |= {"records": rng.choices(range(700), k=800), "index": "gzip" in kind and "auto"}
    pipe = pipe_of(kind, folder, **options)
    whole, states = states_of(pipe.replace())
    assert "bookmark" in states[-1]["position"]
    done = 0
    while done < len(whole):
        some = batches(islice(pipe, rng.randrange(1, len(whole) // 6)))
        assert some == whole[done : done + len(some)]
        done, state = done + len(some), pipe.state_dict()
        pipe = pipe.replace(channel_bytes=rng.choice([1, 1 << 20]))
        pipe.load_state_dict(state)
    assert done == len(whole)


@pytest.mark.parametrize("kind", KINDS)
def test_at_most_one_window_is_read_again(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(inflate_cache, "INTERVAL_BYTES", 50_000)
    folder = folder_of(tmp_path, [2000, 2500] if kind == "gzip" else [100] * 45, kind == "gzip")
    total_bytes = sum(path.stat().st_size for path in folder.glob("*.tfrecord-*"))
    pipe = pipe_of(kind, folder, batch_size=10)
    whole, states = states_of(pipe)
    for done in (200, 440):
        pipe.load_state_dict(states[done - 1])
        assert batches(pipe) == whole[done:]
        rest_bytes = total_bytes * (1 - done / len(whole))
        assert pipe.stats().bytes_read < rest_bytes + WINDOW_BYTES * (1 + (kind == "gzip"))


@pytest.mark.parametrize("kind", KINDS)
def test_another_ranks_bookmark_is_left_aside(tmp_path, kind):
    pipe = pipe_of(kind, folder_of(tmp_path, [100] * 8, kind == "gzip"), batch_size=10)
    _, states = states_of(pipe.replace(rank=0, world_size=2))
    other = pipe.replace(rank=1, world_size=2)
    whole = batches(other)
    other.load_state_dict(states[29])
    assert "bookmark" in states[29]["position"] and batches(other) == whole[30:]


@pytest.mark.parametrize(
    "change",
    [{"lanes": []}, {"lanes": [[0, 10**6, 0, 0]]}, {"lanes": [[0, 1, 2**40, 1]]}, {"lane": 99}],
)
def test_a_damaged_bookmark_is_refused(tmp_path, change):
    pipe = pipe_of("tfds", folder_of(tmp_path, [400]), batch_size=10)
    state = opened(states_of(pipe)[1][30])
    state["position"]["bookmark"] |= change
    with pytest.raises(ValueError, match="damaged"):
        pipe.load_state_dict(state)
        ids(pipe)
